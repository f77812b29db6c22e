"""The steps of serving, traced once. `docs/bundle.md` describes their inputs and outputs.

Training calls the same traces, so the ranker learns from the very features that it is served.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recsys.data.links import PARTS
from recsys.models.batch import EventBatch, RequestBatch, with_new_items
from recsys.models.candidates.registry import CART_SOURCES, SOURCES
from recsys.models.candidates.source import GlobalSource
from recsys.models.export.scoring import RankingDesign, RankingStage, Tensors, traced
from recsys.models.framework import tf
from recsys.models.ranking.baselines import baselines_of, cart_scorer_weights, scorer_weights
from recsys.models.ranking.features import CART_GROUPS, FEATURE_GROUPS
from recsys.models.ranking.shared_terms import term_places
from recsys.models.retrieval.towers import HistoryEncoder, QueryTower, TowerConfig, item_bag, unit
from recsys.models.tables import DataProfile, Table, Tables
from recsys.models.tokenizer import Tokenizer
from recsys.plan import at_a_moment

Weights = Mapping[str, Sequence[Any]]
"""Values for `ServingModule.variables`, under the same names."""


@dataclass(frozen=True)
class Architecture:
    """All that decides the graph, and nothing that training changes."""

    towers: TowerConfig
    item_tokenizer: Tokenizer
    user_tokenizer: Tokenizer
    profile: DataProfile
    history_encoder: HistoryEncoder | None = None

    def described(self, tokens: tf.Tensor, quantiles: tf.Tensor) -> tf.Tensor:
        """What follows the vector in a row of `content`, from the item tokenizer's output."""
        terms = tokens[:, : self.item_tokenizer.width - self.item_tokenizer.components]
        return tf.concat([quantiles, term_places(terms)], 1)


