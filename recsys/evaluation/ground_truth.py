"""What users went on to choose, against which their lists are measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray, LongArray, find, pair_keys
from recsys.data.histories import Histories
from recsys.data.periods import SplitDataset
from recsys.data.requests import Requests


@dataclass(frozen=True)
class GroundTruth:
    """Each user's relevant items, sorted by row, with their gains as the weights."""

    relevant: Histories

    @classmethod
    def of(cls, later: Histories, before: Histories, repeats: bool) -> Self:
        """Positive events that were not taken back. Seen items count only where people repeat."""
        later = later.without_neutral()
        keys = later.keys()
        wanted = later.weight > 0
        regretted = keys[later.last_of_each_item() & (later.weight < 0)]
        wanted &= ~find(np.sort(regretted), keys)[1]
        if not repeats:
            wanted &= ~find(np.sort(before.keys()), keys)[1]
        chosen = later.select(wanted)
        chosen = chosen.select(np.lexsort((chosen.weight, chosen.keys())))
        return cls(chosen.select(chosen.last_of_each_item()))

    def __len__(self) -> int:
        return len(self.relevant)

    @cached_property
    def keys(self) -> LongArray:
        return self.relevant.keys()

    def take(self, users: Indices) -> Self:
        return type(self)(self.relevant.take(users))

    def only(self, entries: BoolArray) -> Self:
        return type(self)(self.relevant.select(entries))

    def gains(self, rows: IntArray) -> FloatArray:
        """The gain of each of `rows` `[users, n]`; 0 for an item that is not relevant."""
        places, found = find(self.keys, pair_keys(np.arange(len(self))[:, None], rows))
        return np.append(self.relevant.weight, np.float32(0))[np.where(found, places, -1)]

    def ideal(self, k: int) -> np.ndarray:
        """Each user's highest possible DCG."""
        relevant = self.relevant
        best_last = relevant.select(np.lexsort((relevant.weight, relevant.owner)))
        place = best_last.later_events()
        worth = np.where(place < k, best_last.weight / np.log2(place + 2.0), 0)
        return np.bincount(best_last.owner, worth, len(self))


@dataclass(frozen=True)
class Holdout:
    """Users as they stood before a window, and what they chose in it."""

    requests: Requests
    truth: GroundTruth

    @classmethod
    def of(cls, data: SplitDataset, period: int) -> Self:
        """The users who were active in that period, as they stood before it."""
        later = data.log.select(data.split.period == period)
        users = np.flatnonzero(later.lengths)
        requests = data.requests(users, period - 1)
        truth = GroundTruth.of(later.take(users), requests.histories, data.repeats)
        return cls(requests, truth).sample(data.config.split.max_users, data.config.seed)

    def __len__(self) -> int:
        return len(self.requests)

    def take(self, users: Indices) -> Self:
        return type(self)(self.requests.take(users), self.truth.take(users))

    def only_new(self) -> Self:
        """Only the relevant items that are new to their user, and the users who have any."""
        truth = self.truth.only(~find(np.sort(self.requests.histories.keys()), self.truth.keys)[1])
        return type(self)(self.requests, truth).take(np.flatnonzero(truth.relevant.lengths))

    def sample(self, most: int, seed: int) -> Self:
        return self.take(self.sampled_users(most, seed))

    def sampled_users(self, most: int, seed: int) -> Indices:
        """At most `most` of the users who are known and have a relevant item, in a random order."""
        known = (self.requests.histories.lengths > 0) | self.requests.has_features
        users = np.flatnonzero(known & (self.truth.relevant.lengths > 0))
        return np.random.default_rng(seed).permutation(users)[:most]
