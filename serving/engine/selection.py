"""Cuts scored candidates to a list: limits come first, then reserved places, then the scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, IntArray
from recsys.serving.engine.batch import Batch, Scored
from recsys.serving.engine.limits import ListLimits
from recsys.serving.engine.search import Searches, best, nothing, permitted, values_at

REFILL_DEPTH = 1000
SPARE = 8
"""Under limits, a first stage without a ranker is asked for this many times `k`."""

Lines = list[list[int]]


@dataclass(frozen=True)
class Reserve:
    """At least so many places go to the items that these searches cover."""

    places: int
    searches: Searches


@dataclass(frozen=True)
class Selection:
    """`[requests, k]`, best first, padded with -1."""

    rows: IntArray
    scores: FloatArray
    pools: list[Scored]
    """The candidates that the lists were taken from."""
    reserved: BoolArray | None = None
    """Whether an item is there only because places were reserved."""


def select(
    batch: Batch, k: int, limits: ListLimits | None, reserves: Sequence[Reserve]
) -> Selection:
    if limits is None:
        pool = batch.candidates(k)
        return Selection(*best(pool.rows, pool.scores, k), [pool])
    selector = _Selector(batch, k, limits)
    lines = selector.ordered(batch)
    picked: Lines = [[] for _ in lines]
    for reserve in reserves:
        part, meets = batch.within(reserve.searches), reserve.searches.allowed
        places = min(reserve.places, reserve.searches.qualifying)
        wanted = [min(k, len(line) + max(0, places - int(meets[line].sum()))) for line in picked]
        picked = selector.fill(part, picked, selector.ordered(part), wanted)
    reserved = _padded(picked, k)
    rows = _padded(selector.fill(batch, picked, lines, [k] * len(lines)), k)
    if selector.went_deeper:
        selector.pools.append(batch.score(rows))
    found = _joined(selector.pools)
    rows, scores = best(rows, values_at(found.rows, found.scores, rows), k)
    if not reserves:
        return Selection(rows, scores, selector.pools)
    unreserved = _padded(
        [limits.pick(*pair, k) for pair in zip(lines, selector.own, strict=True)], k
    )
    return Selection(
        rows, scores, selector.pools, _holds(reserved, rows) & ~_holds(unreserved, rows)
    )


class _Selector:
    """Picks lists for one batch, and keeps the candidates that it has scored."""

    def __init__(self, batch: Batch, k: int, limits: ListLimits) -> None:
        self._limits, self._depth = limits, k if batch.placement else SPARE * k
        self.pools: list[Scored] = []
        self.went_deeper = False
        seen = np.split(batch.seen.item, batch.seen.offsets[1:-1])
        counted = limits.max_repeats is not None
        self.own = [frozenset(items.tolist() if counted else ()) for items in seen]

    def ordered(self, batch: Batch) -> Lines:
        """Each request's candidates, best first. Some may come twice."""
        depth = max(1, min(self._depth, batch.searches.qualifying))
        variants = [batch]
        if self._limits.max_repeats is not None and batch.given is None:
            variants.append(batch.without_seen())
        pools = [variant.candidates(depth) for variant in variants]
        # What was scored before counts too, if it is among the items that are now asked for.
        self.pools += pools
        found = _joined(self.pools)
        rows = np.where(batch.searches.allowed[found.rows], found.rows, -1)
        return best(rows, found.scores, rows.shape[1])[0].tolist()

    def fill(self, batch: Batch, picked: Lines, lines: Lines, wanted: list[int]) -> Lines:
        """Pick from the lines; where they run out, look deeper, and at last everywhere."""
        limits, own = self._limits, self.own
        picked = [limits.pick(picked[n] + line, own[n], wanted[n]) for n, line in enumerate(lines)]
        lengths = np.minimum(wanted, limits.longest)
        short = np.flatnonzero([len(line) for line in picked] < lengths)
        if batch.given is not None or not len(short):
            return picked
        self.went_deeper = True
        deeper = batch.search(short, max(1, min(REFILL_DEPTH, batch.searches.qualifying)))
        for n, line in zip(short.tolist(), deeper.tolist(), strict=True):
            picked[n] = limits.pick(picked[n] + line, own[n], wanted[n])
            if len(picked[n]) < lengths[n] and line[-1] >= 0:
                picked[n] = limits.complete(picked[n], _all_scores(batch, n), own[n], wanted[n])
        return picked


def _all_scores(batch: Batch, user: int) -> FloatArray:
    """Every item's score by the first stage, or -inf where the user may not get it."""
    scores = batch.searches.by_score("trending").scores.copy()
    if batch.queries is not None:
        everything = batch.searches.nearest.everything
        scores[everything.rows] = everything.scores(batch.queries[user : user + 1])[0]
    rows = np.arange(len(scores), dtype=np.int32)[None]
    scores[~permitted(batch.eligible, np.array([user]), rows)[0]] = -np.inf
    return scores


def _joined(pools: Sequence[Scored]) -> Scored:
    return Scored(np.hstack([p.rows for p in pools]), np.hstack([p.scores for p in pools]))


def _padded(lines: Lines, k: int) -> IntArray:
    rows, _ = nothing(len(lines), k)
    for place, line in enumerate(lines):
        rows[place, : len(line)] = line
    return rows


def _holds(lines: IntArray, rows: IntArray) -> BoolArray:
    return (values_at(lines, lines, rows) == rows) & (rows >= 0)
