"""The ranker's learning rate and weight decay, which follow the length of its training."""

from typing import Any

import numpy as np

from recsys.framework import tf, tf_keras
from recsys.models import SparseOptimizer

HALVED_AFTER = 200
"""Steps until the learning rate is half its first value. A small ranker has mostly learned then."""
PRIOR, LEAST_DECAY, MOST_DECAY = 15, 0.003, 0.015
"""Weight decay is the prior over the number of lists, bounded for very few and very many."""
NEVER = 1e30


class LearningRateDecay(tf_keras.optimizers.schedules.LearningRateSchedule):
    """Falls from `first` as one over the number of steps."""

    def __init__(self, first: float) -> None:
        self.first = first
        self._annealing = tf.Variable([0, NEVER], trainable=False)

    def anneal(self, start: int, steps: int) -> None:
        """Begin anew at step `start`, and also fall to zero in a straight line over `steps`."""
        self._annealing.assign([start, steps])

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        done = tf.cast(step, tf.float32) - self._annealing[0]
        left = tf.nn.relu(1 - done / self._annealing[1])
        return self.first / (1 + done / HALVED_AFTER) * left

    def get_config(self) -> dict[str, Any]:
        return {"first": self.first}


def decaying(optimizer: Any, first_rate: float, factor: float) -> tuple[Any, LearningRateDecay]:
    """The recipe's optimiser or the default, with a rate that decays from its own.

    One that has a schedule keeps it.
    """
    optimizer = optimizer or SparseOptimizer(first_rate)
    settings = optimizer.get_config()
    if isinstance(settings["learning_rate"], dict):
        return optimizer, LearningRateDecay(0)
    rate = LearningRateDecay(factor * float(settings["learning_rate"]))
    return type(optimizer)(**settings | {"learning_rate": rate}), rate


class WeightDecay(tf_keras.regularizers.Regularizer):
    """An L2 penalty whose strength can be set for each fit."""

    def __init__(self) -> None:
        self._strength = tf.Variable(0.0, trainable=False)

    def suit(self, lists: int) -> None:
        self._strength.assign(np.clip(PRIOR / lists, LEAST_DECAY, MOST_DECAY))

    def __call__(self, kernel: tf.Tensor) -> tf.Tensor:
        return self._strength * tf.nn.l2_loss(kernel)

    def get_config(self) -> dict[str, Any]:
        return {}
