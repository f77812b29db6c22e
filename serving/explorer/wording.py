"""Events, cells and the engine's names in the words of a merchandiser."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from recsys.data.event_kinds import event_kind
from recsys.data.tasks import ANY, Objective
from recsys.schema import ContextColumn, Schema, Weighting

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
    "own_items": "In their own history, and furthest towards a purchase",
    "click_rate": "Chosen most often when shown",
}
"""The candidate sources, and the baselines. Any other goes by its name."""


def source(name: str) -> str:
    """
    >>> source("popular_add_to_cart")
    'Popular for add to cart'
    """
    words = re.sub("^popular_(?!in_)", "popular_for_", name).replace("_", " ")
    return SOURCES.get(name) or words.capitalize()


def objective_label(objective: Objective) -> str:
    """
    >>> objective_label(Objective(name="add_to_cart", kind=2, value="price"))
    'add to cart, by price'
    """
    name = "any event" if objective.name == ANY else objective.name.replace("_", " ")
    return f"{name}, by {objective.value}" if objective.value else name


def purpose(placement: str, objective: Objective) -> str | None:
    """Where the objective changes what a person's list is."""
    if placement == "discover" and objective.seen_kinds:
        return f"Only what has not yet led to “{objective.name.replace('_', ' ')}”"
    if placement != "for_you" or objective.is_plain:
        return None
    if objective.task == "rating":
        return "What they would rate highest"
    if objective.value:
        return f"What is expected to bring the most “{objective.value}”"
    if objective.kind:
        return f"What is most likely to lead to “{objective_label(objective)}”"
    return "What they are most likely to choose when they see it"


def context_choices(column: ContextColumn) -> dict[str, str]:
    """A value for each code of a column, with its label.

    >>> context_choices(ContextColumn(name="warmth", edges=(10, 20.5)))
    {'9': 'under 10', '10': 'from 10', '20.5': 'from 20.5'}
    """
    if column.values or not column.edges:
        return {value: value for value in column.values}
    first, rest = (
        column.edges[0],
        {f"{e!r}".removesuffix(".0"): f"from {e:g}" for e in column.edges},
    )
    return {cell(first - 1): f"under {first:g}"} | rest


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


def effect(lift: float, how: tuple[str, str] = ("as likely", "less likely")) -> str:
    """Of a term of a logit. Empty if it is too small to show.

    >>> effect(np.log(2)), effect(np.log(0.25)), effect(0.01)
    ('▲ 2.0 times as likely', '▼ 4.0 times less likely', '')
    """
    times = f"{np.exp(abs(lift)):,.1f}"
    if times == "1.0":
        return ""
    return f"▲ {times} times {how[0]}" if lift > 0 else f"▼ {times} times {how[1]}"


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
