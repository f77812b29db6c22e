"""The two-tower model's batches. Every batch follows from the seed alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from recsys.data.arrays import BoolArray, Indices, IntArray, offsets_of, ranges
from recsys.data.details import CONTEXT
from recsys.data.histories import Histories
from recsys.data.scratch import ScratchFile, store
from recsys.data.sharded_log import ShardedLog
from recsys.data.tasks import Tasks
from recsys.framework import tf
from recsys.models.datasets import PREFETCHED, batches_of, lines_like, numbers_from
from recsys.models.tokenizer import Tokenized

FEWEST_TARGETS_KEPT = 2000
"""A user gives at most this many examples, or 20 times the median user's: a bot cannot rule."""
UNKNOWN_USER_SHARE = 0.1
"""Of the training examples. They teach a tower that embeds the id what to do without one."""
UNKNOWN_CONTEXT_SHARE = 0.2
"""Of the examples, and then of the others' values. A request may leave out any of its context."""
LEAST_WEIGHT = 1e-3
"""Of an example, since a log without positive events has others as its targets."""
_NO_TARGET, _OLD, _NEW = 0, 1, 2

TargetRule = Callable[[Histories], BoolArray]
Batch = dict[str, Any]
Piece = tuple[np.ndarray, ...]
"""Some users' rows and their numbers of events; each event's item, weight, use and context."""


@dataclass(frozen=True)
class Batching:
    """The size of one replica's batch, and what it holds."""

    size: int
    replicas: int
    history: int
    negatives: int
    seed: int
    users: Tokenized
    items: Tokenized
    tasks: Tasks = field(default_factory=Tasks)


