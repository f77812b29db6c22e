"""The verdict of one objective."""

import numpy as np

from recsys.evaluation.comparison import as_placement, compare, compare_figures
from recsys.evaluation.ground_truth import SQUARED_ERROR, Ratings
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import RMSE
from recsys.evaluation.results import PlacementResult, Served
from recsys.evaluation.scoring import ScoredHoldout
from recsys.serving.engine.catalogue import Catalogue

REMEDY = "Bring a longer log, or raise split.days."


def objective_result(
    scored: ScoredHoldout, holdout: Holdout, catalogue: Catalogue, served: Served
) -> PlacementResult:
    if isinstance(holdout.truth, Ratings):
        return _rating_result(scored, holdout, served)
    return as_placement(compare(scored, holdout, catalogue, REMEDY), scored.metric, served)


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
    return compare_figures(errors, RMSE, served, REMEDY, "user")
