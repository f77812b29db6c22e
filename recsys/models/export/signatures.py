"""Everything that is exported: towers, counts and ranker, as one function for each step.

Training calls the same traced functions, so the ranker learns from the very features that it
is served.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.models.candidates.merge import (
    FOLLOWERS,
    OWN,
    TOGETHER,
    Candidates,
    EventBatch,
    Links,
    Offer,
    gather_candidates,
    resizable,
)
from recsys.models.candidates.popularity import ITEM_COUNTS, Statistics
from recsys.models.framework import tf
from recsys.models.ranking.neighbourhoods import NEIGHBOURHOOD, neighbourhoods, width_for
from recsys.models.ranking.ranker import Ranker
from recsys.models.retrieval.towers import HistoryEncoder, QueryTower, TowerConfig, item_bag, unit
from recsys.models.tokenizer import Tokenizer

COMPARED_EVENTS = 10
NEARNESS = ("retrieval", "near_last", "near_second", "near_third", "near_recent")
USER = (
    "history_length", "visits", "distinct_share", "last_age", "first_age", "own_popularity",
    "last_popularity",
)  # fmt: skip
TIE_BREAK = 1e-4

Outputs = dict[str, tf.Tensor]


@dataclass(frozen=True)
class Habits:
    """What the log showed, as far as it shapes the graph."""

    window: int | None
    repeats: bool


class Tables(tf.Module):
    """What is known of each item at one moment."""

    def __init__(self, dim: int, numbers: int) -> None:
        super().__init__()
        self.vectors = resizable(None, dim)
        self.content = resizable(None, dim + numbers)
        """The vector of the features alone, then the quantile of each number."""
        self.counts = resizable(None, len(ITEM_COUNTS))
        self.together, self.followers = Links(), Links()
        self.neighbourhoods = resizable(None, width_for(dim))
        self.end = tf.Variable(0, trainable=False, dtype=tf.int64)

    def assign_counts(self, statistics: Statistics, end: int) -> None:
        # One more row, of zeros, stands for every new item.
        self.counts.assign(np.pad(statistics.counts, [(0, 1), (0, 0)]))
        self.together.assign(statistics.together)
        self.followers.assign(statistics.followers)
        self.end.assign(end)

    def join_vectors_and_links(self) -> None:
        """Call this after either has changed."""
        self.neighbourhoods.assign(neighbourhoods(self.vectors.numpy(), self.together.matrix()))


class Graph:
    """Holds its own copy of the towers, outside any distribution strategy."""

    def __init__(
        self,
        shape: TowerConfig,
        tokenizers: tuple[Tokenizer, Tokenizer],
        habits: Habits,
        encoder: HistoryEncoder | None,
    ) -> None:
        self.shape, self.habits = shape, habits
        self.item_tokenizer, self.user_tokenizer = tokenizers
        self.query_tower, self.item_bag = QueryTower(shape, encoder), item_bag(shape)
        self.tables = Tables(shape.dim, self.item_tokenizer.number_width)
        self.feature_names = self._feature_names()
        self.ranker = Ranker(len(self.feature_names), shape.seed)
        self.rules = self._rules()
        self.mix = tf.Variable([1.0] + [0.0] * len(self.rules), trainable=False)
        """The served score's share of the ranker, and then of each rule."""
        self.functions = self._functions()

    def trackables(self) -> list[Any]:
        """What a SavedModel must store. Bare weights, so that loading it needs no Keras."""
        bag = self.item_bag.weights if self.item_bag else []
        weights = [*self.query_tower.weights, *bag, *self.ranker.parameters]
        return [self.tables, self.item_tokenizer, self.user_tokenizer, self.mix, *weights]

    def _functions(self) -> dict[str, Any]:
        def spec(dtype: tf.DType, *shape: int) -> tf.TensorSpec:
            return tf.TensorSpec([None, *shape], dtype)

        new_items = spec(tf.float32, self.tables.content.shape[1])
        user = [spec(tf.int32), spec(tf.float32), spec(tf.int64), *self.user_tokenizer.specs]
        offer = [tf.TensorSpec([None, None], tf.int32), spec(tf.bool), spec(tf.int64)]
        signatures = {
            self.item_tables: [],
            self.encode_items: list(self.item_tokenizer.specs),
            self.encode_query: [*user, new_items],
            self.rank: [*user, new_items, spec(tf.int64), spec(tf.float32, self.shape.dim), *offer],
        }
        return {
            method.__name__: tf.function(method, input_signature=inputs, autograph=False)
            for method, inputs in signatures.items()
        }

    def item_tables(self) -> Outputs:
        counts = self.tables.counts.read_value()[:-1]
        columns = [self.feature_names.index(name) for name in ITEM_COUNTS]
        return {
            "vectors": self.tables.vectors.read_value(),
            "new_items": tf.zeros([0, self.tables.content.shape[1]]),
            **{
                rule: tf.linalg.matvec(counts, self.rules[rule][columns])
                for rule in ("popular", "trending")
            },
        }

    def encode_items(self, text: tf.Tensor, numbers: tf.Tensor) -> Outputs:
        tokens, quantiles = self.item_tokenizer(text, numbers)
        vectors = tf.zeros([tf.shape(numbers)[0], self.shape.dim])
        if self.item_bag:
            vectors = unit(self.item_bag(tokens))
        return {"new_items": tf.concat([vectors, quantiles], 1)}

    def encode_query(
        self,
        rows: tf.Tensor,
        weights: tf.Tensor,
        offsets: tf.Tensor,
        user_text: tf.Tensor,
        user_numbers: tf.Tensor,
        new_items: tf.Tensor,
    ) -> Outputs:
        events = EventBatch(rows, weights, offsets)
        history = events.last(rows, self.shape.history, -1)
        inputs = {
            "history": _lookup(self.tables.vectors, new_items, history),
            "mask": history >= 0,
            "weights": events.last(weights, self.shape.history, 0.0),
            "user_tokens": self.user_tokenizer(user_text, user_numbers)[0],
        }
        return {"queries": self.query_tower(inputs)}

    def rank(
        self,
        rows: tf.Tensor,
        weights: tf.Tensor,
        offsets: tf.Tensor,
        user_text: tf.Tensor,
        user_numbers: tf.Tensor,
        new_items: tf.Tensor,
        times: tf.Tensor,
        queries: tf.Tensor,
        proposed: tf.Tensor,
        allowed: tf.Tensor,
        banned: tf.Tensor,
    ) -> Outputs:
        events = EventBatch(rows, weights, offsets)
        ages = events.ages(times, self.tables.end, self.habits.window)
        links = self.tables.together, self.tables.followers
        offer = Offer(proposed, allowed, banned)
        found = gather_candidates(events, ages if self.habits.repeats else None, links, offer)
        tokens, quantiles = self.user_tokenizer(user_text, user_numbers)
        user = tf.concat([self._user_features(events, ages), quantiles], 1)
        blocks = [
            self._nearness(found.rows, events, queries, tokens, new_items),
            self._around(found.rows, events),
            _known(self.tables.counts, found.rows),
            *self._history_features(found),
            *self._content_features(found.rows, events, new_items),
            tf.tile(user[:, None], [1, tf.shape(found.rows)[1], 1]),
        ]
        features = tf.ensure_shape(tf.concat(blocks, 2), [None, None, len(self.feature_names)])
        rules = tf.tensordot(features, np.stack(list(self.rules.values()), 1), 1)
        scores = self.mix[0] * self.ranker(features) + tf.tensordot(rules, self.mix[1:], 1)
        return {"rows": found.rows, "scores": scores, "rules": rules, "features": features}

    def _feature_names(self) -> list[str]:
        """In the order in which `rank` joins them."""
        names = [*NEARNESS, *(["near_user"] if self.query_tower.features else []), "near_most"]
        names += [*NEIGHBOURHOOD, *ITEM_COUNTS, *TOGETHER, *FOLLOWERS]
        names += OWN if self.habits.repeats else ()
        if self.item_bag:
            numbers = range(self.item_tokenizer.number_width)
            names += ["alike_last", "alike_recent"]
            names += [f"item_number_{n}{part}" for part in ("", "_gap") for n in numbers]
        return [
            *names,
            *USER,
            *(f"user_number_{n}" for n in range(self.user_tokenizer.number_width)),
        ]

    def _rules(self) -> dict[str, np.ndarray]:
        """The simple systems, each a weighted sum of features. Popularity breaks their ties."""

        def column(name: str) -> FloatArray:
            return np.array([name == feature for feature in self.feature_names], np.float32)

        popular = column("users")
        trending = column("trending") + TIE_BREAK * popular if self.habits.window else popular
        return {
            "retrieval": column("retrieval"),
            "popular": popular,
            "trending": trending,
            "item_knn": column("item_knn") + TIE_BREAK * popular,
            "buy_again": column("own_slow") + TIE_BREAK * trending,
        }

    def _around(self, rows: tf.Tensor, events: EventBatch) -> tf.Tensor:
        table = self.tables.neighbourhoods
        recent = _known(table, _compared(events))[..., :-2]
        fading = np.exp2(np.arange(1 - COMPARED_EVENTS, 1, dtype=np.float32) / 2)[:, None]
        probes = tf.stack([recent[:, -1], unit(tf.reduce_sum(recent * fading, 1))], 1)
        found = _known(table, rows)
        cosines = tf.matmul(found, tf.pad(probes, [[0, 0], [0, 0], [0, 2]]), transpose_b=True)
        return tf.concat([cosines, found[..., -2:]], 2)

    def _nearness(
        self,
        rows: tf.Tensor,
        events: EventBatch,
        queries: tf.Tensor,
        user_tokens: tf.Tensor,
        new_items: tf.Tensor,
    ) -> tf.Tensor:
        recent, present = _recent(self.tables.vectors, new_items, events)
        mean = tf.reduce_sum(recent, 1) / tf.maximum(tf.reduce_sum(present, 1), 1.0)
        probes = [queries, mean]
        if self.query_tower.features:
            probes.append(unit(self.query_tower.features(user_tokens)))
        vectors = _lookup(self.tables.vectors, new_items, rows)
        # With the candidates on the left, the product is twice as fast.
        cosines = tf.matmul(vectors, tf.concat([recent, tf.stack(probes, 1)], 1), transpose_b=True)
        nearest = tf.reduce_max(cosines[..., :COMPARED_EVENTS], 2, keepdims=True)
        # The query, the three latest events and the other probes, as in `NEARNESS`.
        order = COMPARED_EVENTS + np.array([0, -1, -2, -3, *range(1, len(probes))])
        picking = np.eye(COMPARED_EVENTS + len(probes), dtype=np.float32)[:, order]
        return tf.concat([tf.tensordot(cosines, picking, 1), nearest], 2)

    @staticmethod
    def _history_features(found: Candidates) -> list[tf.Tensor]:
        sums = [10 * found.together, 3 * found.followers]
        return [tf.math.log(1 + s) for s in sums + ([] if found.own is None else [found.own])]

    def _content_features(
        self, rows: tf.Tensor, events: EventBatch, new_items: tf.Tensor
    ) -> list[tf.Tensor]:
        if not self.item_bag:
            return []
        dim = self.shape.dim
        recent, present = _recent(self.tables.content, new_items, events)
        mean = tf.reduce_sum(recent, 1) / tf.maximum(tf.reduce_sum(present, 1), 1.0)
        probes = tf.stack([recent[:, -1], mean], 1)
        probes = tf.pad(probes[..., :dim], [[0, 0], [0, 0], [0, probes.shape[-1] - dim]])
        content = _lookup(self.tables.content, new_items, rows)
        numbers = content[..., dim:]
        alike = tf.matmul(content, probes, transpose_b=True)
        return [alike, numbers, tf.abs(numbers - mean[:, None, dim:])]

    def _user_features(self, events: EventBatch, ages: tf.Tensor) -> tf.Tensor:
        lengths = tf.cast(events.lengths, tf.float32)
        mean = 1 / tf.maximum(lengths, 1.0)
        pause = tf.abs(ages - tf.roll(ages, 1, 0)) > 1 / 28
        is_first = events.later + 1 == tf.gather(lengths, events.owner)
        keys = tf.unique(tf.bitwise.left_shift(events.owner, 32) + tf.cast(events.rows, tf.int64)).y
        owners = tf.bitwise.right_shift(keys, 32)
        distinct = tf.math.unsorted_segment_sum(tf.ones(tf.shape(keys)), owners, events.users)
        popularity = _known(self.tables.counts, events.rows)[:, 0]
        columns = [
            tf.math.log1p(lengths),
            tf.math.log1p(events.total(tf.cast(pause | is_first, tf.float32))),
            distinct * mean,
            tf.math.log1p(14 * events.last(ages, 1, 0.0)[:, 0]),
            tf.math.log1p(events.total(ages * tf.cast(is_first, tf.float32))),
            events.total(popularity) * mean,
            events.last(popularity, 1, 0.0)[:, 0],
        ]
        return tf.stack(columns, 1)


