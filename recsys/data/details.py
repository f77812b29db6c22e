"""What an event may have beside its item, time and weight. A log has only those that it tells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Details = Mapping[str, NDArray[Any]]
"""Arrays with a line for each event, by these names."""

KIND = "kind"
"""int16: its place in `Schema.kinds`, counted from 1; or 0."""
RATING = "rating"
"""float32, or NaN."""
AMOUNT = "amount"
"""float32: its cell in the column `objective.value`, or NaN."""
POSITION = "position"
"""int16: where the item was shown, from 1; 1 if that is not told, and 0 if it is no impression."""
REQUEST = "request"
"""int32: a hash of the id of the list that showed it, or 0."""
CONTEXT = "context"
"""int16 `[events, columns]`: the codes of `Schema.context`, in which 0 is missing or unknown."""


def blank(like: NDArray[Any], count: int) -> NDArray[Any]:
    """A detail for events that lack it."""
    return np.full((count, *like.shape[1:]), np.nan if like.dtype.kind == "f" else 0, like.dtype)


def taken(details: Details, rows: NDArray[Any] | slice) -> Details:
    return {name: values[rows] for name, values in details.items()}


def concatenated(parts: Sequence[Details], lengths: Sequence[int]) -> Details:
    """Of sets of so many events, end to end.

    >>> concatenated([{}, {KIND: np.array([3])}], [2, 1])
    {'kind': array([0, 0, 3])}
    """
    like = {name: values for part in parts for name, values in part.items()}
    sized = list(zip(parts, lengths, strict=True))
    return {
        name: np.concatenate([p[name] if name in p else blank(values, n) for p, n in sized])
        for name, values in like.items()
    }
