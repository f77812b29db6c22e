"""The two towers. Their inputs are whole numbers and floats only, as accelerators need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recsys.errors import InputError
from recsys.models.framework import tf, tf_keras
from recsys.models.retrieval.sparse_pooling import Gradient, bag_sums
from recsys.models.vector_features import FIXED_POINT

HistoryEncoder = Callable[[], tf_keras.layers.Layer]
INITIAL_SPREAD = 0.02
HIDDEN = 128
WEIGHT_BUCKET_EDGES = (-1e-6, 1e-6, 0.5, 0.9, 1.25, 2.5, 3.5)
"""Event weights between the same two edges count as one kind of event."""


@dataclass(frozen=True)
class TowerConfig:
    """The sizes that the data and the settings give the towers."""

    items: int
    item_tokens: int
    user_tokens: int
    dim: int
    history: int
    weighted_events: bool
    dropout: float
    seed: int
    static: bool = False
    """Use only ops whose shapes are known beforehand: slower on a CPU, but XLA needs it."""
    sparse_products: bool = False
    """Use the ops of `sparse_pooling`, which only training on a CPU can."""
    item_components: int = 0
    """How many last columns of an item's tokens are components of its vectors."""
    user_components: int = 0


def embedding(name: str, rows: int, dim: int, seed: list[int]) -> tf_keras.layers.Embedding:
    """A table whose first rows do not depend on how many follow, so later items cannot leak."""

    def initial(shape: tuple[int, int], dtype: object = None) -> tf.Tensor:
        values = np.random.default_rng(seed).standard_normal(tuple(shape), np.float32)
        return tf.constant(values * np.float32(INITIAL_SPREAD))

    layer = tf_keras.layers.Embedding(rows, dim, embeddings_initializer=initial, name=name)
    with tf.name_scope(name):
        layer.build(None)
    return layer


def dense(
    name: str, units: int, seed: int, activation: str | None = None, gain: float = 1.0
) -> tf_keras.layers.Dense:
    initial = tf_keras.initializers.VarianceScaling(gain, seed=seed)
    return tf_keras.layers.Dense(units, activation, kernel_initializer=initial, name=name)


def unit(vectors: tf.Tensor) -> tf.Tensor:
    """Scale rows to length 1; a zero row stays zero."""
    return tf.math.l2_normalize(vectors, -1)


@tf.custom_gradient
def _unit_in_training(vectors: tf.Tensor) -> tuple[tf.Tensor, Gradient]:
    """`unit` with half the ops, forward and backward. XLA lacks this norm."""
    scales = 1 / tf.maximum(tf.math.reduce_euclidean_norm(vectors, -1, keepdims=True), 1e-6)
    units = vectors * scales
    return units, lambda up: (up - units * tf.reduce_sum(up * units, -1, keepdims=True)) * scales


