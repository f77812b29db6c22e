"""Trains the two-tower model, and later brings it up to newer events."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recsys.data.split import TRAIN
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.linear_ranker import DEPTH, LinearRanker
from recsys.evaluation.metrics import NDCG, RECALL, K, accuracy, coverage
from recsys.evaluation.uncertainty import FEW_USERS
from recsys.models.retrieval_data import Examples
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.fit import EarlyStopping, Fit, FitHistory, run_fit
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.pipelines.training.snapshot import Snapshot
from recsys.serving.engine.rules import ListOptions

MOST_USERS, FEWEST_USERS = 8000, 10
"""Of an epoch's validation. More would cost time and not steady it; fewer decide nothing."""
MOST_SCORES = 2_000_000_000
"""Users times items that one validation may score."""
PATIENCE, MARGIN = 2, 0.01
"""Epochs to wait for a gain of this share. A smaller one is not worth an epoch's time."""
LONG_EPOCH = 250
"""Steps. One such epoch without a gain is enough to stop."""
BLIND_EPOCHS = 8
"""Without validation users, nothing says when to stop."""
UPDATE_EPOCHS, PASSING_EPOCHS = 4, 1
"""The second is for the earlier windows, after which retrieval is neither tested nor exported."""
HEAD_SHARE = 0.01
"""The items that count as the most popular, for the sign that a model shows only those."""
LOSS_BATCHES = 16
"""For `val_loss`, which only the user's callbacks read: thousands of examples, and quick."""


Baselines = dict[str, dict[str, float]]


def train_retrieval(
    model: RetrievalModel, untrained: Snapshot | None, context: Context
) -> tuple[FitHistory, Baselines]:
    """Stop early on the first validation window. Also returns the baselines' figures there.

    Only the chief validates, so the other workers give no snapshot.
    """
    data, baselines, blend = untrained.data if untrained else model.data, {}, None
    affordable = max(1000, MOST_SCORES // data.known[TRAIN])
    users = Holdout.of(data, TRAIN + 1, refreshed=False).head(min(MOST_USERS, affordable))
    if untrained and len(users):
        blend = context.reuse.counted("stand-in", lambda: LinearRanker(untrained.pipeline(), users))
        baselines = {
            name: _means(accuracy(lists, users.truth))
            for name, lists in blend.baseline_lists().items()
        }

    def validate() -> tuple[float, dict[str, float]]:
        if untrained is None or blend is None:
            return 0.0, {}
        snapshot = untrained.with_towers(model.towers(TRAIN, with_content=False))
        return _validate(snapshot, blend)

    epochs, stopping = data.config.retrieval.epochs, None
    examples, callbacks = model.inputs.examples(TRAIN), context.callbacks.get("retrieval", ())
    has_loss = callbacks and len(users) and model.strategy.num_replicas_in_sync == 1
    if len(users) >= FEWEST_USERS:
        patience = 1 if examples.steps >= LONG_EPOCH else PATIENCE
        # Few users make a noisy curve, which needs more patience.
        patience *= 1 if len(users) >= FEW_USERS else 2
        stopping = EarlyStopping(validate, patience, MARGIN, baselines)
    fit = Fit(
        name="retrieval_0",
        title="Training retrieval",
        log_name="retrieval",
        dataset=_batches(model, examples),
        steps=examples.steps,
        examples=examples.per_epoch,
        epochs=range(epochs if stopping else min(epochs, BLIND_EPOCHS)),
        stopping=stopping,
        profile=context.profile,
        callbacks=callbacks,
        validation=model.inputs.held_out(TRAIN + 1).take(LOSS_BATCHES) if has_loss else None,
    )
    return run_fit(model.keras, fit, context), baselines


def update_retrieval(
    model: RetrievalModel,
    period: int,
    first: int,
    context: Context,
    most: int = UPDATE_EPOCHS,
    callbacks: Sequence[Any] = (),
) -> FitHistory:
    """A few epochs on a period's events, mixed with older ones. They are numbered from `first`."""
    examples, is_last = model.inputs.examples(period), period == model.data.last
    if not examples.steps:
        return FitHistory(done=True)
    epochs = UPDATE_EPOCHS if period >= model.data.last - 1 else PASSING_EPOCHS
    fit = Fit(
        name=f"retrieval_{period}",
        title="Updating on all events" if is_last else f"Rolling forward over window {period}",
        log_name="retrieval_update" if is_last else f"retrieval_window_{period}",
        dataset=_batches(model, examples),
        steps=examples.steps,
        examples=examples.per_epoch,
        epochs=range(first, first + min(epochs, most, model.data.config.retrieval.epochs)),
        callbacks=callbacks,
    )
    return run_fit(model.keras, fit, context)


def _batches(model: RetrievalModel, examples: Examples) -> Callable[[int], Any]:
    if model.strategy.num_replicas_in_sync == 1:
        return examples.endless
    return lambda epoch: model.strategy.distribute_datasets_from_function(
        lambda place: examples.endless(epoch, place.input_pipeline_id, place.num_input_pipelines)
    )


def _validate(snapshot: Snapshot, blend: LinearRanker) -> tuple[float, dict[str, float]]:
    """Quality, and the signs of a sick recommender."""
    # A user's features include what the towers have learned of that user.
    features = snapshot.data.user_features.take(blend.holdout.users)
    users = replace(blend.holdout, requests=replace(blend.holdout.requests, features=features))
    pipeline = snapshot.pipeline(stage="retrieval")
    found = pipeline.lists(users.requests, ListOptions(DEPTH))
    catalogue = pipeline.catalogue
    lists = found.padded_rows(len(users), DEPTH)
    shown, popularity = lists[:, :K], catalogue.item_scores("popular")
    head = popularity >= np.quantile(popularity, 1 - HEAD_SHARE, method="higher")
    vectors = catalogue.model.tables["vectors"]
    centre, square = vectors.mean(0), np.einsum("id,id->", vectors, vectors) / len(vectors)
    figures = _means(accuracy(lists, users.truth)) | {
        "catalogue_coverage": coverage(shown, len(catalogue)),
        "most_popular_share": float((head[shown] & (shown >= 0)).mean()),
        "embedding_spread": 1 - float(centre @ centre / max(square, 1e-30)),
        "unknown_item_share": float((users.truth.relevant.item >= len(catalogue)).mean()),
    }
    blended = blend.quality(catalogue, users, lists)
    return blended, figures | {f"blended_ndcg@{DEPTH}": blended}


def _means(values: dict[str, np.ndarray]) -> dict[str, float]:
    return {metric: float(values[metric].mean()) for metric in (NDCG, RECALL)}
