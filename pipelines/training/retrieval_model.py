"""Builds the two-tower model for a log, and copies its weights out as they stand."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.data.baskets import least_basket_weight
from recsys.data.periods import NARROW, SplitDataset
from recsys.data.split import TRAIN
from recsys.evaluation.trending import choose_half_lives
from recsys.models.export.signatures import Architecture
from recsys.models.framework import tf, tf_keras
from recsys.models.optimizer import SparseOptimizer
from recsys.models.retrieval.examples import Batching, Examples, count_targets
from recsys.models.retrieval.towers import TowerConfig
from recsys.models.retrieval.two_tower import TwoTowerModel
from recsys.models.tables import DataProfile
from recsys.models.tokenizer import Tokenizer
from recsys.pipelines.training.fit import STEPS_PER_EXECUTION
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.state import ModelDesign, ModelState, restore, variable_names

STORED_AS = "retrieval"
FEWEST_STEPS, SMALLEST_BATCH = 32, 16
"""A short log gets smaller batches, so that an epoch still has some steps."""


@dataclass(frozen=True)
class Towers:
    """A copy of the towers, which have been trained on the events up to `period`."""

    period: int
    weights: dict[str, list[Any]]
    vectors: FloatArray
    content: FloatArray | None
    """Each item's vector by its features alone, and then its numbers and terms."""


class RetrievalModel:
    """The compiled model, with its training examples."""

    def __init__(
        self, data: SplitDataset, job: Job, strategy: Any, earlier: ModelState | None = None
    ) -> None:
        """An `earlier` model is restored, with room for the items and terms of all periods."""
        self.data, self.strategy = data, strategy
        period, design = (data.last, earlier.design) if earlier else (TRAIN, None)
        config, schema = data.config, data.schema
        known_items = data.item_features.take(np.arange(data.known[period]))
        is_known = data.shards.users_met(period) | data.has_features
        known_users = data.user_features.take(np.flatnonzero(is_known))
        items = Tokenizer(
            schema.item_features, known_items, design.item_vocabulary if design else None
        )
        users = Tokenizer(
            schema.user_features, known_users, design.user_vocabulary if design else None
        )
        item_tokens, quantiles = items.table(data.item_features)
        self._user_tokens, _ = users.table(data.user_features)
        settings = config.retrieval
        towers = TowerConfig(
            items=len(data.items),
            item_tokens=items.size,
            user_tokens=users.size,
            dim=settings.dim or NARROW,
            history=settings.history,
            weighted_events=bool(design and design.weighted_events) or _weights_vary(data, period),
            dropout=settings.dropout,
            seed=config.seed,
            static=config.train.xla,
            item_components=items.components,
            user_components=users.components,
        )
        profile = DataProfile(**design.profile) if design else _profile(data)
        self.architecture = Architecture(
            replace(towers, static=False), items, users, profile, job.history_encoder
        )
        self._described = self.architecture.described(item_tokens, quantiles).numpy()
        replicas = strategy.num_replicas_in_sync
        size = max(SMALLEST_BATCH, count_targets(data.shards, period) // FEWEST_STEPS)
        size = math.ceil(min(size, settings.batch_size) / replicas)
        self._batching = Batching(size, replicas, settings.history, settings.negatives, config.seed)
        if job.history_encoder:
            tf_keras.utils.set_random_seed(config.seed)
        self.first_batch = next(iter(self.examples(TRAIN).dataset(0)))
        with strategy.scope():
            self.keras = TwoTowerModel(
                towers, item_tokens, settings.temperature, job.history_encoder
            )
            self._compile(job.debug)
        if earlier:
            restore(STORED_AS, self.keras.state, earlier.weights)

    def state(self, epochs: int, others: dict[str, np.ndarray]) -> ModelState:
        """What an update goes on from, together with the weights of `others`."""
        architecture, variables = self.architecture, self.keras.state
        design = ModelDesign(
            item_vocabulary=architecture.item_tokenizer.vocabulary,
            user_vocabulary=architecture.user_tokenizer.vocabulary,
            profile=asdict(architecture.profile),
            weighted_events=architecture.towers.weighted_events,
            has_history_encoder=architecture.history_encoder is not None,
        )
        named = zip(variable_names(STORED_AS, variables), variables, strict=True)
        return ModelState(
            design, epochs, {name: np.asarray(each.numpy()) for name, each in named} | others
        )

    def examples(self, period: int) -> Examples:
        """Everything in the training period; for a later one, its events and a replay of others."""
        return Examples(self.data.shards, period, self._user_tokens, self._batching)

    def towers(self, period: int, *, with_content: bool = True) -> Towers:
        """An item without an event so far has no trained id, and is placed by its features."""
        model, bag = self.keras, self.keras.item_tower.features
        warm = self.data.shards.items_met(period, self.data.known[period])
        weights = {
            "query_tower": model.query_tower.get_weights(),
            "item_bag": bag.get_weights() if bag else [],
        }
        content = None
        if bag and with_content:
            by_features = model.item_vectors(np.zeros_like(warm))
            content = np.hstack([by_features, self._described[: len(warm)]])
        return Towers(period, weights, model.item_vectors(warm), content)

    def _compile(self, debug: bool) -> None:
        model, config = self.keras, self.data.config
        model.fix_shapes(self.first_batch)
        optimizer = SparseOptimizer(config.retrieval.learning_rate, model.tables, model.static)
        optimizer.build(model.trainable_variables)
        uses_xla, is_distributed = config.train.xla and not debug, tf.distribute.has_strategy()
        if not debug and uses_xla == is_distributed:
            model.compile_gradients(xla=uses_xla)
        model.compile(
            optimizer,
            run_eagerly=debug,
            jit_compile=uses_xla and not is_distributed,
            steps_per_execution=1 if debug else STEPS_PER_EXECUTION,
        )


def _profile(data: SplitDataset) -> DataProfile:
    return DataProfile(
        data.split.window,
        data.repeats,
        least_basket_weight(data.sample_until(TRAIN), data.schema.timed),
        choose_half_lives(data),
        data.split.next_basket,
    )


def _weights_vary(data: SplitDataset, period: int) -> bool:
    weights = (log.weight for log in data.shards.until(period) if len(log.weight))
    return bool(np.ptp([(each.min(), each.max()) for each in weights]) > 0)