class EmbeddingBag(tf_keras.layers.Layer):
    """Maps tokens `[n, width]` to the sum of their vectors over the root of their number.

    The last `components` columns are no tokens but numbers in fixed point, which are projected
    and added.
    """

    def __init__(self, name: str, tokens: int, components: int, config: TowerConfig) -> None:
        super().__init__(name=name)
        seed = [config.seed, *name.encode()]
        self.table: tf_keras.layers.Embedding = None
        self.projection: tf_keras.layers.Embedding = None
        if tokens > 1:
            self.table = embedding(f"{name}_table", tokens, config.dim, seed)
        if components:
            self.projection = embedding(f"{name}_projection", components, config.dim, [*seed, 1])
        self._components, self._dim = components, config.dim
        self._static, self._sparse_products = config.static, config.sparse_products

    def call(self, tokens: tf.Tensor, trained_rows: int | None = None) -> tf.Tensor:
        """With `trained_rows`, only that many first rows pass a gradient to the table."""
        parts = []
        if self.projection is not None:
            tokens, components = tokens[:, : -self._components], tokens[:, -self._components :]
            parts.append(_trained_first(self._projected, components, trained_rows))
        if self.table is not None and self._sparse_products:
            parts.append(self._by_products(tokens, trained_rows))
        elif self.table is not None:
            parts.append(_trained_first(self._summed, tokens, trained_rows))
        return tf.ensure_shape(tf.add_n(parts), [tokens.shape[0], self._dim])

    def _projected(self, components: tf.Tensor) -> tf.Tensor:
        # As a table's rows, the projection learns at the pace of the ids that it competes with.
        projection = self.projection(tf.range(self._components)) / FIXED_POINT
        return tf.cast(components, tf.float32) @ projection

    def _summed(self, tokens: tf.Tensor) -> tf.Tensor:
        if self._static:
            weights = unit(tf.cast(tokens > 0, tf.float32))
            return tf.reduce_sum(self.table(tokens) * weights[:, :, None], 1)
        return tf.sparse.segment_sqrt_n(*self._entries(tokens), num_segments=tf.shape(tokens)[0])

    def _by_products(self, tokens: tf.Tensor, trained_rows: int | None) -> tf.Tensor:
        counts = tf.reduce_sum(tf.cast(tokens > 0, tf.float32), 1)
        return bag_sums(*self._entries(tokens), counts, trained_rows)

    def _entries(self, tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The distinct tokens' vectors, and for each token its place in them and its row."""
        flat = tf.reshape(tokens, [-1])
        filled = tf.cast(tf.where(flat > 0)[:, 0], tf.int32)
        # Gathering first keeps the gradient sparse and the table from being copied.
        distinct, places = tf.unique(tf.gather(flat, filled))
        return self.table(distinct), places, filled // tokens.shape[1]


def _trained_first(
    layer: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor, trained_rows: int | None
) -> tf.Tensor:
    if trained_rows is None:
        return layer(inputs)
    others = tf.stop_gradient(layer(inputs[trained_rows:]))
    return tf.concat([layer(inputs[:trained_rows]), others], 0)


class ItemTower(tf_keras.layers.Layer):
    """Maps item rows `[n]` and their tokens `[n, width]` to `[n, dim]`, of any length."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__(name="item_tower")
        self.ids = embedding("item_ids", config.items, config.dim, [config.seed])
        self.features = item_bag(config)

    def call(
        self,
        rows: tf.Tensor,
        tokens: tf.Tensor,
        use_id: tf.Tensor = None,
        trained_rows: int | None = None,
    ) -> tf.Tensor:
        """Where `use_id` is 0, an item is placed by its features alone."""
        vectors = self.ids(rows)
        if use_id is not None:
            vectors *= use_id[:, None]
        if self.features is not None:
            vectors += self.features(tokens, trained_rows)
        return vectors


def item_bag(config: TowerConfig) -> EmbeddingBag | None:
    return _bag("item_features", config.item_tokens, config.item_components, config)


def _bag(name: str, tokens: int, components: int, config: TowerConfig) -> EmbeddingBag | None:
    return EmbeddingBag(name, tokens, components, config) if tokens > 1 or components else None


class PooledHistory(NamedTuple):
    """What `PositionPooling` needs of the histories, each `[batch, dim]`."""

    summed: tf.Tensor
    latest: tf.Tensor


class PositionPooling(tf_keras.layers.Layer):
    """Mixes, for each dimension, the latest event and a sum with a learned weight per position.

    A free weight for every position and dimension is no better, and would make several more
    copies of the histories in each step.
    """

    def __init__(self, length: int, dim: int) -> None:
        super().__init__(name="position_pooling")
        constant = tf_keras.initializers.Constant
        decay, shares = 1 / np.arange(length, 0, -1.0), np.repeat([[1.0], [0.0]], dim, 1)
        with tf.name_scope(self.name):
            self.positions = self.add_weight("positions", decay.shape, initializer=constant(decay))
            self.shares = self.add_weight("shares", shares.shape, initializer=constant(shares))

    def call(self, history: tf.Tensor | PooledHistory, strengths: tf.Tensor = None) -> tf.Tensor:
        """`strengths` `[batch, length]` scales each event, and is 0 for padding."""
        if not isinstance(history, PooledHistory):
            summed = tf.squeeze((strengths * self.positions)[:, None] @ history, 1)
            history = PooledHistory(summed, history[:, -1] * strengths[:, -1:])
        of_summed, of_latest = tf.unstack(self.shares)
        return history.summed * of_summed + history.latest * of_latest


class QueryTower(tf_keras.layers.Layer):
    """Maps a history and a user's tokens to a unit vector `[batch, dim]`.

    The history is `[batch, length, dim]`, oldest first. Its padding, in front, may hold anything.
    Without an `encoder` of the user's, it may also be a `PooledHistory`.
    """

    def __init__(self, config: TowerConfig, encoder: HistoryEncoder | None = None) -> None:
        super().__init__(name="query_tower")
        self.dim, self.dropout = config.dim, config.dropout
        self.encoder = _made(encoder) if encoder else PositionPooling(config.history, config.dim)
        self.features = _bag("user_features", config.user_tokens, config.user_components, config)
        self.bucket_strengths = None
        if config.weighted_events:
            self.bucket_strengths = self.add_weight(
                "bucket_strengths", [len(WEIGHT_BUCKET_EDGES) + 1], initializer="ones"
            )
        self.hidden = dense("hidden", HIDDEN, config.seed, "relu")
        self.residual = dense("residual", config.dim, config.seed + 1, gain=0.05)
        self.fit_width: tf_keras.layers.Dense | None = None
        self._seed, self._static = config.seed, config.static

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """`inputs` has `history`, `mask`, `weights`, `user_tokens` and, in training, `seed`."""
        history, mask = inputs["history"], inputs["mask"]
        if isinstance(history, PooledHistory):
            query = self.encoder(history)
        else:
            strengths = tf.cast(mask, tf.float32) * self.strengths(inputs["weights"])
            if isinstance(self.encoder, PositionPooling):
                query = self.encoder(history, strengths)
            else:
                query = self._encoded(history * strengths[..., None], mask, training)
        if self.features is not None:
            query += self.features(inputs["user_tokens"])
        normalized = _unit_in_training if training and not self._static else unit
        query = self._dropped(normalized(query) * self.dim**0.5, inputs, 1, training)
        hidden = self._dropped(self.hidden(query), inputs, 2, training)
        return normalized(query + self.residual(hidden))

    def strengths(self, weights: tf.Tensor) -> tf.Tensor:
        """How much each event counts, as learned for events of its weight."""
        if self.bucket_strengths is None:
            return tf.ones_like(weights)
        above = np.nextafter(np.array(WEIGHT_BUCKET_EDGES, np.float32), np.float32(np.inf))
        bucket = tf.raw_ops.Bucketize(input=weights, boundaries=above.tolist())
        return tf.gather(tf.convert_to_tensor(self.bucket_strengths), bucket)

    def _encoded(self, history: tf.Tensor, mask: tf.Tensor, training: bool) -> tf.Tensor:
        # An encoder that averages over the mask would divide by zero for an empty history.
        never_empty = tf.concat([mask[:, :-1], tf.ones_like(mask[:, -1:])], 1)
        vector = self.encoder(history, mask=never_empty, training=training)
        if not tf.is_tensor(vector) or vector.shape.rank != 2 or not vector.dtype.is_floating:
            found = f"{vector.dtype.name} {vector.shape}" if tf.is_tensor(vector) else repr(vector)
            raise EncoderError(f"it returned {found} for embeddings of shape {history.shape}")
        vector = tf.cast(vector, tf.float32)
        if vector.shape[1] != self.dim:
            self.fit_width = self.fit_width or dense("fit_width", self.dim, self._seed + 2)
            vector = self.fit_width(vector)
        return vector

    def _dropped(
        self, values: tf.Tensor, inputs: dict[str, tf.Tensor], place: int, training: bool
    ) -> tf.Tensor:
        """Dropout without state, so that a resumed run repeats an unbroken one."""
        if not training or not self.dropout:
            return values
        # One byte for each value, since random numbers are dear.
        rows, width = values.shape
        seed, shape = inputs["seed"] + [0, place], [rows, -(-width // 4)]
        words = tf.random.stateless_uniform(shape, seed, None, None, tf.int32)
        draws = tf.reshape(tf.bitcast(words, tf.uint8), [rows, -1])[:, :width]
        dropped = int(256 * self.dropout)
        return values * (tf.cast(draws >= dropped, tf.float32) * (256 / (256 - dropped)))


class EncoderError(Exception):
    """The user's history encoder does not keep its contract."""


def _made(encoder: HistoryEncoder) -> tf_keras.layers.Layer:
    is_layer = isinstance(encoder, tf_keras.layers.Layer)
    layer = None if is_layer or not callable(encoder) else encoder()
    if not isinstance(layer, tf_keras.layers.Layer):
        raise InputError(
            "history_encoder must be a function without arguments that makes a new tf_keras "
            "layer, such as `lambda: tf_keras.layers.GRU(64)`. Keras 3 layers do not work here."
        )
    return layer
