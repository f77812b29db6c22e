"""Describes each item by the items that are chosen with it.

A rare item's own vector follows the few users who chose it. The mean of its neighbours' vectors
is steadier, and tells the ranker whether a candidate lies in the user's part of the catalogue.
"""

import numpy as np
from scipy import sparse

from recsys.data.arrays import FloatArray

NEIGHBOURHOOD = ("around_last", "around_recent", "neighbours_agree", "like_neighbours")
"""The ranker's features: two cosines to the user's events, and the table's last two columns."""
WIDEST = 32
ITEMS_AT_ONCE = 20_000


def width_for(dim: int) -> int:
    return min(dim, WIDEST) + 2


def neighbourhoods(vectors: FloatArray, links: sparse.csr_matrix) -> FloatArray:
    """`[items + 1, width_for(dim)]`, with zeros for an item without links and in the last row.

    A row holds the neighbours' direction along its main axes, as a unit vector; then how well
    they agree on it; then its cosine to the item's own vector.
    """
    table = np.zeros((len(vectors) + 1, width_for(vectors.shape[1])), np.float32)
    linked = np.flatnonzero(np.diff(links.indptr))
    if not len(linked):
        return table
    sample = _unit(links[linked[:: len(linked) // ITEMS_AT_ONCE + 1]] @ vectors).astype(np.float64)
    centre = sample.mean(0)
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, -WIDEST:]
    for rows in np.split(linked, range(ITEMS_AT_ONCE, len(linked), ITEMS_AT_ONCE)):
        weights = links[rows]
        mean = (weights @ vectors) / np.asarray(weights.sum(1))
        direction = _unit(mean)
        table[rows, :-2] = _unit((direction - centre) @ axes)
        table[rows, -2] = np.linalg.norm(mean, axis=1)
        table[rows, -1] = (direction * vectors[rows]).sum(1)
    return table


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
