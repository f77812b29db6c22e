"""Joins the sources of candidates, and counts what each user's history says about each of them.

Every pair of user and item that any source names gets a slot. Sums over a history are then sums
into slots, so the work follows the real length of the histories, not the longest.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.models.candidates.popularity import EVENTS_IN_A_WINDOW
from recsys.models.framework import tf

TOGETHER_EVENTS, FOLLOWER_EVENTS = 50, 5
"""How many of a user's latest events each kind of link is followed from."""
FROM_KNN, FROM_FOLLOWERS, FROM_OWN = 15, 15, 50

TOGETHER = ("item_knn", "together_recent", "together_last")
FOLLOWERS = ("follows_recent", "follows_last")
OWN = (
    "own_slow", "own_medium", "own_fast", "own_today", "own_count", "own_last_few",
    "own_last_many", "own_weight", "own_strong", "own_dislikes", "own_last_visit",
)  # fmt: skip
OWN_HALF_LIVES = (250 / 14, 45 / 14, 7 / 14, 1 / 14)
"""In windows: 250, 45, 7 days and 1 day for the usual window of 14."""


def resizable(*shape: int | None, dtype: tf.DType = tf.float32) -> tf.Variable:
    """A table that can be refilled with more rows while the traced functions stay."""
    initial = tf.zeros([size or 0 for size in shape], dtype)
    return tf.Variable(initial, trainable=False, shape=shape)


class Links(tf.Module):
    """For each item, some other items and how strongly they are linked to it."""

    def __init__(self) -> None:
        super().__init__()
        self.offsets = resizable(None, dtype=tf.int32)
        self.items = resizable(None, dtype=tf.int32)
        self.strengths = resizable(None)

    def assign(self, matrix: sparse.csr_matrix) -> None:
        # One more row, without links, stands for every new item.
        self.offsets.assign(np.append(matrix.indptr, matrix.nnz).astype(np.int32))
        self.items.assign(matrix.indices.astype(np.int32))
        self.strengths.assign(matrix.data)

    def matrix(self) -> sparse.csr_matrix:
        offsets = self.offsets.numpy()[:-1]
        entries = self.strengths.numpy(), self.items.numpy(), offsets
        return sparse.csr_matrix(entries, (len(offsets) - 1, len(offsets) - 1))

    def follow(self, events: "EventBatch", latest: int) -> "_Followed":
        offsets = self.offsets.read_value()
        used = tf.where((events.later < latest) & (events.weights > 0))[:, 0]
        rows = tf.minimum(tf.gather(events.rows, used), tf.size(offsets) - 2)
        links = tf.ragged.range(tf.gather(offsets, rows), tf.gather(offsets, rows + 1))
        source = tf.gather(used, _owners(links.row_splits))
        items = tf.gather(self.items.read_value(), links.values)
        keys = _keys(tf.gather(events.owner, source), items)
        return _Followed(keys, source, tf.gather(self.strengths.read_value(), links.values))


@dataclass(frozen=True)
class _Followed:
    keys: tf.Tensor
    source: tf.Tensor
    strengths: tf.Tensor

    def summed(self, slots: tf.Tensor, count: tf.Tensor, profile: list[tf.Tensor]) -> tf.Tensor:
        """`[count, len(profile)]`: the links into each slot, weighted by their source event."""
        places = tf.stack([tf.cast(slots, tf.int64), self.source], 1)
        shape = tf.cast(tf.stack([count, tf.size(profile[0])]), tf.int64)
        links = tf.SparseTensor(places, self.strengths, shape)
        return tf.sparse.sparse_dense_matmul(links, tf.stack(profile, 1))


