"""The two-tower model."""

from collections.abc import Callable, Mapping

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, IntArray
from recsys.models.base import MeanLossModel
from recsys.models.framework import tf, tfrs
from recsys.models.retrieval.sparse_pooling import SparseGather
from recsys.models.retrieval.towers import HistoryEncoder, ItemTower, QueryTower, TowerConfig, unit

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
        self.item_tower = ItemTower(config)
        self.query_tower = QueryTower(config, encoder)
        self.task = tfrs.tasks.Retrieval(loss=diagonal_softmax)
        self.temperature, self.static = temperature, config.static
        self._tokens = tf.constant(item_tokens)
        self._sparse = not (config.static or encoder or tf.config.get_visible_devices("GPU"))

    @property
    def tables(self) -> list[tf.Variable]:
        """The embedding tables, which get sparse updates."""
        user_bag = self.query_tower.features
        return [*self.item_tower.weights, *(user_bag.weights if user_bag else [])]

    def call(
        self, inputs: Mapping[str, tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Query vectors `[batch, dim]` and candidate vectors `[candidates, dim]`."""
        history, candidates = inputs["history"], inputs["candidates"]
        mask, count = history >= 0, candidates.shape[0]
        # Padding names the first candidate, so that it adds no row to the update.
        rows = tf.concat([candidates, tf.reshape(tf.where(mask, history, candidates[0]), [-1])], 0)
        rows, places = (rows, tf.range(rows.shape[0])) if self.static else tf.unique(rows)
        # Features learn from the candidates, which come first. Their gradient is the dearest part
        # of a step, and learning from the histories as well gains next to nothing.
        vectors = self.item_tower(rows, tf.gather(self._tokens, rows), trained_rows=count)
        of_history = tf.where(mask, tf.reshape(places[count:], history.shape), -1)
        if self._sparse:
            history, gathered = SparseGather.of(vectors, of_history, places[:count, None])
            candidates = tf.squeeze(gathered.summed(tf.ones([count, 1, 1])), 1)
        else:
            vectors = unit(vectors)
            history, candidates = _take(vectors, of_history), _take(vectors, places[:count])
        user = {name: inputs[name] for name in ("weights", "user_tokens", "seed")}
        queries = self.query_tower({"history": history, "mask": mask, **user}, training=training)
        return queries, candidates

    def fix_shapes(self, batch: Mapping[str, tf.Tensor]) -> None:
        """Make the weights, and note the shapes: several workers hand over batches without them."""
        self(batch)
        self._shapes = tuple((name, tuple(tensor.shape)) for name, tensor in batch.items())

    def compute_loss(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """The sampled softmax loss, with the logQ correction for how often a candidate is drawn.

        The task's `candidate_sampling_probability` is clipped at 1e-6, which is wrong for a large
        catalogue, so the correction is one more dimension of the vectors. It counts every draw
        of an item, so a target that is drawn again as a negative needs no masking.
        """
        inputs = {name: tf.ensure_shape(inputs[name], shape) for name, shape in self._shapes}
        queries, candidates = self(inputs, training=training)
        return self.task(
            tf.pad(queries / self.temperature, [[0, 0], [0, 1]], constant_values=1),
            tf.concat([candidates, -inputs["log_probability"][:, None]], 1),
            sample_weight=inputs["sample_weight"],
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


def diagonal_softmax(y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor) -> tf.Tensor:
    """Mean cross-entropy where row `i` is right in column `i`, which is all that `y_true` says.

    With the task's own loss and options, a training step takes over a tenth longer. Cosines bound
    the scores, so no maximum has to be taken off, and with the gradient written out this reads the
    score matrix three times. `num_hard_negatives` moves the columns, so it needs the task's loss.
    """

    @tf.custom_gradient
    def losses(scores: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        own = tf.linalg.diag_part(scores)
        with tf.control_dependencies([own]):
            odds = tf.exp(scores)
        total = tf.reduce_sum(odds, 1)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            scale = upstream / total
            return tf.linalg.set_diag(odds * scale[:, None], tf.exp(own) * scale - upstream)

        return tf.math.log(total) - own, gradient

    return tf.reduce_mean(losses(y_pred) * sample_weight)


def _take(vectors: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, with any row at place -1 and a gradient that spends no time on those."""

    @tf.custom_gradient
    def take(source: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        rows = tf.shape(source)[0]
        taken = tf.gather(source, tf.maximum(places, 0))
        return taken, lambda upstream: tf.math.unsorted_segment_sum(upstream, places, rows)

    return take(vectors)
