"""Weighted sums of a table's rows by sparse products, with their gradients written out.

On a CPU, TensorFlow's CSR kernels do this about eight times as fast as a gather with its
gradient, a segment sum or `tf.sparse.sparse_dense_matmul`. They are not for accelerators: XLA
lacks them, and a GPU's want the columns of a row sorted and distinct.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from recsys.models.framework import tf

GRADIENT_LINES = 64
"""Only this many first lines of a shuffled batch pass a gradient to the weights of a sum.

That gradient does need a copy of the rows, and the few weights learn all but as well from a
sample.
"""

Gradient = Callable[..., Any]


class SparseSums(NamedTuple):
    """Sums for several blocks `[lines, length]` of row numbers, in which -1 is padding.

    All blocks share one product. The fields follow from the row numbers alone, so the input
    pipeline can work them out ahead of the step.
    """

    rows: tf.Tensor
    """The distinct row numbers, in the order in which they first appear."""
    cells: tf.Tensor
    """For each entry that is no padding, where it stands in the flattened blocks."""
    places: tf.Tensor
    """For each entry, where its row stands in `rows`."""
    indices: tf.Tensor
    """For each entry, its line among those of all blocks, and its place."""
    sample: tf.Tensor
    """The entries whose weights get a gradient."""
    stands_for: tf.Tensor
    """For each of those, how many lines its own stands for."""

    @classmethod
    def of(cls, *blocks: tf.Tensor) -> Self:
        numbers, shapes = _flat(blocks), [tuple(block.shape) for block in blocks]
        lengths = np.concatenate([np.full(*shape) for shape in shapes])
        cells = tf.where(numbers >= 0)[:, 0]
        lines = tf.gather(np.repeat(np.arange(len(lengths)), lengths), cells)
        rows, places = tf.unique(tf.gather(numbers, cells), tf.int64)
        of_lines = [(np.arange(n) < GRADIENT_LINES) * max(n / GRADIENT_LINES, 1) for n, _ in shapes]
        stands_for = tf.gather(np.concatenate(of_lines, dtype=np.float32), lines)
        sample = tf.where(stands_for > 0)[:, 0]
        indices = tf.stack([lines, places], 1)
        return cls(rows, cells, places, indices, sample, tf.gather(stands_for, sample))

    def of_unit_rows(self, table: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
        """`[lines, dim]` for each block, which has weights of its own shape.

        The rows of `table` are those of `rows`, and count as if they had length 1.
        """
        lines = [block.shape[0] for block in weights]

        @tf.custom_gradient
        def product(table: tf.Tensor, weights: tf.Tensor) -> tuple[list[tf.Tensor], Gradient]:
            scales = 1 / tf.maximum(tf.math.reduce_euclidean_norm(table, 1), 1e-6)
            values = tf.gather(weights, self.cells) * tf.gather(scales, self.places)
            matrix = _matrix(self.indices, values, sum(lines), tf.size(scales))

            def gradient(*upstreams: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                upstream = tf.concat(upstreams, 0)
                of_rows = _transposed_product(matrix, upstream)
                # A row's length does not count, so what points along the row is taken off.
                along = tf.reduce_sum(of_rows * table, 1) * scales * scales
                of_weights = self._weight_gradient(table, scales, upstream, weights.shape[0])
                return of_rows - table * along[:, None], of_weights

            return tf.split(_product(matrix, table), lines), gradient

        return product(table, _flat(weights))

    def _weight_gradient(
        self, table: tf.Tensor, scales: tf.Tensor, upstream: tf.Tensor, size: int
    ) -> tf.Tensor:
        lines, places = tf.unstack(tf.gather(self.indices, self.sample), axis=1)
        slopes = tf.reduce_sum(tf.gather(upstream, lines) * tf.gather(table, places), 1)
        slopes *= tf.gather(scales, places) * self.stands_for
        return tf.math.unsorted_segment_sum(slopes, tf.gather(self.cells, self.sample), size)


def bag_sums(
    table: tf.Tensor, places: tf.Tensor, lines: tf.Tensor, counts: tf.Tensor, trained: int | None
) -> tf.Tensor:
    """`tf.sparse.segment_sqrt_n`, where `counts` has the number of places in each line.

    Only the first `trained` lines pass a gradient.
    """
    indices = tf.cast(tf.stack([lines, places], 1), tf.int64)
    values = tf.math.rsqrt(tf.gather(counts, lines))

    @tf.custom_gradient
    def product(table: tf.Tensor) -> tuple[tf.Tensor, Gradient]:
        shape = tf.size(counts), tf.shape(table)[0]
        matrix = _matrix(indices, values, *shape)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            if trained is None:
                return _transposed_product(matrix, upstream)
            count = tf.cast(tf.reduce_sum(counts[:trained]), tf.int32)
            first = _matrix(indices[:count], values[:count], *shape)
            return _transposed_product(first, upstream)

        return _product(matrix, table), gradient

    return product(table)


def _flat(blocks: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(block, [-1]) for block in blocks], 0)


def _matrix(indices: tf.Tensor, values: tf.Tensor, *shape: tf.Tensor) -> tf.Tensor:
    """`indices` must be sorted by line."""
    return tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=indices,
        values=values,
        dense_shape=tf.cast(tf.stack(shape), tf.int64),
    )


def _product(matrix: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.raw_ops.SparseMatrixMatMul(a=matrix, b=dense), [None, dense.shape[1]])


def _transposed_product(matrix: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    # Transposing first is five times as fast as `transpose_a`.
    return _product(tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32), dense)
