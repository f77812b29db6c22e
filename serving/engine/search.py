"""Top-k searches. Each gives a user's best eligible items, however many are ruled out."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray, find, pair_keys
from recsys.serving.bundle.framework import tf
from recsys.serving.bundle.model import CandidateFilter
from recsys.serving.engine.catalogue import Catalogue

SCORES_AT_ONCE, FEWEST_QUERIES, MOST_SCORES = 4_000_000, 32, 16_000_000
"""The allocator reuses a block of the first size; a larger one is mapped afresh every time."""
NARROW_SHARE = 0.05
"""A filter that leaves less of the catalogue than this is searched exactly."""
DEEPEST_SEARCH = 4096
"""The most neighbours that the index is asked for. Who needs more is searched exactly."""
MOST_BOOSTED = 50_000
"""In a larger catalogue, a boost adds candidates from only this many of the most boosted items."""
MOST_COPIED, COPIED_SHARE = 50_000, 0.25
"""More new items than both of these are scored in place: to copy their vectors for each rule takes
a second for 500,000, and as much memory again."""
SEARCHED_APART = 64
"""Up to so many queries go to a partitioned index one by one, since what it finds for each varies a
little with the size of the batch."""
FEW_LINES = 16
"""Up to here, NumPy has sorted all scores before TensorFlow has started on the best."""
GROUP_SCORES = 16
"""`top_k` first takes the maximum of so many scores, and few pass the bar that those set."""

TopK = tuple[IntArray, FloatArray]
"""`[users, n]` rows and scores, best first, padded with -1 and -inf."""


def permitted(eligible: CandidateFilter, users: Indices, rows: IntArray) -> BoolArray:
    """Whether each of `rows[i]` may go to `users[i]`."""
    _, banned = find(eligible.banned, pair_keys(users[:, None], rows))
    return (rows >= 0) & eligible.allowed[rows] & ~banned


def best(rows: IntArray, scores: FloatArray, n: int) -> TopK:
    """The `n` highest scores of each line; of equal ones, the first."""
    scores = np.where(rows >= 0, scores, np.float32(-np.inf))
    if len(scores) <= FEW_LINES:
        places = np.argsort(-scores, kind="stable")[:, :n]
    else:
        places = tf.math.top_k(scores, min(n, scores.shape[1])).indices.numpy()
    lines = np.arange(len(rows))[:, None]
    return _padded(rows[lines, places], scores[lines, places], n)


def top_k(scores: FloatArray, k: int) -> TopK:
    """As `tf.math.top_k`, in a third of its time where the lines are long."""
    lines, width = scores.shape
    size = min(GROUP_SCORES, width // k)
    maxima = scores[:, : width - width % size].reshape(lines, size, -1).max(1)
    passing = np.flatnonzero(~(scores < np.partition(maxima, -k)[:, -k, None]))
    counts = np.bincount(passing // width, minlength=lines)
    places, kept = nothing(lines, counts.max())
    filled = np.arange(counts.max()) < counts[:, None]
    places[filled], kept[filled] = passing % width, scores.take(passing)
    return best(places, kept, k)


def holds(lines: IntArray, rows: IntArray) -> BoolArray:
    """Whether each of `rows[i]` is in `lines[i]`."""
    return (values_at(lines, lines, rows) == rows) & (rows >= 0)


def values_at(rows: IntArray, values: np.ndarray, wanted: IntArray) -> np.ndarray:
    """For each of `wanted[i]`, its first value in line `i`. One that is absent gets any value."""
    if not rows.size:
        return np.full(wanted.shape, -1, values.dtype)
    lines = np.arange(len(rows))[:, None]
    keys = pair_keys(lines, rows).ravel()
    order = np.argsort(keys, kind="stable")
    return values.ravel()[order[find(keys[order], pair_keys(lines, wanted))[0]]]


def nothing(users: int, n: int) -> TopK:
    return np.full((users, n), -1, np.int32), np.full((users, n), -np.inf, np.float32)


def _banned_counts(eligible: CandidateFilter, users: Indices) -> Indices:
    keys = users.astype(np.int64) << 32
    return np.searchsorted(eligible.banned, keys + 2**32) - np.searchsorted(eligible.banned, keys)


def _padded(rows: IntArray, scores: FloatArray, n: int) -> TopK:
    if rows.shape[1] == n:
        return rows, scores
    all_rows, all_scores = nothing(len(rows), n)
    all_rows[:, : rows.shape[1]], all_scores[:, : rows.shape[1]] = rows, scores
    return all_rows, all_scores


def _first(keep: BoolArray, rows: IntArray, scores: FloatArray, n: int) -> TopK:
    """The first `n` kept entries of each line."""
    places = np.cumsum(keep, axis=1, dtype=np.int32)
    keep = keep & (places <= n)
    filled = np.arange(n) < places[:, -1:]
    first_rows, first_scores = nothing(len(keep), n)
    first_rows[filled], first_scores[filled] = rows[keep], scores[keep]
    return first_rows, first_scores


class Searches:
    """The searches over one set of allowed items. Each is built when it is first used."""

    def __init__(
        self,
        catalogue: Catalogue,
        allowed: BoolArray,
        log_boost: FloatArray | None,
        exact: bool,
        fallback: str = "trending",
    ) -> None:
        """`fallback` is the global source that serves a request without a query."""
        self.catalogue, self.model, self.fallback = catalogue, catalogue.model, fallback
        self.allowed, self.log_boost = allowed, log_boost
        self.qualifying = int(allowed.sum())
        self.nearest = NearestSearch(catalogue, allowed, exact)
        self._by_score: dict[str, PopularitySearch] = {}

    def by_score(self, source: str) -> "PopularitySearch":
        if source not in self._by_score:
            scores, order = self.catalogue.item_scores(source), self.catalogue.order(source)
            self._by_score[source] = PopularitySearch(scores, self.allowed, order)
        return self._by_score[source]

    def first_stage(
        self, queries: FloatArray | None, users: Indices, eligible: CandidateFilter, n: int
    ) -> TopK:
        """The items nearest to the queries or, without any, the fallback's."""
        if queries is None:
            return self.by_score(self.fallback).top(users, eligible, n)
        return self.nearest.top(queries, users, eligible, n)

    def boosted(
        self, queries: FloatArray | None, users: Indices, eligible: CandidateFilter, n: int
    ) -> IntArray:
        """The rows of `first_stage`, with the boost counted."""
        if self.log_boost is None:
            return self.first_stage(queries, users, eligible, n)[0]
        if queries is None:
            return self._boosted_fallback.top(users, eligible, n)[0]
        rows, scores = self._most_boosted.top(queries, users, eligible, n)
        if self.qualifying <= MOST_BOOSTED:
            return rows
        near, cosines = self.nearest.top(queries, users, eligible, n)
        near[np.isin(near, self._most_boosted.rows)] = -1
        return best(np.hstack([rows, near]), np.hstack([scores, cosines + self._bias[near]]), n)[0]

    @cached_property
    def _bias(self) -> FloatArray:
        """The boost on the scale of a cosine."""
        boost = (
            np.zeros(len(self.allowed), np.float32) if self.log_boost is None else self.log_boost
        )
        return boost * np.float32(self.model.config.temperature)

    @cached_property
    def _boosted_fallback(self) -> "PopularitySearch":
        return PopularitySearch(
            self.catalogue.item_scores(self.fallback) + self._bias / self.model.config.temperature,
            self.allowed,
        )

    @cached_property
    def _most_boosted(self) -> "_Subset":
        rows = self.by_score("trending").rows
        rows = np.sort(rows[np.argsort(-self._bias[rows], kind="stable")[:MOST_BOOSTED]])
        return _Subset(self.catalogue, rows, self._bias[rows])


