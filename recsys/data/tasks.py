"""What a model's lists can be for, and what a request can tell it. A bundle stores this."""

from difflib import get_close_matches
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray, FloatArray, IntArray, LongArray
from recsys.data.details import KIND
from recsys.data.histories import NO_TIME, Histories
from recsys.data.time_scales import DAY, HOUR
from recsys.errors import InputError
from recsys.messages import listing, quoted
from recsys.schema import Record

ANY = "any"
"""The objective of every positive event, each by its weight."""
RATING_OBJECTIVE = "rating"
HOUR_SPREAD = 1.5
"""Hours at which two times of day are only 0.6 alike: lunch is much the same at noon and at one."""
THURSDAY = 3
"""The weekday on which times begin, with Monday as 0."""


class Kind(Record):
    name: str
    code: int
    weight: float


class Objective(Record):
    """One head of the ranker."""

    name: str = ANY
    task: Literal["catalogue", "shown", "rating"] = "catalogue"
    """What it learns: the choice among all items, the choice among those shown, or the rating."""
    kind: int = 0
    """The code of the events that it is for; 0 for every positive one."""
    seen_kinds: tuple[int, ...] = ()
    """The events after which an item counts as seen, if not all: a cart is not yet a purchase."""
    repeats: bool = False
    """Whether people come back to what they have seen, in that sense."""
    value: str | None = None
    """The column whose expected sum the lists are for."""
    value_in: Literal["events", "items"] = "items"

    def counts(self, log: Histories) -> BoolArray:
        """Which events are successes."""
        is_positive = log.weight > 0
        return is_positive & (kinds_of(log) == self.kind) if self.kind else is_positive

    def seen(self, log: Histories) -> Histories:
        """The events that make their item seen. Negative feedback always does."""
        if not self.seen_kinds:
            return log
        return log.select(np.isin(kinds_of(log), self.seen_kinds) | (log.weight < 0))

    @property
    def is_plain(self) -> bool:
        """Whether it asks only what a user will touch next."""
        return self.task == "catalogue" and not self.kind and self.value is None

    @property
    def best_items(self) -> str:
        """The source whose order is the best that can be done without knowing the user."""
        by_task = {"shown": "click_rate", "rating": "item_rating"}
        return by_task.get(self.task) or (f"popular_{self.name}" if self.kind else "trending")


class Context(Record):
    """One thing about the moment of a request that tells what people choose."""

    name: str
    source: Literal["hour", "weekday"] | int
    """A part of the time, or the place of a column in `Schema.context`."""
    size: int
    """How many codes it has, with the 0 of a missing value."""

    def codes(self, columns: NDArray[np.int16] | None, times: LongArray) -> IntArray:
        if isinstance(self.source, int):
            missing = np.zeros(len(times), np.int32)
            return missing if columns is None else columns[:, self.source].astype(np.int32)
        part = times // HOUR % 24 if self.source == "hour" else (times // DAY + THURSDAY) % 7
        return np.where(times == NO_TIME, 0, part + 1).astype(np.int32)

    def likeness(self) -> FloatArray:
        """`[size, size]`: how much an event under one code says about another, from 0 to 1."""
        one, other = np.ogrid[: self.size - 1, : self.size - 1]
        alike = (one == other).astype(float)
        if self.source == "hour":
            apart = np.minimum((one - other) % 24, (other - one) % 24)
            alike = np.exp(-((apart / HOUR_SPREAD) ** 2) / 2)
        elif self.source == "weekday":
            alike = (alike + ((one >= 5) == (other >= 5))) / 2
        return np.pad(alike, [(1, 0), (1, 0)]).astype(np.float32)


class RatingScale(Record):
    low: float
    high: float
    mean: float
    spread: float
    """The standard deviation. The ranker learns a rating less the mean, over this."""


class Impressions(Record):
    """How the log's lists were looked at."""

    attention: tuple[float, ...]
    """How often each position is looked at, beside the best one. The last holds for all below."""
    click_rate: float
    """The share of the items that are looked at and then chosen."""
    click_delay: int
    """For so many microseconds, an event that names no list answers its item's last impression."""


class Tasks(Record):
    """By default, that of a log which tells only who chose what, and when."""

    objectives: tuple[Objective, ...] = ()
    """The first is the run's own. Empty in a model of an earlier release."""
    kinds: tuple[Kind, ...] = ()
    """The positive kinds of event that the ranker tells apart, from the weakest up."""
    context: tuple[Context, ...] = ()
    ratings: RatingScale | None = None
    impressions: Impressions | None = None

    @cached_property
    def first_tokens(self) -> IntArray:
        """Where each context's codes begin in one vocabulary, and then its size."""
        return np.cumsum([0, *(each.size for each in self.context)], dtype=np.int32)

    def tokens(self, columns: NDArray[np.int16] | None, times: LongArray) -> IntArray:
        """`[moments, context]` in one vocabulary, from the codes of `Schema.context` and the times.

        Whatever is missing or unknown is token 0.
        """
        tokens = np.zeros((len(times), len(self.context)), np.int32)
        for place, each in enumerate(self.context):
            codes = each.codes(columns, times)
            tokens[:, place] = (codes + self.first_tokens[place]) * (codes > 0)
        return tokens

    def own(self, repeats: bool) -> Objective:
        """The run's objective. Without any, it is for every positive event."""
        return self.objectives[0] if self.objectives else Objective(repeats=repeats)

    def served_as(self, objective: Objective, in_context: bool) -> str:
        """Its key in a bundle's `served`."""
        if in_context and objective.task == "catalogue":
            return f"objective:{objective.name} in context"
        is_own = not self.objectives or objective == self.objectives[0]
        return "recommend" if is_own else f"objective:{objective.name}"

    def objective(self, name: str) -> Objective:
        """`name` is spelled as `event_key` gives it."""
        by_name = {objective.name: objective for objective in self.objectives}
        if name in by_name:
            return by_name[name]
        if not by_name:
            raise InputError(
                "This model is of an earlier release, and has no objectives. Run `recsys train` "
                "again; an update does not add them."
            )
        nearest = get_close_matches(name, by_name, 1)
        remedy = (
            f"Did you mean {nearest[0]!r}?"
            if nearest
            else "A kind of event becomes one if `train` finds enough of it, or if objective.event "
            "names it."
        )
        raise InputError(
            f"The model has no objective {quoted(name)}, only {listing(list(by_name))}. {remedy}"
        )


def kinds_of(log: Histories) -> NDArray[np.int16]:
    return log.details.get(KIND, np.zeros(len(log.item), np.int16))
