"""The `tf.data` pipeline of the two-tower model. Every batch follows from the seed alone."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from recsys.data.arrays import BoolArray, IntArray, offsets_of, ranges
from recsys.data.histories import Histories
from recsys.data.scratch import ScratchFile, store
from recsys.data.sharded_log import ShardedLog
from recsys.models.framework import tf

FEWEST_TARGETS_KEPT = 2000
"""A user gives at most this many examples, or 20 times the median user's: a bot cannot rule."""
REPLAYED = 1
"""An update mixes in this many older examples for each new one, so nothing is forgotten."""
_NO_TARGET, _OLD, _NEW = 0, 1, 2

TargetRule = Callable[[Histories], BoolArray]
Tensors = dict[str, tf.Tensor]
Piece = tuple[np.ndarray, ...]
"""Some users' rows and their numbers of events; each event's item, weight and use as a target."""


@dataclass(frozen=True)
class Batching:
    """The size of one replica's batch, and what it holds."""

    size: int
    replicas: int
    history: int
    negatives: int
    seed: int


def targets_of(log: Histories, with_first: bool) -> BoolArray:
    """The events to predict: positive ones that have a history, or user features in its place."""
    median = float(np.median(log.lengths[log.lengths > 0])) if len(log.item) else 0
    wanted = (log.weight > 0) & (log.later_events() < max(FEWEST_TARGETS_KEPT, 20 * median))
    return wanted if with_first else wanted & (np.arange(len(wanted)) > log.offsets[log.owner])


def _target_rule(shards: ShardedLog, period: int, with_first: bool) -> TargetRule:
    """Where nobody has two events, or a positive one, other events must do."""
    for rule in (partial(targets_of, with_first=first) for first in (with_first, True)):
        if any(rule(log).any() for log in shards.until(period)):
            return rule
    return lambda log: np.ones(len(log.item), bool)


def count_targets(shards: ShardedLog, period: int) -> int:
    """Up to the end of a period, if users had no features."""
    rule = _target_rule(shards, period, with_first=False)
    return sum(int(rule(log).sum()) for log in shards.until(period))


