"""The model that orders a user's candidates."""

from collections.abc import Mapping, Sequence

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.models.base import MeanLossModel
from recsys.models.framework import tf, tf_keras, tfrs
from recsys.models.ranking.examples import RankingExamples
from recsys.models.retrieval.towers import dense

HIDDEN = 48
PRIOR, LEAST_DECAY, MOST_DECAY = 15, 0.003, 0.015
"""Weight decay is the prior over the number of lists, within these bounds."""
FARTHEST = 6.0
"""Standard deviations at which a feature is cut off, since counts drift after training."""


class Ranker(MeanLossModel):
    """Maps features `[users, candidates, features]` to scores `[users, candidates]`.

    It starts as the order of the feature `start_from`, so a short log cannot leave it at random.
    A batch holds the flat `features` of all its candidates, and for each list their `places`
    there, padded with -1, and their `gains`. Its weight `decay` spares the linear part, so few
    lists give a simple ranker.
    """

    def __init__(self, features: Sequence[str], seed: int, start_from: str) -> None:
        super().__init__("ranker")
        width = len(features)
        self.centre = self.add_weight("centre", [width], initializer="zeros", trainable=False)
        self.scale = self.add_weight("scale", [width], initializer="ones", trainable=False)
        start = tf_keras.initializers.Constant(np.eye(width)[:, [features.index(start_from)]])
        self.linear = tf_keras.layers.Dense(1, None, False, start, name="linear")
        spread = tf_keras.initializers.TruncatedNormal(stddev=0.02, seed=seed)
        self.cross = tfrs.layers.dcn.Cross(kernel_initializer=spread, name="cross")
        self.hidden = dense("hidden", HIDDEN, seed + 1, "relu")
        self.head = tf_keras.layers.Dense(1, None, False, "zeros", name="head")
        self.task = tfrs.tasks.Ranking(loss=listwise_softmax)
        self(tf.zeros([1, 1, width]))

    def adapt(self, features: FloatArray, unused: Sequence[bool] | bool = False) -> None:
        """Standardise like these rows. An `unused` or constant feature is switched off."""
        spread = np.where(unused, 0, features.std(0, dtype=np.float64))
        self.centre.assign(features.mean(0, dtype=np.float64))
        self.scale.assign(np.where(spread > 1e-4, 1 / np.maximum(spread, 1e-2), 0))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(features, [-1, features.shape[-1]])
        flat = tf.clip_by_value((flat - self.centre) * self.scale, -FARTHEST, FARTHEST)
        scores = self.linear(flat) + self.head(self.hidden(self.cross(flat)))
        return tf.reshape(scores, tf.shape(features)[:2])

    def compute_loss(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        scores = self(tf.cast(inputs["features"], tf.float32)[None])[0]
        padded = tf.gather(tf.pad(scores, [[1, 0]], constant_values=-1e4), inputs["places"] + 1)
        layers = self.cross, self.hidden, self.head
        kernels = [each for layer in layers for each in layer.weights if each.shape.rank > 1]
        penalty = tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
        return self.task(inputs["gains"], padded) + inputs["decay"] * penalty


def listwise_softmax(y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: None) -> tf.Tensor:
    """Cross-entropy of each list, in which every relevant item counts by its gain."""
    losses = -y_true * tf.nn.log_softmax(y_pred)
    return tf.math.divide_no_nan(tf.reduce_sum(losses), tf.reduce_sum(y_true))


def ranking_dataset(
    parts: Sequence[RankingExamples], shape: tuple[int, int], seed: int, first_epoch: int
) -> tf.data.Dataset:
    """Epochs of `shape[0]` batches of `shape[1]` lists, without end."""
    total, wanted = sum(map(len, parts)), shape[0] * shape[1]
    decay = np.clip(PRIOR / total, LEAST_DECAY, MOST_DECAY).astype(np.float32)
    specs = {
        "features": tf.TensorSpec([None, parts[0].features.shape[1]], tf.float16),
        "places": tf.TensorSpec([None, None], tf.int32),
        "gains": tf.TensorSpec([None, None], tf.float32),
        "decay": tf.TensorSpec([], tf.float32),
    }

    def batches(epoch: tf.Tensor) -> tf.data.Dataset:
        places = tf.range(max(wanted, total)) % total
        order = tf.random.experimental.stateless_shuffle(places, tf.stack([seed, epoch]))
        return tf.data.Dataset.from_tensor_slices(tf.reshape(order[:wanted], shape))

    def gathered(lists: np.ndarray) -> list[np.ndarray]:
        some = RankingExamples.picked(parts, lists)
        places = some.padded(np.arange(len(some.rows), dtype=np.int32), -1)
        return [some.features, places, some.padded(some.gains), decay]

    def batch(lists: tf.Tensor) -> dict[str, tf.Tensor]:
        # From NumPy, since tensors would be a second copy of all examples.
        values = tf.numpy_function(gathered, [lists], [spec.dtype for spec in specs.values()])
        return {n: tf.ensure_shape(v, specs[n].shape) for n, v in zip(specs, values, strict=True)}

    return tf.data.Dataset.counter(first_epoch).flat_map(batches).map(batch).prefetch(4)
