"""Runs held-out users through the serving path, and keeps every system's list."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray
from recsys.data.ranking_examples import RankingExamples
from recsys.data.scratch import ScratchFile
from recsys.errors import InputError
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, VALUE, K, top
from recsys.framework import tf
from recsys.plan import SIGNATURES, Placement, RankingPlan
from recsys.serving.bundle.model import Ranked
from recsys.serving.engine.pipeline import RecommendationPipeline

USERS_AT_ONCE = 128
"""Their candidates' vectors fit the processor's cache. With 512, each takes a quarter longer."""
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
    figures: dict[str, dict[str, np.ndarray]]
    """By system, those that a list alone does not give: AUC, squared error or value."""

    @property
    def metric(self) -> str:
        """That of the verdict."""
        return VALUE if VALUE in self.figures["final"] else NDCG

    def take(self, which: Indices) -> Self:
        """These requests' lists, recalls and figures. The examples stay whole."""
        lists, by_source = _taken(self.lists, which), _taken(self.recall_by_source, which)
        figures = {system: _taken(each, which) for system, each in self.figures.items()}
        return type(self)(lists, self.candidate_recall[which], by_source, self.examples, figures)


@dataclass(frozen=True)
class _Systems:
    """Those that are compared on a holdout."""

    plan: RankingPlan
    names: tuple[str, ...]
    rivals: tuple[str, ...]
    served: str | None
    """What `final` is."""
    has_objective: bool = False
    head: int = 0

    @classmethod
    def of(cls, pipeline: RecommendationPipeline, placement: Placement, in_context: bool) -> Self:
        config, objective = pipeline.catalogue.model.config, pipeline.objective
        plan, served = config.plans[SIGNATURES[placement]], config.served_for(placement)
        if SIGNATURES[placement] != "rank" or not config.tasks.objectives:
            return cls(plan, ("final", "retrieval", *plan.baselines), plan.baselines, served)
        key = config.tasks.served_as(objective, in_context)
        head = config.tasks.objectives.index(objective)
        ours = ("final",) if objective.task == "rating" else ("final", "retrieval")
        chosen = served if key == "recommend" else config.served.get(key)
        return cls(plan, (*ours, *plan.rivals[key]), plan.rivals[key], chosen, True, head)


def score(
    pipeline_at: Callable[[int], RecommendationPipeline],
    holdout: Holdout,
    advance: Callable[[int], None] = lambda users: None,
    keep_examples: bool = False,
    placement: Placement = "recommend",
) -> ScoredHoldout:
    """Serve each request by the pipeline of its moment.

    Each baseline's best items are among the candidates, so its list is the whole catalogue's.
    A tie puts a relevant item last in a model's list. A baseline's ties go by row, also where
    it is served, or it would lose to itself.
    """
    first = pipeline_at(0)
    systems = _Systems.of(first, placement, in_context=holdout.requests.context is not None)
    lists = {system: np.empty((len(holdout), K), np.int32) for system in systems.names}
    figures: dict[str, dict[str, np.ndarray]] = {system: {} for system in lists}
    recall, examples, file = np.empty(len(holdout)), [], ScratchFile()
    by_source = {source.name: np.empty(len(holdout)) for source in systems.plan.sources}

    def score_some(pipeline: RecommendationPipeline, users: Indices) -> tuple[int, RankingExamples]:
        part, values = holdout.take(users), pipeline.log_values if systems.has_objective else None
        ranked = pipeline.candidates(part.requests, placement)
        gains, relevant = part.truth.gains(ranked.rows), part.truth.relevant.lengths
        for system, found in lists.items():
            scores = ranked.scores if system == "final" else ranked.scorer(system)
            if values is not None and system in systems.rivals:
                scores = scores + values[ranked.rows]
            is_baseline = (systems.served if system == "final" else system) in systems.rivals
            found[users] = top(ranked.rows, scores, ranked.rows if is_baseline else gains)
            further = part.truth.figures(ranked.rows, scores)
            if values is not None:
                further[VALUE] = part.truth.earned(found[users], values)
            for name, each in further.items():
                figures[system].setdefault(name, np.zeros(len(holdout)))[users] = each
        recall[users] = (gains > 0).sum(1) / relevant
        for source, shares in by_source.items():
            shares[users] = ((gains > 0) & ranked.proposed_by(source)).sum(1) / relevant
        targets = part.truth.targets(ranked.rows)
        kept = (np.count_nonzero(targets, 1) > 0) & keep_examples
        return len(users), _examples(ranked, targets, kept, users, systems.head, file)

    pool = ThreadPoolExecutor(THREADS)
    try:
        for moment in np.unique(holdout.moments).tolist() or [0]:
            places = np.flatnonzero(holdout.moments == moment)
            # A batch is padded to its longest history.
            places = places[np.argsort(holdout.requests.histories.lengths[places], kind="stable")]
            batches = np.split(places, range(USERS_AT_ONCE, len(places), USERS_AT_ONCE))
            pipeline = pipeline_at(moment) if moment else first
            for users, found in pool.map(partial(score_some, pipeline), batches):
                examples.append(found)
                advance(users)
    finally:
        pool.shutdown(cancel_futures=True)
    return ScoredHoldout(lists, recall, by_source, RankingExamples.joined(examples), figures)


def _examples(
    ranked: Ranked,
    targets: FloatArray,
    kept: BoolArray,
    requests: Indices,
    head: int,
    file: ScratchFile,
) -> RankingExamples:
    real = (ranked.rows >= 0) & kept[:, None]
    packed, *scaling = _packed(ranked.features[real], ranked.plan.features)
    centres, scales = (np.tile(values, (kept.sum(), 1)) for values in scaling)
    lengths, heads = real.sum(1)[kept], np.full(kept.sum(), head, np.int32)
    features, scorers = (file.put_runs(each, lengths) for each in (packed, ranked.scorers[real]))
    each = requests[kept], lengths, heads, centres, scales, features, scorers
    return RankingExamples(*each, ranked.rows[real], targets[real])


def _taken(columns: dict[str, Any], which: Indices) -> dict[str, Any]:
    return {name: values[which] for name, values in columns.items()}


def _packed(features: FloatArray, names: Sequence[str]) -> tuple[np.ndarray, ...]:
    """The features as float16 from -1 to 1, and the centre and the scale that undo that."""
    if not len(features):
        return features.astype(np.float16), *np.zeros((2, features.shape[1]), np.float32)
    # Any value near the usual ones will do as a centre.
    centre = features[:: len(features) // 100 + 1].mean(0)
    centred = tf.subtract(features, centre)
    scale = np.maximum(tf.reduce_max(centred, 0), -tf.reduce_min(centred, 0))
    if not (finite := np.isfinite(scale)).all():
        raise InputError(
            f"The ranker's feature {names[finite.argmin()]!r} is not finite for some candidates. "
            "Give it a value for every item and every history."
        )
    scale = np.where(scale > 0, scale, np.float32(1))
    return tf.cast(centred / scale, tf.float16).numpy(), centre, scale
