"""Trains the two-tower model, and later brings it up to newer events."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recsys.data.split import TRAIN
from recsys.evaluation.ground_truth import Holdout
from recsys.evaluation.metrics import NDCG, RECALL, K, accuracy, coverage
from recsys.evaluation.scoring import score
from recsys.models.retrieval.examples import Examples
from recsys.pipelines.training.fit import Context, Fit, Record, Stopping, run_fit
from recsys.pipelines.training.trainer import Workshop

JUDGED_DEPTH = 50
"""Early stopping follows NDCG this deep: it is steadier than at 10, and candidates go deep."""
MOST_JUDGES, FEWEST_JUDGES = 8000, 10
JUDGED_SCORES = 2_000_000_000
"""Users times items that one validation may score."""
PATIENCE, MARGIN = 2, 0.005
BLIND_EPOCHS = 8
"""Without validation users, nothing says when to stop."""
MOST_UPDATE_EPOCHS, PASSING_EPOCHS = 6, 2
"""The second is for the earlier windows, after which retrieval is neither judged nor exported."""
HEAD_SHARE = 0.01


def judges_of(shop: Workshop, validation: Holdout) -> Holdout:
    """The validation users on whom each epoch is measured."""
    affordable = max(1000, JUDGED_SCORES // shop.data.known[TRAIN])
    return validation.take(np.arange(min(len(validation), MOST_JUDGES, affordable)))


def baseline_lines(shop: Workshop, judges: Holdout) -> dict[str, dict[str, float]]:
    scored = score(shop.serving(TRAIN, indexed=False), judges)
    names = [name for name in scored.lists if name not in ("final", "retrieval") and len(judges)]
    return {name: _means(accuracy(scored.lists[name], judges.answers)) for name in names}


def train_retrieval(
    shop: Workshop, judges: Holdout, baselines: dict[str, dict[str, float]], context: Context
) -> Record:
    epochs, stopping = shop.data.config.retrieval.epochs, None
    if len(judges) >= FEWEST_JUDGES:
        # Few users make a noisy curve, which needs more patience.
        patience = PATIENCE if len(judges) >= 1000 else 2 * PATIENCE
        stopping = Stopping(lambda: _validate(shop, judges), patience, MARGIN, baselines)
    examples = shop.examples(TRAIN)
    fit = Fit(
        name="retrieval_0",
        title="Training retrieval",
        log_name="retrieval",
        dataset=_batches(shop, examples),
        steps=examples.steps,
        examples=examples.per_epoch,
        epochs=range(epochs if stopping else min(epochs, BLIND_EPOCHS)),
        stopping=stopping,
        profile=context.job.profile,
    )
    return run_fit(shop.model, fit, context)


def update_retrieval(
    shop: Workshop, period: int, earlier: list[Record], context: Context
) -> Record:
    """A few epochs on a period's events, mixed with older ones."""
    examples, is_last = shop.examples(period), period == shop.data.last
    if not examples.steps:
        return Record(done=True)
    most = MOST_UPDATE_EPOCHS if period >= shop.data.last - 1 else PASSING_EPOCHS
    first = sum(len(record.curve) for record in earlier)
    fit = Fit(
        name=f"retrieval_{period}",
        title="Updating on all events" if is_last else f"Rolling forward over window {period}",
        log_name="retrieval",
        dataset=_batches(shop, examples),
        steps=examples.steps,
        examples=examples.per_epoch,
        epochs=range(first, first + min(earlier[0].best, most)),
    )
    return run_fit(shop.model, fit, context)


def _batches(shop: Workshop, examples: Examples) -> Callable[[int], Any]:
    if shop.strategy.num_replicas_in_sync == 1:
        return examples.dataset
    return lambda epoch: shop.strategy.distribute_datasets_from_function(
        lambda place: examples.dataset(epoch, place.input_pipeline_id, place.num_input_pipelines)
    )


def _validate(shop: Workshop, judges: Holdout) -> tuple[float, dict[str, float]]:
    """Quality, and the signs of a sick recommender."""
    pipeline = shop.retrieval_only(TRAIN)
    lists, catalogue = pipeline.lists(judges.queries, JUDGED_DEPTH).rows, pipeline.catalogue
    shown, popularity = lists[:, :K], catalogue.rule_scores("popular")
    head = popularity >= np.quantile(popularity, 1 - HEAD_SHARE, method="higher")
    centre = catalogue.model.tables["vectors"].mean(0)
    figures = _means(accuracy(lists, judges.answers)) | {
        "catalogue_coverage": coverage(shown, len(catalogue)),
        "most_popular_share": float((head[shown] & (shown >= 0)).mean()),
        "embedding_spread": 1 - float(centre @ centre),
        "unknown_item_share": float((judges.answers.relevant.item >= len(catalogue)).mean()),
    }
    deep = accuracy(lists, judges.answers, JUDGED_DEPTH)[f"ndcg@{JUDGED_DEPTH}"]
    return float(deep.mean()), figures


def _means(values: dict[str, np.ndarray]) -> dict[str, float]:
    return {metric: float(values[metric].mean()) for metric in (NDCG, RECALL)}
