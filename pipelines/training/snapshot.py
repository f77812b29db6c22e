"""A model as it stood at the end of one period. Later training does not change it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.periods import SplitDataset
from recsys.data.scratch import StoredList
from recsys.data.tasks import Objective
from recsys.export.item_tables import content_tables, count_tables, vector_tables
from recsys.export.signatures import Architecture, ServingModule, Weights
from recsys.garbage import collection_paused, release_memory
from recsys.graph.tables import KnownEvents, Table, as_tensor
from recsys.ingest.hidden import hidden_items
from recsys.pipelines.training.retrieval_model import Towers
from recsys.pipelines.training.reuse import Reuse
from recsys.pipelines.training.state import variable_names
from recsys.plan import AudienceModel, RankingPlan
from recsys.serving.bundle.index import Index, build_index
from recsys.serving.bundle.manifest import IndexInfo, ServingConfig
from recsys.serving.bundle.model import Model
from recsys.serving.engine.audience import UNFITTED
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.rules import Rules, Seen, Stage

INDEX_QUERIES = 2000
"""Half tune the index and half judge it, each to within about a point of recall."""
LONGEST_HISTORY = 2000
"""Events of one user that the ranker reads, which bounds the time that a bot can cost."""


@dataclass(frozen=True)
class TrainedRanker:
    """A second stage's weights, and the plan that it was chosen with."""

    weights: list[np.ndarray]
    plan: RankingPlan


@dataclass(frozen=True)
class Snapshot:
    """Its towers and its tables know the events up to `period`, and nothing later."""

    data: SplitDataset
    """Its users have their rows of the towers' embeddings."""
    period: int
    module: ServingModule
    weights: Weights
    rankers: dict[str, TrainedRanker] = field(default_factory=dict)
    """By signature. Any other stage has an untrained ranker."""
    served: dict[str, str] = field(default_factory=dict)
    audience: AudienceModel = UNFITTED
    index: Index | None = None
    index_info: IndexInfo | None = None

    def with_ranker(self, signature: str, ranker: TrainedRanker) -> Self:
        return replace(self, rankers=self.rankers | {signature: ranker})

    def with_towers(self, towers: Towers) -> Self:
        """Other towers of the same period, for the retrieval stage alone."""
        changed = towers.weights | {"vectors": [as_tensor(towers.vectors)]}
        data, weights = self.data.with_users(towers.user_embedding), {**self.weights, **changed}
        return replace(self, data=data, weights=weights, index=None, index_info=None)

    def indexed(self, earlier: IndexInfo | None = None) -> Self:
        """With an index that is tuned on real users' queries."""
        data, catalogue = self.data, self.catalogue
        requests = data.requests(data.active(self.period, INDEX_QUERIES), self.period)
        queries = catalogue.model.encode_query(requests, catalogue.new_items)
        vectors = catalogue.model.tables["vectors"]
        index, info = build_index(vectors, queries, data.config.index, earlier)
        return replace(self, index=index, index_info=info)

    @property
    def all_weights(self) -> Weights:
        return {**self.weights, **{name: each.weights for name, each in self.rankers.items()}}

    @property
    def ranker_weights(self) -> dict[str, np.ndarray]:
        """By the names under which a run stores them."""
        return {
            name: np.asarray(values)
            for signature, ranker in self.rankers.items()
            for name, values in zip(
                variable_names(signature, self.module.variables[signature]),
                ranker.weights,
                strict=True,
            )
        }

    @cached_property
    def catalogue(self) -> Catalogue:
        plans = {name: stage.plan for name, stage in self.module.stages.items()}
        architecture = self.module.architecture
        config = ServingConfig(
            repeats=self.data.repeats,
            end=self.data.end(self.period) if self.data.schema.timed else None,
            history=LONGEST_HISTORY,
            plans=plans | {name: ranker.plan for name, ranker in self.rankers.items()},
            served=self.served,
            window=self.data.split.window,
            horizon=self.data.split.horizon,
            half_lives=dict(architecture.profile.half_lives),
            by_session=self.data.split.is_by_session,
            temperature=architecture.towers.temperature,
            user_embedding=architecture.towers.user_width,
            audience=self.audience,
            tasks=self.data.tasks,
        )
        signatures, variables = self.module.bind(self.all_weights)
        search = {"search": self.index.search} if self.index else {}
        items = self.data.items.slice(0, self.data.known[self.period])
        catalogue = Catalogue.of(Model(signatures | search, config, variables), items)
        return replace(catalogue, listed=~hidden_items(items, self.data.schema))

    def pipeline(
        self,
        moment: int = 0,
        stage: Stage = "final",
        seen: Seen = "auto",
        objective: Objective | None = None,
    ) -> RecommendationPipeline:
        """The path that a bundle of this model would serve by; exact if there is no index.

        Without an `objective`, it is for any positive event.
        """
        catalogue, data = self.catalogue, self.data
        if self.period < data.last:
            catalogue = catalogue_at(catalogue, data, self.period + 1, moment, objective)
        plain = (each for each in data.tasks.objectives if not each.kind and each.task != "rating")
        asked = objective if objective and data.tasks.objectives else next(plain, None)
        name = asked.name if asked else None
        rules = Rules(seen, stage=stage, exact=self.index is None, objective=name)
        return RecommendationPipeline(catalogue, rules)


