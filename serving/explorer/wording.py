"""Events, cells and the engine's names in the words of a merchandiser."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from recsys.data.event_kinds import event_kind
from recsys.schema import Schema, Weighting

REASONS = {
    "reserved": "In a reserved place",
    "boosted": "Lifted by the boost",
    "bought_before": "Bought before",
    "viewed_before": "Showed interest in it before",
    "chosen_with": "Often chosen with",
    "similar_to": "Similar to",
    "trending": "Trending now",
    "popular": "Popular with everybody",
}
"""Those that end in a preposition are followed by a product."""
SOURCES = {
    "retrieval": "Close in taste, by the two-tower model",
    "trending": "Trending now",
    "popular": "Popular over all time",
    "covisitation": "Chosen by the same people",
    "transitions": "Often chosen next",
    "sequence": "Follows from their latest items",
    "repeats": "In their own history",
    "new_items": "New in the catalogue",
    "shared_baskets": "In the same baskets",
    "recent_baskets": "In the same baskets lately",
    "item_knn": "Chosen by the same people",
    "next_item": "Close in taste, and often chosen next",
    "buy_again": "In their own history",
}
"""The candidate sources, and the baselines. A recipe's own source goes by its name."""


def event_kinds(weighting: Weighting) -> dict[str, str]:
    """The kinds that can be tried, weakest first and negative ones last, with their labels."""
    ordered = sorted(weighting.events.items(), key=lambda kind: (kind[1] < 0, kind[1]))
    named = {name: name.replace("_", " ") for name, weight in ordered if weight}
    return named or {"": event_kind(1, weighting)}


def event_time(microseconds: int, schema: Schema) -> str:
    """In UTC. Empty where the log has no dates."""
    if not schema.timed or schema.time_format.counter:
        return ""
    time = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
    return f"{time.day} {time:%b %Y, %H:%M}"


def effect(lift: float) -> str:
    """Of a term of a logit. Empty if it is too small to show.

    >>> effect(np.log(2)), effect(np.log(0.25)), effect(0.01)
    ('▲ 2.0 times as likely', '▼ 4.0 times less likely', '')
    """
    times = f"{np.exp(abs(lift)):,.1f}"
    if times == "1.0":
        return ""
    return f"▲ {times} times as likely" if lift > 0 else f"▼ {times} times less likely"


def cell(value: Any) -> str:
    """
    >>> cell(29.0), cell(0.1 + 0.2), cell(["a", "b"]), cell([0.5] * 64), cell(None)
    ('29', '0.3', 'a, b', '64 numbers', '')
    """
    if isinstance(value, list):
        is_vector = any(isinstance(each, float) for each in value)
        return f"{len(value):,} numbers" if is_vector else ", ".join(map(cell, value))
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value)