class PopularitySearch:
    """One order for everybody, such as what is trending."""

    def __init__(
        self, scores: FloatArray, allowed: BoolArray, order: Indices | None = None
    ) -> None:
        """`order` has all rows by falling score, if that is at hand."""
        order = np.argsort(-scores, kind="stable") if order is None else order
        self.rows = order[allowed[order]].astype(np.int32)
        self.scores = scores

    def top(self, users: Indices, eligible: CandidateFilter, n: int) -> TopK:
        rows, scores = nothing(len(users), n)
        short, depth = np.arange(len(users)), n + 8
        while len(short) and len(self.rows) and n:
            head = np.broadcast_to(self.rows[:depth], (len(short), len(self.rows[:depth])))
            keep = permitted(eligible, users[short], head)
            rows[short], scores[short] = _first(keep, head, self.scores[head], n)
            if depth >= len(self.rows):
                break
            short, depth = short[rows[short, -1] < 0], depth * 4
        return rows, scores


class NearestSearch:
    """The items nearest to a query: from the index where it can find enough, else exactly."""

    def __init__(self, catalogue: Catalogue, allowed: BoolArray, exact: bool) -> None:
        self._catalogue = catalogue
        self._rows = np.flatnonzero(allowed).astype(np.int32)
        self._share = float(allowed[: catalogue.known].mean())
        self.is_exact = exact or self._share < NARROW_SHARE
        new = self._rows[self._rows >= catalogue.known]
        is_most = len(new) > max(MOST_COPIED, COPIED_SHARE * (len(catalogue) - catalogue.known))
        self.new = (_NewItems if is_most else _Subset)(catalogue, new)

    @cached_property
    def everything(self) -> "_Subset":
        return _Subset(self._catalogue, self._rows)

    def top(self, queries: FloatArray, users: Indices, eligible: CandidateFilter, n: int) -> TopK:
        """`queries[i]` is the query of `users[i]`, which must rise."""
        if self.is_exact:
            return self.everything.top(queries, users, eligible, n)
        if self._catalogue.is_partitioned and 1 < len(users) <= SEARCHED_APART:
            pairs = zip(queries[:, None], users[:, None], strict=True)
            apart = [self.top(query, user, eligible, n) for query, user in pairs]
            return np.vstack([each[0] for each in apart]), np.vstack([each[1] for each in apart])
        rows, scores = nothing(len(users), n)
        short = np.arange(len(users))
        spare = 10 + n // 5 if _banned_counts(eligible, users).any() else 0
        depth = math.ceil((n + spare) / self._share**1.2)
        while len(short) and depth <= DEEPEST_SEARCH:
            found = self._catalogue.model.search(queries[short], min(depth, self._catalogue.known))
            keep = permitted(eligible, users[short], found[0])
            rows[short], scores[short] = _first(keep, *found, n)
            short = short[rows[short, -1] < 0]
            if depth >= self._catalogue.known:
                break
            depth *= 3
        if len(self.new.rows):
            new_rows, new_scores = self.new.top(queries, users, eligible, n)
            rows, scores = best(np.hstack([rows, new_rows]), np.hstack([scores, new_scores]), n)
        if len(short):
            found = self.everything.top(queries[short], users[short], eligible, n)
            rows[short], scores[short] = found
        return rows, scores