def catalogue_at(
    catalogue: Catalogue, data: SplitDataset, period: int, moment: int, objective: Objective | None
) -> Catalogue:
    """That of the period before, as fresh events would have made it at a moment of this one."""
    if not moment and not (objective and objective.task == "shown"):
        return catalogue
    model, time, known = catalogue.model, int(data.moments(period)[moment]), catalogue.known
    counts = data.counts_at(model.counts, period, time)
    ids = data.items.column(0)[known : data.known[period]].combine_chunks()
    is_hidden = hidden_items(data.items.slice(known, len(ids)), data.schema)
    exposure = data.exposure_in(period, model.exposure).at(time) if data.tasks.impressions else None
    return replace(
        catalogue.extended(ids, data.schema.item_features),
        listed=np.concatenate([catalogue.listed, ~is_hidden]),
        is_upcoming=np.pad(counts.sums["users"][known:-1] == 0, (known, 0)),
        counts=counts,
        exposure=exposure,
    )


class SnapshotBuilder:
    """Makes snapshots, which all share one trace of the signatures."""

    def __init__(
        self, data: SplitDataset, architecture: Architecture, reuse: Reuse | None = None
    ) -> None:
        self._data, self._architecture, self._reuse = data, architecture, reuse or Reuse()
        self._module: ServingModule | None = None
        self._counted: dict[int, dict[str, Table]] = {}

    def tables(self, towers: Towers) -> dict[str, Table]:
        """The counts are those of the period that the towers were trained up to."""
        counted = self._reuse.counted(towers.period, lambda: self._count(towers.period))
        tables = counted | vector_tables(towers.vectors, towers.is_trained, counted)
        if towers.content is not None:
            tables |= content_tables(towers.content, self._architecture.towers)
        return tables

    def build(self, towers: Towers, tables: dict[str, Table] | None = None) -> Snapshot:
        tables = tables or self.tables(towers)
        if self._module is None:
            with collection_paused():
                self._module = self._reuse.traced(lambda: ServingModule(self._architecture, tables))
        weights = towers.weights | {name: [as_tensor(table)] for name, table in tables.items()}
        data = self._data.with_users(towers.user_embedding)
        return Snapshot(data, towers.period, self._module, weights)

    def _count(self, period: int) -> dict[str, Table]:
        """Only the training period's counts are asked for twice, so only they are kept."""
        if period in self._counted:
            return self._counted[period]
        data, architecture, self._counted = self._data, self._architecture, {}
        release_memory(int(data.sizes.sum()))
        logs, items = StoredList(data.shards.until(period)), data.items[: data.known[period]]
        shown = data.shown_until(period)
        known = KnownEvents(logs, items, data.end(period), architecture.profile, shown)
        counted = count_tables(known, architecture.recipe)
        self._counted = {} if self._module else {period: counted}
        return counted
