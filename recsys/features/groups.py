"""The built-in features of the ranker. `docs/models.md` lists them."""

from itertools import pairwise

import numpy as np

from recsys.data.time_scales import DAYS_IN_A_WINDOW, HALF_LIVES, ONE_VISIT
from recsys.features.base import Features
from recsys.features.ease import Ease
from recsys.features.shared_terms import term_similarity
from recsys.framework import tf
from recsys.graph.batch import EventBatch, RequestBatch, decay, pair_keys, weighted_sums
from recsys.graph.columns import Columns

COMPARED_EVENTS = 10
"""A candidate is compared with each of so many latest events, which is much of ranking's time."""
LONG_HISTORY = 500
"""Events in the sum that stands for a user's lasting taste. Older ones would have faded."""


def tower_similarity(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """Cosines of the candidate's vector to the query, and to the user's latest items."""
    recent, mean = _recent(batch, "vectors")
    probes = {
        "retrieval": batch.queries,
        "near_last": recent[:, -1],
        "near_second": recent[:, -2],
        "near_third": recent[:, -3],
        "near_recent": mean,
        "near_history": _whole_history(batch),
    }
    if batch.user.vectors is not None:
        probes["near_user"] = batch.user.vectors
    every = tf.concat([tf.stack(list(probes.values()), 1), recent], 1)
    cosines = tf.matmul(batch.embed("vectors", rows), every, transpose_b=True)
    named, of_events = tf.split(cosines, [len(probes), COMPARED_EVENTS], 2)
    return Columns([*probes, "near_most"], tf.concat([named, tf.reduce_max(of_events, 2, True)], 2))


def neighbourhood_similarity(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """The same for the mean vector of an item's co-visited items, which is steadier."""
    recent = batch.tables.rows("neighbourhoods", _compared(batch.events))
    fading = np.exp2(np.arange(1 - COMPARED_EVENTS, 1, dtype=np.float32) / 2)[:, None]
    probes = {
        "neighbours_near_last": recent[:, -1],
        "neighbours_near_recent": tf.math.l2_normalize(tf.reduce_sum(recent * fading, 1), -1),
    }
    return _products(batch.tables.rows("neighbourhoods", rows), probes)


def neighbourhood_shape(batch: RequestBatch, rows: tf.Tensor) -> Features:
    return batch.tables.columns("neighbourhood_shape", rows)


def transition_focus(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """How far the candidate follows particular items, and not just any."""
    return {"follows_focus": batch.lookup("transitions_focus", rows)}


def item_popularity(batch: RequestBatch, rows: tf.Tensor) -> Features:
    return batch.tables.columns("counts", rows)


def item_momentum(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """Whether the item rises or falls: the logarithm of each count over the next slower one.

    The counts are so alike that a ranker would take very long to find these differences itself.
    """
    pairs = pairwise([*HALF_LIVES, "users"])
    rises = {f"{faster}_rise": {faster: 1, slower: -1} for faster, slower in pairs}
    return batch.tables.columns("counts", rows).combine(rises)


def item_novelty(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """Whether training never saw the item, so that it has no trained id and no links."""
    return {"is_new": tf.cast(rows >= tf.shape(batch.tables["vectors"])[0], tf.float32)}


def content_similarity(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """Likeness to the user's latest items by the item features alone, and the numeric ones."""
    if "content" not in batch.tables.variables:
        return {}
    dim = batch.queries.shape[1]
    recent, mean = _recent(batch, "content")
    content = batch.embed("content", rows)
    # Zeroing the probes' numbers is much cheaper than cutting off the candidates'.
    mask = (np.arange(content.shape[-1]) < dim).astype(np.float32)
    end = dim + batch.item_numbers
    numbers, weights = content[..., dim:end], batch.tables["term_weights"]
    fading = np.exp2(np.arange(1 - COMPARED_EVENTS, 1, dtype=np.float32) / 1.5)
    return Columns.of(
        _products(content, {"alike_last": recent[:, -1] * mask, "alike_recent": mean * mask}),
        {"shared_terms": term_similarity(content[..., end:], recent[..., end:], fading, weights)},
        Columns.numbered("item_number_{}", numbers),
        Columns.numbered("item_number_{}_gap", tf.abs(numbers - mean[:, None, dim:end])),
    )


def user_activity(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """The shape of the history, and the user's numeric features."""
    events, ages = batch.events, batch.ages
    lengths = tf.cast(events.lengths, tf.float32)
    mean = 1 / tf.maximum(lengths, 1.0)
    pause = tf.abs(ages - tf.concat([ages[:1], ages[:-1]], 0)) > ONE_VISIT  # `tf.roll` is slow.
    is_first = events.later + 1 == tf.gather(lengths, events.owner)
    owners = tf.bitwise.right_shift(tf.unique(pair_keys(events.owner, events.rows)).y, 32)
    distinct = tf.math.unsorted_segment_sum(tf.ones(tf.shape(owners)), owners, events.users)
    popularity = batch.tables.columns("counts", events.rows)["users"]
    history = {
        "history_length": tf.math.log1p(lengths),
        "visits": tf.math.log1p(events.total(tf.cast(pause | is_first, tf.float32))),
        "distinct_share": distinct * mean,
        "last_age": tf.math.log1p(DAYS_IN_A_WINDOW * events.last(ages, 1, 0.0)[:, 0]),
        "first_age": tf.math.log1p(events.total(ages * tf.cast(is_first, tf.float32))),
        "mean_popularity": events.total(popularity) * mean,
        "last_popularity": events.last(popularity, 1, 0.0)[:, 0],
    }
    numbers = Columns.numbered("user_number_{}", batch.user.numbers)
    return Columns.of(history, numbers).map(lambda values: values[:, None])


def basket_popularity(batch: RequestBatch, rows: tf.Tensor) -> Features:
    return batch.tables.columns("basket_counts", rows)


DEFAULT_FEATURES = (
    tower_similarity,
    neighbourhood_similarity,
    neighbourhood_shape,
    item_popularity,
    item_momentum,
    item_novelty,
    content_similarity,
    user_activity,
    transition_focus,
    Ease(),
)
OF_PAIRS = ("ease_",)
"""How the names begin of the features that, like a source's links, count pairs of items."""
OF_TRAINED_ITEMS = "retrieval", "near_", "neighbours_", "like_neighbours", "is_new", "follows_focus"
"""The same of the others that say nothing of an item which training never saw."""


def _products(vectors: tf.Tensor, probes: Features) -> Columns:
    """Of `[users, candidates, dim]` with each `[users, dim]`. This order is twice as fast."""
    stacked = tf.stack(list(probes.values()), 1)
    return Columns(list(probes), tf.matmul(vectors, stacked, transpose_b=True))


def _compared(events: EventBatch) -> tf.Tensor:
    """The rows of each user's latest events, with -1 for those that are not positive."""
    positive = events.last(events.weights, COMPARED_EVENTS, 0.0) > 0
    return tf.where(positive, events.last(events.rows, COMPARED_EVENTS, -1), -1)


def _whole_history(batch: RequestBatch) -> tf.Tensor:
    """The direction of each user's liked items, far beyond those that the query tower reads."""
    events = batch.events
    used = tf.where((events.later < LONG_HISTORY) & (events.weights > 0))[:, 0]
    weights = tf.gather(events.weights * decay(events.later, LONG_HISTORY / 5), used)
    vectors = batch.embed("vectors", tf.gather(events.rows, used))
    places = tf.gather(events.owner, used), tf.range(tf.size(used, tf.int64))
    return tf.math.l2_normalize(weighted_sums(vectors, *places, weights, events.users), -1)


def _recent(batch: RequestBatch, table: str) -> tuple[tf.Tensor, tf.Tensor]:
    """The table's rows for each user's latest events, 0 where not positive, and their mean."""
    rows = _compared(batch.events)
    present = tf.cast(rows >= 0, tf.float32)[..., None]
    recent = batch.embed(table, rows) * present
    recent = tf.ensure_shape(recent, [None, COMPARED_EVENTS, None])
    return recent, tf.reduce_sum(recent, 1) / tf.maximum(tf.reduce_sum(present, 1), 1.0)
