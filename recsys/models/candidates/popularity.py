"""Counts for each item, and the sources that propose what is popular and what is trending."""

from typing import ClassVar

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.models.candidates.source import GlobalSource
from recsys.models.framework import tf
from recsys.models.ranking.baselines import scorer_weights
from recsys.models.tables import DataProfile, KnownEvents, Tables
from recsys.plan import Reason

HALF_LIVES = {"users_fast": 1 / 14, "users_medium": 4 / 14, "users_slow": 20 / 14}
"""In windows: 1, 4 and 20 days for the usual window of 14."""
NEW_FOR = 3
"""Windows after which an item's age stops growing, or it would only tell the log's length."""
PRIOR = 5
"""Added to the divisor of each share, which shrinks those of rare items to 0."""


def item_counts(known: KnownEvents) -> dict[str, FloatArray]:
    """The `counts` table. A user counts once for an item, and only with positive feedback."""
    log, ages, chosen = known.log, known.ages, known.is_chosen

    def total(weights: np.ndarray) -> np.ndarray:
        return np.bincount(log.item, weights, known.items + 1)

    users, events = total(chosen), total(np.ones_like(ages))
    oldest = np.zeros(known.items + 1, np.float32)
    np.maximum.at(oldest, log.item, ages)
    mean_weight = float(log.weight.mean()) if len(ages) else 0.0
    logged = {
        "users": users,
        "users_in_window": total(chosen & (ages < 1)),
        **{name: total(chosen * np.exp2(-ages / life)) for name, life in HALF_LIVES.items()},
        "item_age": np.minimum(oldest, NEW_FOR).astype(np.float64),
        "repeat_rate": total(~known.is_latest) / (users + PRIOR),
    }
    counts = {name: np.log1p(values) for name, values in logged.items()} | {
        "mean_weight": total(log.weight - mean_weight) / (events + PRIOR),
        "negative_share": total(log.weight < 0) / (events + PRIOR),
    }
    return {name: values.astype(np.float32) for name, values in counts.items()}


class Popular(GlobalSource):
    """The best items of the baseline of the same name, so that its whole list is scored."""

    signal = "users"

    def item_scores(self, tables: Tables, profile: DataProfile) -> tf.Tensor:
        weights = {self.name: scorer_weights(profile)[self.name]}
        return tables.columns("counts").combine(weights)[self.name]


class Trending(Popular):
    reason: ClassVar[Reason] = "trending"
    signal = "users_in_window"

    def applies(self, profile: DataProfile) -> bool:
        return profile.window is not None