class ServingModule:
    """The traced steps, outside any distribution strategy. `bind` gives them weights."""

    def __init__(self, architecture: Architecture, like: Mapping[str, Table]) -> None:
        """`like` has an example of each table."""
        self.architecture, self.tables = architecture, Tables(like)
        towers = architecture.towers
        self._query_tower = QueryTower(towers, architecture.history_encoder)
        self._item_bag = item_bag(towers)
        items = architecture.item_tokenizer
        self._content_width = towers.dim + items.number_width + items.width - items.components
        self._build_query_tower()

        text, numbers = architecture.item_tokenizer.specs
        user_text, user_numbers = architecture.user_tokenizer.specs
        request = {
            "rows": _batched(tf.int32),
            "weights": _batched(tf.float32),
            "offsets": _batched(tf.int64),
            "user_text": user_text,
            "user_numbers": user_numbers,
            "new_items": _batched(tf.float32, self._content_width),
        }
        to_rank = request | {
            "times": _batched(tf.int64),
            "queries": _batched(tf.float32, towers.dim),
            "proposed": _batched(tf.int32, None),
            "allowed": _batched(tf.bool),
            "banned": _batched(tf.int64),
        }
        at_moment = {
            "counts": _batched(tf.float32, len(like["counts"])),
            "now": tf.TensorSpec([], tf.int64),
        }
        self.stages = {
            name: RankingStage(design, self._batch, to_rank | at_moment, towers.seed)
            for name, design in _designs(architecture.profile).items()
        }
        self.signatures = {
            "item_tables": traced(self._item_tables, {}),
            "encode_items": traced(self._encode_items, {"text": text, "numbers": numbers}),
            "encode_query": traced(self._encode_query, request),
            **{at_a_moment(name): stage.rank for name, stage in self.stages.items()},
            "rank": traced(self._rank, to_rank),
        }
        self.variables: dict[str, list[tf.Variable]] = {
            "query_tower": self._query_tower.weights,
            "item_bag": self._item_bag.weights if self._item_bag else [],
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

    def load(self, weights: Weights) -> None:
        """Fill the module's own variables, which are those that a SavedModel stores."""
        for variable, value in self._paired(weights):
            variable.assign(value)

    def _paired(self, weights: Weights) -> list[tuple[tf.Variable, Any]]:
        return [
            p for name in weights for p in zip(self.variables[name], weights[name], strict=True)
        ]

    def _build_query_tower(self) -> None:
        towers = self.architecture.towers
        self._query_tower(
            {
                "history": tf.zeros([1, towers.history, towers.dim]),
                "mask": tf.ones([1, towers.history], tf.bool),
                "weights": tf.ones([1, towers.history]),
                "user_tokens": tf.zeros([1, self.architecture.user_tokenizer.width], tf.int32),
            }
        )

    def _rank(self, **inputs: tf.Tensor) -> Tensors:
        """With the counts as they stood when training ended."""
        return self.stages["rank"].rank(
            **inputs, counts=self.tables["counts"], now=self.tables["end"]
        )

    def _item_tables(self) -> Tensors:
        sources = [source for source in SOURCES + CART_SOURCES if isinstance(source, GlobalSource)]
        profile = self.architecture.profile
        # Trending is also the fallback list, so a log without times needs it too.
        used = [s for s in sources if s.applies(profile) or s.name == "trending"]
        linked = [
            s for stage in self.stages.values() for s in stage.plan.sources if s.linked_events
        ]
        links = [f"{source.name}_{part}" for source in linked for part in PARTS]
        return {
            **{name: self.tables[name] for name in (*links, "vectors", "counts", "count_sums")},
            "new_items": tf.zeros([0, self._content_width]),
            **{source.name: source.item_scores(self.tables, profile) for source in used},
        }

    def _encode_items(self, text: tf.Tensor, numbers: tf.Tensor) -> Tensors:
        tokens, quantiles = self.architecture.item_tokenizer(text, numbers)
        vectors = tf.zeros([tf.shape(numbers)[0], self.architecture.towers.dim])
        if self._item_bag:
            vectors = unit(self._item_bag(tokens))
        return {
            "new_items": tf.concat([vectors, self.architecture.described(tokens, quantiles)], 1)
        }

    def _encode_query(self, **inputs: tf.Tensor) -> Tensors:
        events = EventBatch(inputs["rows"], inputs["weights"], inputs["offsets"])
        length = self.architecture.towers.history
        history = events.last(events.rows, length, -1)
        tokens, _ = self.architecture.user_tokenizer(inputs["user_text"], inputs["user_numbers"])
        query = {
            "history": with_new_items(self.tables["vectors"], inputs["new_items"], history),
            "mask": history >= 0,
            "weights": events.last(events.weights, length, 0.0),
            "user_tokens": tokens,
        }
        return {"queries": self._query_tower(query)}

    def _batch(self, inputs: Tensors) -> RequestBatch:
        tokenizer, user_bag = self.architecture.user_tokenizer, self._query_tower.features
        tokens, quantiles = tokenizer(inputs["user_text"], inputs["user_numbers"])
        return RequestBatch(
            events=EventBatch(inputs["rows"], inputs["weights"], inputs["offsets"]),
            times=inputs["times"],
            queries=inputs["queries"],
            user_vectors=unit(user_bag(tokens)) if user_bag else None,
            user_numbers=quantiles,
            new_items=inputs["new_items"],
            item_numbers=self.architecture.item_tokenizer.number_width,
            tables=self.tables.replaced(counts=inputs["counts"], end=inputs["now"]),
            profile=self.architecture.profile,
        )


def _batched(dtype: tf.DType, *shape: int | None) -> tf.TensorSpec:
    return tf.TensorSpec([None, *shape], dtype)


def _designs(profile: DataProfile) -> dict[str, RankingDesign]:
    """By the name of the signature."""
    sources, of_cart = ([s for s in each if s.applies(profile)] for each in (SOURCES, CART_SOURCES))
    groups = FEATURE_GROUPS + CART_GROUPS
    return {
        "rank": RankingDesign(
            sources, FEATURE_GROUPS, scorer_weights(profile), baselines_of(profile)
        ),
        "rank_cart": RankingDesign(
            of_cart,
            groups,
            cart_scorer_weights(profile),
            ("shared_baskets",),
            start_from="shared_baskets",
        ),
    }
