"""The layers of the default towers, in stock ops."""

import numpy as np

from recsys.framework import tf, tf_keras
from recsys.models.base import Layer, Tensors

INITIAL_SPREAD = 0.02
"""Small enough that a few steps outweigh an embedding's random start."""
HIDDEN_UNITS = 128
"""Of the query tower's residual block: as wide as the widest default vectors."""
WEIGHT_BUCKET_EDGES = (-1e-6, 1e-6, 0.5, 0.9, 1.25, 2.5, 3.5)
"""They part the default weights of a dislike, a view, a cart and a purchase."""


class EmbeddingBag(Layer):
    """Maps `tokens` and `components` to `[n, dim]`.

    That is the sum of the tokens' vectors over the root of their number, plus a projection of the
    components. Token 0 is padding.
    """

    def __init__(self, name: str, tokens: int, components: int, dim: int, seed: int = 0) -> None:
        super().__init__(name=name)
        seeds = [seed, *name.encode()]
        self.table = embedding("table", tokens, dim, seeds) if tokens > 1 else None
        # As a table's rows, the projection learns at the pace of the ids that it competes with.
        self.projection = (
            embedding("projection", components, dim, [*seeds, 1]) if components else None
        )

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        parts = []
        if self.table is not None:
            tokens = inputs["tokens"]
            cells = tf.where(tokens > 0)
            # Looking each token up once keeps the gradient small, and its rows distinct.
            distinct, places = tf.unique(tf.gather_nd(tokens, cells))
            parts.append(self.pool(self.table(distinct), places, cells[:, 0], tokens, training))
        if self.projection is not None:
            rows = tf.range(self.projection.input_dim)
            parts.append(inputs["components"] @ self.projection(rows))
        return tf.add_n(parts)

    def pool(
        self,
        vectors: tf.Tensor,
        places: tf.Tensor,
        lines: tf.Tensor,
        tokens: tf.Tensor,
        training: bool,
    ) -> tf.Tensor:
        """`vectors[places[i]]` belongs to line `lines[i]` of the `tokens`."""
        return tf.sparse.segment_sqrt_n(vectors, places, lines, num_segments=tf.shape(tokens)[0])


