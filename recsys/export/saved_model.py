"""Chains the steps from raw ids to raw ids, for those who load the model without this package."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray
from recsys.data.tasks import Objective
from recsys.export.scoring import Tensors
from recsys.export.signatures import ServingModule
from recsys.framework import tf, traced_once
from recsys.graph.batch import pair_keys
from recsys.lifetime import destroy_with
from recsys.plan import PlannedSource, RankingPlan

DEFAULT_K = 10
"""Of `serving_default`, which takes no `k`."""
MOST_HIDDEN_SKIPPED = 1000
"""Bounds the time of a search. The other sources fill a list that it leaves short."""


class SavedModelRoot(tf.Module):
    """Holds bare weights, so that loading it needs no Keras."""

    def __init__(
        self,
        module: ServingModule,
        plan: RankingPlan,
        index: tf.Module,
        item_ids: pa.Array,
        listed: BoolArray,
    ) -> None:
        """`listed` says of each item whether a list may hold it."""
        super().__init__()
        self.parts = [variable for group in module.variables.values() for variable in group]
        self.lookup_tables = module.lookup_tables
        self.listed = tf.Variable(listed, False)
        self.index = index
        self.item_ids = tf.Variable(item_ids.to_numpy(zero_copy_only=False), False, dtype=tf.string)
        rows = tf.range(len(item_ids))
        initial = tf.lookup.KeyValueTensorInitializer(self.item_ids.read_value(), rows)
        self.item_rows = tf.lookup.StaticHashTable(initial, -1)
        destroy_with(self, self.item_rows.resource_handle)
        spare = min(int((~listed).sum()), MOST_HIDDEN_SKIPPED)
        self._pipeline = _Pipeline(module, plan, index.search, self.listed, spare)

    def signatures_to_save(self) -> dict[str, Callable[..., Tensors]]:
        module = self._pipeline.module
        text, numbers = module.architecture.towers.user_specs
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
        ) -> Tensors:
            user = {"user_text": user_text, "user_numbers": user_numbers}
            found = self._pipeline(self.item_rows.lookup(history), times, weights, user, k)
            rows = found.pop("rows")
            ids = tf.gather(self.item_ids.read_value(), tf.maximum(rows, 0))
            return {"item_ids": tf.where(rows >= 0, ids, ""), **found}

        @tf.function(input_signature=[history, k], autograph=False)
        def recommend(history: tf.Tensor, k: tf.Tensor) -> Tensors:
            shape = tf.shape(history)
            times = tf.fill(shape, module.tables["end"])
            no_text = tf.fill([shape[0], text.shape[1]], "")
            no_numbers = tf.fill([shape[0], numbers.shape[1]], np.nan)
            return recommend_events(history, times, tf.ones(shape), no_text, no_numbers, k)

        @tf.function(input_signature=[history], autograph=False)
        def serving_default(history: tf.Tensor) -> Tensors:
            # TensorFlow Serving's rows and its batching need a batch dimension in every input.
            return recommend(history, tf.constant(DEFAULT_K))

        chained = {
            "recommend": recommend,
            "recommend_events": recommend_events,
            "serving_default": serving_default,
        }
        return {**module.signatures, "search": self.index.search, **chained}


@dataclass(frozen=True)
class _Pipeline:
    """The plan and the default rules of serving, as TensorFlow ops."""

    module: ServingModule
    plan: RankingPlan
    search: Callable[[tf.Tensor, tf.Tensor], Tensors]
    listed: tf.Variable
    hidden: int
    """How much deeper a search goes, to get past hidden items."""

    def __call__(
        self,
        history: tf.Tensor,
        times: tf.Tensor,
        weights: tf.Tensor,
        user: Mapping[str, tf.Tensor],
        k: tf.Tensor,
    ) -> Tensors:
        history = tf.where(weights != 0, history, -1)
        steps, places = self.module.signatures, tf.where(history >= 0)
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
        has_features = tf.reduce_any(user["user_text"] != "", 1)
        has_features |= tf.reduce_any(~tf.math.is_nan(user["user_numbers"]), 1)
        personalized = (lengths > 0) | has_features
        ranked = steps["rank"](
            **inputs,
            times=tf.gather_nd(times, places),
            queries=queries,
            proposed=self._proposed(queries, tables, banned, personalized, k, tf.shape(history)[1]),
            allowed=self.listed.read_value(),
            banned=banned,
        )
        best = ranked["rules"][..., self.plan.scorers.index(self._objective.best_items)]
        scores = tf.where(personalized[:, None], ranked["scores"], best)
        if self._objective.value:
            scores += self.module.tables.columns("values", ranked["rows"])["value"]
        rows = tf.pad(ranked["rows"], [[0, 0], [0, k]], constant_values=-1)
        top = tf.math.top_k(tf.where(rows >= 0, tf.pad(scores, [[0, 0], [0, k]]), -np.inf), k)
        rows = tf.gather(rows, top.indices, batch_dims=1)
        return {"rows": rows, "scores": top.values, "personalized": personalized}

    @property
    def _objective(self) -> Objective:
        profile = self.module.architecture.profile
        return profile.tasks.own(profile.repeats)

    def _banned(self, keys: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """What `--seen auto` rules out: all seen items, or those with negative feedback last."""
        for kind in self.module.architecture.profile.tasks.kinds:
            if kind.code == self._objective.kind:
                is_seen = (weights >= kind.weight) | (weights < 0)
                keys, weights = tf.boolean_mask(keys, is_seen), tf.boolean_mask(weights, is_seen)
        if self._objective.repeats:
            keys, slots = tf.unique(keys)
            last = tf.math.unsorted_segment_max(tf.range(tf.size(slots)), slots, tf.size(keys))
            keys = tf.boolean_mask(keys, tf.gather(weights, last) < 0)
        return tf.sort(keys)

    def _proposed(
        self,
        queries: tf.Tensor,
        tables: Tensors,
        banned: tf.Tensor,
        personalized: tf.Tensor,
        k: tf.Tensor,
        spare: tf.Tensor,
    ) -> tf.Tensor:
        listed = self.listed.read_value()

        def first(rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
            return _first_eligible(rows, count, listed, banned)

        def top_items(name: str, count: tf.Tensor) -> tf.Tensor:
            rows = tf.math.top_k(
                tf.where(listed, tables[name], -np.inf), depth(tf.reduce_max(count))
            )[1]
            return first(tf.tile(rows[None], [tf.shape(queries)[0], 1]), count)

        def depth(count: tf.Tensor) -> tf.Tensor:
            return tf.minimum(count + spare + self.hidden, listed.shape[0])

        def propose(source: PlannedSource) -> tf.Tensor:
            if source.kind == "global":
                return top_items(source.name, tf.constant(source.budget))
            count = tf.maximum(k, source.budget)
            found = self.search(queries, depth(count))["rows"]
            # A fallback list takes none of these, so that its ties stay in the order of the rows.
            return first(found, tf.where(personalized[:, None], count, 0))

        best = self._objective.best_items
        used = (s for s in self.plan.sources if s.is_shared or s.name == best)
        planned = [propose(source) for source in used if source.kind in ("nearest", "global")]
        fallback = top_items(best, tf.where(personalized[:, None], 0, k))
        return tf.concat([*planned, fallback], 1)


@traced_once(([None, None], tf.int32), (None, tf.int32), ([None], tf.bool), ([None], tf.int64))
def _first_eligible(
    rows: tf.Tensor, count: tf.Tensor, listed: tf.Tensor, banned: tf.Tensor
) -> tf.Tensor:
    keys = tf.reshape(_keys(rows), [-1])
    hits = tf.searchsorted(banned, keys, "right") - tf.searchsorted(banned, keys)
    kept = (tf.reshape(hits, tf.shape(rows)) == 0) & (rows >= 0)
    kept &= tf.gather(listed, tf.maximum(rows, 0))
    kept &= tf.cumsum(tf.cast(kept, tf.int32), 1) <= count
    return tf.ensure_shape(tf.where(kept, rows, -1), [None, None])


def _keys(rows: tf.Tensor) -> tf.Tensor:
    return pair_keys(tf.range(tf.shape(rows, tf.int64)[0])[:, None], rows)
