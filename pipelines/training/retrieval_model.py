"""Builds a recipe's two-tower model for a log, and copies its weights out as they stand."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray
from recsys.data.baskets import least_basket_weight
from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.evaluation.trending import choose_half_lives
from recsys.export.checks import check_task, check_vectors
from recsys.export.signatures import Architecture
from recsys.export.towers import ServingTowers, attribute_columns
from recsys.framework import tf
from recsys.graph.tables import DataProfile
from recsys.models import SparseOptimizer, TwoTowerModel
from recsys.models.base import weights_of
from recsys.models.retrieval_data import item_inputs
from recsys.models.two_tower import with_history
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.distribute import strategy_of
from recsys.pipelines.training.fit import compile_model, state_of
from recsys.pipelines.training.retrieval_inputs import RetrievalInputs
from recsys.pipelines.training.state import ModelDesign, ModelState, restore, variable_names
from recsys.plan import RankingPlan
from recsys.recipe import blamed, is_own, made
from recsys.recipe_description import describe

STORED_AS = "retrieval"
ITEMS_AT_ONCE = 50_000
"""Bounds the memory of a pass of the item tower."""
TRIED_EXAMPLES = 8
"""Of the batch that makes the weights, and shows the faults of a recipe."""


@dataclass(frozen=True)
class Towers:
    """A copy of the towers, which have been trained on the events up to `period`."""

    period: int
    weights: dict[str, list[Any]]
    vectors: FloatArray
    is_trained: BoolArray
    """For each item, whether it has had an event."""
    content: FloatArray | None
    """Each item's vector by its features alone, and then its numbers and terms."""
    user_embedding: FloatArray | None
    """Each user's rows of the query tower's embeddings; NaN for one without an event."""


