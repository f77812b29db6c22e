"""Ids as a Python caller gives them. Reading them needs no TensorFlow."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recsys.errors import InputError


def id_texts(name: str, given: Any) -> pa.Array:
    """Ids as text. The number 17850.0 is the id `17850`."""
    if isinstance(given, Mapping | bytes) or len(getattr(given, "shape", ())) > 1:
        raise InputError(
            f"`{name}` cannot be a {type(given).__name__}. Give a list of ids, or one column."
        )
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_pylist()
    elif isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    texts = []
    for value in given:
        if isinstance(value, bool | bytes) or (
            isinstance(value, Iterable) and not isinstance(value, str)
        ):
            raise InputError(
                f"`{name}` holds a {type(value).__name__}. Give ids as text or numbers."
            )
        if value is None or type(value).__name__ == "NAType" or value != value:
            raise InputError(f"`{name}` holds a missing id. Leave it out.")
        is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
        texts.append(str(int(value) if is_whole else value))
    return pa.array(texts, pa.string())
