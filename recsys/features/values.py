"""What a success with each item is worth, for an objective with a `value`."""

from collections.abc import Mapping

import numpy as np

from recsys.data.details import AMOUNT
from recsys.data.item_values import log_values
from recsys.features.base import Features, FittedFeature
from recsys.framework import tf
from recsys.graph.batch import RequestBatch
from recsys.graph.tables import KnownEvents, Table


class ItemValues(FittedFeature):
    """The item's cell in a column of the items, or the mean of its successes' cells."""

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        objective = known.profile.tasks.objectives[0]
        if objective.value_in == "items":
            values = known.column(objective.value or "").astype(float)
        else:
            # An item that nobody has bought yet may still have been viewed at its price.
            values = np.full(known.items, np.nan)
            for counts in (lambda log: log.weight > 0, objective.counts):
                totals, events = np.zeros((2, known.items))
                for log in known.shards:
                    told = log.select(counts(log) & (log.details[AMOUNT] > 0))
                    totals += np.bincount(told.item, told.details[AMOUNT], known.items)
                    events += np.bincount(told.item, minlength=known.items)
                np.divide(totals, events, out=values, where=events > 0)
        return {"values": {"value": log_values(np.append(values, np.nan))}}

    def __call__(self, batch: RequestBatch, rows: tf.Tensor) -> Features:
        return batch.tables.columns("values", rows)
