"""What the column of values holds: ratings, quantities, signs or progress."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.reading import DataConfig
from recsys.io import names
from recsys.messages import quoted
from recsys.schema import ValueKind, Weighting

Values = NDArray[np.float64]

_PROGRESS_WORDS = names.word_set("progress percent percentage pct completion")
_SCALES = (1.0, 5.0, 10.0, 20.0, 100.0)  # The tops of the scales in common use.


def kind_by_name(column: str) -> ValueKind | None:
    key = names.key(column)
    if key in names.RATING_NAMES.split() or "rating" in names.words(column):
        return "rating"
    if _PROGRESS_WORDS & set(names.words(column)):
        return "progress"
    counts = f"{names.QUANTITY_NAMES} {names.COUNT_NAMES}".split()
    return "quantity" if {key, *names.words(column)} & set(counts) else None


def is_progress(values: Values) -> bool:
    """Whether these could be shares of a whole, in percent or as fractions. A few may overrun."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() < 0:
        return False
    return bool(50 < np.quantile(values, 0.99) <= 100 or (values.max() <= 1 and (values % 1).any()))


def value_notices(column: str, weighting: Weighting, config: DataConfig) -> Iterator[str]:
    if weighting.unrated is not None:
        yield (
            f"In column {quoted(column)}, {weighting.unrated:g} is read as not rated, a "
            "plain event. If it is the lowest rating, set data.rating_scale."
        )
    if config.value_kind:
        return
    if weighting.value_kind == "progress":
        yield (
            f"Column {quoted(column)} is read as how much of the item was played, and an event "
            "below half of it is neutral. Set data.value_kind to change that."
        )
    elif weighting.value_kind == "quantity" and not kind_by_name(column):
        yield (
            f"Column {quoted(column)} is read as a quantity: its size does not count, a row with 0 "
            "is left out, and one below 0 is a return. Set data.value_kind to change that."
        )


def infer_values(column: str, values: Values, config: DataConfig) -> dict[str, Any]:
    """The fields of `Weighting` that describe a column of finite values."""
    levels, counts = np.unique(values, return_counts=True)
    kind = config.value_kind or ("rating" if config.rating_scale else _kind(column, levels, counts))
    if kind == "progress":
        whole = 1.0 if levels.max(initial=0) < 2 else 100.0
        return {"value_kind": kind, "rating_scale": config.rating_scale or (0.0, whole)}
    if kind != "rating":
        return {"value_kind": kind}
    low, top = config.rating_scale or _scale(levels, counts)
    fillers = [level for level in (0.0, -1.0) if level < low and level in levels]
    unrated = max(fillers, key=lambda level: counts[levels == level][0], default=None)
    return {"value_kind": kind, "rating_scale": (low, top), "unrated": unrated}


def _kind(column: str, levels: Values, counts: NDArray[np.intp]) -> ValueKind:
    named = kind_by_name(column)
    if named == "quantity" or not len(levels):
        return "quantity"
    totals = 1 if counts.sum() >= 100 else 0  # A spreadsheet's last row may hold the sum.
    if counts[~np.isin(levels, (-1, 0, 1))].sum() <= totals or (len(levels) == 1 and named):
        return "sign"
    if named:
        return named
    # Counts crowd at their lowest value; ratings crowd in the upper half of a short scale.
    stepped = (levels * 2 % 1 == 0).all() and levels[0] >= 0 and 4 <= levels[-1] <= 10
    high = np.average(levels, weights=counts) > 0.5 * (5 if levels[-1] <= 5 else 10)
    if names.key(column) == "score" and stepped:
        return "rating"
    return "rating" if stepped and high and len(levels) > 1 else "quantity"


def _scale(levels: Values, counts: NDArray[np.intp]) -> tuple[float, float]:
    if not len(levels) or levels[-1] <= 0:
        return 0.0, 5.0
    total = counts.sum()
    # A stray 99 among ratings out of 5 must not turn every other rating negative.
    strays = max(0.002 * total, 1 if total >= 10 else 0)
    top = next((s for s in _SCALES if counts[levels > s].sum() <= strays), float(levels[-1]))
    highest = float(levels[levels <= top].max(initial=0))
    if total >= 200 and highest in (2, 3, 4, 6, 7):  # Among so many, one would have the top.
        top = highest
    if counts[levels < 0].sum() > strays and (levels < 0).sum() > 1:
        return -top, top
    # Some logs write 0 or -1 for "seen but not rated", far more often than the worst rating.
    for filler in (0, -1):
        count, above = counts[levels == filler].sum(), counts[levels > filler]
        if top > 1 and count >= max(20, 0.1 * total) and count > 3 * above[0]:
            return float(min(levels[levels > filler][0], 1)), top
    return 0.0, top