class EventBatch:
    """The flat events of a batch of users, with each event's owner and age."""

    def __init__(self, rows: tf.Tensor, weights: tf.Tensor, offsets: tf.Tensor) -> None:
        self.rows, self.weights, self.offsets = rows, weights, offsets
        self.users = tf.size(offsets) - 1
        self.lengths = offsets[1:] - offsets[:-1]
        self.owner = _owners(offsets)
        places = tf.range(tf.size(rows, tf.int64))
        self.later = tf.cast(tf.gather(offsets[1:], self.owner) - 1 - places, tf.float32)

    def last(self, values: tf.Tensor, count: int, missing: float) -> tf.Tensor:
        """`[users, count]`: the values of each user's latest events, padded in front."""
        places = self.offsets[1:, None] + tf.range(-count, 0, dtype=tf.int64)
        padded = tf.pad(values, [[1, 0]], constant_values=missing)
        return tf.gather(padded, tf.where(places >= self.offsets[:-1, None], places + 1, 0))

    def total(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self.owner, self.users)

    def ages(self, times: tf.Tensor, end: tf.Tensor, window: int | None) -> tf.Tensor:
        """Windows until now: the model's last time or, if that is later, the user's own."""
        if window is None:
            return self.later / EVENTS_IN_A_WINDOW
        now = tf.maximum(self.last(times, 1, 0)[:, 0], end)
        return tf.cast(tf.gather(now, self.owner) - times, tf.float32) / float(window)


@dataclass(frozen=True)
class Candidates:
    """`rows` `[users, candidates]`, padded with -1, and the history's sums for each."""

    rows: tf.Tensor
    together: tf.Tensor
    followers: tf.Tensor
    own: tf.Tensor | None


@dataclass(frozen=True)
class Offer:
    """What serving proposes and permits. See `docs/bundle.md` for the `rank` signature."""

    proposed: tf.Tensor
    allowed: tf.Tensor
    banned: tf.Tensor


def gather_candidates(
    events: EventBatch, ages: tf.Tensor | None, links: tuple[Links, Links], offer: Offer
) -> Candidates:
    """Add co-visited items to the proposed ones and, if `ages` are given, the user's own."""
    together = links[0].follow(events, TOGETHER_EVENTS)
    followers = links[1].follow(events, FOLLOWER_EVENTS)
    places = tf.where(offer.proposed >= 0)
    proposed = _keys(places[:, 0], tf.gather_nd(offer.proposed, places))
    parts = [
        together.keys,
        followers.keys,
        _keys(events.owner, events.rows),
        proposed,
        offer.banned,
    ]
    keys, slots = _distinct(tf.concat(parts, 0), events.users, tf.size(offer.allowed))
    of_together, of_followers, of_own, of_proposed, of_banned = tf.split(
        slots, [tf.size(part) for part in parts]
    )
    # One spare slot, which sums to zero and is never eligible, serves as padding.
    spare = tf.size(keys)
    owners = tf.bitwise.right_shift(keys, 32)
    rows = tf.cast(tf.bitwise.bitwise_and(keys, 2**32 - 1), tf.int32)
    eligible = tf.pad(tf.cast(tf.gather(offer.allowed, rows), tf.float32), [[0, 1]])
    eligible *= tf.cast(tf.math.bincount(of_banned, minlength=spare + 1) == 0, tf.float32)

    is_last = tf.cast(events.later == 0, tf.float32)
    recent = _halved(events.later, 2)
    together_sums = together.summed(of_together, spare + 1, [tf.ones_like(recent), recent, is_last])
    follower_sums = followers.summed(of_followers, spare + 1, [_halved(events.later, 1), is_last])

    def best(among: tf.Tensor, scores: tf.Tensor, count: int) -> tf.Tensor:
        scores = tf.gather(scores, among) * tf.gather(eligible, among)
        return _best_slots(among, tf.gather(owners, among), scores, events.users, count)

    linked = tf.range(tf.maximum(tf.reduce_max(of_together), -1) + 1)
    sources = [
        _by_user(of_proposed, places[:, 0], events.users).to_tensor(-1),
        best(linked, together_sums[:, 0], FROM_KNN),
        best(tf.unique(of_followers).y, follower_sums[:, 0], FROM_FOLLOWERS),
    ]
    own_sums = None
    if ages is not None:
        own_sums = tf.math.unsorted_segment_sum(_own_profile(events, ages), of_own, spare + 1)
        sources.append(best(tf.unique(of_own).y, own_sums[:, 0], FROM_OWN))

    chosen = tf.reshape(tf.concat(sources, 1), [-1])
    chosen = tf.unique(tf.gather(chosen, tf.where(chosen >= 0)[:, 0])).y
    chosen = _by_user(chosen, tf.gather(owners, chosen), events.users).to_tensor(spare)
    return Candidates(
        tf.gather(tf.pad(rows, [[0, 1]], constant_values=-1), chosen),
        tf.gather(together_sums, chosen),
        tf.gather(follower_sums, chosen),
        None if own_sums is None else tf.gather(own_sums, chosen),
    )


