"""Paired comparisons of models that were scored at different times, without keeping any id.

Scores are summed in groups, by a hash of the user's id. A user is in the same group for every
model, so the differences of the groups have lost what makes some users easy and others hard.
"""

import zlib

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from recsys.evaluation.results import GroupScores, Interval
from recsys.evaluation.uncertainty import FEWEST_USERS

GROUPS = 64
"""The interval is then only 2% wider, on average, than one from single users."""


def group_scores(user_ids: pa.Array, quality: np.ndarray) -> GroupScores:
    """From the score of each request, and whose it is. A user may have several."""
    groups = np.array([zlib.crc32(user.encode()) % GROUPS for user in user_ids.to_pylist()], int)
    return {
        "requests": np.bincount(groups, minlength=GROUPS).tolist(),
        "sums": np.bincount(groups, quality, GROUPS).astype(float).round(6).tolist(),
    }


def mean_score(scores: GroupScores) -> float:
    return sum(scores["sums"]) / max(sum(scores["requests"]), 1)


def paired_difference(ours: GroupScores, theirs: GroupScores, comparisons: int = 1) -> Interval:
    """Our mean less theirs, with Student's interval. With too few users it has no bounds.

    The intervals of so many `comparisons` all hold together 95% of the time (Bonferroni).
    """
    value = mean_score(ours) - mean_score(theirs)
    groups = int(np.count_nonzero(np.minimum(ours["requests"], theirs["requests"])))
    if groups < FEWEST_USERS:
        return {"value": value, "low": None, "high": None}
    variance = np.square(_deviations(ours) - _deviations(theirs)).sum() * groups / (groups - 1)
    reach = float(stdtrit(groups - 1, 1 - 0.025 / comparisons) * np.sqrt(variance))
    return {"value": value, "low": value - reach, "high": value + reach}


def _deviations(scores: GroupScores) -> np.ndarray:
    """How far each group pulls the mean."""
    requests = np.array(scores["requests"])
    return (np.array(scores["sums"]) - mean_score(scores) * requests) / requests.sum()
