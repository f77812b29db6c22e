"""The result of a batch of requests: one table, to which a step can add columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from recsys import plan
from recsys.data.arrays import BoolArray, Indices, IntArray

Reason = Literal[plan.Reason, "reserved", "viewed_before", "boosted"]
"""What `--explain` can say: the reason of a candidate source, or one of the engine's own."""
Ignored = Counter[tuple[int, str]]
"""How many given items or events played no part, by the place of their request and the reason."""


def ignored_for(reason: str, places: Indices) -> Ignored:
    return Counter((place, reason) for place in places.tolist())


def moved(ignored: Ignored, places: Sequence[int] | Indices) -> Ignored:
    """With request `n` at `places[n]`."""
    return Counter({(int(places[n]), reason): count for (n, reason), count in ignored.items()})


def by_reason(*parts: Ignored) -> Counter[str]:
    total = Counter[str]()
    for (_, reason), count in (pair for part in parts for pair in part.items()):
        total[reason] += count
    return total


@dataclass(frozen=True)
class Entries:
    """A line for each listed item, with at least its `request`, `row`, `score` and `rank`."""

    columns: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, lists: Mapping[str, np.ndarray]) -> Self:
        """From columns `[requests, k]`, of which `row` is padded with -1."""
        requests, places = np.nonzero(lists["row"] >= 0)
        columns = {name: values[requests, places] for name, values in lists.items()}
        return cls(columns | {"request": requests, "rank": (places + 1).astype(np.int32)})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """In order of request and rank."""
        if not parts:
            empty = np.empty((0, 0), np.int32)
            names = ("row", "reason", "reason_row")
            return cls.of({"score": empty.astype(np.float32), **dict.fromkeys(names, empty)})
        if len(parts) == 1 and (np.diff(parts[0]["request"]) >= 0).all():
            return parts[0]
        whole = cls({name: np.concatenate([p[name] for p in parts]) for name in parts[0].columns})
        return whole.take(np.argsort(whole["request"], kind="stable"))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def take(self, lines: BoolArray | Indices) -> Self:
        return type(self)({name: values[lines] for name, values in self.columns.items()})

    def moved(self, places: Indices) -> Self:
        """With request `n` at `places[n]`."""
        return type(self)({**self.columns, "request": places[self["request"]]})

    def repeated(self, places: Indices) -> Self:
        """The only request's list, for each of these."""
        count = len(self["row"])
        copies = self.take(np.tile(np.arange(count), len(places)))
        return type(self)({**copies.columns, "request": np.repeat(places, count)})

    def padded_rows(self, requests: int, k: int) -> IntArray:
        rows = np.full((requests, k), -1, np.int32)
        rows[self["request"], self["rank"] - 1] = self["row"]
        return rows


@dataclass(frozen=True)
class Recommendations:
    """Lists by raw ids."""

    request: Indices
    """For each line of `lines`, the position of its request."""
    lines: pa.Table
    """`item_id`, `score` and `rank`, and then any further columns."""
    personalized: BoolArray | None = None
    """For each request of a user."""
    ignored: Ignored = field(default_factory=Counter)

    @classmethod
    def joined(cls, parts: Sequence[Self], places: Sequence[Indices]) -> Self:
        """Users' lists in one order, in which each part's requests have its `places`."""
        if len(parts) == 1:
            return parts[0]
        request = np.concatenate([own[p.request] for p, own in zip(parts, places, strict=True)])
        order = np.argsort(request, kind="stable")
        lines = pa.concat_tables([part.lines for part in parts], promote_options="permissive")
        flags = np.concatenate([np.asarray(part.personalized, bool) for part in parts])
        ignored = sum(map(moved, (part.ignored for part in parts), places), Ignored())
        personalized = flags[np.argsort(np.concatenate(places))]
        return cls(request[order], lines.take(order), personalized, ignored)

    def for_users(self, ids: pa.Array) -> pa.Table:
        table = self.lines.add_column(0, "user_id", ids.take(self.request))
        if self.personalized is None:
            return table
        return table.add_column(4, "personalized", pa.array(self.personalized[self.request]))

    def for_items(self, ids: pa.Array) -> pa.Table:
        related = self.lines.rename_columns({"item_id": "similar_item_id"})
        return related.add_column(0, "item_id", ids.take(self.request))
