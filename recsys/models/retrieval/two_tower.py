"""The two-tower model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, IntArray
from recsys.models.base import MeanLossModel
from recsys.models.framework import tf, without_autograph
from recsys.models.retrieval.sampled_softmax import SampledSoftmax
from recsys.models.retrieval.sparse_pooling import SparseSums
from recsys.models.retrieval.towers import (
    HistoryEncoder,
    ItemTower,
    PooledHistory,
    QueryTower,
    TowerConfig,
    unit,
)

ITEMS_AT_ONCE = 50_000


class TwoTowerModel(MeanLossModel):
    """Learns query and item vectors whose cosine ranks the next item.

    A batch holds `history` `[batch, length]` (item rows, -1 before the first event) with its
    `weights`, `user_tokens` `[batch, width]`, `candidates` `[batch + negatives]` (each query's
    own target first) with their `log_probability` of being drawn, `sample_weight` `[batch]`
    and a `seed` `[2]`.
    """

    def __init__(
        self,
        config: TowerConfig,
        item_tokens: IntArray,
        temperature: float,
        encoder: HistoryEncoder | None,
    ) -> None:
        super().__init__("two_tower")
        on_cpu = not (config.static or tf.config.get_visible_devices("GPU"))
        config = replace(config, sparse_products=on_cpu)
        self.item_tower = ItemTower(config)
        self.query_tower = QueryTower(config, encoder)
        self.task = SampledSoftmax(temperature)
        self.static = config.static
        self._tokens = tf.constant(item_tokens)
        self._pools = on_cpu and not encoder

    @property
    def tables(self) -> list[tf.Variable]:
        """The embedding tables, which get sparse updates."""
        user_bag = self.query_tower.features
        return [*self.item_tower.weights, *(user_bag.weights if user_bag else [])]

    def call(
        self, inputs: Mapping[str, tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Query vectors `[batch, dim]` and candidate vectors `[candidates, dim]`."""
        user = {name: inputs[name] for name in ("weights", "user_tokens", "seed")}
        user["mask"] = inputs["history"] >= 0
        history, candidates = (self._pooled if self._pools else self._gathered)(inputs)
        return self.query_tower({"history": history, **user}, training=training), candidates

    def _gathered(self, inputs: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The unit vectors of the histories and of the candidates."""
        history, candidates = inputs["history"], inputs["candidates"]
        mask, count = history >= 0, candidates.shape[0]
        # Padding names the first candidate, so that it adds no row to the update.
        rows = tf.concat([candidates, tf.reshape(tf.where(mask, history, candidates[0]), [-1])], 0)
        rows, places = (rows, tf.range(rows.shape[0])) if self.static else tf.unique(rows)
        vectors = unit(self._vectors(rows, count))
        of_history = tf.where(mask, tf.reshape(places[count:], history.shape), -1)
        return _take(vectors, of_history), _take(vectors, places[:count])

    def _pooled(self, inputs: Mapping[str, tf.Tensor]) -> tuple[PooledHistory, tf.Tensor]:
        """The same, with the histories summed at once and never copied out."""
        sums, count = inputs.get("sums") or _sums(inputs), inputs["candidates"].shape[0]
        strengths = self.query_tower.strengths(inputs["weights"])
        candidates, summed, latest = sums.of_unit_rows(
            self._vectors(sums.rows, count),
            tf.ones([count, 1]),
            strengths * self.query_tower.encoder.positions,
            strengths[:, -1:],
        )
        return PooledHistory(summed, latest), candidates

    def _vectors(self, rows: tf.Tensor, candidates: int) -> tf.Tensor:
        # Features learn from the candidates, which come first. Learning from the histories as
        # well takes longer and gains next to nothing.
        return self.item_tower(rows, tf.gather(self._tokens, rows), trained_rows=candidates)

    def fix_shapes(self, batch: Mapping[str, tf.Tensor]) -> None:
        """Make the weights, and note the shapes: several workers hand over batches without them."""
        self(batch)
        self._shapes = tuple((name, tuple(tensor.shape)) for name, tensor in batch.items())

    def _shaped(self, batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {**batch, **{n: tf.ensure_shape(batch[n], shape) for n, shape in self._shapes}}

    def fit(self, batches: Any, **options: Any) -> Any:
        """Also has the input pipeline index each batch, on a core that the step leaves idle."""

        @without_autograph
        def indexed(batch: Mapping[str, tf.Tensor]) -> dict[str, Any]:
            return {**batch, "sums": _sums(self._shaped(batch))}

        if self._pools and self.distribute_strategy.num_replicas_in_sync == 1:
            batches = batches.map(indexed).prefetch(2)
        return super().fit(batches, **options)

    def compute_loss(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """The sampled softmax loss, corrected for how often a candidate is drawn (logQ)."""
        inputs = self._shaped(inputs)
        queries, candidates = self(inputs, training=training)
        return self.task(
            queries,
            candidates,
            sample_weight=inputs["sample_weight"],
            candidate_sampling_probability=tf.exp(inputs["log_probability"]),
            candidate_ids=inputs["candidates"],
        )

    def item_vectors(self, use_id: BoolArray) -> FloatArray:
        """Vectors of the first `len(use_id)` items."""
        vectors = np.empty((len(use_id), self.item_tower.ids.output_dim), np.float32)
        for start in range(0, len(use_id), ITEMS_AT_ONCE):
            stop = min(start + ITEMS_AT_ONCE, len(use_id))
            use = tf.constant(use_id[start:stop], tf.float32)
            vectors[start:stop] = unit(
                self.item_tower(tf.range(start, stop), self._tokens[start:stop], use)
            )
        return vectors


def _sums(batch: Mapping[str, tf.Tensor]) -> SparseSums:
    """Of each candidate alone, of each history, and of its latest event alone."""
    return SparseSums.of(batch["candidates"][:, None], batch["history"], batch["history"][:, -1:])


def _take(vectors: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, with any row at place -1 and a gradient that spends no time on those."""

    @tf.custom_gradient
    def take(source: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        rows = tf.shape(source)[0]
        taken = tf.gather(source, tf.maximum(places, 0))
        return taken, lambda upstream: tf.math.unsorted_segment_sum(upstream, places, rows)

    return take(vectors)
