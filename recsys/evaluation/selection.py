"""Chooses on validation users what the bundle serves."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.data.ranking_examples import RankingExamples
from recsys.evaluation.ground_truth import GroundTruth, Ratings
from recsys.evaluation.metrics import NDCG, accuracy, top
from recsys.evaluation.results import Served, system_name
from recsys.evaluation.uncertainty import FEWEST_USERS
from recsys.plan import RankingPlan

TRUSTED_HITS = 100
"""A ranker that was right for so many validation requests yields only to a clear lead."""
LEAST_LEAD = 0.03
"""A share of the rival's figure. Users of one moment all choose among the same few items, so their
standard error understates the noise: on news, a ranker's epochs differ by this much."""


@dataclass(frozen=True)
class ValidationSet:
    """Users that the ranker does not train on."""

    examples: RankingExamples
    truth: GroundTruth
    """Of all these users, including those without a relevant candidate."""
    plan: RankingPlan

    def figures(self, scores: FloatArray) -> dict[str, np.ndarray]:
        """Each metric for each user. It is 0 for one without a relevant candidate."""
        examples = self.examples
        rows, gains = examples.padded(examples.rows, -1), examples.padded(examples.gains)
        lists = top(rows, examples.padded(scores), gains)
        values = accuracy(lists, self.truth.take(examples.requests))
        return {n: np.bincount(examples.requests, v, len(self.truth)) for n, v in values.items()}

    def quality(self, scores: FloatArray) -> np.ndarray:
        """Each request's NDCG@10. For ratings, their mean is minus the mean squared error."""
        examples, truth = self.examples, self.truth
        if not isinstance(truth, Ratings):
            return self.figures(scores)[NDCG]
        rows = examples.padded(examples.rows, -1)
        (squares,) = truth.take(examples.requests).figures(rows, examples.padded(scores)).values()
        shares = -squares * len(truth) / max(truth.relevant.lengths.sum(), 1)
        return np.bincount(examples.requests, shares, len(truth))

    def measure(self, scores: FloatArray) -> dict[str, float]:
        return _means(self.figures(scores))

    def scorer(self, name: str) -> FloatArray:
        return self.examples.scorers.read()[:, self.plan.scorers.index(name)]


def choose_served(quality: Mapping[str, np.ndarray], default: str) -> Served:
    """The system with the best mean over the validation requests; of equal ones, the first."""
    means = _means(quality)
    best, why = max(means, key=means.__getitem__), "it was best on validation"
    if best != "ranker" and _ranker_holds(quality, best):
        best, why = "ranker", "no rival led it by more than noise on validation"
    if min(map(len, quality.values())) < FEWEST_USERS or not means[best]:
        best, why = default, "validation had too little to choose by"
    return {
        "name": best,
        "text": f"It is served by {system_name(best)}: {why}.",
        "validation": means,
    }


def overruled(served: Served, baseline: str, why: str = "it won in the test window") -> Served:
    return {**served, "name": baseline, "text": f"It is served by {system_name(baseline)}: {why}."}


def blend_of(plan: RankingPlan, served: str) -> list[float]:
    """The served score's share of the ranker, and then of each of the plan's scorers."""
    return [float(each == served) for each in ("ranker", *plan.scorers)]


def select_main(quality: Mapping[str, np.ndarray]) -> Served:
    """The ranker, unless retrieval or a baseline clearly does better.

    However few the users, their figures decide: no rule is a safe default for the main list.
    """
    means = _means(quality)
    best = max((name for name in means if name != "ranker"), key=means.__getitem__)
    name, rival = best, system_name(best)
    if "ranker" not in quality:
        text = f"The bundle serves {rival}: too few validation users to train a ranker."
    elif means["ranker"] > means[best]:
        name = "ranker"
        text = "The bundle serves the ranker, which beat retrieval and each baseline on validation."
    elif _ranker_holds(quality, best):
        name = "ranker"
        text = f"The bundle serves the ranker, which was level with {rival} on validation."
    else:
        text = f"The ranker did not beat {rival} on validation, so the bundle serves {rival}."
    return {"name": name, "text": text, "validation": means}


def _ranker_holds(quality: Mapping[str, np.ndarray], rival: str) -> bool:
    """Whether the rival's lead is within two standard errors, or within `LEAST_LEAD`.

    The ranker has each rival among its features, and goes on to learn from the latest windows. A
    slight lead in one window is mostly luck, and following it makes the choice turn on the seed.
    """
    if np.count_nonzero(quality.get("ranker", ())) < TRUSTED_HITS:
        return False
    lead = quality[rival] - quality["ranker"]
    noise = max(2 * lead.std() / np.sqrt(len(lead)), LEAST_LEAD * abs(quality[rival].mean()))
    return bool(lead.mean() < noise)


def _means(quality: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: float(values.sum()) / max(len(values), 1) for name, values in quality.items()}
