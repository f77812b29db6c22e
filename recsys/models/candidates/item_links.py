"""Sources that follow a sparse item-to-item matrix, which is stored as tables, in a graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from recsys.models.batch import RequestBatch, owners_of
from recsys.models.candidates.source import HistorySource, Proposals
from recsys.models.framework import tf
from recsys.plan import PlannedSource

LARGE_FROM = 50_000
"""From this many items each keeps fewer links, which are much of a bundle's size and time."""


class LinkSource(HistorySource, ABC):
    """Follows the matrix that its `fit` stored under its name, from the latest positive events."""

    events: ClassVar[int]
    """How many of the latest events are looked at."""

    @abstractmethod
    def signals(self, batch: RequestBatch) -> Mapping[str, tf.Tensor]:
        """As in `Proposals`."""

    def propose(self, batch: RequestBatch) -> Proposals:
        events, offsets = batch.events, batch.tables[f"{self.name}_offsets"]
        used = tf.where((events.later < self.events) & (events.weights > 0))[:, 0]
        rows = tf.minimum(tf.gather(events.rows, used), tf.size(offsets) - 2)
        links = tf.ragged.range(tf.gather(offsets, rows), tf.gather(offsets, rows + 1))
        return Proposals(
            tf.gather(used, owners_of(links.row_splits)),
            tf.gather(batch.tables[f"{self.name}_items"], links.values),
            tf.gather(batch.tables[f"{self.name}_strengths"], links.values),
            self.signals(batch),
        )

    @property
    def planned(self) -> PlannedSource:
        return super().planned.model_copy(update={"linked_events": self.events})
