"""Counts over the events that a model may know: popularity, repeats, and links between items."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from recsys.data.arrays import FloatArray, offsets_of
from recsys.data.histories import Histories

ITEM_COUNTS = (
    "users", "trending", "users_fast", "users_medium", "users_slow",
    "item_age", "repeats", "mean_weight", "dislikes",
)  # fmt: skip
POPULARITY_HALF_LIVES = (1 / 14, 4 / 14, 20 / 14)
"""In windows: 1, 4 and 20 days for the usual window of 14."""
NEW_FOR = 3
"""Windows after which an item's age stops growing, or it would only tell the log's length."""
EVENTS_IN_A_WINDOW = 10
"""Without times, an event's age is the number of events that its user had after it."""

LINKS, LARGE_LINKS, LARGE_FROM = (50, 30), (20, 12), 50_000
"""Links of each kind that an item keeps. They are much of a large bundle's size and time."""
LINKED_ITEMS = 200
"""A user links only this many latest items, which bounds the work and the say of a bot."""
FOLLOWER_STEPS = 6


@dataclass(frozen=True)
class Statistics:
    """Everything that the ranker and the baselines count."""

    counts: FloatArray
    """`[items, len(ITEM_COUNTS)]`, all zero for an item without events."""
    together: sparse.csr_matrix
    """Each item's nearest items, by the cosine of the sets of users who chose them."""
    followers: sparse.csr_matrix
    """How often other items came soon after each item."""


def count(log: Histories, items: int, end: int, window: int | None) -> Statistics:
    """Count up to the time `end`. A user counts once for an item, and only with a success."""
    latest = log.last_of_each_item()
    counts = _item_counts(log, latest, items, _ages(log, end, window))
    chosen = log.select(latest & (log.weight > 0)).latest(LINKED_ITEMS)
    most = LINKS if items < LARGE_FROM else LARGE_LINKS
    return Statistics(counts, _together(chosen, items, most[0]), _followers(chosen, items, most[1]))


def _ages(log: Histories, end: int, window: int | None) -> FloatArray:
    ages = (end - log.time) / window if window else log.later_events() / EVENTS_IN_A_WINDOW
    return ages.astype(np.float32)


def _item_counts(log: Histories, latest: np.ndarray, items: int, ages: FloatArray) -> FloatArray:
    def total(weights: np.ndarray) -> np.ndarray:
        return np.bincount(log.item, weights, items)

    chosen = latest & (log.weight > 0)
    users, events = total(chosen), total(np.ones_like(ages))
    oldest = np.zeros(items, np.float32)
    np.maximum.at(oldest, log.item, ages)
    mean_weight = float(log.weight.mean()) if len(ages) else 0.0
    logged = [
        users,
        total(chosen & (ages < 1)),
        *(total(chosen * np.exp2(-ages / life)) for life in POPULARITY_HALF_LIVES),
        np.minimum(oldest, NEW_FOR),
        total(~latest) / (users + 5),
    ]
    plain = [total(log.weight - mean_weight) / (events + 5), total(log.weight < 0) / (events + 5)]
    return np.stack([*np.log1p(logged), *plain], axis=1).astype(np.float32)


def _together(chosen: Histories, items: int, most: int) -> sparse.csr_matrix:
    users = np.bincount(chosen.item, minlength=items)
    # The added 2 keeps a single shared user from making two rare items twins.
    values = (1 / np.sqrt(users + 2.0)).astype(np.float32)[chosen.item]
    matrix = sparse.csr_matrix((values, chosen.item, chosen.offsets), (len(chosen), items))
    # Two items of a short history have more to do with each other than two of a long one.
    weighted = matrix.copy()
    weighted.data *= ((chosen.lengths.clip(1) / 6) ** -0.7).astype(np.float32)[chosen.owner]
    return _strongest(weighted.T.tocsr(), matrix, most)


def _followers(chosen: Histories, items: int, most: int) -> sparse.csr_matrix:
    events = len(chosen.item)
    ahead = np.minimum(chosen.later_events(), FOLLOWER_STEPS)
    exists = np.arange(FOLLOWER_STEPS) < ahead[:, None]
    following = sliding_window_view(np.pad(chosen.item, (0, FOLLOWER_STEPS + 1)), FOLLOWER_STEPS)
    worth = np.arange(1, FOLLOWER_STEPS + 1, dtype=np.float32) ** np.float32(-0.75)
    entries = np.broadcast_to(worth, exists.shape)[exists], following[1 : events + 1][exists]
    after = sparse.csr_matrix((*entries, offsets_of(ahead)), (events, items))
    ones = np.ones(events, np.float32)
    at = sparse.csr_matrix((ones, chosen.item, np.arange(events + 1)), (events, items))
    return _strongest(at.T.tocsr(), after, most)


def _strongest(left: sparse.csr_matrix, right: sparse.csr_matrix, most: int) -> sparse.csr_matrix:
    """The largest entries in each row of `left @ right`, without the diagonal."""
    if not left.nnz or not right.nnz:
        return sparse.csr_matrix((left.shape[0], right.shape[1]), dtype=np.float32)
    # Imported here, since importing it sets environment variables.
    from sparse_dot_topn import sp_matmul_topn

    links = sp_matmul_topn(left, right, top_n=most + 1, n_threads=os.cpu_count())
    own = np.repeat(np.arange(links.shape[0], dtype=np.int32), np.diff(links.indptr))
    links.data[links.indices == own] = 0
    links.eliminate_zeros()
    return links
