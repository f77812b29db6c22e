"""The two towers. Their inputs are whole numbers and floats only, as accelerators need."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recsys.errors import InputError
from recsys.models.framework import tf, tf_keras
from recsys.models.retrieval.sparse_pooling import SparseGather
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
        self.static = config.static

    def call(self, tokens: tf.Tensor, trained_rows: int | None = None) -> tf.Tensor:
        """With `trained_rows`, only that many first rows pass a gradient to the table."""
        if trained_rows is None:
            return self._summed(tokens)
        others = tf.stop_gradient(self._summed(tokens[trained_rows:]))
        return tf.concat([self._summed(tokens[:trained_rows]), others], 0)

    def _summed(self, tokens: tf.Tensor) -> tf.Tensor:
        if self.projection is None:
            return self._of_tokens(tokens)
        count = self.projection.input_dim
        components = tf.cast(tokens[:, -count:], tf.float32) / FIXED_POINT
        # As a table's rows, the projection learns at the pace of the ids that it competes with.
        projected = components @ self.projection(tf.range(count))
        return projected if self.table is None else projected + self._of_tokens(tokens[:, :-count])

    def _of_tokens(self, tokens: tf.Tensor) -> tf.Tensor:
        if self.static:
            weights = unit(tf.cast(tokens > 0, tf.float32))
            return tf.reduce_sum(self.table(tokens) * weights[:, :, None], 1)
        flat = tf.reshape(tokens, [-1])
        places = tf.cast(tf.where(flat > 0)[:, 0], tf.int32)
        # Gathering first keeps the gradient sparse and the table from being copied.
        distinct, indices = tf.unique(tf.gather(flat, places))
        owners, rows = places // tokens.shape[1], tf.shape(tokens)[0]
        summed = tf.sparse.segment_sqrt_n(self.table(distinct), indices, owners, num_segments=rows)
        return tf.ensure_shape(summed, [tokens.shape[0], self.table.output_dim])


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

    def call(self, history: tf.Tensor | SparseGather, strengths: tf.Tensor) -> tf.Tensor:
        """`strengths` `[batch, length]` scales each event, and is 0 for padding."""
        length = self.positions.shape[0]
        weights = tf.stack([self.positions, tf.one_hot(length - 1, length)]) * strengths[:, None]
        sums = history.summed(weights) if isinstance(history, SparseGather) else weights @ history
        return tf.reduce_sum(sums * self.shares, 1)


class QueryTower(tf_keras.layers.Layer):
    """Maps a history and a user's tokens to a unit vector `[batch, dim]`.

    The history is `[batch, length, dim]`, oldest first. Its padding, in front, may hold anything.
    Without an `encoder` of the user's, it may also be `SparseGather`.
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
        self._seed = config.seed

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        """`inputs` has `history`, `mask`, `weights`, `user_tokens` and, in training, `seed`."""
        history, mask = inputs["history"], inputs["mask"]
        strengths = tf.cast(mask, tf.float32)
        if self.bucket_strengths is not None:
            above = np.nextafter(
                np.array(WEIGHT_BUCKET_EDGES, np.float32), np.float32(np.inf)
            ).tolist()
            bucket = tf.raw_ops.Bucketize(input=inputs["weights"], boundaries=above)
            strengths *= tf.gather(tf.convert_to_tensor(self.bucket_strengths), bucket)
        if isinstance(self.encoder, PositionPooling):
            query = self.encoder(history, strengths)
        else:
            query = self._encoded(history * strengths[..., None], mask, training)
        if self.features is not None:
            query += self.features(inputs["user_tokens"])
        query = self._dropped(unit(query) * self.dim**0.5, inputs, 1, training)
        hidden = self._dropped(self.hidden(query), inputs, 2, training)
        return unit(query + self.residual(hidden))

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
