"""Sparse item-to-item matrices: pruned in SciPy, stored as tables, and followed in a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from recsys.models.batch import RequestBatch, owners_of
from recsys.models.framework import tf
from recsys.models.tables import Table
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


def link_tables(name: str, matrix: sparse.csr_matrix) -> dict[str, Table]:
    """A matrix as tables. One more row, without links, stands for every new item."""
    return {
        f"{name}_offsets": np.append(matrix.indptr, matrix.nnz).astype(np.int32),
        f"{name}_items": matrix.indices.astype(np.int32),
        f"{name}_strengths": matrix.data.astype(np.float32, copy=False),
    }


def link_matrix(name: str, tables: Mapping[str, Any]) -> sparse.csr_matrix:
    """The reverse of `link_tables`."""
    offsets = tables[f"{name}_offsets"][:-1]
    entries = tables[f"{name}_strengths"], tables[f"{name}_items"], offsets
    return sparse.csr_matrix(entries, (len(offsets) - 1, len(offsets) - 1))


def follow(name: str, batch: RequestBatch, latest: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The event, item and strength of each link from the positive ones of the latest events."""
    events, offsets = batch.events, batch.tables[f"{name}_offsets"]
    used = tf.where((events.later < latest) & (events.weights > 0))[:, 0]
    rows = tf.minimum(tf.gather(events.rows, used), tf.size(offsets) - 2)
    links = tf.ragged.range(tf.gather(offsets, rows), tf.gather(offsets, rows + 1))
    return (
        tf.gather(used, owners_of(links.row_splits)),
        tf.gather(batch.tables[f"{name}_items"], links.values),
        tf.gather(batch.tables[f"{name}_strengths"], links.values),
    )
