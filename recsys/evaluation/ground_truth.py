"""What users went on to choose, against which their lists are measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray, LongArray, find, pair_keys
from recsys.data.histories import Histories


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
