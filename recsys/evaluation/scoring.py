"""Runs held-out users through the serving path, and keeps every system's list."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from recsys.data.arrays import IntArray
from recsys.evaluation.ground_truth import Holdout
from recsys.evaluation.metrics import K, top
from recsys.models.ranking.examples import RankingExamples
from recsys.plan import SIGNATURES, Placement
from recsys.serving.engine.pipeline import RecommendationPipeline

USERS_AT_ONCE = 512
THREADS = 2
"""Most of the ops that rank a batch use one core. Each further thread holds another batch."""


@dataclass(frozen=True)
class ScoredHoldout:
    """Each system's list for each user of a holdout."""

    lists: dict[str, IntArray]
    candidate_recall: np.ndarray
    recall_by_source: dict[str, np.ndarray]
    """The share of each user's relevant items that a source proposed, alone or with others."""
    examples: RankingExamples


def score(
    pipeline: RecommendationPipeline,
    holdout: Holdout,
    advance: Callable[[int], None] = lambda users: None,
    keep_examples: bool = False,
    placement: Placement = "recommend",
) -> ScoredHoldout:
    """Each baseline's best items are among the candidates, so its list is the whole catalogue's.

    A tie puts a relevant item last in a model's list. A baseline's ties go by row, also where
    it is served, or it would lose to itself.
    """
    config = pipeline.catalogue.model.config
    plan, served = config.plans[SIGNATURES[placement]], config.served_for(placement)
    lists = {
        system: np.empty((len(holdout), K), np.int32)
        for system in ("final", "retrieval", *plan.baselines)
    }
    recall, examples = np.empty(len(holdout)), []
    by_source = {source.name: np.empty(len(holdout)) for source in plan.sources}

    def score_some(start: int) -> tuple[int, RankingExamples]:
        users = np.arange(start, min(start + USERS_AT_ONCE, len(holdout)))
        part = holdout.take(users)
        ranked = pipeline.candidates(part.requests, placement)
        gains, relevant = part.truth.gains(ranked.rows), part.truth.relevant.lengths
        for system, found in lists.items():
            scores = ranked.scores if system == "final" else ranked.scorer(system)
            is_baseline = (served if system == "final" else system) in plan.baselines
            ties = ranked.rows if is_baseline else gains
            found[users] = top(ranked.rows, scores, ties)
        recall[users] = (gains > 0).sum(1) / relevant
        for source, shares in by_source.items():
            shares[users] = ((gains > 0) & ranked.proposed_by(source)).sum(1) / relevant
        worth = (gains / part.truth.ideal(K)[:, None]).astype(np.float32)
        kept = worth.any(1) & keep_examples
        features = ranked.features[kept].astype(np.float16)
        columns = ranked.rows[kept], features, ranked.scorers[kept], worth[kept]
        return len(users), RankingExamples(users[kept], *columns)

    pool = ThreadPoolExecutor(THREADS)
    try:
        for users, found in pool.map(score_some, range(0, max(len(holdout), 1), USERS_AT_ONCE)):
            examples.append(found)
            advance(users)
    finally:
        pool.shutdown(cancel_futures=True)
    return ScoredHoldout(lists, recall, by_source, RankingExamples.joined(examples))
