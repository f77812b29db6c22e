"""The one path that makes a list. Evaluation, batch, HTTP and Python all come through here."""

from dataclasses import dataclass, replace

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray, find, pair_keys
from recsys.data.histories import Histories
from recsys.data.requests import Requests
from recsys.plan import RankingPlan
from recsys.serving.bundle.model import CandidateFilter, Ranked
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.diversity import DiversityLimits
from recsys.serving.engine.rules import Rules, matching
from recsys.serving.engine.search import (
    NearestSearch,
    PopularitySearch,
    TopK,
    best,
    nothing,
    permitted,
)

REFILL_DEPTH = 1000


@dataclass(frozen=True)
class Recommendations:
    """`[users, k]` rows of the catalogue, best first, padded with -1."""

    rows: IntArray
    scores: FloatArray
    personalized: BoolArray


@dataclass(frozen=True)
class _Batch:
    """Users who are served in one way: by what is trending, by retrieval, or by the ranker."""

    eligible: CandidateFilter
    size: int
    vectors: FloatArray | None = None
    to_rank: Requests | None = None

    @property
    def users(self) -> Indices:
        return np.arange(self.size)


class RecommendationPipeline:
    """Makes lists from one catalogue under one set of rules. Safe to share between threads."""

    def __init__(self, catalogue: Catalogue, rules: Rules) -> None:
        self.catalogue, self.rules, self._model = catalogue, rules, catalogue.model
        self._allowed = catalogue.listed
        if rules.where is not None:
            self._allowed = self._allowed & matching(catalogue.table, rules.where)
        self.qualifying = int(self._allowed.sum())
        self._nearest = NearestSearch(catalogue, self._allowed, rules.exact)
        self._searches: dict[str, PopularitySearch] = {}
        self._limits = None
        if rules.max_per:
            self._limits = DiversityLimits(catalogue.table, rules.max_per, self._allowed)

    @property
    def plan(self) -> RankingPlan:
        return self._model.config.plans["rank"]

    def _global(self, source: str) -> PopularitySearch:
        if source not in self._searches:
            scores = self.catalogue.item_scores(source)
            self._searches[source] = PopularitySearch(scores, self._allowed)
        return self._searches[source]

    def lists(self, requests: Requests, k: int, exclude: IntArray | None = None) -> Recommendations:
        """A list for each user; for one about whom nothing is known, what is trending."""
        k = max(1, min(k, self.qualifying))
        personalized = (requests.histories.lengths > 0) | requests.has_features
        rows, scores = nothing(len(requests), k)
        known, unknown = np.flatnonzero(personalized), np.flatnonzero(~personalized)
        if len(known):
            asking = requests.take(known) if len(unknown) else requests
            rows[known], scores[known] = self._cut(self._batch(asking, exclude), k)
        if len(unknown):
            anybody = _Batch(CandidateFilter(self._without(exclude), np.empty(0, np.int64)), 1)
            rows[unknown], scores[unknown] = self._cut(anybody, k)
        return Recommendations(rows, scores, personalized)

    def similar(self, rows: IntArray, k: int, exclude: IntArray | None = None) -> TopK:
        """The items nearest to each of these, never the item itself."""
        eligible = CandidateFilter(self._without(exclude), pair_keys(np.arange(len(rows)), rows))
        batch = _Batch(eligible, len(rows), self.catalogue.vectors(rows))
        return self._cut(batch, max(1, min(k, self.qualifying)))

    def candidates(self, requests: Requests) -> Ranked:
        """Each user's candidates, with their sources, features and every system's scores."""
        batch = self._batch(requests, None)
        proposals = self._proposals(batch, 0)
        ranked = self._rank(batch, *proposals.values())
        users, sources = batch.users[:, None], ranked.sources.copy()
        for bit, rows in proposals.items():
            named = np.sort(pair_keys(users, rows)[rows >= 0])
            sources |= find(named, pair_keys(users, ranked.rows))[1] << np.int32(bit)
        return replace(ranked, sources=sources)

    def _without(self, exclude: IntArray | None) -> BoolArray:
        if exclude is None or not len(exclude):
            return self._allowed
        allowed = self._allowed.copy()
        allowed[exclude] = False
        return allowed

    def _batch(self, requests: Requests, exclude: IntArray | None) -> _Batch:
        eligible = CandidateFilter(
            self._without(exclude), np.sort(self._ruled_out(requests.histories))
        )
        new_items = self.catalogue.new_items
        vectors = self._model.encode_query(requests, new_items)
        to_rank = requests if self.rules.stage == "final" else None
        return _Batch(eligible, len(requests), vectors, to_rank)

    def _ruled_out(self, histories: Histories) -> np.ndarray:
        seen = self.rules.seen
        if seen == "exclude" or (seen == "auto" and not self._model.config.repeats):
            return histories.keys()
        if seen == "keep" or not (histories.weight < 0).any():
            return np.empty(0, np.int64)
        last = histories.last_feedback()
        return last.keys()[last.weight < 0]

    def _first_stage(self, batch: _Batch, users: Indices, n: int) -> TopK:
        if batch.vectors is None:
            return self._global("trending").top(users, batch.eligible, n)
        return self._nearest.top(batch.vectors[users], users, batch.eligible, n)

    def _proposals(self, batch: _Batch, k: int) -> dict[int, IntArray]:
        """The rows of each source that runs outside the graph, by its place in the plan."""
        found = {}
        for place, source in enumerate(self.plan.sources):
            if source.kind == "nearest":
                found[place], _ = self._first_stage(batch, batch.users, max(k, source.budget))
            elif source.kind == "global":
                search = self._global(source.name)
                found[place], _ = search.top(batch.users, batch.eligible, source.budget)
        return found

    def _rank(self, batch: _Batch, *proposed: IntArray) -> Ranked:
        if batch.to_rank is None:
            raise ValueError("Only the final stage ranks.")
        return self._model.rank(
            "rank",
            batch.to_rank,
            batch.eligible,
            queries=batch.vectors,
            proposed=np.hstack(proposed),
            new_items=self.catalogue.new_items,
        )

    def _cut(self, batch: _Batch, k: int) -> TopK:
        if batch.to_rank is None:
            found = self._first_stage(batch, batch.users, 8 * k if self._limits else k)
            return self._within_limits(batch, self._limits, found, k) if self._limits else found
        ranked = self._rank(batch, *self._proposals(batch, k).values())
        if self._limits is None:
            return best(ranked.rows, ranked.scores, k)
        found = best(ranked.rows, ranked.scores, ranked.rows.shape[1])
        return self._within_limits(batch, self._limits, found, k)

    def _within_limits(self, batch: _Batch, limits: DiversityLimits, found: TopK, k: int) -> TopK:
        """Pick from the candidates; where they run out, look deeper, and at last everywhere."""
        picked = [limits.pick(line, k) for line in found[0].tolist()]
        short = np.flatnonzero([len(line) < min(k, limits.longest) for line in picked])
        if len(short):
            deeper = self._first_stage(batch, short, min(REFILL_DEPTH, self.qualifying))[0]
            for user, line in zip(short.tolist(), deeper.tolist(), strict=True):
                picked[user] = limits.pick(picked[user] + line, k)
                if len(picked[user]) < min(k, limits.longest) and line[-1] >= 0:
                    picked[user] = limits.complete(picked[user], self._all_scores(batch, user), k)
        rows, _ = nothing(batch.size, k)
        for user, line in enumerate(picked):
            rows[user, : len(line)] = line
        return best(rows, self._scores(batch, rows) if len(short) else _scores_in(found, rows), k)

    def _all_scores(self, batch: _Batch, user: int) -> FloatArray:
        scores = self._global("trending").scores.copy()
        if batch.vectors is not None:
            everything = self._nearest.everything
            scores[everything.rows] = everything.scores(batch.vectors[user : user + 1])[0]
        rows = np.arange(len(scores), dtype=np.int32)[None]
        scores[~permitted(batch.eligible, np.array([user]), rows)[0]] = -np.inf
        return scores

    def _scores(self, batch: _Batch, rows: IntArray) -> FloatArray:
        """An item's score does not depend on the other candidates, so it can be asked later."""
        if batch.to_rank is not None:
            ranked = self._rank(batch, rows)
            return _scores_in((ranked.rows, ranked.scores), rows)
        if batch.vectors is None:
            return self._global("trending").scores[rows]
        return np.einsum("ukd,ud->uk", self.catalogue.vectors(rows), batch.vectors)


def _scores_in(found: TopK, rows: IntArray) -> FloatArray:
    """The scores that `found` has for `rows`."""
    if not found[0].size:
        return nothing(*rows.shape)[1]
    users = np.arange(len(rows))[:, None]
    keys = pair_keys(users, found[0]).ravel()
    order = np.argsort(keys)
    places = np.searchsorted(keys, pair_keys(users, rows), sorter=order)
    return found[1].ravel()[order[np.minimum(places, len(keys) - 1)]]
