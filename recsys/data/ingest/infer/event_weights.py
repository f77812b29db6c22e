"""What an event's name and value say about the user's liking."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.reading import DataConfig
from recsys.data.ingest.infer import names
from recsys.data.ingest.parse.text import DictColumn
from recsys.schema import ValueKind, Weighting

Values = NDArray[np.float64]

# The first pattern that matches a name gives its weight, so undoing comes before doing.
_NAME_PATTERNS = [
    (weight, re.compile(rf"(^|_)({pattern.replace(' ', '|')})(s|e?d|ing)?(_|$)"))
    for weight, pattern in (
        (-1.0, "dislike thumbs?_?down down_?vote not_?interested hide hidden block negative"),
        (-1.0, "return refund cancel(l?ed|lation)? chargeback storno retoure"),
        (0.0, r"remove\w* delete un(like|favou?rite|follow|subscribe|save|star) abandon fail"),
        (0.0, "impression view_item_list product_list_view view_promotion shown exposure"),
        (0.0, "skip(ped)? dismiss ignore"),
        (1.0, "view_cart cart_view"),
        (4.0, "checkout_complete"),
        (3.0, r"\w*checkout add_payment_info add_shipping_info"),
        (2.0, r"\w*cart \w*basket bag atc \w*wish_?list wish watchlist warenkorb"),
        (1.0, "view pageview detailview"),
        (4.0, "purchase buy bought order transaction sale paid payment conversion kauf"),
        (2.0, "like love fav favou?rite bookmark save star share follow subscribe collect"),
        (2.0, "thumbs?_?up up_?vote comment complete finish download install"),
        (1.0, "click pv ipv play watch listen read open visit select detail stream tap search"),
        (1.0, "rate rating review start browse seen"),
    )
]
_SCALES = (1.0, 5.0, 10.0, 20.0, 100.0)


def event_key(name: str) -> str:
    """
    >>> event_key("AddToCart"), event_key("add to cart")
    ('add_to_cart', 'add_to_cart')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip())
    spaced = re.sub(r"^(-?\d+)\.0$", r"\1", spaced)
    return re.sub(r"(?<=\S)[\s_-]+", "_", spaced).casefold()


def usual_weight(key: str) -> float | None:
    words = re.sub(r"\W+", "_", key[:100])
    return next((weight for weight, pattern in _NAME_PATTERNS if pattern.search(words)), None)


def name_weight(weighting: Weighting, key: str) -> float:
    weight = weighting.events.get(key)
    if weight is None:
        weight = usual_weight(key)
    return 1.0 if weight is None else weight


def given_values(weighting: Weighting, values: Values, events: DictColumn) -> Values:
    """The values, with NaN for those that say nothing about an event's weight."""
    keys = events.values.to_pylist()
    filler = (values == 0) & events.spread(np.isin(keys, weighting.valueless), False)
    if weighting.rated:
        filler |= ~events.spread(np.isin(keys, weighting.rated), True)
    if weighting.unrated is not None:
        filler |= values == weighting.unrated
    return np.where(filler, np.nan, values)


def weigh(weighting: Weighting, by_name: NDArray[Any], values: Values) -> NDArray[np.float32]:
    """A rating or sign replaces the weight of a plain event and scales that of a stronger one."""
    if weighting.value_kind == "sign":
        graded = np.sign(values)
    elif weighting.value_kind == "rating" and weighting.rating_scale:
        low, top = min(weighting.rating_scale[0], 0.0), weighting.rating_scale[1]
        height = (np.clip(values, low, top) - low) / (top - low)
        graded = np.where(height <= 0.5, -1.0, (height - 0.5) / 0.3)
    else:
        return by_name.astype(np.float32)
    scaled = np.where(graded > 0, graded * by_name, graded)
    return np.where(np.isnan(values) | (by_name <= 0), by_name, scaled).astype(np.float32)


def off_scale(weighting: Weighting, values: Values) -> NDArray[np.bool_]:
    if weighting.value_kind != "rating" or not weighting.rating_scale:
        return np.zeros(len(values), bool)
    return (values < weighting.rating_scale[0]) | (values > weighting.rating_scale[1])


def kind_by_name(column: str) -> ValueKind | None:
    key = names.key(column)
    if key in names.RATING_NAMES.split() or "rating" in names.words(column):
        return "rating"
    counts = f"{names.QUANTITY_NAMES} {names.COUNT_NAMES}".split()
    return "quantity" if {key, *names.words(column)} & set(counts) else None


def infer_values(column: str, values: Values, config: DataConfig) -> dict[str, Any]:
    """The fields of `Weighting` that collect_attributes a column of finite values."""
    levels, counts = np.unique(values, return_counts=True)
    kind = config.value_kind or ("rating" if config.rating_scale else _kind(column, levels, counts))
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
    if np.isin(levels, (-1, 0, 1)).all() or (len(levels) == 1 and named):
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
    if total >= 200 and highest in (2, 3, 4, 6, 7):
        top = highest
    if counts[levels < 0].sum() > strays and (levels < 0).sum() > 1:
        return -top, top
    # Some logs write 0 or -1 for "seen but not rated", far more often than the worst rating.
    for filler in (0, -1):
        count, above = counts[levels == filler].sum(), counts[levels > filler]
        if top > 1 and count >= max(20, 0.1 * total) and count > 3 * above[0]:
            return float(min(levels[levels > filler][0], 1)), top
    return 0.0, top
