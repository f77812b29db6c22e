"""Weighted sums of a table's unit vectors, by sparse products that neither copy nor scale it.

On a CPU, TensorFlow's CSR kernels do this about eight times as fast as a gather with its
gradient, or as `tf.sparse.sparse_dense_matmul`. They are not for accelerators: XLA lacks them,
and a GPU's want the columns of a row sorted and distinct.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

from recsys.models.framework import tf

GRADIENT_LINES = 64
"""Only this many first lines of a shuffled batch pass a gradient to the weights of a sum.

That gradient does need a copy of the rows, and the few weights learn all but as well from a
sample.
"""

Gradient = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class SparseGather(NamedTuple):
    """Stands for `tf.gather(unit(table), places)`, with zeros at place -1."""

    table: tf.Tensor
    scales: tf.Tensor
    places: tf.Tensor
    """`[lines, length]`"""

    @classmethod
    def of(cls, table: tf.Tensor, *places: tf.Tensor) -> list[Self]:
        """Several choices from one table, which share the work of scaling it."""
        squares = tf.reduce_sum(tf.square(tf.stop_gradient(table)), 1)
        scales = tf.math.rsqrt(tf.maximum(squares, 1e-12))

        @tf.custom_gradient
        def turning(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                # A row's length does not count, so what points along the row is taken off.
                along = tf.reduce_sum(upstream * rows, 1) * scales * scales
                return upstream - rows * along[:, None]

            return tf.identity(rows), gradient

        shared = turning(table)
        return [cls(shared, scales, some) for some in places]

    def summed(self, weights: tf.Tensor) -> tf.Tensor:
        """`[lines, sums, dim]`, for weights `[lines, sums, length]`."""
        lines, sums, length = weights.shape
        dim = self.table.shape[1]

        @tf.custom_gradient
        def product(table: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Gradient]:
            used = (self.places >= 0)[:, None] & (weights != 0)
            entries = tf.where(tf.reshape(used, [-1]))[:, 0]
            columns = tf.gather(tf.reshape(tf.tile(self.places, [1, sums]), [-1]), entries)
            values = tf.gather(tf.reshape(weights, [-1]), entries) * tf.gather(self.scales, columns)
            matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
                indices=tf.stack([entries // length, tf.cast(columns, tf.int64)], 1),
                values=values,
                dense_shape=tf.stack([lines * sums, tf.shape(table, tf.int64)[0]]),
            )

            def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                # Transposing first is five times as fast as `transpose_a`.
                turned = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
                flat = tf.reshape(upstream, [lines * sums, dim])
                of_table = tf.raw_ops.SparseMatrixMatMul(a=turned, b=flat)
                return of_table, self._weight_gradient(upstream)

            flat = tf.raw_ops.SparseMatrixMatMul(a=matrix, b=table)
            return tf.reshape(flat, [lines, sums, dim]), gradient

        return product(self.table, weights)

    def _weight_gradient(self, upstream: tf.Tensor) -> tf.Tensor:
        places = self.places[:GRADIENT_LINES]
        trained_rows, lines = places.shape[0], upstream.shape[0]
        rows = tf.maximum(places, 0)
        slopes = tf.matmul(upstream[:trained_rows], tf.gather(self.table, rows), transpose_b=True)
        scales = tf.where(places >= 0, tf.gather(self.scales, rows) * (lines / trained_rows), 0.0)
        return tf.pad(slopes * scales[:, None], [[0, lines - trained_rows], [0, 0], [0, 0]])
