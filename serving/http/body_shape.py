"""Refuses a large body by its shape, since parsing would take thirty times its size in memory."""

import re

import numpy as np

from recsys.errors import InputError
from recsys.serving.http import schemas

CHECKED_FROM = 2**19
MAX_KEYS, MAX_DEPTH = 100, 5
_LONGEST = {
    b"users": schemas.MAX_LISTS,
    b"items": schemas.MAX_LISTS,
    b"recent_events": schemas.MAX_EVENTS,
}
_SMALLEST_OBJECT = len(b'{"item_id":1}')


def check_shape(body: bytes) -> None:
    """No request has deeper nesting, more keys in an object, or longer lists than these."""
    if len(body) < CHECKED_FROM:
        return
    text = np.frombuffer(body.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    text = text * ~np.logical_xor.accumulate(text == ord('"'))
    opens, closes = (text == ord("{")) | (text == ord("[")), (text == ord("}")) | (text == ord("]"))
    depth = np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int8)
    if depth.max() > MAX_DEPTH or opens.sum() > len(body) / _SMALLEST_OBJECT + CHECKED_FROM / 8:
        raise InputError("body: It is nested too deeply, or holds too many empty lists or objects.")
    for level in range(1, MAX_DEPTH + 1):
        starts = np.flatnonzero(opens & (depth == level))
        commas = np.flatnonzero((text == ord(",")) & (depth == level))
        sizes = np.diff(np.searchsorted(commas, starts), append=len(commas)) + 1
        for start, size in zip(starts[sizes > MAX_KEYS], sizes[sizes > MAX_KEYS], strict=True):
            key = re.search(rb'"(\w+)"\s*:\s*$', body[max(start - 100, 0) : start])
            name = key[1] if key else b"body"
            if body[start] == ord("{"):
                raise InputError(f"{name.decode()}: An object has more than {MAX_KEYS} keys.")
            if size > (most := _LONGEST.get(name, schemas.MAX_EXCLUDED)):
                raise InputError(f"{name.decode()}: List should have at most {most} items.")
