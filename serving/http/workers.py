"""Parses bodies and answers them in threads, so that the event loop stays free for `/healthz`."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from recsys.errors import InputError
from recsys.resources import cores
from recsys.serving.http.schemas import MAX_NAMES, SMALL_BYTES

MAX_ARRAYS = 100_000
"""No request has a twentieth of this. Millions would keep the garbage collector busy."""
_BRANCHES = ("constrained-str", "int", "float", "bool")
"""What Pydantic adds to the place of an error in a value that may have several types."""
Q = TypeVar("Q", bound=BaseModel)
T = TypeVar("T")


class Workers:
    def __init__(self) -> None:
        # More threads than cores, so that a small request need not wait for those with many users.
        self._for_small = ThreadPoolExecutor(cores() + 2)
        # A parsed body takes up to fifty times its size, so large ones take turns.
        self._for_large = ThreadPoolExecutor(1)

    async def run(self, work: Callable[[Q], T], kind: type[Q], body: bytearray) -> T:
        pool = self._for_small if len(body) <= SMALL_BYTES else self._for_large
        return await asyncio.wrap_future(pool.submit(lambda: work(parsed(body, kind))))


def parsed(body: bytearray, kind: type[Q]) -> Q:
    """Pydantic's own parser would hold the interpreter's lock for seconds on some large bodies."""
    if body.count(b"[") > MAX_ARRAYS and _arrays(body) > MAX_ARRAYS:
        raise InputError(f"body: Invalid JSON: it opens more than {MAX_ARRAYS:,} lists.")
    try:
        content = json.loads(body.decode("utf-8-sig"), object_hook=_checked)
    except (ValueError, RecursionError) as error:
        raise InputError(f"body: Invalid JSON: {error}.") from None
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        place = ".".join(str(step)[:60] for step in first["loc"] if step not in _BRANCHES)
        raise InputError(f"{place or 'body'}: {first['msg']}.") from None


def _arrays(body: bytearray) -> int:
    """The opening brackets outside quotes."""
    text = np.frombuffer(body.replace(rb"\\", b"").replace(rb"\"", b""), np.uint8)
    return int((~np.logical_xor.accumulate(text == ord('"')) & (text == ord("["))).sum())


def _checked(content: dict[str, object]) -> dict[str, object]:
    """Being Python, this also lets other threads run between two objects."""
    if len(content) > MAX_NAMES:
        raise ValueError(f"an object has more than {MAX_NAMES} keys")
    return content
