"""Sources that follow a sparse item-to-item matrix, which is stored as tables, in a graph."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from scipy import sparse

from recsys.data.links import link_tables
from recsys.framework import tf, traced_once
from recsys.graph.batch import RequestBatch, pair_keys
from recsys.graph.tables import KnownEvents, Table
from recsys.plan import PlannedSource
from recsys.sources.base import HistorySource, Proposals

LARGE_FROM = 50_000
"""From this many items each keeps fewer links, which are much of a bundle's size and time."""


class LinkSource(HistorySource):
    """Follows an item-to-item matrix from the latest positive events."""

    events: ClassVar[int] = 10
    """How many of the latest events are looked at."""

    @abstractmethod
    def links(self, known: KnownEvents) -> sparse.spmatrix:
        """`[items, items]`: how strongly the item of a row leads to that of a column, from 0 up."""

    def signals(self, batch: RequestBatch) -> Mapping[str, tf.Tensor]:
        """As in `Proposals`. By default all those events count alike."""
        return {self.name: tf.ones_like(batch.events.later)}

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        matrix = sparse.csr_matrix(self.links(known))
        if matrix.shape != (known.items, known.items) or (matrix.data < 0).any():
            raise ValueError(f"links must be {known.items} by {known.items}, and none below 0")
        return link_tables(self.name, matrix)

    def propose(self, batch: RequestBatch) -> Proposals:
        events, offsets = batch.events, batch.tables[f"{self.name}_offsets"]
        is_used = (events.later < self.events) & (events.weights > 0)
        used, links = _followed(is_used, events.rows, offsets)
        return Proposals(
            used,
            tf.gather(batch.tables[f"{self.name}_items"], links),
            tf.gather(batch.tables[f"{self.name}_strengths"], links),
            self.signals(batch),
        )

    @property
    def planned(self) -> PlannedSource:
        return super().planned.model_copy(update={"linked_events": self.events})


@traced_once(([None], tf.bool), ([None], tf.int32), ([None], tf.int32))
def _followed(is_used: tf.Tensor, rows: tf.Tensor, offsets: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """For each link of the events that are used: the event, and the link's place in the matrix."""
    used = tf.where(is_used)[:, 0]
    rows = tf.minimum(tf.gather(rows, used), tf.size(offsets) - 2)
    # One range holds both numbers, since counting out the links' owners would take far longer.
    keys = tf.ragged.range(*(pair_keys(used, tf.gather(offsets, rows + n)) for n in (0, 1))).values
    return tf.bitwise.right_shift(keys, 32), tf.cast(keys, tf.int32)
