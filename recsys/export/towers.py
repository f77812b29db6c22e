"""The towers as serving runs them: on raw features, and without a row for any user or item id.

An item's vector is in the table `vectors`. A user's rows of the query tower's embeddings are kept
with the user's history and come with each request, so that erasing a user erases them too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from recsys.data.tasks import Tasks
from recsys.features.shared_terms import term_places
from recsys.framework import tf, tf_keras
from recsys.graph.batch import EventBatch, UserFeatures, with_new_items
from recsys.graph.tables import Tables
from recsys.models import DataSpec, QueryTower, TwoTowerModel
from recsys.models.base import Layer, Tensors, weights_of
from recsys.models.tokenizer import Tokenized, Tokenizer
from recsys.recipe import Recipe, blamed, made


class ServingTowers:
    """Copies of a model's towers, outside any distribution strategy."""

    def __init__(
        self,
        recipe: Recipe,
        spec: DataSpec,
        tokenizers: tuple[Tokenizer, Tokenizer],
        tasks: Tasks,
        trained: TwoTowerModel | None = None,
    ) -> None:
        """`tokenizers` are those of the items and of the users. `trained` has rows for users."""
        self.item_tokenizer, self.user_tokenizer = tokenizers
        self._tokenize_users = tf.function(self.user_tokenizer.__call__, autograph=False)
        self._length, self._contexts = spec.config.retrieval.history, len(tasks.context)
        # A layer makes its weights when it is first called, so each model's other tower is free.
        no_users = replace(spec, num_users=1)
        model = made(recipe.retrieval, no_users, TwoTowerModel)
        self.query = model.query_tower
        self.temperature = float(getattr(model.task, "_temperature", None) or 1)
        self.item = made(recipe.retrieval, replace(no_users, num_items=2), TwoTowerModel).item_tower
        with blamed(recipe.retrieval, "item tower of"):
            vector = self.item(_unknown(self.item_tokenizer, "item"))
            _check_finite(vector, "a new item whose tokens are all 0")
        self.dim = vector.shape[1]
        with blamed(recipe.retrieval, "query tower of"):
            # A cart is asked for without a user, and a new user may have only attributes.
            _check_finite(self.query(self._blank_query(True)), "user 0 whose tokens are all 0")
            _check_finite(self.query(self._blank_query(False)), "a history that is all padding")
            self.user_tables = _user_tables(self.query, trained.query_tower) if trained else {}
        """The query tower's embeddings of the user's id, by their places among its weights."""
        self.user_width = sum(layer.output_dim for layer in self.user_tables.values())

    @property
    def user_specs(self) -> tuple[tf.TensorSpec, tf.TensorSpec]:
        """A user's rows of the embeddings follow the numbers, and are NaN for an unknown user."""
        text, numbers = self.user_tokenizer.specs
        return text, tf.TensorSpec([None, numbers.shape[1] + self.user_width], tf.float32)

    @property
    def content_width(self) -> int:
        return self.dim + self.item_tokenizer.number_width + self.item_tokenizer.width

    def encode_items(self, text: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """Rows of the `content` table: the vector of an item without an id, and its attributes."""
        items = self.item_tokenizer(text, numbers)
        unknown = tf.zeros(tf.shape(numbers)[:1], tf.int32)
        vectors = self.item(
            {"item": unknown, "tokens": items.tokens, "components": items.components}
        )
        return tf.concat([vectors, attribute_columns(items)], 1)

    def encode_query(self, inputs: Tensors, tables: Tables) -> tf.Tensor:
        events = EventBatch(inputs["rows"], inputs["weights"], inputs["offsets"])
        rows = events.last(events.rows, self._length, -1)
        vectors = with_new_items(tables["vectors"], inputs["new_items"], rows)
        users, mask = self._tokenized(inputs), rows >= 0
        with self._users_given(inputs["user_numbers"]) as user:
            return self.query(
                {
                    "user": user,
                    "tokens": users.tokens,
                    "components": users.components,
                    "context": inputs.get("context", self._no_context(rows)),
                    "history": tables.rows("trained_ids", rows),
                    "mask": mask,
                    "weights": events.last(events.weights, self._length, 0.0),
                    "history_vectors": vectors * tf.cast(mask, tf.float32)[..., None],
                }
            )

    def describe_users(self, inputs: Tensors) -> UserFeatures:
        users, vectors = self._tokenized(inputs), None
        if isinstance(self.query, QueryTower) and self.query.features is not None:
            vectors = tf.math.l2_normalize(self.query.features(users._asdict()), -1)
        return UserFeatures(vectors, users.quantiles)

    def _no_context(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.zeros([tf.shape(rows)[0], self._contexts], tf.int32)

    def _tokenized(self, inputs: Tensors) -> Tokenized:
        numbers = inputs["user_numbers"][:, : self.user_tokenizer.input_width]
        return self._tokenize_users(inputs["user_text"], numbers)

    @contextmanager
    def _users_given(self, numbers: tf.Tensor) -> Iterator[tf.Tensor]:
        """Each embedding is given the batch's own rows after its row 0. Yields their indices."""
        user, start = tf.zeros(tf.shape(numbers)[:1], tf.int32), self.user_tokenizer.input_width
        variables = [(layer, layer.embeddings) for layer in self.user_tables.values()]
        for layer, variable in variables:
            rows, start = numbers[:, start : start + layer.output_dim], start + layer.output_dim
            user = tf.where(tf.math.is_nan(rows[:, 0]), 0, tf.range(tf.size(user)) + 1)
            # Through `vars`, since Keras would stop tracking the variable.
            vars(layer)["embeddings"] = tf.concat([variable[:1], rows], 0)
        try:
            yield user
        finally:
            for layer, variable in variables:
                vars(layer)["embeddings"] = variable

    def _blank_query(self, has_events: bool) -> Tensors:
        shape = 1, self._length
        return _unknown(self.user_tokenizer, "user") | {
            "context": tf.zeros([1, self._contexts], tf.int32),
            "history": tf.zeros(shape, tf.int32),
            "mask": tf.fill(shape, has_events),
            "weights": tf.fill(shape, float(has_events)),
            "history_vectors": tf.fill([*shape, self.dim], has_events * self.dim**-0.5),
        }


def attribute_columns(items: Tokenized) -> tf.Tensor:
    """What follows the vector in a row of `content`."""
    return tf.concat([items.quantiles, term_places(items.tokens)], 1)


def _unknown(tokenizer: Tokenizer, role: str) -> dict[str, tf.Tensor]:
    return {
        role: tf.zeros([1], tf.int32),
        "tokens": tf.zeros([1, tokenizer.width], tf.int32),
        "components": tf.zeros([1, tokenizer.components]),
    }


def _check_finite(vectors: tf.Tensor, case: str) -> None:
    if not tf.reduce_all(tf.math.is_finite(vectors)):
        raise ValueError(f"its vector is not finite for {case}, as when a mean divides by 0")


def _user_tables(copy: Layer, trained: Layer) -> dict[int, tf_keras.layers.Embedding]:
    """They are the weights that are smaller in a copy for no users."""
    layers = [each for each in copy.submodules if isinstance(each, tf_keras.layers.Embedding)]
    by_table, found = {id(layer.embeddings): layer for layer in layers if layer.built}, {}
    for place, (small, full) in enumerate(zip(weights_of(copy), weights_of(trained), strict=True)):
        if small is full:
            raise ValueError("its layers are shared between calls. Make them inside the function")
        if small.shape != full.shape:
            if id(small) not in by_table:
                raise ValueError(
                    f"{full.name} grows with the users, and so could not be erased for one of "
                    "them. Use a tf_keras.layers.Embedding(data.num_users, ...)"
                )
            found[place] = by_table[id(small)]
    return found
