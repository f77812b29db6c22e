"""Cleaned events in memory, and how sets of them are cut and joined."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray, IntArray, pair_keys
from recsys.data.details import AMOUNT, KIND, REQUEST, Details, concatenated, taken
from recsys.data.histories import Histories
from recsys.data.overlap import already_stored
from recsys.data.requests import positions_in


@dataclass(frozen=True)
class Events:
    """Kept events, one array entry each, sorted by user and then by time.

    Events of one user and time are sorted by item, so the order of a file's rows has no effect.
    Without times, a user's events keep the order of their rows.
    """

    user_ids: pa.Array
    """Distinct ids as `pa.string()`, sorted by their UTF-8 bytes."""
    item_ids: pa.Array
    user: NDArray[np.int32]
    """Positions in `user_ids`."""
    item: NDArray[np.int32]
    time: NDArray[np.int64] | None
    """Microseconds since 1970 in UTC."""
    weight: NDArray[np.float32]
    """Positive feedback above 0 (1 is a plain event), neutral at 0, and negative below."""
    rejected: dict[str, int]
    """Rows left out, by reason."""
    notices: tuple[str, ...] = ()
    """What the user should know about how the files were read."""
    basket: NDArray[np.int32] | None = None
    """A code for the order or session, or -1. No two users share one. None without a column."""
    details: Details = field(default_factory=dict)
    known: int = 0
    """How many more were given, and left out because the model has them."""

    @classmethod
    def empty(cls, timed: bool) -> Self:
        ids, codes = pa.array([], pa.string()), np.empty(0, np.int32)
        time = np.empty(0, np.int64) if timed else None
        return cls(ids, ids, codes, codes, time, np.empty(0, np.float32), {})

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """These events, with only the ids that they use."""
        user_ids, user = _used(self.user_ids, self.user[rows])
        item_ids, item = _used(self.item_ids, self.item[rows])
        return replace(
            self,
            user_ids=user_ids,
            item_ids=item_ids,
            user=user,
            item=item,
            time=None if self.time is None else self.time[rows],
            weight=self.weight[rows],
            basket=None if self.basket is None else self.basket[rows],
            details=taken(self.details, rows),
        )


def _used(ids: pa.Array, codes: IntArray) -> tuple[pa.Array, IntArray]:
    used = np.zeros(len(ids), bool)
    used[codes] = True
    if used.all():
        return ids, codes
    return ids.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[codes]


def concatenate(parts: Sequence[Events]) -> Events:
    """The parts end to end, under common ids. They stay sorted if their users follow each other."""
    if len(parts) == 1:
        return parts[0]
    user_ids, user = _common([(part.user_ids, part.user) for part in parts])
    item_ids, item = _common([(part.item_ids, part.item) for part in parts])
    times = [part.time for part in parts if part.time is not None]
    if times and len(times) < len(parts):
        raise ValueError("Events with times cannot be joined to events without.")
    weight = np.concatenate([part.weight for part in parts])
    time = np.concatenate(times) if times else None
    details = concatenated([part.details for part in parts], [len(part) for part in parts])
    return Events(user_ids, item_ids, user, item, time, weight, {}, (), _baskets(parts), details)


def _common(columns: list[tuple[pa.Array, IntArray]]) -> tuple[pa.Array, IntArray]:
    ids = pc.unique(pa.chunked_array([own for own, _ in columns])).sort()
    return ids, np.concatenate([positions_in(ids, own)[codes] for own, codes in columns])


def _baskets(parts: Sequence[Events]) -> IntArray | None:
    if all(part.basket is None for part in parts):
        return None
    codes, taken = [], 0
    for part in parts:
        own = np.full(len(part), -1, np.int32) if part.basket is None else part.basket
        codes.append(np.where(own < 0, own, own + taken))
        taken += int(own.max(initial=-1)) + 1
    return np.concatenate(codes)


def merge(old: Events, new: Events) -> Events:
    """Both, in order. Without times, a user's new events come after the old ones."""
    both = concatenate([old, new])
    order = np.argsort(both.user, kind="stable")
    if both.time is not None:
        user, time, item = both.user[order], both.time[order], both.item[order]
        gaps = np.diff(time)
        falls = (user[1:] == user[:-1]) & ((gaps < 0) | (gaps == 0) & (item[1:] < item[:-1]))
        # Only the users with a late event need a full sort.
        late = np.flatnonzero(np.isin(user, user[1:][falls]))
        order[late] = order[late[np.lexsort((item[late], time[late], user[late]))]]
    return both.take(order)


def is_among(new: Events, old: Events) -> BoolArray:
    """Which of the new events the old ones hold: the same user, item, time and weight.

    A new event that tells its kind, request or amount must also agree in those. Without
    times, `already_stored` decides.
    """
    if not len(old):
        return np.zeros(len(new), bool)
    if new.time is None or old.time is None:
        owner = positions_in(new.user_ids, old.user_ids)[old.user]
        item = positions_in(new.item_ids, old.item_ids)
        item[item < 0] = len(new.item_ids) + np.arange((item < 0).sum())
        users, own = len(new.user_ids), owner >= 0
        columns = item[old.item[own]], np.zeros(own.sum(), np.int64), old.weight[own]
        given = Histories.pack(users, new.user, new.item, np.zeros(len(new), np.int64), new.weight)
        return already_stored(Histories.pack(users, owner[own], *columns), given)
    user = positions_in(old.user_ids, new.user_ids)[new.user]
    item = positions_in(old.item_ids, new.item_ids)[new.item]
    start = new.time.min(initial=np.iinfo(np.int64).max)
    near = np.flatnonzero(np.isin(old.user, user) & (old.time >= start))
    keys = ["pair", "time", "weight"]
    held = [pair_keys(old.user[near], old.item[near]), old.time[near], old.weight[near] + 0, near]
    known = np.flatnonzero((user >= 0) & (item >= 0) & (new.time >= old.time.min()))
    asked = [pair_keys(user, item)[known], new.time[known], new.weight[known] + 0, known]
    found = pa.table(asked, [*keys, "new"]).join(
        pa.table(held, [*keys, "old"]), keys, join_type="inner"
    )
    ours, theirs = found["new"].to_numpy(), found["old"].to_numpy()
    agree = np.ones(len(found), bool)
    for name in {KIND, REQUEST, AMOUNT} & new.details.keys() & old.details.keys():
        told = np.nan_to_num(new.details[name][ours])
        agree &= (told == 0) | (told == old.details[name][theirs])
    return np.bincount(ours[agree], minlength=len(new)) > 0


def extend(old: Events, new: Events) -> Events:
    """With new events, none of which `is_among` the old. One that tells more replaces its like."""
    if old.time is not None and new.details and (told_again := is_among(old, new)).any():
        old = old.take(~told_again)
    return merge(old, new)
