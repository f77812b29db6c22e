"""The verdict of one objective."""

from typing import cast

import numpy as np

from recsys.evaluation.comparison import compare
from recsys.evaluation.ground_truth import SQUARED_ERROR, Ratings
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.results import Interval, PlacementResult, Served
from recsys.evaluation.scoring import ScoredHoldout
from recsys.evaluation.uncertainty import intervals, verdict
from recsys.serving.engine.catalogue import Catalogue

REMEDY = "Bring a longer log, or raise split.days."
RMSE = "rmse"


def objective_result(
    scored: ScoredHoldout, holdout: Holdout, catalogue: Catalogue, served: Served
) -> PlacementResult:
    if isinstance(holdout.truth, Ratings):
        return _rating_result(scored, holdout, served)
    found = compare(scored, holdout, catalogue, REMEDY)
    shared = {name: found[name] for name in found.keys() & PlacementResult.__annotations__}  # type: ignore[literal-required]
    return cast(PlacementResult, shared | {"metric": scored.metric, "served": served})


def _rating_result(scored: ScoredHoldout, holdout: Holdout, served: Served) -> PlacementResult:
    """The RMSE over all ratings, with intervals that take each user's ratings together."""
    users = np.unique(holdout.users, return_inverse=True)[1]
    counts, errors = np.bincount(users, holdout.truth.relevant.lengths), {}
    for system, figures in scored.figures.items():
        squares = np.bincount(users, figures[SQUARED_ERROR])
        mean = squares.sum() / max(counts.sum(), 1)
        # The root of a ratio, to the first order around its value: a number for each user.
        share = (squares - mean * counts) * len(counts) / max(counts.sum(), 1)
        errors[system] = np.sqrt(mean) + share / (2 * np.sqrt(mean) or 1)
    rival = min((name for name in errors if name != "final"), key=lambda name: errors[name].sum())
    found: dict[str, Interval] = intervals(errors | {"": errors["final"] - errors[rival]})
    difference = found.pop("")
    word, text = verdict(difference, rival, len(counts), REMEDY, metric="RMSE", is_loss=True)
    return {
        "users": len(counts),
        "systems": {name: {RMSE: interval} for name, interval in found.items()},
        "comparison": {"baseline": rival, "metric": RMSE, "difference": difference},
        "verdict": word,
        "verdict_text": text,
        "metric": RMSE,
        "served": served,
    }