class Examples:
    """Each example is one event, predicted from the events before it.

    An epoch of the training period has all its events. That of a later period has the period's own
    and a fresh sample of the earlier ones.

    The users of a log of several shards are dealt out to as many groups, since neighbouring ids
    are often alike. An epoch takes the groups in a random order and shuffles within each.
    """

    def __init__(
        self, shards: ShardedLog, period: int, user_tokens: IntArray, batching: Batching
    ) -> None:
        self.batching, self._shards, self._period = batching, shards, period
        self._user_tokens = user_tokens
        items = 1 + max(int(shard.log.item.max(initial=0)) for shard in shards)
        self._rule = _target_rule(shards, period, with_first=user_tokens.shape[1] > 0)
        old, new, total_weight = self._count(items)
        replayed = min(old.sum(), REPLAYED * new.sum())
        self._replayed_share = replayed / max(old.sum(), 1)
        per_step = batching.size * batching.replicas
        self.steps = int(-(-(new.sum() + replayed) // per_step))
        self.per_epoch = self.steps * per_step

        in_batch = (new + self._replayed_share * old) / max(new.sum() + replayed, 1)
        warm = np.flatnonzero(shards.items_met(period, items)).astype(np.int32)
        expected = batching.size * in_batch + batching.negatives / len(warm)
        self._log_probability = tf.constant(np.log(np.maximum(expected, 1e-30)), tf.float32)
        self._warm = tf.constant(warm)
        self._mean_weight = float(total_weight / (old.sum() + new.sum()))

    def dataset(self, first_epoch: int, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """One worker's share of the batches, from that epoch on, without end."""
        epochs = tf.data.Dataset.counter(first_epoch)
        if len(self._shards) == 1:
            arrays = self._arrays(list(self._pieces()))
            group = {name: tf.constant(values) for name, values in arrays.items()}
            count = self.per_epoch // self.batching.size
            chosen = epochs.flat_map(lambda epoch: self._targets(group, epoch, 0, count))
            batches = chosen.shard(workers, worker).map(partial(self._batch, group))
        else:
            batches = self._groups(first_epoch, worker, workers).flat_map(self._group_batches)
        options = tf.data.Options()
        options.autotune.enabled = False
        return batches.prefetch(8).with_options(options)

    def _count(self, items: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Each item's old and new targets, and the weight of all targets."""
        old, new, total = np.zeros(items, np.int64), np.zeros(items, np.int64), 0.0
        for _, _, item, weight, use in self._pieces():
            old += np.bincount(item[use == _OLD], minlength=items)
            new += np.bincount(item[use == _NEW], minlength=items)
            if len(weights := np.maximum(weight[use != _NO_TARGET], 1e-3)):
                total += float(weights.mean()) * len(weights)
        return old, new, total

    def _pieces(self) -> Iterator[Piece]:
        for shard in (shard.until(self._period) for shard in self._shards):
            log, is_new = shard.log, shard.period == self._period
            use = self._rule(log) * np.where(is_new, np.int8(_NEW), np.int8(_OLD))
            yield shard.first + np.arange(len(log)), log.lengths, log.item, log.weight, use

    def _arrays(self, pieces: list[Piece]) -> dict[str, np.ndarray]:
        """What the pipeline reads of a group of users."""
        users, lengths, item, weight, use = map(np.concatenate, zip(*pieces, strict=True))
        old = np.flatnonzero(use == _OLD).astype(np.int32)
        return {
            "item": item,
            "weight": weight,
            "owner": np.repeat(np.arange(len(users), dtype=np.int32), lengths),
            "starts": offsets_of(lengths).astype(np.int32),
            "user_tokens": self._user_tokens[users],
            "new": np.flatnonzero(use == _NEW).astype(np.int32),
            "old": old,
            "replayed": np.array(round(self._replayed_share * len(old)), np.int32),
        }

    def _dealt(
        self, worker: int, workers: int
    ) -> tuple[list[list[Callable[[], Piece]]], np.ndarray]:
        """The worker's own groups, as pieces on the disk, and the examples that each has."""
        count, file = -(-len(self._shards) // workers), ScratchFile()
        groups: list[list[Callable[[], Piece]]] = [[] for _ in range(count)]
        uses, rng = np.zeros((count, 3), np.int64), np.random.default_rng(self.batching.seed)
        for users, lengths, *columns in self._pieces():
            starts = offsets_of(lengths)[:-1]
            group_of = rng.integers(count * workers, size=len(users)) - count * worker
            for number, group in enumerate(groups):
                own = group_of == number
                events = ranges(starts[own], lengths[own])
                item, weight, use = (column[events] for column in columns)
                group.append(store(file, (users[own], lengths[own], item, weight, use)))
                uses[number] += np.bincount(use, minlength=3)
        return groups, uses[:, _NEW] + np.round(self._replayed_share * uses[:, _OLD]).astype(int)

    def _groups(self, first_epoch: int, worker: int, workers: int) -> tf.data.Dataset:
        """Each group's arrays, with the epoch and the first and the number of its batches."""
        groups, sizes = self._dealt(worker, workers)
        if not sizes.any():
            # Too few examples to divide: every worker takes all of them, in an order of its own.
            groups, sizes = self._dealt(0, 1)
        share = self.per_epoch // self.batching.size // workers
        ends = np.round(offsets_of(sizes) / max(sizes.sum(), 1) * share).astype(np.int64)

        def generate() -> Iterator[tuple[dict[str, np.ndarray], int, int, int]]:
            for epoch in itertools.count(first_epoch):
                rng = np.random.default_rng([self.batching.seed, epoch])
                for n in rng.permutation(np.flatnonzero(np.diff(ends))):
                    pieces = (read() for read in groups[n])
                    first, count = worker * share + int(ends[n]), int(ends[n + 1] - ends[n])
                    yield self._arrays(list(pieces)), epoch, first, count

        like = self._arrays([groups[0][0]()])
        shapes = {
            n: tf.TensorSpec([None, *a.shape[1:]][: a.ndim], a.dtype) for n, a in like.items()
        }
        numbers = [tf.TensorSpec([], tf.int64)] * 3
        return tf.data.Dataset.from_generator(generate, output_signature=(shapes, *numbers))

    def _group_batches(self, group: Tensors, *place: tf.Tensor) -> tf.data.Dataset:
        return self._targets(group, *place).map(partial(self._batch, group))

    def _targets(
        self, group: Tensors, epoch: tf.Tensor, first: tf.Tensor, count: tf.Tensor
    ) -> tf.data.Dataset:
        """The events of the epoch's `count` batches from the `first`, and each one's own number."""
        shuffle = tf.random.experimental.stateless_shuffle
        seed = tf.stack([tf.constant(self.batching.seed, tf.int64), epoch + first * 2**32])
        events = tf.concat([group["new"], shuffle(group["old"], -seed - 1)[: group["replayed"]]], 0)
        # The last batch is filled up from the start, so that all have one shape.
        places = tf.range(tf.cast(count * self.batching.size, tf.int32)) % tf.size(events)
        batches = tf.reshape(tf.gather(shuffle(events, seed), places), [-1, self.batching.size])
        numbers = (epoch * 2**32 + first + tf.range(count, dtype=tf.int64) + 1) * 4
        return tf.data.Dataset.from_tensor_slices((batches, numbers))

    def _batch(self, group: Tensors, events: tf.Tensor, number: tf.Tensor) -> Tensors:
        seed = tf.stack([tf.constant(self.batching.seed, tf.int64), number])
        items, weights, users = group["item"], group["weight"], tf.gather(group["owner"], events)
        before = events[:, None] + tf.range(-self.batching.history, 0)
        exists = before >= tf.gather(group["starts"], users)[:, None]
        before = tf.maximum(before, 0)
        shape, warm = [self.batching.negatives], len(self._warm)
        negatives = tf.gather(
            self._warm, tf.random.stateless_uniform(shape, seed, 0, warm, tf.int32)
        )
        candidates = tf.concat([tf.gather(items, events), negatives], 0)
        return {
            "history": tf.where(exists, tf.gather(items, before), -1),
            "weights": tf.gather(weights, before),
            "user_tokens": tf.gather(group["user_tokens"], users),
            "candidates": candidates,
            "log_probability": tf.gather(self._log_probability, candidates),
            "sample_weight": tf.maximum(tf.gather(weights, events), 1e-3) / self._mean_weight,
            "seed": seed,
        }
