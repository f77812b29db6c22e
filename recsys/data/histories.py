"""The events of many users, packed into flat arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recsys.data.arrays import (
    BoolArray,
    FloatArray,
    Indices,
    IntArray,
    LongArray,
    offsets_of,
    pair_keys,
    ranges,
    run_starts,
    scrambled,
)
from recsys.data.details import KIND, Details, concatenated, taken

NO_TIME = np.iinfo(np.int64).min
"""The time of a fresh event that came without one."""


@dataclass(frozen=True)
class Histories:
    """User `u` owns the events `offsets[u]:offsets[u + 1]`, oldest first.

    Times are microseconds since 1970, and all zero in a log without times.
    """

    offsets: LongArray
    item: IntArray
    time: LongArray
    weight: FloatArray
    basket: IntArray | None = None
    """The order or session of each event, or -1. Only a training log has this."""
    details: Details = field(default_factory=dict)

    @classmethod
    def pack(cls, users: int, owner: Indices, *columns: Any, **named: Any) -> Self:
        """Pack events that are already sorted by `owner`. The columns follow `offsets`."""
        return cls(offsets_of(np.bincount(owner, minlength=users)), *columns, **named)

    @classmethod
    def empty(cls, users: int) -> Self:
        none = np.empty(0, np.int32)
        return cls.pack(users, none, none, np.empty(0, np.int64), np.empty(0, np.float32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> LongArray:
        return np.diff(self.offsets)

    @cached_property
    def owner(self) -> IntArray:
        """The user of each event."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def keys(self) -> LongArray:
        return pair_keys(self.owner, self.item)

    def later_events(self) -> IntArray:
        """For each event, how many its user has after it."""
        return (self.offsets[1:][self.owner] - 1 - np.arange(len(self.item))).astype(np.int32)

    def take(self, users: Indices, limit: int | None = None) -> Self:
        """These users, each with at most the latest `limit` events."""
        lengths = self.lengths[users] if limit is None else np.minimum(self.lengths[users], limit)
        return self.slices(self.offsets[1:][users] - lengths, lengths)

    def slices(self, starts: Indices, lengths: Indices) -> Self:
        """A history of each of these runs of events."""
        return type(self)(offsets_of(lengths), *self._columns(ranges(starts, lengths)))

    def first_from(self, users: Indices, times: LongArray) -> LongArray:
        """The place of each of these users' first event at or after its time."""
        moments = np.unique(self.time)
        keys = pair_keys(self.owner, np.searchsorted(moments, self.time))
        return np.searchsorted(keys, pair_keys(users, np.searchsorted(moments, times)))

    def latest_before(self, users: Indices, times: LongArray, limit: int) -> Self:
        """These users, each with the latest `limit` events before its time, without details."""
        ends = self.first_from(users, times)
        lengths = np.minimum(ends - self.offsets[users], limit)
        return replace(self, details={}).slices(ends - lengths, lengths)

    def before(self, times: LongArray) -> Self:
        """Each user's events before that user's time; all of them where it is `NO_TIME`."""
        return self.select((self.time < times[self.owner]) | (times == NO_TIME)[self.owner])

    def latest(self, limit: int) -> Self:
        if self.lengths.max(initial=0) <= limit:
            return self
        return self.take(np.arange(len(self)), limit)

    def select(self, events: BoolArray | Indices) -> Self:
        """The same users with only these events, which must stay grouped by user."""
        return self.pack(len(self), self.owner[events], *self._columns(events))

    def _columns(self, events: BoolArray | Indices) -> list[Any]:
        basket = None if self.basket is None else self.basket[events]
        columns = self.item[events], self.time[events], self.weight[events]
        return [*columns, basket, taken(self.details, events)]

    def without_neutral(self) -> Self:
        """An event of weight 0, such as an impression, says nothing and undoes nothing."""
        return self if self.weight.all() else self.select(self.weight != 0)

    def last_feedback(self) -> Self:
        """For each of a user's items, the latest event that is not neutral."""
        told = self.without_neutral()
        return told.select(told.last_of_each_item())

    def last_of_each_item(self) -> BoolArray:
        """Whether an event is its user's latest with that item."""
        keys = self.keys()
        order = np.argsort(keys, kind="stable")
        last = np.zeros(len(keys), bool)
        last[order[run_starts(keys[order][::-1])[::-1]]] = True
        return last

    def in_time_order(self) -> Self:
        """Sort by time, without doubled events.

        A basket has no order. Its items are shuffled by a hash, because an order by id would be
        a pattern that a model can learn. A return comes after a purchase of the same moment.
        """
        log = self
        if not (run_starts(self.owner) | (np.diff(self.time, prepend=0) >= 0)).all():
            log = self.select(np.lexsort((self.time, self.owner)))
        starts = run_starts(log.owner) | run_starts(log.time)
        if starts.all():
            return log
        sorts = log.weight.view(np.int32) + log.details.get(KIND, 0)
        moment = np.cumsum(starts, dtype=np.int64)
        places = scrambled(log.time + pair_keys(sorts, log.item))
        if len(negative := np.flatnonzero(log.weight < 0)):
            pairs = pair_keys(moment, log.item)
            undoing = negative[np.isin(pairs[negative], pairs[log.weight > 0])]
            places[undoing] += 2**32
        order = np.argsort((moment << 33) + places, kind="stable")
        differs = starts | run_starts(log.item[order]) | run_starts(log.weight[order])
        if KIND in log.details:
            differs |= run_starts(log.details[KIND][order])
        return log.select(order[differs])

    def extended(self, fresh: "Histories", end: int | None) -> Self:
        """Add later events. `end` is the model's last time, or None in a log without times."""
        fresh = fresh.without_neutral()
        if not len(fresh.item):
            return self
        owner = np.concatenate([self.owner, fresh.owner])
        order = np.argsort(owner, kind="stable")
        time = np.concatenate([self.time, fresh._dated(end or 0)])
        details = concatenated([self.details, fresh.details], [len(self.item), len(fresh.item)])
        both = self.pack(
            len(self),
            owner[order],
            np.concatenate([self.item, fresh.item])[order],
            time[order],
            np.concatenate([self.weight, fresh.weight])[order],
            details=taken(details, order),
        )
        return replace(both, time=np.zeros_like(time)) if end is None else both.in_time_order()

    def _dated(self, end: int) -> LongArray:
        """Events without a time come after all others, in the order given."""
        now = np.full(len(self), end, np.int64)
        np.maximum.at(now, self.owner, self.time)
        after = now[self.owner] + self.lengths[self.owner] - self.later_events()
        return np.where(self.time == NO_TIME, after, self.time)
