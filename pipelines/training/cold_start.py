"""Teaches the ranker what to do with new items, by passing known items off as new."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recsys.data.arrays import find
from recsys.data.ranking_examples import RankingExamples
from recsys.data.tasks import Objective
from recsys.evaluation.ground_truth import GroundTruth
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.scoring import score
from recsys.framework import tf
from recsys.pipelines.training.snapshot import Snapshot
from recsys.serving.engine.pipeline import RecommendationPipeline

HIDDEN_SHARE, MOST_HIDDEN = 0.2, 20_000
"""Enough to be chosen in many lists. New items are searched exactly, hence the limit."""
REQUEST_SHARE = 1 / 4
"""The last of a holdout's requests. Its first ones may be kept for validation."""


def hidden_item_examples(
    snapshot: Snapshot, holdout: Holdout, objective: Objective
) -> RankingExamples | None:
    """Some requests again, with a part of the items known by their features alone.

    A hidden item has no counts, links or trained id, and is in no history: it is served as an
    item of today's catalogue would be. Without item features there is nothing to learn.
    """
    places = np.arange(round(len(holdout) * (1 - REQUEST_SHARE)), len(holdout))
    places = places[holdout.moments[places] == 0]
    if "content" not in snapshot.weights or not len(places):
        return None
    pipeline, known = snapshot.pipeline(objective=objective), len(snapshot.catalogue)
    rng = np.random.default_rng([snapshot.data.config.seed, snapshot.period])
    hidden = np.sort(rng.permutation(known)[: min(round(HIDDEN_SHARE * known), MOST_HIDDEN)])
    catalogue = pipeline.catalogue
    listed = np.concatenate([catalogue.listed, catalogue.listed[hidden]])
    listed[hidden] = False
    new_items = tf.gather(snapshot.weights["content"][0], hidden)
    catalogue = replace(
        catalogue,
        table=pa.concat_tables([catalogue.table, catalogue.table.take(hidden)]),
        listed=listed,
        encoded=lambda: new_items,
    )
    pipeline = RecommendationPipeline(catalogue, pipeline.rules)
    asked = _renumbered(holdout.take(places), hidden, known)
    usable = np.flatnonzero(asked.requests.personalized & (asked.truth.relevant.lengths > 0))
    examples = score(lambda _: pipeline, asked.take(usable), keep_examples=True).examples
    return replace(examples, requests=places[usable][examples.requests])


def _renumbered(holdout: Holdout, hidden: np.ndarray, known: int) -> Holdout:
    """The hidden items leave the histories, and follow the known ones in the ground truth."""
    histories, relevant = holdout.requests.histories, holdout.truth.relevant
    place, is_hidden = find(hidden, relevant.item)
    is_repeat = find(np.sort(histories.keys()), holdout.truth.keys)[1]
    rows = np.where(is_hidden, known + place, relevant.item).astype(np.int32)
    relevant = replace(relevant, item=rows).select(
        (relevant.item < known) & ~(is_hidden & is_repeat)
    )
    truth = GroundTruth(relevant.select(np.argsort(relevant.keys())))
    histories = histories.select(~find(hidden, histories.item)[1])
    return replace(holdout, requests=replace(holdout.requests, histories=histories), truth=truth)
