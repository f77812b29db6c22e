"""A batch of requests as tensors: what candidate sources and ranker features are given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys.data.time_scales import EVENTS_IN_A_WINDOW
from recsys.framework import tf, traced_once
from recsys.graph.columns import Columns
from recsys.graph.tables import DataProfile, Tables

SUMMED_EVENTS = 500
"""Bounds the time that a long history costs in `near`."""


class EventBatch:
    """The flat events of a batch of users, oldest first.

    Each has the `rows` entry of its item, its weight, and the `owner` whose event it is.
    """

    def __init__(self, rows: tf.Tensor, weights: tf.Tensor, offsets: tf.Tensor) -> None:
        self.rows, self.weights, self.offsets = rows, weights, offsets
        self.users = tf.size(offsets) - 1
        self.lengths, self.owner, self.later = _layout(offsets)
        """`later` has, for each event, how many its user has after it."""
        self._latest: dict[int, tf.Tensor] = {}

    def last(self, values: tf.Tensor, count: int, missing: float) -> tf.Tensor:
        """`[users, count]`: the values of each user's latest events, padded in front."""
        if count not in self._latest:
            places = self.offsets[1:, None] + tf.range(-count, 0, dtype=tf.int64)
            self._latest[count] = tf.where(places >= self.offsets[:-1, None], places + 1, 0)
        return tf.gather(tf.pad(values, [[1, 0]], constant_values=missing), self._latest[count])

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """`[users]`: the sum over each user's events."""
        return tf.math.unsorted_segment_sum(values, self.owner, self.users)

    def shares(self, weights: tf.Tensor, prior: float) -> tf.Tensor:
        """Each event's weight over its user's total. The `prior` shrinks those of few events."""
        return weights / tf.gather(self.total(weights) + prior, self.owner)

    def on(self, rows: tf.Tensor, values: Mapping[str, tf.Tensor]) -> Columns:
        """For each of the candidates `rows`, the sums over its user's events with that item."""
        columns, users = Columns.of(values), tf.range(tf.cast(self.users, tf.int64))
        asked = tf.reshape(pair_keys(users[:, None], rows), [-1])
        keys, slots = tf.unique(tf.concat([pair_keys(self.owner, self.rows), asked], 0))
        own, asked = tf.split(slots, [tf.size(self.rows), -1])
        sums = tf.math.unsorted_segment_sum(columns.stacked, own, tf.size(keys))
        return Columns(columns.names, tf.gather(sums, tf.reshape(asked, tf.shape(rows))))


@dataclass(frozen=True)
class UserFeatures:
    """What the user table says of each request's user."""

    vectors: tf.Tensor | None
    """`[users, dim]`, if the query tower is a `QueryTower` with `features`."""
    numbers: tf.Tensor
    """`[users, numbers]`: the quantile of each numeric feature, from -1 to 1."""


