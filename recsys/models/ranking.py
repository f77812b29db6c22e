"""The model that orders a user's candidates."""

from collections.abc import Sequence

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.framework import tf, tf_keras, tfrs
from recsys.models.base import Layer, MeanLossModel, Tensors
from recsys.models.specs import RankerSpec

PADDING_SCORE = -1e4
"""Fills up a short list. It adds nothing to a softmax, a logistic or a hinge loss."""
FARTHEST = 6.0
"""Standard deviations at which a feature is cut off, since counts drift after training."""
ROUNDING = 1e-6
"""A feature that varies by less than this share of its size is constant, in float32."""
HIDDEN_UNITS = 48
"""A wider network gained nothing on validation data."""


class RankingModel(MeanLossModel):
    """Scores each candidate by its features, for each objective, and learns from whole lists.

    Args:
        network: Maps standardised features `[candidates, features]` to `[candidates, objectives]`.
            With a single column, only the run's own objective is learned.
        task: For choices. Its loss gets the gains and the scores, both `[lists, longest]`. A short
            list is padded with gains of 0 and scores of `PADDING_SCORE`. The default is
            `listwise_softmax`.
        rating_task: Its loss gets standardised ratings and their predictions, both `[ratings, 1]`.
    """

    def __init__(
        self,
        network: Layer,
        task: tfrs.tasks.Ranking | None = None,
        rating_task: tfrs.tasks.Ranking | None = None,
    ) -> None:
        super().__init__("ranker")
        self.network = network
        self.standardization = Standardization(name="standardization")
        self.task = task or tfrs.tasks.Ranking(loss=listwise_softmax)
        self.rating_task = rating_task or tfrs.tasks.Ranking(tf_keras.losses.MeanSquaredError())

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Maps `[candidates, features]` to `[candidates, objectives]`."""
        scores = self.network(self.standardization(features), training=training)
        return scores[:, None] if scores.shape.rank == 1 else scores

    def compute_loss(self, batch: Tensors, training: bool = False) -> tf.Tensor:
        """A batch has the `features` of all candidates, and the `heads` that they are asked of."""
        scores = self(batch["features"], training=training)
        scores = tf.reduce_sum(scores * tf.one_hot(batch["heads"], scores.shape[1]), 1)
        return self.list_loss(scores, batch)

    def list_loss(self, scores: tf.Tensor, batch: Tensors) -> tf.Tensor:
        """A list has its candidates' `places` and `gains`, which are ratings if it is `rated`."""
        places, gains = batch["places"], batch["gains"]
        # Place -1 is padding.
        scores = tf.gather(tf.pad(scores, [[1, 0]], constant_values=PADDING_SCORE), places + 1)
        if "rated" not in batch:
            return self.task(gains, scores)
        chosen, rated = ~batch["rated"], batch["rated"][:, None] & (places >= 0)
        of_ratings = self.rating_task(gains[rated][:, None], scores[rated][:, None])
        return self.task(gains[chosen], scores[chosen]) + of_ratings


class Standardization(Layer):
    """Gives features of any scale a mean of 0 and a deviation of 1, and cuts off outliers."""

    def build(self, shape: tf.TensorShape) -> None:
        self.centre = self.add_weight("centre", shape[-1:], initializer="zeros", trainable=False)
        self.scale = self.add_weight("scale", shape[-1:], initializer="ones", trainable=False)

    def adapt(self, features: FloatArray, unused: Sequence[bool] | bool = False) -> None:
        """Standardise like these rows. An `unused` or constant feature is switched off."""
        centre, spread = features.mean(0, dtype=np.float64), features.std(0, dtype=np.float64)
        varies = (spread > ROUNDING * np.abs(centre)) & np.logical_not(unused)
        self.centre.assign(centre)
        self.scale.assign(np.divide(1, spread, out=np.zeros_like(spread), where=varies))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value((features - self.centre) * self.scale, -FARTHEST, FARTHEST)


class DeepCrossNetwork(Layer):
    """For each objective, a linear term and a head on a shared cross layer (DCN) and small MLP.

    Each starts as the order of one feature, so a short log cannot leave it at random. The penalty
    spares the linear term, so few lists give a nearly linear ranker.
    """

    def __init__(self, spec: RankerSpec) -> None:
        super().__init__(name="network")
        layers, initializers, seed = tf_keras.layers, tf_keras.initializers, spec.config.seed
        heads, starts = len(spec.objectives), spec.objectives.values()
        start = initializers.Constant([[float(n == s) for s in starts] for n in spec.features])
        self.linear = layers.Dense(heads, use_bias=False, kernel_initializer=start, name="linear")
        self.cross = tfrs.layers.dcn.Cross(
            kernel_initializer=initializers.TruncatedNormal(stddev=0.02, seed=seed),
            kernel_regularizer=spec.regularizer,
            name="cross",
        )
        self.hidden = layers.Dense(
            HIDDEN_UNITS,
            "relu",
            kernel_initializer=initializers.VarianceScaling(seed=seed + 1),
            kernel_regularizer=spec.regularizer,
            name="hidden",
        )
        self.head = layers.Dense(
            heads,
            use_bias=False,
            kernel_initializer="zeros",
            kernel_regularizer=spec.regularizer,
            name="head",
        )

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return self.linear(features) + self.head(self.hidden(self.cross(features)))


def listwise_softmax(y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: None = None) -> tf.Tensor:
    """Cross-entropy of each list, in which every relevant item counts by its gain."""
    losses = -y_true * tf.nn.log_softmax(y_pred)
    return tf.math.divide_no_nan(tf.reduce_sum(losses), tf.reduce_sum(y_true))
