"""How many users chose each item, at several time scales. Training and serving share this.

Every figure is a sum over users, so newer events change it without the rest of the log.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray
from recsys.data.histories import Histories
from recsys.data.time_scales import ages_of

TOTALS = ("users", "events", "weight", "negatives", "repeats", "age")
"""With a decayed count for each half-life, these are the columns that a bundle stores."""
NEW_FOR = 3
"""Windows after which an item's age stops growing, or it would only tell the log's length."""
PRIOR = 5
"""Added to the divisor of each share, which shrinks those of rare items to 0."""
TIE_BREAK = 1e-4
"""A baseline fills the rest of its list by popularity, at this weight."""
QUIET = 4
"""Traffic may fall to one part in so many, as it does at night, and still be all that there was."""
CROWD = 50
"""Fewer users than this do not show what everybody chooses now."""


@dataclass(frozen=True)
class ItemCounts:
    """The counts at the time `end`. A user counts once for an item, if their last word is positive.

    Each column has a row for every item, and a last one of zeros for any other.
    """

    sums: dict[str, FloatArray]
    end: int
    window: int | None
    half_lives: Mapping[str, float]
    """In windows, by the name of the column."""

    @classmethod
    def of(
        cls,
        log: Histories,
        items: int,
        end: int,
        window: int | None,
        half_lives: Mapping[str, float],
        is_latest: BoolArray | None = None,
    ) -> Self:
        """`is_latest` is `log.last_of_each_item()`, for a caller who has it already."""
        is_latest = log.last_of_each_item() if is_latest is None else is_latest
        ages, chosen = ages_of(log, end, window), is_latest & (log.weight > 0)

        def total(rows: np.ndarray, weights: np.ndarray | None = None) -> FloatArray:
            return np.bincount(rows, weights, items + 1).astype(np.float32)

        oldest = np.zeros(items + 1, np.float32)
        np.maximum.at(oldest, log.item, ages)
        rows, ages = log.item[chosen], ages[chosen]
        sums = {
            "users": total(rows),
            "events": total(log.item),
            "weight": total(log.item, log.weight),
            "negatives": total(log.item[log.weight < 0]),
            "repeats": total(log.item[~is_latest]),
            "age": oldest,
            **{name: total(rows, np.exp2(-ages / life)) for name, life in half_lives.items()},
        }
        return cls(sums, end, window, half_lives)

    def __add__(self, other: Self) -> Self:
        """The counts of two separate sets of users, at one time."""
        sums = {
            name: (np.maximum if name == "age" else np.add)(values, other.sums[name])
            for name, values in self.sums.items()
        }
        return replace(self, sums=sums)

    @classmethod
    def stored(
        cls, table: FloatArray, end: int, window: int | None, half_lives: Mapping[str, float]
    ) -> Self:
        """From the columns of `sums`, side by side."""
        return cls(dict(zip((*TOTALS, *half_lives), table.T, strict=True)), end, window, half_lives)

    def updated(self, before: Histories, after: Histories, items: int, end: int) -> Self:
        """The counts at a later time, by which some users' histories have grown.

        `before` is all that these counts hold of those users. There may be more `items` now.
        """
        passed = (end - self.end) / self.window if self.window else 0.0
        gone, come = (
            self.of(log, items, end, self.window, self.half_lives).sums for log in (before, after)
        )
        old = {name: np.pad(sums, (0, items + 1 - len(sums))) for name, sums in self.sums.items()}
        sums = {}
        for name, values in old.items():
            if name == "age":
                sums[name] = np.maximum((values + passed) * (old["events"] > 0), come[name])
                continue
            others = values * 2 ** (-passed / self.half_lives.get(name, np.inf)) - gone[name]
            sums[name] = come[name] + (others if name == "weight" else others.clip(0))
        return replace(self, sums=sums, end=end)

    def _pace(self, logs: Iterable[Histories], now: int) -> float:
        """The share of the time until `now` that the later events of these users account for.

        Counts should fade only as fast as others take their place. Otherwise a few users' events
        of today would outweigh everybody's of last week, and a pause would make all events old.
        """
        if now <= self.end or not self.window:
            return 1.0
        choices = users = 0
        for later in (log.select(log.time > self.end) for log in logs):
            owners = later.owner[later.last_of_each_item() & (later.weight > 0)]
            choices, users = choices + len(owners), users + len(np.unique(owners))
        # At a steady rate, a decayed count holds the choices of 1 / ln 2 half-lives.
        slowest = max(self.half_lives, key=self.half_lives.__getitem__)
        rate = self.sums[slowest].sum(dtype=float) * np.log(2) / self.half_lives[slowest]
        expected = max(rate * (now - self.end) / self.window, 1)
        return float(min(1, QUIET * choices / expected) * min(1, users / CROWD))

    def advanced(
        self, changes: Collection[tuple[Histories, Histories]], items: int, now: int
    ) -> Self:
        """As `updated` by each shard's `before` and `after`, as time passes at their `_pace`."""
        counts, lost = self, 1 - self._pace((after for _, after in changes), now)
        end = now - int(lost * (now - self.end))
        for before, after in changes:
            times = after.time - (lost * (after.time - self.end).clip(0)).astype(np.int64)
            counts = counts.updated(before, replace(after, time=times), items, end)
        return counts

    def features(self) -> dict[str, FloatArray]:
        """The `counts` table, as the ranker reads it."""
        sums, events = self.sums, self.sums["events"]
        mean_weight = sums["weight"].sum(dtype=float) / max(events.sum(dtype=float), 1)
        logged: dict[str, np.ndarray] = {
            **{name: sums[name] for name in ("users", *self.half_lives)},
            "item_age": np.minimum(sums["age"], NEW_FOR) / self.half_lives["users_fast"],
            "repeat_rate": sums["repeats"] / (sums["users"] + PRIOR),
        }
        features = {name: np.log1p(values) for name, values in logged.items()} | {
            "mean_weight": (sums["weight"] - mean_weight * events) / (events + PRIOR),
            "negative_share": sums["negatives"] / (events + PRIOR),
        }
        return {name: values.astype(np.float32) for name, values in features.items()}

    @cached_property
    def item_scores(self) -> dict[str, FloatArray]:
        """The orders `popular` and `trending`, which are the same in a log without times."""
        popular = np.log1p(self.sums["users"][:-1])
        return {"popular": popular, "trending": self.trending() if self.window else popular}

    def trending(self, column: str = "users_trending") -> FloatArray:
        """Each item's score by one of the decayed counts."""
        popular, recent = (np.log1p(self.sums[name][:-1]) for name in ("users", column))
        return recent + np.float32(TIE_BREAK) * popular