class _Group(NamedTuple):
    """The events of some users. All fields have an entry for each event."""

    item: IntArray
    weight: np.ndarray
    use: np.ndarray
    context: IntArray
    user: IntArray
    first: IntArray
    """Where its user's events start."""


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
    and a fresh sample of as many earlier ones, so that nothing is forgotten. A period that is
    `held_out` has only its own, each predicted from the periods before.

    The users of a log of several shards are dealt out to as many groups, since neighbouring ids
    are often alike. An epoch takes the groups in a random order and shuffles within each.
    """

    def __init__(
        self, shards: ShardedLog, period: int, batching: Batching, *, held_out: bool = False
    ) -> None:
        self.batching, self._shards, self._period = batching, shards, period
        self._held_out, items = held_out, len(batching.items.tokens)
        has_features = batching.users.tokens.shape[1] + batching.users.components.shape[1] > 0
        self._rule = _target_rule(shards, period, with_first=has_features)
        old, new, total_weight = self._count(items)
        replayed = 0 if held_out else min(old.sum(), new.sum())
        self._replayed_share = replayed / max(old.sum(), 1)
        per_step = batching.size * batching.replicas
        self.steps = int(-(-(new.sum() + replayed) // per_step))
        self.per_epoch = self.steps * per_step

        in_batch = (new + self._replayed_share * old) / max(new.sum() + replayed, 1)
        self._warm = np.flatnonzero(shards.items_met(period, items)).astype(np.int32)
        drawn = batching.size * in_batch + min(batching.negatives / len(self._warm), 1)
        # A softmax ignores a common factor, and tfrs clips a probability to between 1e-6 and 1.
        self._probability = (drawn / max(drawn.max(), 1e-30)).astype(np.float32)
        self._mean_weight = float(total_weight / (old.sum() + new.sum()))

    def epoch(self, next_epoch: Callable[[], int]) -> tf.data.Dataset:
        """The batches of one epoch. Each pass asks for the epoch's number."""

        def numbers(_: tf.Tensor) -> tf.data.Dataset:
            epoch = tf.numpy_function(lambda: np.int64(next_epoch()), [], tf.int64)
            first = tf.reshape(epoch, []) * self.steps
            return tf.data.Dataset.range(first, first + self.steps)

        one_pass = tf.data.Dataset.from_tensors(0).flat_map(numbers)
        return self._dataset(one_pass.apply(tf.data.experimental.assert_cardinality(self.steps)))

    def endless(self, first_epoch: int, worker: int = 0, workers: int = 1) -> tf.data.Dataset:
        """One worker's share of the batches, from that epoch on."""
        return self._dataset(numbers_from(first_epoch * self._share(workers)), worker, workers)

    def sample(self, size: int = 1) -> Batch:
        """A batch of the latest events of the first users, which is quick to make."""
        users, lengths, *columns = next(piece for piece in self._pieces() if piece[1].any())
        kept = np.flatnonzero(lengths)[:size]
        ends = np.cumsum(lengths[kept])
        group = _group([(users[kept], lengths[kept], *(each[: ends[-1]] for each in columns))])
        batch = self._batch(group, ends - 1, np.random.default_rng(self.batching.seed))
        batch["query"]["user"] = group.user[ends - 1] + 1
        return batch

    def batches(self, worker: int = 0, workers: int = 1) -> Callable[[int], Batch]:
        """One worker's batches by their numbers, which run on through the epochs."""
        groups, sizes = self._groups(worker, workers)
        share, seed = self._share(workers), [self.batching.seed, worker]
        counts = np.diff(np.round(offsets_of(sizes) / max(sizes.sum(), 1) * share)).astype(int)

        @lru_cache(maxsize=1)
        def order(epoch: int) -> tuple[Indices, Indices]:
            """The groups, and each one's first step."""
            shuffled = np.random.default_rng([*seed, 0, epoch]).permutation(len(counts))
            return shuffled, offsets_of(counts[shuffled])

        @lru_cache(maxsize=1)
        def targets(epoch: int, number: int) -> tuple[_Group, Indices]:
            group, rng = groups[number](), np.random.default_rng([*seed, 1, epoch, number])
            old, new = (np.flatnonzero(group.use == use) for use in (_OLD, _NEW))
            replayed = rng.choice(old, round(self._replayed_share * len(old)), replace=False)
            events = rng.permutation(np.concatenate([new, replayed]))
            # The last batch is filled up from the start.
            return group, np.resize(events, (counts[number], self.batching.size))

        def batch(number: int) -> Batch:
            epoch, step = divmod(number, share)
            shuffled, firsts = order(epoch)
            place = firsts.searchsorted(step, "right") - 1
            group, events = targets(epoch, int(shuffled[place]))
            rng = np.random.default_rng([*seed, 2, number])
            return self._batch(group, events[step - firsts[place]], rng)

        return batch

    def _share(self, workers: int) -> int:
        """A worker's batches in an epoch."""
        return self.per_epoch // self.batching.size // workers

    def _dataset(self, numbers: tf.data.Dataset, *place: int) -> tf.data.Dataset:
        specs = tf.nest.map_structure(lines_like, self.sample())
        specs["query"]["seed"] = tf.TensorSpec([2], tf.int64)
        return batches_of(numbers, self.batches(*place), specs).prefetch(PREFETCHED)

    def _count(self, items: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Each item's old and new targets, and the weight of all targets."""
        old, new, total = np.zeros(items, np.int64), np.zeros(items, np.int64), 0.0
        for _, _, item, weight, use, _ in self._pieces():
            old += np.bincount(item[use == _OLD], minlength=items)
            new += np.bincount(item[use == _NEW], minlength=items)
            total += np.maximum(weight[use != _NO_TARGET], LEAST_WEIGHT).sum(dtype=float)
        return old, new, total

    def _pieces(self) -> Iterator[Piece]:
        for shard in (shard.until(self._period) for shard in self._shards):
            log, is_new = shard.log, shard.period == self._period
            use = self._rule(log) * np.where(is_new, np.int8(_NEW), np.int8(_OLD))
            context = self.batching.tasks.tokens(log.details.get(CONTEXT), log.time)
            yield shard.first + np.arange(len(log)), log.lengths, log.item, log.weight, use, context

    def _groups(self, worker: int, workers: int) -> tuple[list[Callable[[], _Group]], np.ndarray]:
        """Readers of the worker's own groups, and the examples that each has in an epoch."""
        if len(self._shards) == workers == 1:
            whole = _group(list(self._pieces()))
            return [lambda: whole], np.ones(1, int)
        stored, sizes = self._dealt(worker, workers)
        if not sizes.any():
            # Too few examples to divide: every worker takes all of them, in an order of its own.
            stored, sizes = self._dealt(0, 1)
        return [partial(_read_group, pieces) for pieces in stored], sizes

    def _dealt(
        self, worker: int, workers: int
    ) -> tuple[list[list[Callable[[], Piece]]], np.ndarray]:
        """The worker's own groups, as pieces on the disk, and the examples that each has."""
        count, file = -(-len(self._shards) // workers), ScratchFile()
        groups: list[list[Callable[[], Piece]]] = [[] for _ in range(count)]
        uses, rng = np.zeros((count, 3), np.int64), np.random.default_rng(self.batching.seed)
        for users, lengths, *columns in self._pieces():
            starts = offsets_of(lengths)[:-1]
            group_of = rng.permutation(len(users)) % (count * workers) - count * worker
            for number, group in enumerate(groups):
                own = group_of == number
                events = ranges(starts[own], lengths[own])
                item, weight, use, context = (column[events] for column in columns)
                group.append(store(file, (users[own], lengths[own], item, weight, use, context)))
                uses[number] += np.bincount(use, minlength=3)
        return groups, uses[:, _NEW] + np.round(self._replayed_share * uses[:, _OLD]).astype(int)

    def _batch(self, group: _Group, events: Indices, rng: np.random.Generator) -> Batch:
        """Users and items are numbered from 1 here, since 0 stands for none."""
        shape, users, first = self.batching, group.user[events], group.first[events]
        before = self._ends(group, events)[:, None] + np.arange(-shape.history, 0)
        mask = before >= first[:, None]
        before *= mask
        history, targets = group.item[before], group.item[events]
        is_small = len(self._warm) <= shape.negatives
        negatives = self._warm if is_small else rng.choice(self._warm, shape.negatives)
        candidates = np.concatenate([targets, negatives])
        distinct, places = _distinct(np.concatenate([candidates, history[mask]]))
        history_places = np.zeros(mask.shape, np.int32)
        history_places[mask] = places[len(candidates) :]
        is_known = self._held_out | (rng.random(len(events)) >= UNKNOWN_USER_SHARE)
        context = group.context[events]
        if context.size and not self._held_out:
            draws = rng.random((len(events), 1 + context.shape[1])) >= UNKNOWN_CONTEXT_SHARE
            context = context * (draws[:, :1] & draws[:, 1:])
        return {
            "query": {
                "user": (users + 1) * is_known,
                "tokens": shape.users.tokens[users],
                "components": shape.users.components[users],
                "context": context,
                "history": (history + 1) * mask,
                "mask": mask,
                "weights": group.weight[before] * mask,
                "history_places": history_places,
                "seed": rng.integers(2**62, size=2),
            },
            "target": item_inputs(shape.items, targets),
            "distinct_items": item_inputs(shape.items, distinct),
            "candidates": candidates + 1,
            "candidate_places": places[: len(candidates)],
            "candidate_probability": self._probability[candidates],
            "sample_weight": np.maximum(group.weight[events], LEAST_WEIGHT) / self._mean_weight,
        }

    def _ends(self, group: _Group, events: Indices) -> Indices:
        """Where each event's history ends. A held-out basket must not give itself away."""
        if not self._held_out:
            return events
        new = np.flatnonzero(group.use == _NEW)
        first_new = np.append(new, len(group.use))[new.searchsorted(group.first[events])]
        return np.minimum(events, first_new)


def item_inputs(items: Tokenized, rows: IntArray) -> Batch:
    """What the item tower is given."""
    return {"item": rows + 1, "tokens": items.tokens[rows], "components": items.components[rows]}


def _group(pieces: list[Piece]) -> _Group:
    users, lengths, *columns = map(np.concatenate, zip(*pieces, strict=True))
    of_users = (each.astype(np.int32).repeat(lengths) for each in (users, offsets_of(lengths)[:-1]))
    return _Group(*columns, *of_users)


def _read_group(pieces: list[Callable[[], Piece]]) -> _Group:
    return _group([read() for read in pieces])


def _distinct(rows: IntArray) -> tuple[IntArray, IntArray]:
    """`tf.unique`: the rows as they first appear, and each one's place. It needs no sort."""
    order, place = np.arange(len(rows), dtype=np.int32), np.empty(rows.max() + 1, np.int32)
    # Of several writes to one place, the last stays.
    place[rows[::-1]] = order[::-1]
    distinct = rows[place[rows] == order]
    place[distinct] = order[: len(distinct)]
    return distinct, place[rows]
