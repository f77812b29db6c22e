"""Cuts scored candidates to a list: limits come first, then reserved places, then the scores.

Items are picked in an order that does not depend on the list's length, so its pages never overlap
or skip. For that, candidates come in tiers, and a tier only fills the places after the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, IntArray
from recsys.serving.engine.limits import ListLimits
from recsys.serving.engine.request_group import CandidatePool, RequestGroup
from recsys.serving.engine.search import Searches, best, holds, nothing, permitted, values_at

REFILL_DEPTH = 1000
"""Where limits leave a list short, so many items are searched for before all are scored."""
SPARE = 8
"""Under limits, a first stage without a ranker is asked for this many times `k`."""
SECOND_TIER = 50
"""Tiers end at this place times a power of two, where the usual lengths of lists do."""

Lines = list[list[int]]


@dataclass(frozen=True)
class Reserve:
    """At least so many places go to the items that these searches cover."""

    places: int
    searches: Searches


@dataclass(frozen=True)
class Selection:
    """`[requests, k]`, in the order of picking, padded with -1."""

    rows: IntArray
    scores: FloatArray
    pools: list[CandidatePool]
    """The candidates that the lists were taken from."""
    reserved: BoolArray | None = None
    """Whether an item is there only because places were reserved."""

    def paged(self, offset: int) -> Self:
        """With the places up to `offset` in order of score, and then the others."""
        if (self.scores[:, 1:] <= self.scores[:, :-1]).all():
            return self
        is_later = np.broadcast_to(np.arange(self.rows.shape[1]) >= offset, self.rows.shape)
        order = np.lexsort((-self.scores, is_later))
        rows = np.take_along_axis(self.rows, order, 1)
        scores = np.take_along_axis(self.scores, order, 1)
        reserved = None if self.reserved is None else np.take_along_axis(self.reserved, order, 1)
        return replace(self, rows=rows, scores=scores, reserved=reserved)


def select(
    group: RequestGroup, k: int, limits: ListLimits | None, reserves: Sequence[Reserve]
) -> Selection:
    if group.given is not None or (limits is None and group.has_one_order):
        tiers = [k]
    else:
        tiers = _tiers(group.usual_depth, k)
    if limits is None:
        return _best_of_tiers(group, k, tiers)
    selector = _Selector(group, limits)
    lines = selector.ordered(group, tiers[0])
    picked = selector.reserve(group, reserves, k)
    reserved = _padded(picked, k)
    for depth in tiers:
        if depth > tiers[0]:
            lines = selector.ordered(group, depth, is_further=True)
        wanted = [max(len(line), min(depth, k)) for line in picked]
        picked = selector.fill(group, picked, lines, wanted)
    rows = _padded(picked, k)
    if selector.went_deeper:
        selector.pools.append(group.score(rows))
    found = _joined(selector.pools)
    scores = np.where(rows >= 0, values_at(found.rows, found.scores, rows), np.float32(-np.inf))
    if not reserves:
        return Selection(rows, scores, selector.pools)
    plain = _padded([limits.pick(*pair, k) for pair in zip(lines, selector.own, strict=True)], k)
    return Selection(rows, scores, selector.pools, holds(reserved, rows) & ~holds(plain, rows))


def _tiers(first: int, k: int) -> list[int]:
    """The last place of each tier that a list of `k` needs.

    >>> _tiers(80, 10), _tiers(20, 101)
    ([80], [20, 50, 100, 200])
    """
    tiers, ends = [first], (SECOND_TIER << n for n in count())
    while tiers[-1] < k:
        tiers.append(next(end for end in ends if end > first))
    return tiers


def _best_of_tiers(group: RequestGroup, k: int, tiers: Sequence[int]) -> Selection:
    pools = [group.candidates(_possible(group, tiers[0]))]
    rows, scores = best(pools[0].rows, pools[0].scores, min(tiers[0], k))
    for depth in tiers[1:]:
        pools.append(group.further(_joined(pools).rows, _possible(group, depth)))
        found = _joined(pools)
        left = np.where(holds(rows, found.rows), -1, found.rows)
        more = best(left, found.scores, min(depth, k) - rows.shape[1])
        rows, scores = np.hstack([rows, more[0]]), np.hstack([scores, more[1]])
    return Selection(rows, scores, pools)


class _Selector:
    """Picks lists under limits, and keeps the candidates that it has scored."""

    def __init__(self, group: RequestGroup, limits: ListLimits) -> None:
        self._limits = limits
        self.pools: list[CandidatePool] = []
        self.went_deeper = False
        seen = np.split(group.seen.item, group.seen.offsets[1:-1])
        counted = limits.max_repeats is not None
        self.own = [frozenset(items.tolist() if counted else ()) for items in seen]

    def reserve(self, group: RequestGroup, reserves: Sequence[Reserve], k: int) -> Lines:
        """Each request's items for the reserved places."""
        picked: Lines = [[] for _ in self.own]
        for reserve in reserves:
            part, meets = group.within(reserve.searches), reserve.searches.allowed
            places = min(reserve.places, reserve.searches.qualifying)
            wanted = [min(k, len(line) + max(0, places - meets[line].sum())) for line in picked]
            lines = self.ordered(part, max(places, part.usual_depth))
            picked = self.fill(part, picked, lines, wanted)
        return picked

    def ordered(self, group: RequestGroup, depth: int, *, is_further: bool = False) -> Lines:
        """Each request's candidates for a list of `depth`, best first. Some may come twice."""
        depth = _possible(group, depth if group.placement else SPARE * depth)
        variants = [group]
        if self._limits.max_repeats is not None and group.given is None:
            variants.append(group.without_seen())
        for variant in variants:
            held = _joined(self.pools).rows if is_further else None
            self.pools.append(
                variant.candidates(depth) if held is None else variant.further(held, depth)
            )
        # What was scored before counts too, if it is among the items that are now asked for.
        found = _joined(self.pools)
        rows = np.where(group.searches.allowed[found.rows], found.rows, -1)
        return best(rows, found.scores, rows.shape[1])[0].tolist()

    def fill(self, group: RequestGroup, picked: Lines, lines: Lines, wanted: list[int]) -> Lines:
        """Pick from the lines; where they run out, look deeper, and at last everywhere."""
        limits, own = self._limits, self.own
        picked = [limits.pick(picked[n] + line, own[n], wanted[n]) for n, line in enumerate(lines)]
        lengths = np.minimum(wanted, limits.longest)
        short = np.flatnonzero([len(line) for line in picked] < lengths)
        if group.given is not None or not len(short):
            return picked
        self.went_deeper = True
        deeper = group.search(short, _possible(group, REFILL_DEPTH))
        for n, line in zip(short.tolist(), deeper.tolist(), strict=True):
            picked[n] = limits.pick(picked[n] + line, own[n], wanted[n])
            if len(picked[n]) < lengths[n] and line[-1] >= 0:
                picked[n] = limits.complete(picked[n], _all_scores(group, n), own[n], wanted[n])
        return picked


def _possible(group: RequestGroup, depth: int) -> int:
    return max(1, min(depth, group.searches.qualifying))


def _all_scores(group: RequestGroup, user: int) -> FloatArray:
    """Every item's score by the first stage, or -inf where the user may not get it."""
    scores = group.searches.by_score(group.searches.fallback).scores.copy()
    if group.queries is not None:
        everything = group.searches.nearest.everything
        scores[everything.rows] = everything.scores(group.queries[user : user + 1])[0]
    rows = np.arange(len(scores), dtype=np.int32)[None]
    scores[~permitted(group.eligible, np.array([user]), rows)[0]] = -np.inf
    return scores


def _joined(pools: Sequence[CandidatePool]) -> CandidatePool:
    return CandidatePool(np.hstack([p.rows for p in pools]), np.hstack([p.scores for p in pools]))


def _padded(lines: Lines, k: int) -> IntArray:
    rows, _ = nothing(len(lines), k)
    for place, line in enumerate(lines):
        rows[place, : len(line)] = line
    return rows
