"""Builds the models for a log, and shows them to serving as they stand at a given period."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from recsys.data.arrays import BoolArray
from recsys.data.periods import NARROW, SplitDataset
from recsys.data.split import TRAIN
from recsys.models.candidates.popularity import count
from recsys.models.export.signatures import Graph, Habits
from recsys.models.framework import tf, tf_keras
from recsys.models.optimizer import SparseOptimizer
from recsys.models.retrieval.examples import Batching, Examples, targets_of
from recsys.models.retrieval.towers import TowerConfig
from recsys.models.retrieval.two_tower import TwoTowerModel
from recsys.models.tokenizer import Tokenizer
from recsys.pipelines.training.fit import STEPS_PER_EXECUTION
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.memory import release_memory
from recsys.serving.bundle.index import Index, build_index
from recsys.serving.bundle.manifest import IndexInfo, ServingConfig
from recsys.serving.bundle.model import Model
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.rules import Rules

FEWEST_STEPS, SMALLEST_BATCH = 32, 16
"""A short log gets smaller batches, so that an epoch still has some steps."""
TIDY_FROM = 2_000_000
"""Events from which releasing memory is worth its time."""
INDEX_QUERIES = 2000
LONGEST_HISTORY = 2000
FULL_SOURCES, LEAN_SOURCES = (80, 30, 10), ((20, 10, 10), (30, 10, 10))
"""Candidates from retrieval, from what is trending and from what is most popular."""


class Workshop:
    """The model that is trained, and the graph that serves a copy of it."""

    def __init__(self, data: SplitDataset, job: Job, strategy: Any) -> None:
        self.data, self.job, self.strategy = data, job, strategy
        config, schema, log = data.config, data.schema, data.until(TRAIN)
        known_users = np.flatnonzero((log.lengths > 0) | data.described)
        tokenizers = (
            Tokenizer(schema.item_features, data.item_cells.take(np.arange(data.known[TRAIN]))),
            Tokenizer(schema.user_features, data.user_cells.take(known_users)),
        )
        item_tokens, self._quantiles = tokenizers[0].table(data.item_cells)
        self._user_tokens, _ = tokenizers[1].table(data.user_cells)
        settings = config.retrieval
        shape = TowerConfig(
            items=len(data.items),
            item_tokens=tokenizers[0].size,
            user_tokens=tokenizers[1].size,
            dim=settings.dim or NARROW,
            history=settings.history,
            graded=bool(np.ptp(log.weight) > 0),
            dropout=settings.dropout,
            seed=config.seed,
            static=config.train.xla or isinstance(strategy, tf.distribute.TPUStrategy),
        )
        replicas = strategy.num_replicas_in_sync
        size = max(SMALLEST_BATCH, len(targets_of(log, False)) // FEWEST_STEPS)
        size = math.ceil(min(size, settings.batch_size) / replicas)
        self._batching = Batching(size, replicas, settings.history, settings.negatives, config.seed)
        if job.history_encoder:
            tf_keras.utils.set_random_seed(config.seed)
        with strategy.scope():
            self.model = TwoTowerModel(
                shape, item_tokens, settings.temperature, job.history_encoder
            )
        habits = Habits(data.split.window, data.repeats)
        self.graph = Graph(replace(shape, static=False), tokenizers, habits, job.history_encoder)
        self.index: Index | None = None
        self.index_info: IndexInfo | None = None
        self.sources = FULL_SOURCES
        self._counted: int | None = None

    def examples(self, period: int) -> Examples:
        """Everything in the training period; for a later one, its events and a replay of others."""
        periods = self.data.split.period
        new = periods[periods <= period] == period if period > TRAIN else None
        return Examples(self.data.until(period), self._user_tokens, self._batching, new)

    def compile(self, batch: dict[str, tf.Tensor]) -> None:
        """Make the weights from one batch, in both copies of the towers, and the optimiser."""
        debug, static = self.job.debug, self.model.static
        with self.strategy.scope():
            self.model.fix_shapes(batch)
            rate = self.data.config.retrieval.learning_rate
            optimizer = SparseOptimizer(rate, self.model.tables, static)
            optimizer.build(self.model.trainable_variables)
            self.model.compile(
                optimizer,
                run_eagerly=debug,
                jit_compile=self.data.config.train.xla and not debug,
                steps_per_execution=1 if debug else STEPS_PER_EXECUTION,
            )
        history = tf.zeros([*batch["history"].shape, self.graph.shape.dim])
        self.graph.query_tower({**batch, "history": history, "mask": batch["history"] >= 0})

    def retrieval_only(self, period: int) -> RecommendationPipeline:
        """Exact lists from the towers as they are now."""
        self._copy_towers(self._warm(period))
        return self._maker(period, {}, Rules(stage="retrieval", exact=True))

    def serving(self, period: int, *, indexed: bool = True) -> RecommendationPipeline:
        """The whole path as a bundle made at the end of that period would serve it."""
        warm, self.index = self._warm(period), None
        self._copy_towers(warm)
        if self.graph.item_bag:
            content = self.model.item_vectors(np.zeros_like(warm))
            self.graph.tables.content.assign(np.hstack([content, self._quantiles[: len(warm)]]))
        if self._counted != period:
            self.tidy()
            data, self._counted = self.data, period
            statistics = count(data.until(period), len(warm), data.end(period), data.split.window)
            self.graph.tables.assign_counts(statistics, data.end(period))
            del statistics
        self.graph.tables.join_vectors_and_links()
        exact = self._maker(period, {}, Rules(exact=True))
        if not indexed:
            return exact
        self.tidy()
        queries = self.data.queries(self.data.active(period, INDEX_QUERIES), period)
        model, new_items = exact.catalogue.model, exact.catalogue.new_items
        vectors = model.encode_query(queries.histories, queries.cells, new_items)
        built = build_index(model.tables["vectors"], vectors, self.data.config.index)
        self.index, self.index_info = built
        return self.indexed(period)

    def indexed(self, period: int) -> RecommendationPipeline:
        """The path of the last call of `serving`, with the sources as they are now."""
        return self._maker(period, {"search": self.index.search} if self.index else {}, Rules())

    def tidy(self) -> None:
        if len(self.data.log.item) > TIDY_FROM:
            release_memory()

    def _warm(self, period: int) -> BoolArray:
        """Which of the known items have had an event, and so have a trained id."""
        return np.bincount(self.data.until(period).item, minlength=self.data.known[period]) > 0

    def _copy_towers(self, warm: BoolArray) -> None:
        self.graph.tables.vectors.assign(self.model.item_vectors(warm))
        self.graph.query_tower.set_weights(self.model.query_tower.get_weights())
        if self.graph.item_bag and self.model.item_tower.features:
            self.graph.item_bag.set_weights(self.model.item_tower.features.get_weights())

    def _maker(self, period: int, search: dict[str, Any], rules: Rules) -> RecommendationPipeline:
        timed = self.data.schema.timed
        behaviour = ServingConfig(
            repeats=self.data.repeats,
            end=self.data.end(period) if timed else None,
            retrieved=self.sources[0],
            trending=self.sources[1] if timed else 0,
            popular=self.sources[2],
            history=LONGEST_HISTORY,
        )
        model = Model(self.graph.functions | search, behaviour)
        items = self.data.items.slice(0, self.data.known[period])
        return RecommendationPipeline(Catalogue.of(model, items), rules)
