"""What users went on to choose, against which their lists are measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.arrays import (
    BoolArray,
    FloatArray,
    Indices,
    IntArray,
    LongArray,
    find,
    pair_keys,
    run_starts,
)
from recsys.data.details import AMOUNT
from recsys.data.histories import Histories
from recsys.data.tasks import Objective, RatingScale

K = 10
AUC, SQUARED_ERROR = "auc", "squared_error"


@dataclass(frozen=True)
class GroundTruth:
    """Each user's relevant items, sorted by row, with their gains as the weights."""

    relevant: Histories

    @classmethod
    def of(cls, later: Histories, before: Histories, objective: Objective) -> Self:
        """Successes that were not taken back. Seen items count only where people repeat."""
        later = later.select(objective.counts(later) | (later.weight < 0))
        keys = later.keys()
        wanted = later.weight > 0
        regretted = keys[later.last_of_each_item() & (later.weight < 0)]
        wanted &= ~find(np.sort(regretted), keys)[1]
        if not objective.repeats:
            wanted &= ~find(np.sort(objective.seen(before).keys()), keys)[1]
        chosen = later.select(wanted)
        chosen = chosen.select(np.lexsort((chosen.weight, chosen.keys())))
        distinct, details = chosen.select(chosen.last_of_each_item()), {}
        if AMOUNT in chosen.details:
            pairs, amounts = np.cumsum(run_starts(chosen.keys())) - 1, chosen.details[AMOUNT]
            details[AMOUNT] = np.bincount(pairs, np.nan_to_num(amounts))
        gains = np.ones_like(distinct.weight) if objective.kind else distinct.weight
        return cls(replace(distinct, weight=gains, details=details))

    def __len__(self) -> int:
        return len(self.relevant)

    @cached_property
    def keys(self) -> LongArray:
        return self.relevant.keys()

    def take(self, users: Indices) -> Self:
        return replace(self, relevant=self.relevant.take(users))

    def only(self, entries: BoolArray) -> Self:
        return replace(self, relevant=self.relevant.select(entries))

    def gains(self, rows: IntArray) -> FloatArray:
        """The gain of each of `rows` `[users, n]`; 0 for an item that is not relevant."""
        return self._at(rows, self.relevant.weight)

    def targets(self, rows: IntArray) -> FloatArray:
        """What the ranker learns: gains over the ideal DCG, so that users count as in NDCG."""
        return (self.gains(rows) / self.ideal(K)[:, None]).astype(np.float32)

    def figures(self, rows: IntArray, scores: FloatArray) -> dict[str, np.ndarray]:
        """For each request, those that need the scores of all its candidates."""
        return {}

    def earned(self, lists: IntArray, log_values: FloatArray) -> np.ndarray:
        """What each list's relevant items are worth: their amounts, or else their usual values."""
        amounts = self._at(lists, self.relevant.details.get(AMOUNT, self.relevant.weight * 0))
        return (np.where(amounts > 0, amounts, np.exp(log_values[lists])) * self._hits(lists)).sum(
            1
        )

    def _hits(self, lists: IntArray) -> np.ndarray:
        return self.gains(lists) > 0

    def _at(self, rows: IntArray, values: np.ndarray) -> np.ndarray:
        places, found = find(self.keys, pair_keys(np.arange(len(self))[:, None], rows))
        return np.append(values, np.float32(0))[np.where(found, places, -1)]

    def ideal(self, k: int) -> np.ndarray:
        """Each user's highest possible DCG."""
        relevant = self.relevant
        best_last = relevant.select(np.lexsort((relevant.weight, relevant.owner)))
        place = best_last.later_events()
        worth = np.where(place < k, best_last.weight / np.log2(place + 2.0), 0)
        return np.bincount(best_last.owner, worth, len(self))


@dataclass(frozen=True)
class Clicks(GroundTruth):
    """What was chosen from lists that were shown.

    A choice's gain is one over its position's attention (inverse propensity), and the ideal does
    not divide that out again. So no system gains by guessing what was on top.
    """

    @classmethod
    def weighed(cls, chosen: Histories) -> Self:
        """With gains that are 1 in the mean over the lists."""
        mean = (chosen.weight / chosen.lengths[chosen.owner]).sum() / max(len(chosen), 1)
        return cls(replace(chosen, weight=(chosen.weight / (mean or 1)).astype(np.float32)))

    def ideal(self, k: int) -> np.ndarray:
        best = np.cumsum([0, *1 / np.log2(np.arange(k) + 2)])
        return best[np.minimum(self.relevant.lengths, k)]

    def figures(self, rows: IntArray, scores: FloatArray) -> dict[str, np.ndarray]:
        """The share of the items passed over that a chosen one outscores. A tie counts half."""
        gains = self.gains(rows)
        line, place = np.nonzero(gains)
        is_passed = ((gains == 0) & (rows >= 0))[line]
        wins = ((np.sign(scores[line, place, None] - scores[line]) + 1) / 2 * is_passed).sum(1)
        shares = gains[line, place] * wins / np.maximum(is_passed.sum(1), 1)
        return {AUC: np.bincount(line, shares, len(self)) / self.relevant.lengths}

    def _hits(self, lists: IntArray) -> np.ndarray:
        return self.gains(lists)


@dataclass(frozen=True)
class Ratings(GroundTruth):
    """Every candidate's rating, less the scale's mean and over its spread, as the weights."""

    scale: RatingScale

    def targets(self, rows: IntArray) -> FloatArray:
        return self.gains(rows)

    def figures(self, rows: IntArray, scores: FloatArray) -> dict[str, np.ndarray]:
        scale = self.scale
        errors = scores.clip(scale.low, scale.high) - scale.mean - scale.spread * self.gains(rows)
        return {SQUARED_ERROR: (errors**2 * (rows >= 0)).sum(1)}