class _Subset:
    """Exact search over some rows."""

    def __init__(
        self, catalogue: Catalogue, rows: IntArray, bias: FloatArray | None = None
    ) -> None:
        self._catalogue, self.rows, self._bias = catalogue, rows, bias

    @cached_property
    def _vectors(self) -> Any:
        return tf.constant(self._catalogue.vectors(self.rows))

    def _products(self, queries: FloatArray) -> Any:
        return tf.matmul(queries, self._vectors, transpose_b=True)

    def scores(self, queries: FloatArray) -> FloatArray:
        return self._products(queries).numpy()

    def top(self, queries: FloatArray, users: Indices, eligible: CandidateFilter, n: int) -> TopK:
        rows, scores = nothing(len(users), n)
        if not len(self.rows):
            return rows, scores
        # Deep enough that `n` are left even if everything ruled out comes first.
        depths = (
            n + _banned_counts(eligible, users) + np.count_nonzero(~eligible.allowed[self.rows])
        )
        scored = min(max(SCORES_AT_ONCE, FEWEST_QUERIES * len(self.rows)), MOST_SCORES)
        step = max(1, scored // len(self.rows))
        # Depth is dear, so that one long history should not set it for all.
        order = np.argsort(depths, kind="stable")
        for start in range(0, len(users), step):
            part = order[start : start + step]
            products = self._products(queries[part])
            products = products if self._bias is None else products + self._bias
            depth = min(int(depths[part].max()), len(self.rows))
            places, highest = top_k(np.asarray(memoryview(products)), depth)
            keep = permitted(eligible, users[part], self.rows[places])
            rows[part], scores[part] = _first(keep, self.rows[places], highest, n)
        return rows, scores


class _NewItems(_Subset):
    """Over most of the new items, without a copy of their vectors."""

    _latest: tuple[bytes, Any] | None = None
    """A request searches twice, as the nearest items and the new ones are both sources."""

    def _products(self, queries: FloatArray) -> Any:
        if (latest := self._latest) and latest[0] == queries.tobytes():
            return latest[1]
        vectors = np.asarray(memoryview(self._catalogue.new_items))[:, : queries.shape[1]]
        products = tf.constant((queries @ vectors.T).take(self.rows - self._catalogue.known, 1))
        self._latest = (queries.tobytes(), products) if len(queries) == 1 else None
        return products
