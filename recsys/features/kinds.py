"""Features that tell the kinds of event apart, such as a view, a cart and a purchase."""

from collections.abc import Mapping

import numpy as np

from recsys.data.counts import PRIOR, TIE_BREAK
from recsys.data.tasks import kinds_of
from recsys.data.time_scales import ages_of
from recsys.features.base import Features, FittedFeature
from recsys.framework import tf
from recsys.graph.batch import RequestBatch, decay
from recsys.graph.columns import Columns
from recsys.graph.tables import KnownEvents, Table


class KindCounts(FittedFeature):
    """For each kind, the users who had an item so: lately, ever, and as a share of its users."""

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        profile, size = known.profile, known.items + 1
        users, recent = np.zeros((2, len(profile.tasks.kinds), size))
        for log in known.shards:
            faded = np.exp2(
                -ages_of(log, known.end, profile.window) / profile.half_lives["users_slow"]
            )
            for place, kind in enumerate(profile.tasks.kinds):
                events = np.flatnonzero((kinds_of(log) == kind.code) & (log.weight > 0))
                events = events[log.select(events).last_of_each_item()]
                users[place] += np.bincount(log.item[events], minlength=size)
                recent[place] += np.bincount(log.item[events], faded[events], size)
        everybody, columns = known.counts.sums["users"], dict[str, np.ndarray]()
        for kind, ever, lately in zip(profile.tasks.kinds, users, recent, strict=True):
            usual = (ever.sum() + 1) / (everybody.sum() + 1)
            columns |= {
                f"popular_{kind.name}": np.log1p(lately) + TIE_BREAK * np.log1p(ever),
                f"{kind.name}_users": np.log1p(ever),
                f"{kind.name}_rate": np.log((ever / usual + PRIOR) / (everybody + PRIOR)),
            }
        return {"kind_counts": {n: values.astype(np.float32) for n, values in columns.items()}}

    def __call__(self, batch: RequestBatch, rows: tf.Tensor) -> Features:
        return batch.tables.columns("kind_counts", rows)


def own_kinds(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """For each kind: whether and when the user had the candidate so, and what else they had so."""
    events, positive = batch.events, batch.events.weights > 0
    marks = {
        kind.name: tf.cast(positive & (batch.kinds == kind.code), tf.float32)
        for kind in batch.profile.tasks.kinds
    }
    fading = {"had": 1.0, "had_last": decay(events.later, 5), "had_lately": decay(batch.ages, 0.5)}
    sums = {f"{how}_{name}": mark * fading[how] for name, mark in marks.items() for how in fading}
    shares = {f"like_{name}": events.shares(mark, 1) for name, mark in marks.items()}
    of_user = {f"{name}_events": tf.math.log1p(events.total(m)) for name, m in marks.items()}
    of_user |= {f"last_is_{name}": events.last(m, 1, 0.0)[:, 0] for name, m in marks.items()}
    return Columns.of(
        events.on(rows, sums).map(lambda values: tf.minimum(values, 1.0)),
        batch.near("vectors", rows, shares),
        Columns.of(of_user).map(lambda values: tf.tile(values[:, None], [1, tf.shape(rows)[1], 1])),
    )
