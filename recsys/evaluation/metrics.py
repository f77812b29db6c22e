"""The quality of lists, user by user."""

import numpy as np

from recsys.data.arrays import FloatArray, IntArray
from recsys.evaluation.ground_truth import GroundTruth
from recsys.evaluation.ground_truth import K as K

NDCG, RECALL, VALUE = f"ndcg@{K}", f"recall@{K}", f"value@{K}"
RMSE = "rmse"
VERDICT_METRICS = {NDCG: f"NDCG@{K}", VALUE: f"the value of a top {K}"}
"""What a verdict on lists can go by, as it stands in a sentence."""


def accuracy(lists: IntArray, truth: GroundTruth, k: int = K) -> dict[str, np.ndarray]:
    """NDCG, recall, hit rate and MRR of `lists` `[users, k]`, as trec_eval defines them."""
    gains = truth.gains(lists[:, :k])
    hits = gains > 0
    places = np.arange(1, gains.shape[1] + 1)
    return {
        f"ndcg@{k}": gains @ (1 / np.log2(places + 1)) / np.maximum(truth.ideal(k), 1e-12),
        f"recall@{k}": hits.sum(1) / np.maximum(truth.relevant.lengths, 1),
        f"hit_rate@{k}": hits.any(1).astype(float),
        f"mrr@{k}": (hits / places).max(1, initial=0),
    }


def top(rows: IntArray, scores: FloatArray, ties: np.ndarray, k: int = K) -> IntArray:
    """The `k` best candidates of each user. Of equal scores, the lowest in `ties` comes first.

    >>> top(np.array([[7, 8, -1]]), np.array([[1.0, 1.0, 9.0]]), np.array([[1, 0, 0]]), 3)
    array([[ 8,  7, -1]])
    """
    losses = np.where((rows >= 0) & ~np.isnan(scores), -scores, np.inf)
    order = np.argsort(losses, axis=1)[:, : k + 1]
    ordered = np.take_along_axis(losses, order, 1)
    tied = (ordered[:, 1:] == ordered[:, :-1]).any(1)
    order[tied] = np.lexsort((ties[tied], rows[tied] < 0, losses[tied]))[:, : k + 1]
    lists = np.take_along_axis(rows, order[:, :k], 1)
    return np.pad(lists, [(0, 0), (0, k - lists.shape[1])], constant_values=-1)


def coverage(lists: IntArray, items: int) -> float:
    """The share of the catalogue that is in somebody's list."""
    return len(np.unique(lists[lists >= 0])) / items


def novelty(lists: IntArray, users_of_item: np.ndarray) -> np.ndarray:
    """For each list, the mean surprise of its items in bits: `-log2` of their share of choices."""
    surprise = -np.log2((users_of_item + 1) / (users_of_item + 1).sum())
    real = lists >= 0
    return (surprise[lists] * real).sum(1) / np.maximum(real.sum(1), 1)
