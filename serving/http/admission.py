"""Admission control: checks the key, the size and the content, and limits the work under way."""

import asyncio
import hmac
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from recsys.errors import InputError
from recsys.resources import cores
from recsys.serving.http.body_shape import check_shape
from recsys.serving.http.schemas import MAX_BODY_BYTES, ListRequest

BODY_SECONDS = 30
Q = TypeVar("Q", bound=ListRequest)
T = TypeVar("T")


class Admission:
    """Used only from the event loop, so its count needs no lock."""

    def __init__(self, key: str | None, max_pending: int) -> None:
        self._key, self._max_pending = key, max_pending
        # More threads than cores, so that a small request need not wait for large ones.
        self._pool = ThreadPoolExecutor(cores() + 2)
        self.pending = 0

    def authorize(self, request: Request) -> None:
        if self._key is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self._key.encode())
        if scheme.lower() != "bearer" or not matches:
            detail = "Send the server's key in the header `Authorization: Bearer KEY`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    async def handle(self, request: Request, kind: type[Q], work: Callable[[Q], T]) -> T:
        self.authorize(request)
        body = await _body(request)
        if self.pending >= self._max_pending:
            raise HTTPException(503, "The server is overloaded. Try again.", {"Retry-After": "1"})
        parsed = self._parsed(body, kind)
        self.pending += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work, parsed)
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        finally:
            self.pending -= 1

    def _parsed(self, body: bytes, kind: type[Q]) -> Q:
        try:
            check_shape(body)
            parsed = kind.model_validate_json(body)
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except ValidationError as error:
            first = error.errors(include_input=False, include_url=False)[0]
            place = ".".join(str(step)[:60] for step in first["loc"] if step not in _BRANCHES)
            raise HTTPException(422, f"{place or 'body'}: {first['msg']}.") from None
        return parsed


# What pydantic adds to the place of an error in a value that may have several types.
_BRANCHES = ("constrained-str", "int", "float", "bool")


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send fewer users.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        detail = f"The body did not arrive within {BODY_SECONDS} seconds."
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    return bytes(body)
