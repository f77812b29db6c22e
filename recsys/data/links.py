"""How a sparse item-to-item matrix is stored among a model's tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

PARTS = ("offsets", "items", "strengths")


def link_tables(name: str, matrix: sparse.csr_matrix) -> dict[str, Any]:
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
