"""Sparse item-to-item matrices: pruned in SciPy, stored as tables, and followed in a graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import sparse

from recsys.models.batch import RequestBatch, owners_of
from recsys.models.candidates.source import HistorySource, Proposals
from recsys.models.framework import tf
from recsys.plan import PlannedSource
from recsys.resources import cores

LARGE_FROM = 50_000
"""From this many items each keeps fewer links, which are much of a bundle's size and time."""


def strongest(left: sparse.csr_matrix, right: sparse.csr_matrix, most: int) -> sparse.csr_matrix:
    """The largest entries in each row of `left @ right`, without the diagonal."""
    if not left.nnz or not right.nnz:
        return sparse.csr_matrix((left.shape[0], right.shape[1]), dtype=np.float32)
    # Imported here, since importing it sets environment variables.
    from sparse_dot_topn import sp_matmul_topn

    links = sp_matmul_topn(left, right, top_n=most + 1, n_threads=cores())
    own = np.repeat(np.arange(links.shape[0], dtype=np.int32), np.diff(links.indptr))
    links.data[links.indices == own] = 0
    links.eliminate_zeros()
    return links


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
