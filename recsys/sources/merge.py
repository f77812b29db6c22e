"""Joins the candidates of all sources, and sums each source's signals for every one of them.

Every pair of user and item that any source names gets a slot. Sums over a history are then sums
into slots, so the work follows the real length of the histories, not the longest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from recsys.framework import tf, traced_once
from recsys.graph.batch import RequestBatch, pair_keys, weighted_sums
from recsys.graph.columns import Columns
from recsys.sources.base import CandidateSource, HistorySource, Proposals


@dataclass(frozen=True)
class Candidates:
    """Each request's candidates. All tensors are `[users, candidates]`."""

    rows: tf.Tensor
    """Padded with -1."""
    sources: tf.Tensor
    """Bit `n` is set if source `n` proposed the item. The caller of `rank` adds its own bits."""
    signals: dict[HistorySource, Columns]


def merge_candidates(
    batch: RequestBatch,
    sources: Sequence[CandidateSource],
    proposed: tf.Tensor,
    allowed: tf.Tensor,
    banned: tf.Tensor,
) -> Candidates:
    """Add the history sources' best items to those `proposed`. `docs/bundle.md` has the inputs."""
    events = batch.events
    found = {s: s.propose(batch) for s in sources if isinstance(s, HistorySource)}
    places = tf.where(proposed >= 0)
    users = {source: tf.gather(events.owner, p.events) for source, p in found.items()}
    parts = [pair_keys(users[source], p.rows) for source, p in found.items()]
    parts += [pair_keys(places[:, 0], tf.gather_nd(proposed, places)), banned]
    keys, slots = _distinct(tf.concat(parts, 0), events.users, tf.size(allowed))
    *of_sources, of_proposed, of_banned = tf.split(slots, [tf.size(part) for part in parts])
    # One spare slot, which sums to zero and is never eligible, serves as padding.
    spare = tf.size(keys)
    owners = tf.bitwise.right_shift(keys, 32)
    rows = tf.cast(tf.bitwise.bitwise_and(keys, 2**32 - 1), tf.int32)
    eligible = tf.pad(tf.cast(tf.gather(allowed, rows), tf.float32), [[0, 1]])
    eligible *= tf.cast(tf.math.bincount(of_banned, minlength=spare + 1) == 0, tf.float32)

    best = [_lines(of_proposed, places[:, 0], events.users, -1)]
    bits = [tf.zeros_like(best[0])]
    sums: dict[HistorySource, Columns] = {}
    for (source, proposals), filled in zip(found.items(), of_sources, strict=True):
        sums[source] = _summed(proposals, filled, spare + 1)
        scores = sums[source][source.planned.signal] * eligible
        best += [_best_slots(filled, users[source], scores, events.users, source.budget)]
        bits += [tf.fill(tf.shape(best[-1]), 1 << sources.index(source))]

    named = tf.concat(best, 1)
    chosen = tf.reshape(named, [-1])
    chosen = tf.unique(tf.gather(chosen, tf.where(chosen >= 0)[:, 0])).y
    chosen = _lines(chosen, tf.gather(owners, chosen), events.users, spare)
    return Candidates(
        tf.gather(tf.pad(rows, [[0, 1]], constant_values=-1), chosen),
        tf.gather(tf.math.unsorted_segment_sum(tf.concat(bits, 1), named, spare + 1), chosen),
        {source: each.map(lambda s: tf.gather(s, chosen)) for source, each in sums.items()},
    )


def _summed(proposals: Proposals, slots: tf.Tensor, count: tf.Tensor) -> Columns:
    """`[count]`: each signal, summed over the proposals in each slot."""
    links = slots, tf.cast(proposals.events, tf.int64), proposals.strengths
    return Columns.of(proposals.signals).map(lambda each: weighted_sums(each, *links, count))


@traced_once(([None], tf.int64), ([], tf.int32), ([], tf.int32))
def _distinct(keys: tf.Tensor, users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.unique`, which is twice as fast where the keys can be packed into 32 bits."""
    items = tf.cast(items, tf.int64)
    gap = 2**32 - items

    def packed() -> tuple[tf.Tensor, tf.Tensor]:
        short, slots = tf.unique(tf.cast(keys - tf.bitwise.right_shift(keys, 32) * gap, tf.int32))
        owners = tf.truncatediv(short, tf.cast(items, tf.int32))
        return tf.cast(short, tf.int64) + tf.cast(owners, tf.int64) * gap, slots

    fits = tf.cast(users, tf.int64) * items < 2**31
    return tf.cond(fits, packed, lambda: tuple(tf.unique(keys)))


def _by_user(values: tf.Tensor, owners: tf.Tensor, users: tf.Tensor) -> tf.RaggedTensor:
    users = tf.cast(users, tf.int64)
    return tf.RaggedTensor.from_value_rowids(values, owners, users, validate=False)


@traced_once(([None], tf.int32), ([None], tf.int64), ([], tf.int32), ([], tf.int32))
def _lines(values: tf.Tensor, owners: tf.Tensor, users: tf.Tensor, padding: int) -> tf.Tensor:
    return _by_user(values, owners, users).to_tensor(padding)


@traced_once(([None], tf.int32), ([None], tf.int64), ([None], tf.float32), *[([], tf.int32)] * 2)
def _best_slots(
    slots: tf.Tensor, owners: tf.Tensor, scores: tf.Tensor, users: tf.Tensor, count: int
) -> tf.Tensor:
    """`[users, at most count]`: each user's slots with the highest scores above 0, or -1.

    There is a score for every slot of the batch. Those that are named here may repeat.
    """
    order = tf.range(tf.size(slots))
    first = tf.gather(tf.math.unsorted_segment_min(order, slots, tf.size(scores)), slots)
    ragged = _by_user(tf.gather(scores, slots) * tf.cast(first == order, tf.float32), owners, users)
    dense = tf.pad(ragged.to_tensor(), [[0, 0], [0, 1]])
    top = tf.math.top_k(dense, tf.minimum(count, tf.shape(dense)[1]))
    places = tf.cast(ragged.row_starts(), tf.int32)[:, None] + top.indices + 1
    return tf.gather(
        tf.pad(slots, [[1, 0]], constant_values=-1), tf.where(top.values > 0, places, 0)
    )