@dataclass(frozen=True)
class RequestBatch:
    """The requests, and the model's tables."""

    events: EventBatch
    times: tf.Tensor
    """Of the events, in microseconds."""
    queries: tf.Tensor
    """`[users, dim]`, from the query tower."""
    describe_users: Callable[[], UserFeatures]
    new_items: tf.Tensor
    """The rows of the `content` table for items that training never saw."""
    item_numbers: int
    """A row of `content` has a vector, the quantiles of so many numbers, and then terms."""
    tables: Tables
    profile: DataProfile
    details: Mapping[str, tf.Tensor]
    """The further inputs that `profile.tasks` calls for, as `docs/bundle.md` lists them."""

    @cached_property
    def user(self) -> UserFeatures:
        return self.describe_users()

    @cached_property
    def ages(self) -> tf.Tensor:
        """Windows from each event until now: the model's last time or, if later, the user's."""
        events, window = self.events, self.profile.window
        if window is None:
            return events.later / EVENTS_IN_A_WINDOW
        now = tf.maximum(events.last(self.times, 1, 0)[:, 0], self.tables["end"])
        return tf.cast(tf.gather(now, events.owner) - self.times, tf.float32) / float(window)

    @cached_property
    def kinds(self) -> tf.Tensor:
        """Each event's `Kind.code`. One that came without gets the first kind of its weight."""
        codes = self.details["kinds"]
        for kind in self.profile.tasks.kinds:
            codes = tf.where((codes == 0) & (self.events.weights == kind.weight), kind.code, codes)
        return codes

    def near(self, table: str, rows: tf.Tensor, weights: Mapping[str, tf.Tensor]) -> Columns:
        """The candidates' products with weighted sums of the latest events' rows of a table."""
        events, columns = self.events, Columns.of(weights)
        used = tf.where(events.later < SUMMED_EVENTS)[:, 0]
        vectors = self.embed(table, tf.gather(events.rows, used))[:, : self.queries.shape[1]]
        owners = tf.gather(events.owner, used)
        sums = [
            tf.math.unsorted_segment_sum(vectors * each[:, None], owners, events.users)
            for each in tf.unstack(tf.gather(columns.stacked, used), axis=1)
        ]
        candidates = self.embed(table, rows)[..., : self.queries.shape[1]]
        return Columns(columns.names, tf.matmul(candidates, tf.stack(sums, 1), transpose_b=True))

    def lookup(self, table: str, rows: tf.Tensor) -> tf.Tensor:
        """From a table with a row for each item. Padding and items that are newer get zeros."""
        values = self.tables[table]
        known = (rows >= 0) & (rows < tf.shape(values)[0])
        found = tf.gather(values, tf.where(known, rows, 0))
        return tf.where(
            known[(..., *[None] * (values.shape.rank - 1))], found, tf.zeros_like(found)
        )

    def embed(self, table: str, rows: tf.Tensor) -> tf.Tensor:
        """Rows of `vectors` or `content`, for known and new items."""
        return with_new_items(self.tables[table], self.new_items, rows)


@traced_once(([None], tf.int64))
def _layout(offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    owner, ends = owners_of(offsets), offsets[1:]
    later = tf.gather(ends, owner) - 1 - tf.range(tf.size(owner, tf.int64))
    return ends - offsets[:-1], owner, tf.cast(later, tf.float32)


def with_new_items(table: tf.Tensor, new_items: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Rows of a table, continued by the new items. Padding gets row 0."""
    found = _continued(table, new_items, rows)
    found.set_shape([*rows.shape, table.shape[1]])
    return found


@traced_once(([None, None], tf.float32), ([None, None], tf.float32), (None, tf.int32))
def _continued(table: tf.Tensor, new_items: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    known, width = tf.unstack(tf.shape(table))
    found, places = tf.gather(table, tf.clip_by_value(rows, 0, known - 1)), tf.where(rows >= known)

    def with_new() -> tf.Tensor:
        new = tf.gather(new_items, tf.gather_nd(rows, places) - known)
        return tf.tensor_scatter_nd_update(found, places, new[:, :width])

    # The scatter copies all that was found, which takes twice as long as finding it.
    return tf.cond(tf.size(places) > 0, with_new, lambda: found)


def decay(distance: tf.Tensor, half_life: float) -> tf.Tensor:
    return tf.exp(distance * float(-np.log(2) / half_life))


def weighted_sums(
    table: tf.Tensor, sums: tf.Tensor, rows: tf.Tensor, weights: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """`[count, width]`: each `table[rows[i]] * weights[i]` is added to the line `sums[i]`."""
    # A key read as two int32 is the pair, in a fifth of the time that `tf.stack` takes.
    places = tf.bitcast(pair_keys(rows, sums), tf.int32)
    shape = tf.cast(tf.stack([count, tf.shape(table)[0]]), tf.int64)
    found = tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=places, a_values=weights, a_shape=shape, b=table
    )
    found.set_shape([None, table.shape[1]])
    return found


def owners_of(offsets: tf.Tensor) -> tf.Tensor:
    """The line of each entry. A ragged tensor's `value_rowids` first pads to the longest line."""
    ends = offsets[1:]
    ending = tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, offsets[-1] + 1)
    return tf.cumsum(ending[:-1])


def pair_keys(users: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """One sortable number for a user and an item."""
    return tf.bitwise.left_shift(users, 32) + tf.cast(rows, tf.int64)
