"""EASE (Steck, 2019): ridge regression of each item on the other items of the same user.

Counts credit a candidate once for each of several items that say the same. The regression shares
the credit out, and has negative weights too. Most of its gain is lost if small weights are pruned.
"""

from collections.abc import Mapping

import numpy as np
from scipy import linalg, sparse

from recsys.features.base import Features, FittedFeature
from recsys.framework import tf
from recsys.graph.batch import RequestBatch
from recsys.graph.columns import Columns
from recsys.graph.tables import KnownEvents, Table
from recsys.resources import one_blas_thread
from recsys.sources.covisitation import latest_chosen
from recsys.sources.sequences import RECENCY

MOST_ITEMS = 1500
"""Only the most chosen items have weights, so time and size do not grow with the catalogue.

They have the users that a regression needs. For a rare item it comes down to co-visitation.
"""
RIDGE = 200
SCALE = 50
"""The ranker sees `asinh(SCALE * score)`: a logarithm that keeps the sign."""


class Ease(FittedFeature):
    """The candidate's score from the latest events: weighted by `RECENCY`, and all alike."""

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        """Place 0 has weights of 0, and stands for every item that has no place."""
        users = known.counts.sums["users"][:-1]
        head = np.argsort(-users, kind="stable")[: min(MOST_ITEMS, np.count_nonzero(users))]
        gram = RIDGE * np.eye(len(head), dtype=np.float32)
        for chosen in latest_chosen(known):
            entries = np.ones(len(chosen.item), np.float32), chosen.item, chosen.offsets
            matrix = sparse.csr_matrix(entries, (len(chosen), known.items))[:, head]
            gram += (matrix.T @ matrix).toarray()
        with one_blas_thread():
            inverse = linalg.inv(gram, assume_a="pos")
        weights = np.eye(len(head), dtype=np.float32) - inverse / inverse.diagonal()
        places = np.zeros(known.items, np.int32)
        places[head] = np.arange(len(head)) + 1
        # Flat, since a table may change only its first dimension from one period to the next.
        flat = np.pad(SCALE * weights, (1, 0)).astype(np.float16).ravel()
        width = np.array(len(head) + 1, np.int32)
        return {"ease_places": places, "ease_weights": flat, "ease_width": width}

    def __call__(self, batch: RequestBatch, rows: tf.Tensor) -> Features:
        events, tables = batch.events, batch.tables
        liked = batch.lookup("ease_places", tf.where(events.weights > 0, events.rows, -1))
        starts = events.last(liked, len(RECENCY), 0) * tables["ease_width"]
        pairs = batch.lookup("ease_places", rows)[:, :, None] + starts[:, None]
        weights = tf.cast(tf.gather(tables["ease_weights"], pairs), tf.float32)
        shares = np.stack([RECENCY[::-1], np.full_like(RECENCY, RECENCY.mean())], 1)
        return Columns(["ease_recent", "ease_history"], tf.asinh(tf.matmul(weights, shares)))
