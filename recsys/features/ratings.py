"""Features for predicting a rating: the item's and the user's bias, and the user's taste."""

from collections.abc import Mapping

import numpy as np

from recsys.data.details import RATING
from recsys.features.base import Features, FittedFeature, stacked
from recsys.framework import tf
from recsys.graph.batch import RequestBatch, decay
from recsys.graph.columns import Columns
from recsys.graph.tables import KnownEvents, Table

PRIOR_RATINGS = 4
"""A bias rests on so many further ratings at the mean, which shrinks one of few ratings to 0."""
PRIOR_TASTE = 20
"""Likewise for a taste, which has many more numbers to settle."""
ROUNDS = 3
"""Of fitting the users' biases and the items' in turn. Later ones change next to nothing."""


class Ratings(FittedFeature):
    """`biases` is the usual baseline. The others look for a pattern in what that leaves over."""

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        scale, size = known.profile.tasks.ratings, known.items + 1
        mean, bias = scale.mean if scale else 0, np.zeros(size)
        for _ in range(ROUNDS):
            totals, counts = np.zeros((2, size))
            for log in (log.select(np.isfinite(log.details[RATING])) for log in known.shards):
                above = log.details[RATING] - mean
                totals_of_user = np.bincount(log.owner, above - bias[log.item], len(log))
                of_user = totals_of_user / (log.lengths + PRIOR_RATINGS)
                totals += np.bincount(log.item, above - of_user[log.owner], size)
                counts += np.bincount(log.item, minlength=size)
            bias = totals / (counts + PRIOR_RATINGS)
        columns = {"item_rating": mean + bias, "raters": np.log1p(counts)}
        return {"ratings": {name: values.astype(np.float32) for name, values in columns.items()}}

    def __call__(self, batch: RequestBatch, rows: tf.Tensor) -> Features:
        events, ratings, scale = batch.events, batch.details["ratings"], batch.profile.tasks.ratings
        mean, is_rated = scale.mean if scale else 0, tf.math.is_finite(ratings)
        usual = batch.tables.columns("ratings", events.rows)["item_rating"]
        rated = tf.cast(is_rated, tf.float32)
        above = tf.where(is_rated, ratings - usual, 0.0)
        bias = events.total(above * events.shares(rated, PRIOR_RATINGS))
        rest = (above - tf.gather(bias, events.owner)) * rated
        last, lately = (events.shares(rated * decay(events.later, life), 1) for life in (5, 30))
        of_user = {
            "user_bias": bias,
            "user_bias_last": events.total(rest * last),
            "user_bias_lately": events.total(rest * lately),
            "user_spread": tf.sqrt(events.total(rest**2 * events.shares(rated, PRIOR_RATINGS))),
        }
        # Some users follow the crowd's opinion more than others do.
        slope = events.total(rest * (usual - mean))
        slope /= events.total(rated * (usual - mean) ** 2) + PRIOR_RATINGS
        items = batch.tables.columns("ratings", rows)
        taste = rest * events.shares(rated, PRIOR_TASTE)
        tables = [name for name in ("vectors", "content") if name in batch.tables.variables]
        return Columns.of(
            items,
            {
                "biases": items["item_rating"] + bias[:, None],
                "crowd_slope": (items["item_rating"] - mean) * slope[:, None],
            },
            stacked({name: values[:, None] for name, values in of_user.items()}, rows),
            *(batch.near(table, rows, {f"taste_by_{table}": taste}) for table in tables),
        )