def _own_profile(events: EventBatch, ages: tf.Tensor) -> tf.Tensor:
    """`[events, len(OWN)]`: what each event adds to the features of its own item."""
    success = tf.cast(events.weights > 0, tf.float32)
    latest = tf.gather(events.last(ages, 1, 0.0)[:, 0], events.owner)
    columns = [
        # The floor keeps an item of long ago ahead of items that the user never chose.
        success * (_halved(ages, OWN_HALF_LIVES[0]) + 0.01),
        *(success * _halved(ages, life) for life in OWN_HALF_LIVES[1:]),
        success,
        _halved(events.later, 2),
        _halved(events.later, 15),
        tf.nn.relu(events.weights),
        tf.cast(events.weights > 2.5, tf.float32) * _halved(ages, 1),
        tf.cast(events.weights < 0, tf.float32),
        tf.cast(ages - latest < 1 / 28, tf.float32),
    ]
    return tf.stack(columns, 1)


def _halved(distance: tf.Tensor, half_life: float) -> tf.Tensor:
    return tf.exp(distance * float(-np.log(2) / half_life))


def _owners(offsets: tf.Tensor) -> tf.Tensor:
    """The line of each entry. A ragged tensor's `value_rowids` first pads to the longest line."""
    ends = offsets[1:]
    ending = tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, offsets[-1] + 1)
    return tf.cumsum(ending[:-1])


def _keys(owners: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.left_shift(owners, 32) + tf.cast(rows, tf.int64)


def _distinct(keys: tf.Tensor, users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.unique`, which is twice as fast where the keys can be packed into 32 bits."""
    items = tf.cast(items, tf.int64)
    gap = 2**32 - items

    def packed() -> tuple[tf.Tensor, tf.Tensor]:
        short, slots = tf.unique(tf.cast(keys - tf.bitwise.right_shift(keys, 32) * gap, tf.int32))
        owners = tf.truncatediv(short, tf.cast(items, tf.int32))
        return tf.cast(short, tf.int64) + tf.cast(owners, tf.int64) * gap, slots

    fits = tf.cast(users, tf.int64) * items < 2**31
    return tf.cond(fits, packed, lambda: tuple(tf.unique(keys)))


def _by_user(values: tf.Tensor, owners: tf.Tensor, users: tf.Tensor) -> tf.RaggedTensor:
    users = tf.cast(users, tf.int64)
    return tf.RaggedTensor.from_value_rowids(values, owners, users, validate=False)


def _best_slots(
    slots: tf.Tensor, owners: tf.Tensor, scores: tf.Tensor, users: tf.Tensor, count: int
) -> tf.Tensor:
    """`[users, at most count]`: each user's slots with the highest scores above 0, or -1."""
    ragged = _by_user(scores, owners, users)
    dense = tf.pad(ragged.to_tensor(), [[0, 0], [0, 1]])
    top = tf.math.top_k(dense, tf.minimum(count, tf.shape(dense)[1]))
    places = tf.cast(ragged.row_starts(), tf.int32)[:, None] + top.indices + 1
    return tf.gather(
        tf.pad(slots, [[1, 0]], constant_values=-1), tf.where(top.values > 0, places, 0)
    )
