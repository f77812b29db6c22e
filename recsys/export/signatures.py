"""The steps of serving, traced once. `docs/bundle.md` describes their inputs and outputs.

Training calls the same traces, so the ranker learns from the very features that it is served.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from recsys.config import Config
from recsys.data.links import PARTS
from recsys.data.tasks import ANY
from recsys.export.checks import lookup_tables_of
from recsys.export.scoring import (
    RankingDesign,
    RankingStage,
    RecipeFeatures,
    Specs,
    Tensors,
    traced,
)
from recsys.export.task_design import blank_details, detail_specs, start_feature, task_features
from recsys.export.towers import ServingTowers
from recsys.features.groups import basket_popularity
from recsys.framework import tf
from recsys.graph.batch import EventBatch, RequestBatch
from recsys.graph.tables import DataProfile, Table, Tables
from recsys.models.base import weights_of
from recsys.plan import RankingPlan, at_a_moment
from recsys.recipe import Recipe
from recsys.sources import GlobalSource
from recsys.sources.baselines import baselines_of, cart_scorer_weights, scorer_weights
from recsys.sources.objectives import objective_rivals, objective_sources

Weights = Mapping[str, Sequence[Any]]
"""Values for `ServingModule.variables`, under the same names."""
READ_OUTSIDE = "vectors", "counts", "count_sums", "exposure_keys", "exposure_sums", "values"
"""The tables that serving needs beside the graph."""


@dataclass(frozen=True)
class Architecture:
    """All that decides the graph, and nothing that training changes."""

    recipe: Recipe
    towers: ServingTowers
    profile: DataProfile
    config: Config
    plans: Mapping[str, RankingPlan] = field(default_factory=dict)
    """Those of a run that is updated, by signature."""

    @property
    def query_specs(self) -> Specs:
        text, numbers = self.towers.user_specs
        return {
            "rows": _batched(tf.int32),
            "weights": _batched(tf.float32),
            "offsets": _batched(tf.int64),
            "user_text": text,
            "user_numbers": numbers,
            "new_items": _batched(tf.float32, self.towers.content_width),
        }

    def request_specs(self, tables: Tables) -> Specs:
        """The inputs of `request_batch`."""
        return {
            **self.query_specs,
            "times": _batched(tf.int64),
            "queries": _batched(tf.float32, self.towers.dim),
            "counts": _batched(tf.float32, tables.variables["counts"].shape[1]),
            "now": tf.TensorSpec([], tf.int64),
            **detail_specs(self.profile.tasks),
        }

    def request_batch(self, tables: Tables, inputs: Tensors) -> RequestBatch:
        return RequestBatch(
            events=EventBatch(inputs["rows"], inputs["weights"], inputs["offsets"]),
            times=inputs["times"],
            queries=inputs["queries"],
            describe_users=partial(self.towers.describe_users, inputs),
            new_items=inputs["new_items"],
            item_numbers=self.towers.item_tokenizer.number_width,
            tables=tables.replaced(counts=inputs["counts"], end=inputs["now"]),
            profile=self.profile,
            details={name: inputs[name] for name in detail_specs(self.profile.tasks)},
        )

    @property
    def designs(self) -> dict[str, RankingDesign]:
        """By the name of the signature."""
        profile, recipe = self.profile, self.recipe
        main, of_cart = (
            [source for source in sources if source.applies(profile)]
            for sources in (recipe.sources, recipe.cart_sources)
        )
        rival = "shared_baskets"
        tasks, baselines = profile.tasks, baselines_of(profile)
        scorers, rivals = objective_rivals(tasks, baselines)
        designs = {
            "rank": RankingDesign(
                [*main, *objective_sources(tasks)],
                task_features(tasks),
                scorer_weights(profile) | scorers,
                baselines,
                {each.name: start_feature(each) for each in tasks.objectives} or {ANY: "retrieval"},
                tasks,
                rivals,
                hides_own_links=profile.repeats and profile.by_last_events,
            ),
            "rank_cart": RankingDesign(
                of_cart, [basket_popularity], cart_scorer_weights(profile), (rival,), {ANY: rival}
            ),
        }
        return designs | {name: designs[name].as_planned(p) for name, p in self.plans.items()}


class ServingModule:
    """The traced steps, outside any distribution strategy. `bind` gives them weights."""

    def __init__(self, architecture: Architecture, like: Mapping[str, Table]) -> None:
        """`like` has an example of each table."""
        self.architecture, self.tables = architecture, Tables(like)
        recipe, towers = architecture.recipe, architecture.towers
        batch_of = partial(architecture.request_batch, self.tables)
        features = RecipeFeatures(recipe, batch_of, architecture.request_specs(self.tables))
        self.stages = {
            name: RankingStage(design, features, recipe, architecture.config)
            for name, design in architecture.designs.items()
        }
        text, numbers = towers.item_tokenizer.specs
        specs, details = self.stages["rank"].specs, detail_specs(architecture.profile.tasks)
        to_rank = {n: s for n, s in specs.items() if n not in ("counts", "now", *details)}
        self.signatures = {
            "item_tables": traced(self._item_tables, {}),
            "encode_items": traced(self._encode_items, {"text": text, "numbers": numbers}),
            "encode_query": traced(self._encode_query, architecture.query_specs),
            **{at_a_moment(name): stage.rank for name, stage in self.stages.items()},
            "rank": traced(self._rank, to_rank),
        }
        if "context" in details:
            in_context = {**architecture.query_specs, "context": details["context"]}
            self.signatures[at_a_moment("encode_query")] = traced(self._encode_query, in_context)
        self.variables: dict[str, list[tf.Variable]] = {
            "query_tower": weights_of(towers.query),
            "item_tower": weights_of(towers.item),
            **{name: stage.variables for name, stage in self.stages.items()},
            **{name: [variable] for name, variable in self.tables.variables.items()},
        }

    def bind(self, weights: Weights) -> tuple[dict[str, Any], list[tf.Variable]]:
        """The signatures on variables of their own, which the caller must keep alive.

        Tracing takes seconds, so the copies share the traces and differ in what they capture.
        A ranker that is not among the `weights` is the untrained one.
        """
        own = {
            id(variable.handle): tf.Variable(value, trainable=False, shape=variable.shape)
            for variable, value in self._paired(weights)
        }
        bound = {name: copy.copy(function) for name, function in self.signatures.items()}
        for function in bound.values():
            captures = function.captured_inputs
            function.set_external_captures(
                [own[id(tensor)].handle if id(tensor) in own else tensor for tensor in captures]
            )
        return bound, list(own.values())

    @contextmanager
    def holding(self, weights: Weights) -> Iterator[None]:
        """Fill the module's own variables, which are those that a SavedModel stores."""
        with ExitStack() as stack:
            for variable, value in self._paired(weights):
                stack.callback(variable.assign, variable.read_value())
                variable.assign(value)
            yield

    @property
    def lookup_tables(self) -> list[Any]:
        """Those of the tokenizers and of the recipe's layers, which a SavedModel must hold."""
        towers = self.architecture.towers
        owners = towers.item_tokenizer, towers.user_tokenizer, towers.query, towers.item
        rankers = [stage.ranker for stage in self.stages.values()]
        return [table for owner in (*owners, *rankers) for table in lookup_tables_of(owner)]

    def _paired(self, weights: Weights) -> list[tuple[tf.Variable, Any]]:
        return [
            p for name in weights for p in zip(self.variables[name], weights[name], strict=True)
        ]

    def _rank(self, **inputs: tf.Tensor) -> Tensors:
        """With the counts as they stood when training ended."""
        tables, tasks = self.tables, self.architecture.profile.tasks
        inputs |= blank_details(tasks, inputs, tables)
        return self.stages["rank"].rank(**inputs, counts=tables["counts"], now=tables["end"])

    def _item_tables(self) -> Tensors:
        recipe, profile = self.architecture.recipe, self.architecture.profile
        every = *recipe.cart_sources, *recipe.sources, *objective_sources(profile.tasks)
        sources = [source for source in every if isinstance(source, GlobalSource)]
        # Trending is also the fallback list, so a log without times needs it too.
        used = {s.name: s for s in sources if s.applies(profile) or s.name == "trending"}
        linked = [
            s for stage in self.stages.values() for s in stage.plan.sources if s.linked_events
        ]
        links = [f"{source.name}_{part}" for source in linked for part in PARTS]
        read = [name for name in READ_OUTSIDE if name in self.tables.variables]
        return {
            **{name: self.tables[name] for name in (*links, *read)},
            "new_items": tf.zeros([0, self.architecture.towers.content_width]),
            **{
                n: tf.cast(s.item_scores(self.tables, profile), tf.float32) for n, s in used.items()
            },
        }

    def _encode_items(self, text: tf.Tensor, numbers: tf.Tensor) -> Tensors:
        return {"new_items": self.architecture.towers.encode_items(text, numbers)}

    def _encode_query(self, **inputs: tf.Tensor) -> Tensors:
        return {"queries": self.architecture.towers.encode_query(inputs, self.tables)}


def _batched(dtype: tf.DType, *shape: int | None) -> tf.TensorSpec:
    return tf.TensorSpec([None, *shape], dtype)