class RetrievalModel:
    """The compiled model, with its training examples."""

    def __init__(
        self,
        data: SplitDataset,
        context: Context,
        earlier: ModelState | None = None,
        plans: Mapping[str, RankingPlan] | None = None,
    ) -> None:
        """An `earlier` model is restored, with room for the items and terms of all periods."""
        self.data, self._recipe, self._plans = data, context.recipe, plans or {}
        self._reuse = context.reuse
        self.strategy = strategy_of(data.config, context.strategy)
        self._design = earlier.design if earlier else None
        self.inputs = RetrievalInputs(data, self.strategy.num_replicas_in_sync, self._design)
        sample = self.inputs.examples(TRAIN).sample(TRIED_EXAMPLES)
        self.first_batch = tf.nest.map_structure(tf.constant, sample)
        with self.strategy.scope():
            self.keras = made(self._recipe.retrieval, self.inputs.spec, TwoTowerModel)
            self._build(self.keras, self.first_batch)
            optimizer = self.keras.optimizer or SparseOptimizer(data.config.retrieval.learning_rate)
            compile_model(self.keras, optimizer, context.debug)
        if earlier:
            restore(STORED_AS, state_of(self.keras), earlier.weights)

    @cached_property
    def architecture(self) -> Architecture:
        data, inputs = self.data, self.inputs
        tokenizers = inputs.item_tokenizer, inputs.user_tokenizer
        towers = ServingTowers(self._recipe, inputs.spec, tokenizers, data.tasks, self.keras)
        if self._design:
            profile = DataProfile(**self._design.profile)
        else:
            profile = self._reuse.counted("profile", lambda: _profile(data))
        profile = replace(profile, tasks=data.tasks)
        return Architecture(self._recipe, towers, profile, data.config, self._plans)

    def towers(self, period: int, *, with_content: bool = True) -> Towers:
        """An item without an event so far has no trained id, and is placed by its features."""
        model, serving, items = self.keras, self.architecture.towers, self.inputs.batching.items
        is_trained = self.data.shards.items_met(period, self.data.known[period])
        weights = {
            "query_tower": _first_rows(model.query_tower, like=serving.query),
            "item_tower": _first_rows(model.item_tower, like=serving.item),
        }
        content = users = None
        if with_content and (serving.item_tokenizer.size > 1 or items.components.size):
            by_features = self._item_vectors(np.zeros_like(is_trained))
            content = np.hstack([by_features, attribute_columns(items)[: len(is_trained)]])
        if tables := self._user_tables:
            users = np.hstack([table[1 : self.inputs.spec.num_users] for table in tables])
            users[~self.data.shards.users_met(period)] = np.nan
        return Towers(period, weights, self._item_vectors(is_trained), is_trained, content, users)

    def restore_users(self, embedding: FloatArray) -> None:
        """From the bundle of an earlier run, which alone holds them. NaN is a new user's."""
        edges = np.cumsum([table.shape[1] for table in self._user_tables])
        known = np.flatnonzero(~np.isnan(embedding[:, 0]))
        for table, rows in zip(self._user_tables, np.split(embedding, edges, 1), strict=False):
            values = table.numpy()
            values[known + 1] = rows[known]
            table.assign(values)

    def state(self, epochs: int, others: dict[str, np.ndarray]) -> ModelState:
        """What an update goes on from, with the weights of `others`. It has nothing of any user."""
        inputs, variables = self.inputs, state_of(self.keras)
        design = ModelDesign(
            item_vocabulary=inputs.item_tokenizer.vocabulary,
            user_vocabulary=inputs.user_tokenizer.vocabulary,
            profile={n: v for n, v in vars(self.architecture.profile).items() if n != "tasks"},
            weighted_events=inputs.spec.weighted_events,
            recipe=describe(self._recipe, self.data.config),
        )
        weights = {
            name: np.asarray((variable[:1] if self._is_of_users(variable) else variable).numpy())
            for name, variable in zip(variable_names(STORED_AS, variables), variables, strict=True)
        }
        return ModelState(design, epochs, weights | others)

    @property
    def _user_tables(self) -> list[tf.Variable]:
        weights = weights_of(self.keras.query_tower)
        return [weights[place] for place in self.architecture.towers.user_tables]

    def _is_of_users(self, variable: tf.Variable) -> bool:
        """An embedding of the user's id, or the optimiser's slot for one, which has its name."""
        return any(
            table.name.partition(":")[0] in variable.name and table.shape[:1] == variable.shape[:1]
            for table in self._user_tables
        )

    def _build(self, model: TwoTowerModel, batch: Any) -> None:
        """Make the weights a tower at a time, so that a fault names its tower."""
        make, items = self._recipe.retrieval, batch["distinct_items"]
        with blamed(make, "item tower of"):
            check_vectors(vectors := model.item_tower(items), len(items["item"]))
        with blamed(make, "query tower of"):
            queries = model.query_tower(with_history(batch["query"], vectors))
            check_vectors(queries, len(batch["sample_weight"]), vectors.shape[1])
        with blamed(make, "task of"):
            check_task(model, batch) if is_own(make) else model(batch)

    def _item_vectors(self, has_id: BoolArray) -> FloatArray:
        """Of the first `len(has_id)` items."""
        vectors = np.empty((len(has_id), self.architecture.towers.dim), np.float32)
        for start in range(0, len(has_id), ITEMS_AT_ONCE):
            rows = np.arange(start, min(start + ITEMS_AT_ONCE, len(has_id)), dtype=np.int32)
            items = item_inputs(self.inputs.batching.items, rows)
            items["item"] *= has_id[rows]
            vectors[rows] = self.keras.item_tower(tf.nest.map_structure(tf.constant, items))
        return vectors


def _first_rows(tower: Any, like: Any) -> list[np.ndarray]:
    """A tower's weights for its serving copy, whose tables of ids have only their first rows."""
    pairs = zip(weights_of(tower), weights_of(like), strict=True)
    return [(w if w.shape == to.shape else w[: to.shape[0]]).numpy() for w, to in pairs]


def _profile(data: SplitDataset) -> DataProfile:
    return DataProfile(
        data.split.window,
        data.repeats,
        least_basket_weight(data.sample_until(TRAIN), data.schema.timed),
        choose_half_lives(data),
        data.split.next_basket,
        by_last_events=not data.split.cuts,
    )
