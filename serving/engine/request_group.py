"""Requests that are served in one way, and the scoring of their candidates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.arrays import FloatArray, Indices, IntArray, find, pair_keys
from recsys.data.histories import Histories
from recsys.data.requests import Requests
from recsys.data.tasks import Objective
from recsys.plan import SIGNATURES, Placement, RankingPlan
from recsys.serving.bundle.model import CandidateFilter, Ranked
from recsys.serving.engine.rules import USUAL_K
from recsys.serving.engine.search import Searches, holds, permitted

BOOSTED_CANDIDATES = 30
"""A boost adds so many of the nearest items, and of the trending ones, with its factor counted."""


@dataclass(frozen=True)
class CandidatePool:
    """Each request's candidates in no order, with the scores that lists go by."""

    rows: IntArray
    scores: FloatArray
    ranked: Ranked | None = None


@dataclass(frozen=True)
class RequestGroup:
    """Served by a ranker, by retrieval alone, or by what is trending."""

    searches: Searches
    eligible: CandidateFilter
    requests: Requests
    """As the model reads them: a cart stands in place of the history."""
    seen: Histories
    """The users' own events."""
    queries: FloatArray | None = None
    """None if the list is what is trending."""
    placement: Placement | None = None
    """None if no ranker is used."""
    given: IntArray | None = None
    """If set, these are the only candidates."""
    with_sources: bool = False
    """Whether to note every candidate's sources, which takes time."""
    objective: Objective | None = None
    """None for a placement that has none: carts, `together` and `similar`."""

    def __len__(self) -> int:
        return len(self.requests)

    @cached_property
    def users(self) -> Indices:
        return np.arange(len(self))

    @property
    def plan(self) -> RankingPlan:
        return self.searches.model.config.plans[SIGNATURES[self.placement or "recommend"]]

    @property
    def served(self) -> str:
        """`ranker`, `blend`, or the scorer that orders the lists."""
        if self.placement is None:
            return self.searches.fallback if self.queries is None else "retrieval"
        config = self.searches.model.config
        if self.served_as == "recommend":
            return config.served_for(self.placement)
        return config.served.get(self.served_as, "ranker")

    @property
    def served_as(self) -> str:
        if self.objective is None:
            return "recommend"
        in_context = bool(self.requests.has_context.any())
        return self.searches.model.config.tasks.served_as(self.objective, in_context)

    @property
    def head(self) -> int:
        objectives = self.searches.model.config.tasks.objectives
        return objectives.index(self.objective) if self.objective in objectives else 0

    @property
    def usual_depth(self) -> int:
        """The longest list that needs no more candidates than the shortest gets."""
        sources = self.plan.sources if self.placement else ()
        depth = max([USUAL_K, *(source.budget for source in sources if source.kind == "nearest")])
        return depth if self.searches.log_boost is None else min(depth, BOOSTED_CANDIDATES)

    @property
    def has_one_order(self) -> bool:
        """Whether further candidates can only come after those that are found first."""
        is_exact = self.searches.nearest.is_exact or not self.searches.catalogue.is_partitioned
        is_plain = self.placement is None and self.searches.log_boost is None
        return is_plain and (self.queries is None or is_exact)

    def within(self, searches: Searches) -> Self:
        """The same requests, for a part of the items."""
        eligible = replace(self.eligible, allowed=self.eligible.allowed & searches.allowed)
        return replace(self, searches=searches, eligible=eligible)

    def without_seen(self) -> Self:
        banned = np.union1d(self.eligible.banned, self.seen.keys())
        return replace(self, eligible=replace(self.eligible, banned=banned))

    def candidates(self, k: int) -> CandidatePool:
        """At least `k` for each request, where so many are eligible."""
        if self.given is not None:
            return self.score(
                np.where(permitted(self.eligible, self.users, self.given), self.given, -1)
            )
        if self.placement is None and self.searches.log_boost is None:
            return CandidatePool(
                *self.searches.first_stage(self.queries, self.users, self.eligible, k)
            )
        if self.placement is None:
            return self.score(self.search(self.users, k))
        proposals = self._proposals(k)
        ranked = self._rank(
            self.placement, np.hstack([*proposals.values(), *self._boosted(k)]), self.eligible
        )
        return self._pool(self._with_sources(ranked, proposals) if self.with_sources else ranked)

    def further(self, held: IntArray, k: int) -> CandidatePool:
        """The candidates that make those `held` enough for a list of `k`."""
        found = self._boosted(k) if self.placement else []
        rows = np.hstack(found or [self.search(self.users, k)])
        return self.score(np.where(holds(held, rows), -1, rows))

    def search(self, users: Indices, n: int) -> IntArray:
        """These users' best items by the first stage, boosts included."""
        queries = None if self.queries is None else self.queries[users]
        return self.searches.boosted(queries, users, self.eligible, n)

    def score(self, rows: IntArray) -> CandidatePool:
        """An item's score does not depend on the other candidates, so it can be asked later."""
        if self.placement is not None:
            # Where nothing is allowed, the history sources add no candidates.
            nothing = CandidateFilter(
                np.zeros_like(self.eligible.allowed), self.eligible.banned[:0]
            )
            return self._pool(self._rank(self.placement, rows, nothing))
        catalogue = self.searches.catalogue
        if self.queries is None:
            return self._with_boost(rows, self.searches.by_score(self.served).scores[rows])
        return self._with_boost(
            rows, np.einsum("ukd,ud->uk", catalogue.vectors(rows), self.queries)
        )

    def served_scores(self, ranked: Ranked) -> FloatArray:
        if self.served in ranked.plan.scorers:
            return ranked.scorer(self.served)
        if self.served_as == "recommend" or ranked.heads is None:
            return ranked.scores
        return ranked.heads[..., min(self.head, ranked.heads.shape[2] - 1)]

    def _proposals(self, k: int) -> dict[int, IntArray]:
        """The rows of each source that runs outside the graph, by its place in the plan."""
        found, asking = {}, (self.users, self.eligible)
        best = self.searches.fallback
        for place, source in enumerate(self.plan.sources):
            if source.kind == "nearest":
                depth = max(k, source.budget)
                found[place], _ = self.searches.first_stage(self.queries, *asking, depth)
            elif (
                source.kind == "new"
                and self.queries is not None
                and len(self.searches.nearest.new.rows)
            ):
                found[place], _ = self.searches.nearest.new.top(
                    self.queries, *asking, source.budget
                )
            elif source.kind == "global" and (source.is_shared or source.name == best):
                found[place], _ = self.searches.by_score(source.name).top(*asking, source.budget)
        return found

    def _boosted(self, k: int) -> list[IntArray]:
        """The items that a boost lifts, which no source need have proposed."""
        if self.searches.log_boost is None:
            return []
        asking = self.users, self.eligible, max(k, BOOSTED_CANDIDATES)
        return [self.searches.boosted(queries, *asking) for queries in (self.queries, None)]

    def _rank(self, placement: Placement, proposed: IntArray, eligible: CandidateFilter) -> Ranked:
        return self.searches.model.rank(
            SIGNATURES[placement],
            self.requests,
            eligible,
            queries=self.queries,
            proposed=proposed,
            new_items=self.searches.catalogue.new_items,
            **self.searches.catalogue.inputs_for(self.requests),
        )

    def _with_sources(self, ranked: Ranked, proposals: dict[int, IntArray]) -> Ranked:
        users, sources = self.users[:, None], ranked.sources.copy()
        for bit, rows in proposals.items():
            named = np.sort(pair_keys(users, rows)[rows >= 0])
            sources |= find(named, pair_keys(users, ranked.rows))[1] << np.int32(bit)
        return replace(ranked, sources=sources)

    def _pool(self, ranked: Ranked) -> CandidatePool:
        return replace(self._with_boost(ranked.rows, self.served_scores(ranked)), ranked=ranked)

    def _with_boost(self, rows: IntArray, scores: FloatArray) -> CandidatePool:
        """Scores are logits or logs of counts, so a factor is a sum. Cosines need a temperature."""
        if self.searches.log_boost is None:
            return CandidatePool(rows, scores)
        scale = self.searches.model.config.temperature if self.served == "retrieval" else 1
        return CandidatePool(rows, scores + np.float32(scale) * self.searches.log_boost[rows])
