"""The second stage as one graph: gather candidates, compute their features, and score them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recsys.models.batch import RequestBatch
from recsys.models.candidates.merge import merge_candidates
from recsys.models.candidates.source import CandidateSource
from recsys.models.columns import Columns
from recsys.models.framework import tf
from recsys.models.ranking.baselines import FeatureWeights
from recsys.models.ranking.features import FeatureGroup, join_features
from recsys.models.ranking.ranker import Ranker
from recsys.plan import RankingPlan

Tensors = dict[str, tf.Tensor]


@dataclass(frozen=True)
class RankingDesign:
    """What a second stage is made of."""

    sources: Sequence[CandidateSource]
    feature_groups: Sequence[FeatureGroup]
    scorers: Mapping[str, FeatureWeights]
    baselines: tuple[str, ...]
    start_from: str = "retrieval"
    """The feature whose order the untrained ranker gives."""


class RankingStage:
    """Traces a design. The names of the features follow from the trace."""

    def __init__(
        self,
        design: RankingDesign,
        batch_of: Callable[[Tensors], RequestBatch],
        specs: Mapping[str, tf.TensorSpec],
        seed: int,
    ) -> None:
        names: list[str] = []

        def describe(**inputs: tf.Tensor) -> Tensors:
            batch, given = batch_of(inputs), (inputs[n] for n in ("proposed", "allowed", "banned"))
            found = merge_candidates(batch, design.sources, *given)
            features = join_features(design.feature_groups, batch, found)
            names[:] = features
            return {"rows": found.rows, "sources": found.sources, "features": features.stacked}

        def rank(**inputs: tf.Tensor) -> Tensors:
            found = described(**inputs)
            simple = Columns(names, found["features"]).combine(design.scorers).stacked
            scores = self.blend[0] * self.ranker(found["features"])
            scores += tf.tensordot(simple, self.blend[1:], 1)
            return {**found, "scores": scores, "rules": simple}

        described = traced(describe, specs)
        self.plan = RankingPlan(
            sources=tuple(source.planned for source in design.sources),
            features=tuple(names),
            scorers=tuple(design.scorers),
            baselines=design.baselines,
        )
        self.design = design
        self.ranker = Ranker(names, seed, design.start_from)
        self.blend = tf.Variable([1.0] + [0.0] * len(design.scorers), trainable=False)
        """The served score's share of the ranker, and then of each scorer."""
        self.rank = traced(rank, specs)

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.blend, *self.ranker.parameters]


def traced(function: Callable[..., Tensors], specs: Mapping[str, tf.TensorSpec]) -> Any:
    """A concrete function that takes these tensors by name."""
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    return tf.function(function, autograph=False).get_concrete_function(**named)
