"""How often each item was shown and then chosen, as that stood at any minute."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.data.arrays import FloatArray, Indices, LongArray, pair_keys, run_starts
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import clicks
from recsys.data.tasks import Impressions

MINUTE = 60_000_000
HALF_LIVES = {"minutes": 10, "hour": 60, "hours": 360, "days": 2880, "months": 86_400}
"""In minutes: from the rise of a headline to the life of a product."""
WIDTH = 2 * len(HALF_LIVES) + 1
FADING = np.tile(-np.log(2) / np.array(list(HALF_LIVES.values()), np.float32), 2).astype(np.float32)
"""The logarithm of what is left of each sum after a minute."""


@dataclass(frozen=True)
class Exposure:
    """An entry for each item and minute in which it was shown or chosen, with its sums until then.

    An entry is dated by the minute's end, so one that a request can see holds no later event.
    """

    keys: LongArray
    """Sorted pairs of a row and a minute. The first, of row -1 and with zeros, stands for none."""
    sums: FloatArray
    """`[entries, WIDTH]`: for each half-life the impressions, each by its attention; then likewise
    their clicks; and last the minutes since the item's first entry."""
    start: int = 0
    """The minute from which there are all entries. Before it, an item has only its last."""
    now: int = 0
    """The minute of a request without a time."""

    @classmethod
    def empty(cls) -> Self:
        return cls(pair_keys(np.array([-1]), np.array([0])), np.zeros((1, WIDTH), np.float32))

    @classmethod
    def stored(cls, keys: LongArray, sums: FloatArray) -> Self:
        """From the arrays of `latest`."""
        end = int(_minutes(keys).max(initial=0))
        return cls(keys, sums, end, end)

    def with_events(self, shown: Histories, log: Histories, facts: Impressions) -> Self:
        """Also with later impressions, and with the same users' events that answer them."""
        _, chosen = clicks(shown, log, facts.click_delay)
        rows = np.append(shown.item, log.item[chosen])
        times = np.append(shown.time, log.time[chosen])
        keys, entry = np.unique(pair_keys(rows, _minute(times) + 1), return_inverse=True)
        seen = np.bincount(entry[: len(shown.item)], shown.weight, len(keys))
        clicked = np.bincount(entry[len(shown.item) :], minlength=len(keys))
        added = np.repeat(np.stack([seen, clicked], 1), len(HALF_LIVES), 1).astype(np.float32)
        return self._added(keys, np.pad(added, [(0, 0), (0, 1)]))

    def __add__(self, other: Self) -> Self:
        """Each item's latest sums, over two separate sets of users."""
        latest = other.latest()
        return self._added(latest.keys, latest.sums).latest()

    def latest(self) -> Self:
        """Each item's last entry, which is all that later minutes need."""
        last = run_starts(self.keys[::-1] >> 32)[::-1]
        return self.stored(self.keys[last], self.sums[last])

    def at(self, time: int) -> Self:
        """For requests that have no time of their own, and come just after this one."""
        return replace(self, now=max(self.start, int(_minute(np.array(time)))))

    def minutes(self, times: LongArray) -> LongArray:
        """The last minute whose entries a request at each of these times sees."""
        return np.where(times == NO_TIME, self.now, np.maximum(_minute(times), self.start))

    def click_rates(self, items: int, usual: float) -> FloatArray:
        """The logarithm of each item's lasting click rate over the `usual` one."""
        latest, rates = self.latest(), np.zeros(items, np.float32)
        seen, clicked = latest.sums[1:, len(HALF_LIVES) - 1], latest.sums[1:, -2]
        rates[latest.keys[1:] >> 32] = np.log((clicked + 1) / (seen * usual + 1))
        return rates

    def _added(self, keys: LongArray, added: FloatArray) -> Self:
        """`added` has what came at each key, and not the sums until then."""
        base = self.latest()
        keys, sums = np.append(base.keys, keys), np.vstack([base.sums, added])
        order = np.argsort(keys, kind="stable")
        keys, sums = keys[order], sums[order]
        minutes, starts = _minutes(keys), run_starts(keys >> 32)
        place = np.arange(len(keys)) - np.flatnonzero(starts)[np.cumsum(starts) - 1]
        # A prefix sum by doubling. Each result depends on its item's earlier entries alone.
        for back in 2 ** np.arange(int(place.max(initial=0)).bit_length()):
            later: Indices = np.flatnonzero(place >= back)
            passed = (minutes[later] - minutes[later - back]).astype(np.float32)
            before = sums[later - back]
            sums[later, :-1] += before[:, :-1] * np.exp(passed[:, None] * FADING)
            sums[later, -1] = np.maximum(sums[later, -1], before[:, -1] + passed)
        return type(self)(keys, sums, base.start, int(minutes.max(initial=0)))


def _minute(times: LongArray) -> LongArray:
    return (times // MINUTE).clip(0, 2**31)


def _minutes(keys: LongArray) -> LongArray:
    return keys & (2**32 - 1)
