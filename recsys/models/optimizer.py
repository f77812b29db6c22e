"""An optimiser whose step costs the same for any size of catalogue."""

from collections.abc import Sequence
from typing import Any

from recsys.models.framework import tf, tf_keras

TABLE_RATE = 25.0
"""Embedding rows learn this many times faster than the learning rate, at first."""
NEVER = 1e30
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class SparseOptimizer(tf_keras.optimizers.Optimizer):
    """Row-wise Adagrad for embedding tables, and Adam for all other weights.

    Adam would move every row of a table in every step, and keep two more copies of it. This
    touches only the rows of the batch and keeps one number a row.
    """

    def __init__(
        self, learning_rate: Any, tables: Sequence[tf.Variable] = (), static: bool = False
    ) -> None:
        # Any weight decay, even the default of 0, makes Keras rewrite whole tables in each step.
        super().__init__(name="sparse_optimizer", jit_compile=False, weight_decay=None)
        self._learning_rate = self._build_learning_rate(learning_rate)
        self._table_keys = frozenset(self._var_key(table) for table in tables)
        self._static = static
        self._merges = not static and tf.distribute.get_strategy().num_replicas_in_sync > 1

    def build(self, var_list: Sequence[tf.Variable]) -> None:
        super().build(var_list)
        if getattr(self, "_built", False):
            return
        self._built = True
        self._squares, self._means = [], []
        for variable in var_list:
            is_table = self._var_key(variable) in self._table_keys
            shapes = (variable.shape[:1], [0]) if is_table else (variable.shape, variable.shape)
            self._squares.append(self.add_variable_from_reference(variable, "squares", shapes[0]))
            self._means.append(self.add_variable_from_reference(variable, "means", shapes[1]))

    def update_step(self, gradient: Any, variable: tf.Variable) -> None:
        key = self._var_key(variable)
        squares, means = self._squares[self._index_dict[key]], self._means[self._index_dict[key]]
        if key in self._table_keys:
            self._update_rows(gradient, variable, squares)
            return
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=means.handle,
            v=squares.handle,
            beta1_power=BETA_1**step,
            beta2_power=BETA_2**step,
            lr=self.learning_rate,
            beta1=BETA_1,
            beta2=BETA_2,
            epsilon=EPSILON,
            grad=tf.convert_to_tensor(gradient),
        )

    def _deduplicate_sparse_grad(self, gradients: list[Any]) -> list[Any]:
        """One replica's rows are distinct already, and under XLA their number must be fixed."""
        return super()._deduplicate_sparse_grad(gradients) if self._merges else gradients

    def _update_rows(self, gradient: Any, table: tf.Variable, squares: tf.Variable) -> None:
        rows, values = gradient.indices, gradient.values
        self._add(squares, rows, self._mean_square(values, table.shape[1]))
        rate = TABLE_RATE * self.learning_rate * tf.math.rsqrt(tf.gather(squares, rows) + 1e-12)
        self._add(table, rows, values * -rate[:, None])

    def _mean_square(self, values: tf.Tensor, width: int) -> tf.Tensor:
        if self._static:
            return tf.reduce_mean(tf.square(values), 1)
        # The norm, which XLA lacks, makes no copy of the rows.
        return tf.square(tf.math.reduce_euclidean_norm(values, 1)) / width

    def _add(self, variable: tf.Variable, rows: tf.Tensor, values: tf.Tensor) -> None:
        if self._static:
            variable.scatter_add(tf.IndexedSlices(values, rows))
        else:  # For distinct rows this is the same, and on a CPU several times faster.
            variable.scatter_update(tf.IndexedSlices(tf.gather(variable, rows) + values, rows))

    def get_config(self) -> dict[str, Any]:
        return {"learning_rate": self._serialize_hyperparameter(self._learning_rate)}


class LearningRateDecay(tf_keras.optimizers.schedules.LearningRateSchedule):
    """Halves after `halved_after` steps."""

    def __init__(self, first: float, halved_after: int) -> None:
        self.first, self.halved_after = first, halved_after
        self._annealing = tf.Variable([0, NEVER], trainable=False)

    def anneal(self, start: int, steps: int) -> None:
        """Also fall to zero in a straight line, over so many steps from `start`."""
        self._annealing.assign([start, steps])

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        done = tf.cast(step, tf.float32)
        left = tf.nn.relu(1 - (done - self._annealing[0]) / self._annealing[1])
        return self.first / (1 + done / self.halved_after) * left

    def get_config(self) -> dict[str, Any]:
        return {"first": self.first, "halved_after": self.halved_after}