def _known(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Rows of a table whose last row stands for new items and for padding."""
    values = table.read_value()
    last = tf.shape(values)[0] - 1
    return tf.gather(values, tf.where(rows < 0, last, tf.minimum(rows, last)))


def _lookup(table: tf.Variable, new_items: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Rows of a table, continued by the new items. Padding gets row 0."""
    # Gathering from the variable itself would make every later read copy it.
    values = table.read_value()
    known = tf.shape(values)[0]

    def old() -> tf.Tensor:
        return tf.gather(values, tf.clip_by_value(rows, 0, known - 1))

    def mixed() -> tf.Tensor:
        new = tf.gather(new_items, tf.maximum(rows - known, 0))[..., : table.shape[1]]
        return tf.where((rows >= known)[..., None], new, old())

    return tf.cond(tf.reduce_any(rows >= known), mixed, old)


def _compared(events: EventBatch) -> tf.Tensor:
    """The rows of each user's latest events, with -1 for those that are no success."""
    success = events.last(events.weights, COMPARED_EVENTS, 0.0) > 0
    return tf.where(success, events.last(events.rows, COMPARED_EVENTS, -1), -1)


def _recent(
    table: tf.Variable, new_items: tf.Tensor, events: EventBatch
) -> tuple[tf.Tensor, tf.Tensor]:
    """The table's rows for each user's latest events, and which are successes; the rest are 0."""
    rows = _compared(events)
    present = tf.cast(rows >= 0, tf.float32)[..., None]
    return _lookup(table, new_items, rows) * present, present
