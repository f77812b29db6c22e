"""The second stage as one graph: gather candidates, compute their features, and score them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from recsys.config import Config
from recsys.data.tasks import Tasks
from recsys.errors import InputError
from recsys.export.checks import check_ranker
from recsys.export.task_design import head_scores
from recsys.features.base import FeatureFunction, stacked
from recsys.features.groups import OF_PAIRS
from recsys.framework import tf, tf_keras, traceable
from recsys.graph.batch import RequestBatch
from recsys.graph.columns import Columns
from recsys.models import RankerSpec, RankingModel
from recsys.models.base import weights_of
from recsys.plan import RankingPlan
from recsys.recipe import Recipe, blamed, is_own, made
from recsys.sources import CandidateSource
from recsys.sources.baselines import FeatureWeights
from recsys.sources.merge import merge_candidates

Tensors = dict[str, tf.Tensor]
Specs = Mapping[str, tf.TensorSpec]


@dataclass(frozen=True)
class RankingDesign:
    """What a second stage has beside the recipe's features."""

    sources: Sequence[CandidateSource]
    features: Sequence[FeatureFunction]
    scorers: Mapping[str, FeatureWeights]
    baselines: tuple[str, ...]
    objectives: Mapping[str, str]
    """Each head, with the feature whose order it gives untrained."""
    tasks: Tasks = field(default_factory=Tasks)
    rivals: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    columns: tuple[str, ...] | None = None
    """The features that the ranker reads, if not all."""
    hides_own_links: bool = False
    """Whether the ranker sees no links to an item that is in the request's own history.

    A history that the links were counted from leads to its own items, and a fresh one does not.
    Where every held-out request is of the first kind, the ranker would learn to rely on that.
    """

    def as_planned(self, plan: RankingPlan) -> Self:
        """As a stored ranker was trained, whatever has been added to the defaults since."""
        by_name = {source.name: source for source in self.sources}
        _check_stored("source", [source.name for source in plan.sources], by_name)
        return replace(
            self,
            sources=[by_name[source.name] for source in plan.sources],
            scorers={name: self.scorers[name] for name in plan.scorers},
            columns=plan.features,
        )


class RecipeFeatures:
    """The recipe's features, traced once for all stages."""

    def __init__(
        self, recipe: Recipe, batch_of: Callable[[Tensors], RequestBatch], specs: Specs
    ) -> None:
        self.batch_of, self.specs, self._names = batch_of, specs, list[Sequence[str]]()

        def features(candidates: tf.Tensor, **inputs: tf.Tensor) -> list[tf.Tensor]:
            batch = batch_of(inputs)
            found = (feature(batch, candidates) for feature in recipe.features)
            blocks = [stacked(each, candidates) for each in found if each]
            self._names = [block.names for block in blocks]
            return [block.stacked for block in blocks]

        rows = tf.TensorSpec([None, None], tf.int32)
        self._traced = traced(features, {"candidates": rows, **specs})

    def __call__(self, inputs: Tensors, rows: tf.Tensor) -> list[Columns]:
        blocks = self._traced(candidates=rows, **{name: inputs[name] for name in self.specs})
        return [Columns(*pair) for pair in zip(self._names, blocks, strict=True)]


class RankingStage:
    """Traces a design. The names of the features follow from the trace."""

    def __init__(
        self, design: RankingDesign, features: RecipeFeatures, recipe: Recipe, config: Config
    ) -> None:
        self.design, self._features, self._recipe, self._config = design, features, recipe, config
        self.blend = tf.Variable([1.0] + [0.0] * len(design.scorers), trainable=False, name="blend")
        """The served score's share of the ranker, and then of each scorer."""
        candidates = {
            "proposed": tf.TensorSpec([None, None], tf.int32),
            "allowed": tf.TensorSpec([None], tf.bool),
            "banned": tf.TensorSpec([None], tf.int64),
        }
        self.specs = {**features.specs, **candidates}
        self._candidates = traced(self._gather, self.specs)
        self.ranker = self.new_ranker(tf_keras.regularizers.L2(0))
        if is_own(recipe.ranker):
            with blamed(recipe.ranker, "ranker"):
                check_ranker(self.ranker, len(self.plan.features), len(design.objectives))
        self.rank = traced(self._rank, self.specs)

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.blend, *weights_of(self.ranker)]

    def new_ranker(self, regularizer: Any) -> RankingModel:
        spec = RankerSpec(self.plan.features, self.design.objectives, regularizer, self._config)
        ranker = made(self._recipe.ranker, spec, RankingModel)
        with blamed(self._recipe.ranker, "ranker"):
            ranker(tf.zeros([1, len(spec.features)]))
        return ranker

    def _gather(self, **inputs: tf.Tensor) -> Tensors:
        design, batch = self.design, self._features.batch_of(inputs)
        given = (inputs[name] for name in ("proposed", "allowed", "banned"))
        found = merge_candidates(batch, design.sources, *given)
        columns = Columns.of(
            *self._features(inputs, found.rows),
            *(_logged(each, source.signal_scale) for source, each in found.signals.items()),
            *(stacked(feature(batch, found.rows), found.rows) for feature in design.features),
        )
        if design.columns not in (None, columns.names):
            _check_stored("feature", design.columns or (), columns)
            columns = columns.select(*design.columns or ())
        self.plan = RankingPlan(
            sources=tuple(source.planned for source in design.sources),
            features=columns.names,
            scorers=tuple(design.scorers),
            baselines=design.baselines,
            rivals=dict(design.rivals),
        )
        signals = [n for s, each in found.signals.items() if s.planned.linked_events for n in each]
        self.linked = [n for n in columns if n in signals or n.startswith(OF_PAIRS)]
        """The features that come from pairs of items which the same users chose."""
        features, rules = columns.stacked, columns.combine(design.scorers).stacked
        if design.hides_own_links:
            own = batch.events.on(found.rows, {"own": tf.ones_like(batch.events.weights)}).stacked
            features *= 1 - tf.sign(own) * [float(name in self.linked) for name in columns]
        return {"rows": found.rows, "sources": found.sources, "features": features, "rules": rules}

    def _rank(self, **inputs: tf.Tensor) -> Tensors:
        found = self._candidates(**inputs)
        columns = Columns(self.plan.features, found["features"])
        ranked = self.ranker(tf.reshape(columns.stacked, [-1, len(columns)]))
        heads = tf.reshape(ranked, [*tf.unstack(tf.shape(found["rows"])), ranked.shape[1]])
        heads = head_scores(heads, columns, self.design.tasks)
        scores = self.blend[0] * heads[..., 0]
        scores += tf.reduce_sum(found["rules"] * self.blend[1:], 2)
        return {**found, "scores": scores, "heads": heads}


def traced(function: Callable[..., Any], specs: Specs) -> Any:
    """A concrete function that takes these tensors by name."""
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    return traceable(function).get_concrete_function(**named)


def _logged(signals: Columns, scale: float) -> Columns:
    return signals.map(lambda sums: tf.math.log(1 + scale * sums))


def _check_stored(kind: str, stored: Sequence[str], present: Mapping[str, Any]) -> None:
    if missing := [name for name in stored if name not in present]:
        raise InputError(
            f"The run's ranker needs the {kind} {missing[0]!r}, which this recipe lacks. "
            "Give `update` the recipe that `train` had."
        )
