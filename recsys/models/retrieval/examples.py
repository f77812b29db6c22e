"""The `tf.data` pipeline of the two-tower model. Every batch follows from the seed alone."""

from dataclasses import dataclass

import numpy as np

from recsys.data.arrays import BoolArray, IntArray
from recsys.data.histories import Histories
from recsys.models.framework import tf

FEWEST_TARGETS_KEPT = 2000
"""A user gives at most this many examples, or 20 times the median user's: a bot cannot rule."""
REPLAYED = 2
"""An update mixes in this many older examples for each new one, so nothing is forgotten."""


@dataclass(frozen=True)
class Batching:
    """The size of one replica's batch, and what it holds."""

    size: int
    replicas: int
    history: int
    negatives: int
    seed: int


def targets_of(log: Histories, with_first: bool) -> IntArray:
    """The events to predict: positive ones that have a history, or user features in its place."""
    most = max(FEWEST_TARGETS_KEPT, 20 * float(np.median(log.lengths[log.lengths > 0])))
    wanted = (log.weight > 0) & (log.later_events() < most)
    later = wanted & (np.arange(len(wanted)) > log.offsets[log.owner])
    for choice in (wanted if with_first else later, wanted):
        if choice.any():
            return np.flatnonzero(choice).astype(np.int32)
    return np.arange(len(wanted), dtype=np.int32)


class Examples:
    """Each example is one event, predicted from the events before it."""

    def __init__(
        self,
        log: Histories,
        user_tokens: IntArray,
        batching: Batching,
        new: BoolArray | None = None,
    ) -> None:
        """With `new`, an epoch has all the new events and a fresh sample of the others."""
        self.batching = batching
        targets = targets_of(log, with_first=user_tokens.shape[1] > 0)
        is_new = np.ones(len(targets), bool) if new is None else new[targets]
        self._new, self._old = tf.constant(targets[is_new]), tf.constant(targets[~is_new])
        self._replayed = min(len(self._old), REPLAYED * len(self._new))
        per_step = batching.size * batching.replicas
        self.steps = -(-(len(self._new) + self._replayed) // per_step)
        self.per_epoch = self.steps * per_step

        drawn = np.where(is_new, 1.0, self._replayed / max(len(self._old), 1))
        in_batch = np.bincount(log.item[targets], drawn, log.item.max() + 1) / max(drawn.sum(), 1)
        warm = np.flatnonzero(np.bincount(log.item)).astype(np.int32)
        expected = batching.size * in_batch + batching.negatives / len(warm)
        self._log_probability = tf.constant(np.log(np.maximum(expected, 1e-30)), tf.float32)
        self._warm = tf.constant(warm)
        self._mean_weight = float(np.maximum(log.weight[targets], 1e-3).mean())
        self._item, self._weight = tf.constant(log.item), tf.constant(log.weight)
        self._owner, self._starts = tf.constant(log.owner), tf.constant(log.offsets, tf.int32)
        self._user_tokens = tf.constant(user_tokens)

    def dataset(self, first_epoch: int, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """One worker's share of the batches, from that epoch on, without end."""
        epochs = tf.data.Dataset.counter(first_epoch)
        batches = epochs.flat_map(self._epoch).shard(workers, worker)
        options = tf.data.Options()
        options.autotune.enabled = False
        return batches.map(self._batch).prefetch(8).with_options(options)

    def _epoch(self, epoch: tf.Tensor) -> tf.data.Dataset:
        shuffle = tf.random.experimental.stateless_shuffle
        seed = tf.stack([tf.constant(self.batching.seed, tf.int64), epoch])
        events = tf.concat([self._new, shuffle(self._old, -seed - 1)[: self._replayed]], 0)
        # The last batch is filled up from the start, so that all have one shape.
        events = tf.gather(shuffle(events, seed), tf.range(self.per_epoch) % tf.size(events))
        batches = tf.reshape(events, [-1, self.batching.size])
        numbers = (epoch * 2**32 + tf.range(len(batches), dtype=tf.int64) + 1) * 4
        return tf.data.Dataset.from_tensor_slices((batches, numbers))

    def _batch(self, events: tf.Tensor, number: tf.Tensor) -> dict[str, tf.Tensor]:
        seed = tf.stack([tf.constant(self.batching.seed, tf.int64), number])
        users = tf.gather(self._owner, events)
        before = events[:, None] + tf.range(-self.batching.history, 0)
        exists = before >= tf.gather(self._starts, users)[:, None]
        before = tf.maximum(before, 0)
        shape, warm = [self.batching.negatives], len(self._warm)
        negatives = tf.gather(
            self._warm, tf.random.stateless_uniform(shape, seed, 0, warm, tf.int32)
        )
        candidates = tf.concat([tf.gather(self._item, events), negatives], 0)
        return {
            "history": tf.where(exists, tf.gather(self._item, before), -1),
            "weights": tf.gather(self._weight, before),
            "user_tokens": tf.gather(self._user_tokens, users),
            "candidates": candidates,
            "log_probability": tf.gather(self._log_probability, candidates),
            "sample_weight": tf.maximum(tf.gather(self._weight, events), 1e-3) / self._mean_weight,
            "seed": seed,
        }
