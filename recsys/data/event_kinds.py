"""Names a stored event: by its kind, or where it has none by its weight."""

from math import isclose

import numpy as np

from recsys.data.histories import Histories
from recsys.data.tasks import kinds_of
from recsys.schema import Schema, Weighting

_UNNAMED = {
    "quantity": ("purchase", "return"),
    "rating": ("liked", "disliked"),
    "sign": ("liked", "disliked"),
}
"""What a positive and a negative event are, by what the log's values stand for."""


def event_names(events: Histories, schema: Schema) -> list[str]:
    """A rating or a status may turn an event around, and then its kind would mislead."""
    weights, names = schema.weighting.events, []
    for code, weight in zip(kinds_of(events).tolist(), events.weight.tolist(), strict=True):
        kind = schema.kinds[code - 1] if code else None
        if kind and np.sign(weights[kind]) == np.sign(weight):
            names.append(kind.replace("_", " "))
        else:
            names.append(event_kind(weight, schema.weighting))
    return names


def event_kind(weight: float, weighting: Weighting) -> str:
    """All the kinds of that weight.

    >>> event_kind(2, Weighting(events={"view": 1, "add_to_cart": 2, "like": 2}))
    'add to cart or like'
    >>> event_kind(-1, Weighting(value_kind="quantity"))
    'return'
    """
    names = [name for name, each in weighting.events.items() if isclose(each, weight, rel_tol=1e-6)]
    positive, negative = _UNNAMED.get(weighting.value_kind or "", ("chosen", "taken back"))
    unnamed = positive if weight > 0 else negative if weight < 0 else "shown"
    return " or ".join(names).replace("_", " ") or unnamed
