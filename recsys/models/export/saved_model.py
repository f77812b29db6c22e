"""Chains the steps from raw ids to raw ids, for those who load the model without this package."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys.models.export.signatures import Graph, Outputs
from recsys.models.framework import tf


@dataclass(frozen=True)
class Quota:
    """How many candidates each source proposes."""

    retrieved: int
    trending: int
    popular: int


class Standalone(tf.Module):
    """The root of the SavedModel."""

    def __init__(self, graph: Graph, index: tf.Module, item_ids: pa.Array, quota: Quota) -> None:
        super().__init__()
        self.parts, self.index = graph.trackables(), index
        self.item_ids = tf.Variable(item_ids.to_numpy(zero_copy_only=False), False, dtype=tf.string)
        rows = tf.range(len(item_ids))
        initial = tf.lookup.KeyValueTensorInitializer(self.item_ids.read_value(), rows)
        self.item_rows = tf.lookup.StaticHashTable(initial, -1)
        self._chain = _Chain(graph, index.search, quota, len(item_ids))

    def signatures_to_save(self) -> dict[str, Callable[..., Outputs]]:
        graph = self._chain.graph
        text, numbers = graph.user_tokenizer.specs
        history, k = tf.TensorSpec([None, None], tf.string), tf.TensorSpec([], tf.int32)
        events = [tf.TensorSpec([None, None], dtype) for dtype in (tf.int64, tf.float32)]

        @tf.function(input_signature=[history, *events, text, numbers, k], autograph=False)
        def recommend_events(
            history: tf.Tensor,
            times: tf.Tensor,
            weights: tf.Tensor,
            user_text: tf.Tensor,
            user_numbers: tf.Tensor,
            k: tf.Tensor,
        ) -> Outputs:
            user = {"user_text": user_text, "user_numbers": user_numbers}
            found = self._chain(self.item_rows.lookup(history), times, weights, user, k)
            rows = found.pop("rows")
            ids = tf.gather(self.item_ids.read_value(), tf.maximum(rows, 0))
            return {"item_ids": tf.where(rows >= 0, ids, ""), **found}

        @tf.function(input_signature=[history, k], autograph=False)
        def recommend(history: tf.Tensor, k: tf.Tensor) -> Outputs:
            shape = tf.shape(history)
            times = tf.fill(shape, graph.tables.end.read_value())
            no_text = tf.fill([shape[0], text.shape[1]], "")
            no_numbers = tf.fill([shape[0], numbers.shape[1]], np.nan)
            return recommend_events(history, times, tf.ones(shape), no_text, no_numbers, k)

        chained = {"recommend": recommend, "recommend_events": recommend_events}
        return {**graph.functions, "search": self.index.search, **chained}


@dataclass(frozen=True)
class _Chain:
    graph: Graph
    search: Callable[[tf.Tensor, tf.Tensor], Outputs]
    quota: Quota
    items: int

    def __call__(
        self,
        history: tf.Tensor,
        times: tf.Tensor,
        weights: tf.Tensor,
        user: Mapping[str, tf.Tensor],
        k: tf.Tensor,
    ) -> Outputs:
        steps, places = self.graph.functions, tf.where(history >= 0)
        lengths = tf.reduce_sum(tf.cast(history >= 0, tf.int64), 1)
        tables = steps["item_tables"]()
        inputs = {
            "rows": tf.gather_nd(history, places),
            "weights": tf.gather_nd(weights, places),
            "offsets": tf.pad(tf.cumsum(lengths), [[1, 0]]),
            "new_items": tables["new_items"],
            **user,
        }
        queries = steps["encode_query"](**inputs)["queries"]
        banned = self._banned(tf.gather_nd(_keys(history), places), inputs["weights"])
        described = tf.reduce_any(user["user_text"] != "", 1)
        described |= tf.reduce_any(~tf.math.is_nan(user["user_numbers"]), 1)
        personalized = (lengths > 0) | described
        ranked = steps["rank"](
            **inputs,
            times=tf.gather_nd(times, places),
            queries=queries,
            proposed=self._proposed(queries, tables, banned, personalized, k, tf.shape(history)[1]),
            allowed=tf.ones([self.items], tf.bool),
            banned=banned,
        )
        trending = ranked["rules"][..., list(self.graph.rules).index("trending")]
        scores = tf.where(personalized[:, None], ranked["scores"], trending)
        rows = tf.pad(ranked["rows"], [[0, 0], [0, k]], constant_values=-1)
        top = tf.math.top_k(tf.where(rows >= 0, tf.pad(scores, [[0, 0], [0, k]]), -np.inf), k)
        rows = tf.gather(rows, top.indices, batch_dims=1)
        return {"rows": rows, "scores": top.values, "personalized": personalized}

    def _banned(self, keys: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """What `--seen auto` rules out: all seen items, or those last met with a dislike."""
        if self.graph.habits.repeats:
            keys, slots = tf.unique(keys)
            last = tf.math.unsorted_segment_max(tf.range(tf.size(slots)), slots, tf.size(keys))
            keys = tf.boolean_mask(keys, tf.gather(weights, last) < 0)
        return tf.sort(keys)

    def _proposed(
        self,
        queries: tf.Tensor,
        tables: Outputs,
        banned: tf.Tensor,
        personalized: tf.Tensor,
        k: tf.Tensor,
        spare: tf.Tensor,
    ) -> tf.Tensor:
        def first(rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
            keys = tf.reshape(_keys(rows), [-1])
            hits = tf.searchsorted(banned, keys, "right") - tf.searchsorted(banned, keys)
            kept = (tf.reshape(hits, tf.shape(rows)) == 0) & (rows >= 0)
            return tf.where(kept & (tf.cumsum(tf.cast(kept, tf.int32), 1) <= count), rows, -1)

        def chart(rule: str, count: tf.Tensor) -> tf.Tensor:
            rows = tf.math.top_k(tables[rule], depth(tf.reduce_max(count))).indices
            return first(tf.tile(rows[None], [tf.shape(queries)[0], 1]), count)

        def depth(count: tf.Tensor) -> tf.Tensor:
            return tf.minimum(count + spare, self.items)

        retrieved = tf.maximum(k, self.quota.retrieved)
        sources = [
            first(self.search(queries, depth(retrieved))["rows"], retrieved),
            chart("trending", tf.where(personalized[:, None], self.quota.trending, k)),
            chart("popular", tf.constant(self.quota.popular)),
        ]
        return tf.concat(sources, 1)


def _keys(rows: tf.Tensor) -> tf.Tensor:
    users = tf.range(tf.shape(rows, tf.int64)[0])[:, None]
    return tf.bitwise.left_shift(users, 32) + tf.cast(rows, tf.int64)
