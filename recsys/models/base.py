"""What both models share."""

from contextlib import nullcontext
from typing import Any

from recsys.garbage import collection_paused
from recsys.models.framework import tf, tf_keras, tfrs, without_autograph


class MeanLossModel(tfrs.Model):
    """A `tfrs.Model` that reports the mean loss of the epoch and of all replicas.

    `tfrs.Model` itself reports the last batch's loss, multiplied by the number of workers.
    `compute_loss` must return the mean over its replica's batch.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.mean_loss = tf_keras.metrics.Mean("loss")
        self.mean_norm = tf_keras.metrics.Mean("gradient_norm")
        self.distribute_reduction_method = "first"
        self._compiled_gradients: Any = None
        self._compiled_step: Any = None

    def compile_gradients(self, *, xla: bool = False) -> None:
        """Trace a step once, where Keras would trace it twice.

        `xla` stands in for `jit_compile`, which cannot compile the exchange between replicas, and
        so leaves the update out.
        """
        if xla:
            self._compiled_gradients = tf.function(
                self._gradients, jit_compile=True, autograph=False
            )
        else:
            self._compiled_step = tf.function(self._step, autograph=False)

    def _gradients(self, inputs: Any) -> tuple[tf.Tensor, list[Any]]:
        with tf.GradientTape() as tape:
            loss = tf.add_n([self.compute_loss(inputs, training=True), *self.losses])
            share = loss / tf.distribute.get_strategy().num_replicas_in_sync
        return loss, tape.gradient(share, self.trainable_variables)

    @without_autograph
    def train_step(self, inputs: Any) -> dict[str, tf.Tensor]:
        with collection_paused() if tf.inside_function() else nullcontext():
            return (self._compiled_step or self._step)(inputs)

    def _step(self, inputs: Any) -> dict[str, tf.Tensor]:
        loss, gradients = (self._compiled_gradients or self._gradients)(inputs)
        self.mean_norm.update_state(tf.linalg.global_norm(gradients))
        self.mean_loss.update_state(loss)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        return {"loss": self.mean_loss.result(), "gradient_norm": self.mean_norm.result()}

    @property
    def parameters(self) -> list[tf.Variable]:
        """The weights, without the counters of the metrics."""
        counters = {id(variable) for metric in self.metrics for variable in metric.variables}
        return [weight for weight in self.weights if id(weight) not in counters]

    @property
    def state(self) -> list[tf.Variable]:
        """Every variable that training changes, in a fixed order."""
        return [*self.parameters, *self.optimizer.variables]
