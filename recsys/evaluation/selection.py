"""Chooses on validation users what the bundle serves, so that it is never a worse list."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.evaluation.ground_truth import GroundTruth
from recsys.evaluation.metrics import NDCG, accuracy, top
from recsys.evaluation.scoring import RankingExamples
from recsys.evaluation.uncertainty import NAMES
from recsys.serving.bundle.model import RULES


@dataclass(frozen=True)
class Selection:
    """`mix` is the served score's share of the ranker, and then of each of `RULES`."""

    mix: list[float]
    served: dict[str, Any]


@dataclass(frozen=True)
class ValidationSet:
    """Validation users that the ranker does not train on."""

    contests: RankingExamples
    answers: GroundTruth
    """Of all these users, including those without a relevant candidate."""

    def measure(self, scores: FloatArray) -> dict[str, float]:
        contests = self.contests
        lists = top(contests.rows, scores, contests.gains)
        values = accuracy(lists, self.answers.take(contests.users))
        return {name: float(v.sum()) / max(len(self.answers), 1) for name, v in values.items()}

    def rule(self, name: str) -> FloatArray:
        return self.contests.rules[..., RULES.index(name)]


def choose(
    jury: ValidationSet, ranker_scores: FloatArray | None, baselines: list[str]
) -> Selection:
    """The ranker if it beats every simple system; else the best of them, or a blend with it."""
    simple = ["retrieval", *baselines]
    quality = {name: jury.measure(jury.rule(name))[NDCG] for name in simple}
    rival = max(simple, key=quality.__getitem__)
    alone = [0.0, *(float(name == rival) for name in RULES)]
    if ranker_scores is None:
        text = f"The bundle serves {NAMES[rival]}: too few validation users to train a ranker."
        return Selection(alone, {"name": rival, "text": text, "validation": quality})
    quality["ranker"] = jury.measure(ranker_scores)[NDCG]
    if quality["ranker"] > quality[rival]:
        text = "The bundle serves the ranker, which beat retrieval and each baseline on validation."
        mix = [1.0] + [0.0] * len(RULES)
        return Selection(mix, {"name": "ranker", "text": text, "validation": quality})

    share = _spread(jury, ranker_scores) / max(_spread(jury, jury.rule(rival)), 1e-6)
    quality["blend"] = jury.measure(ranker_scores + share * jury.rule(rival))[NDCG]
    reason = f"The ranker did not beat {NAMES[rival]} on validation, so the bundle serves"
    if quality["blend"] > quality[rival]:
        served = {"name": "blend", "text": f"{reason} a blend of the two.", "validation": quality}
        return Selection([1.0, *(share * part for part in alone[1:])], served)
    return Selection(
        alone, {"name": rival, "text": f"{reason} {NAMES[rival]}.", "validation": quality}
    )


def _spread(jury: ValidationSet, scores: FloatArray) -> float:
    """How far scores usually lie apart within one user's candidates."""
    return float(np.std(scores, axis=1, where=jury.contests.rows >= 0).mean())