class ItemTower(Layer):
    """An item's own vector plus that of its `features`, at unit length.

    Item 0, which is any item without a trained id, is placed by its features alone.
    """

    def __init__(
        self,
        num_items: int,
        dim: int,
        features: Layer | None = None,
        normalization: Layer | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(name="item_tower")
        self.ids = embedding("ids", num_items - 1, dim, [seed])
        self.features = features
        self.normalization = normalization or tf_keras.layers.UnitNormalization()

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        vectors = self.ids(tf.maximum(inputs["item"] - 1, 0))
        if not training:  # Training has no item 0.
            vectors *= tf.cast(inputs["item"] > 0, tf.float32)[:, None]
        if self.features is not None:
            vectors += self.features(inputs, training=training)
        return self.normalization(vectors, training=training)


class PositionPooling(Layer):
    """Mixes, for each dimension, the latest event and a sum with a learned weight per position.

    A free weight for every position and dimension is no better, and is much slower.
    """

    def __init__(self, length: int, dim: int) -> None:
        super().__init__(name="position_pooling")
        constant = tf_keras.initializers.Constant
        decay, shares = 1 / np.arange(length, 0, -1.0), np.repeat([[1.0], [0.0]], dim, 1)
        self.positions = self.add_weight("positions", decay.shape, initializer=constant(decay))
        self.shares = self.add_weight("shares", shares.shape, initializer=constant(shares))

    def call(self, inputs: Tensors, strengths: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`strengths` `[batch, length]` scales each event, and is 0 for padding."""
        summed, latest = self.pool(inputs, strengths * self.positions, strengths[:, -1:], training)
        of_summed, of_latest = tf.unstack(self.shares)
        return summed * of_summed + latest * of_latest

    def pool(
        self, inputs: Tensors, weights: tf.Tensor, last_weight: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The weighted sum of each history, and its weighted latest event."""
        history = inputs["history_vectors"]
        return tf.squeeze(weights[:, None] @ history, 1), history[:, -1] * last_weight


class SequenceEncoder(Layer):
    """Lets a layer such as `GRU` stand in for `PositionPooling`.

    It is called as `layer(vectors, mask=mask)`. Another width than `dim` is projected to that.
    """

    def __init__(self, layer: Layer, dim: int, seed: int = 0) -> None:
        super().__init__(name="sequence_encoder")
        self.layer, self.dim = layer, dim
        self.fit_width = dense("fit_width", dim, seed + 2)

    def call(self, inputs: Tensors, strengths: tf.Tensor, training: bool = False) -> tf.Tensor:
        history, mask = inputs["history_vectors"] * strengths[..., None], inputs["mask"]
        # An encoder that averages over the mask would divide by zero for an empty history.
        never_empty = tf.concat([mask[:, :-1], tf.ones_like(mask[:, -1:])], 1)
        vectors = self.layer(history, mask=never_empty, training=training)
        if not tf.is_tensor(vectors) or vectors.shape.rank != 2 or not vectors.dtype.is_floating:
            found = f"{vectors.dtype.name} {vectors.shape}" if tf.is_tensor(vectors) else vectors
            raise ValueError(
                f"{self.layer.name} returned {found} for embeddings of shape {history.shape}, "
                "and must return one vector for each history"
            )
        vectors = tf.cast(vectors, tf.float32)
        return vectors if vectors.shape[1] == self.dim else self.fit_width(vectors)


class QueryTower(Layer):
    """The encoded history plus vectors of the user and of the moment, through a residual block.

    It has no vector for each user, so new events and new users count without training.

    Args:
        encoder: A `PositionPooling` or a `SequenceEncoder`.
        features: Makes the vector of the user's `tokens` and `components`.
        context: An `EmbeddingBag` for the request's `context`.
        weighted_events: Whether to learn how much each kind of event counts.
    """

    def __init__(
        self,
        dim: int,
        encoder: Layer,
        features: Layer | None = None,
        *,
        context: Layer | None = None,
        weighted_events: bool = False,
        dropout: float = 0.0,
        normalization: Layer | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(name="query_tower")
        self.dim, self.dropout = dim, dropout
        self.encoder, self.features, self.context = encoder, features, context
        self.bucket_strengths = None
        if weighted_events:
            shape = [len(WEIGHT_BUCKET_EDGES) + 1]
            self.bucket_strengths = self.add_weight("bucket_strengths", shape, initializer="ones")
        self.hidden = dense("hidden", HIDDEN_UNITS, seed, "relu")
        # It starts near zero, so that the tower starts as its pooling.
        self.residual = dense("residual", dim, seed + 1, gain=0.05)
        self.normalization = normalization or tf_keras.layers.UnitNormalization()

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        def dropped(values: tf.Tensor, place: int) -> tf.Tensor:
            if not training:
                return values
            # Without state, so that a resumed run repeats an unbroken one.
            seed = inputs["seed"] + [0, place]
            return tf.nn.experimental.stateless_dropout(values, self.dropout, seed)

        query = self.encoder(inputs, self.strengths(inputs), training=training)
        if self.features is not None:
            query += self.features(inputs, training=training)
        if self.context is not None:
            query += self.context({"tokens": inputs["context"]}, training=training)
        query = dropped(self.normalization(query, training=training) * self.dim**0.5, 1)
        query += self.residual(dropped(self.hidden(query), 2))
        return self.normalization(query, training=training)

    def strengths(self, inputs: Tensors) -> tf.Tensor:
        """How much each event counts, as learned for events of its weight; 0 for padding."""
        present = tf.cast(inputs["mask"], tf.float32)
        if self.bucket_strengths is None:
            return present
        # A weight on an edge belongs to the bucket below it.
        edges = np.nextafter(np.array(WEIGHT_BUCKET_EDGES, np.float32), np.float32(np.inf))
        bucket = tf.raw_ops.Bucketize(input=inputs["weights"], boundaries=edges.tolist())
        return present * tf.gather(tf.convert_to_tensor(self.bucket_strengths), bucket)


def embedding(name: str, rows: int, dim: int, seed: list[int]) -> tf_keras.layers.Embedding:
    """A table whose first rows do not depend on how many follow, so later items cannot leak."""

    def initial(shape: tuple[int, int], dtype: object = None) -> tf.Tensor:
        values = np.random.default_rng(seed).standard_normal(tuple(shape), np.float32)
        return tf.constant(values * np.float32(INITIAL_SPREAD))

    return tf_keras.layers.Embedding(rows, dim, embeddings_initializer=initial, name=name)


def dense(
    name: str, units: int, seed: int, activation: str | None = None, gain: float = 1.0
) -> tf_keras.layers.Dense:
    initial = tf_keras.initializers.VarianceScaling(gain, seed=seed)
    return tf_keras.layers.Dense(units, activation, kernel_initializer=initial, name=name)
