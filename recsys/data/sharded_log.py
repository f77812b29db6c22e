"""The log as training reads it: numbers in place of ids, and one shard in memory at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, IntArray, offsets_of
from recsys.data.details import concatenated
from recsys.data.histories import Histories
from recsys.data.scratch import StoredList
from recsys.data.split import Periods


@dataclass(frozen=True)
class LogShard:
    """The histories of consecutive users, with the period of each event."""

    first: int
    """The first user's row among all users."""
    log: Histories
    period: Periods
    shown: Histories | None = None
    """The same users' impressions, of all periods."""

    @property
    def users(self) -> slice:
        return slice(self.first, self.first + len(self.log))

    def select(self, events: BoolArray) -> Self:
        if events.all():
            return self
        return replace(self, log=self.log.select(events), period=self.period[events])

    def until(self, period: int) -> Self:
        return self.select(self.period <= period)


class ShardedLog(StoredList[LogShard]):
    """Shards that cover all users, in their order."""

    def until(self, period: int) -> Iterator[Histories]:
        return (shard.until(period).log for shard in self)

    def items_met(self, period: int, items: int) -> BoolArray:
        """Whether each item has an event by the end of a period."""
        met = np.zeros(items, bool)
        for shard in self:
            met[shard.log.item[shard.period <= period]] = True
        return met

    def items_shown(self, time: int, items: int) -> BoolArray:
        """Whether each item has an impression by then."""
        met = np.zeros(items, bool)
        for shard in self:
            if shard.shown is None:
                break
            met[shard.shown.item[shard.shown.time <= time]] = True
        return met

    def users_met(self, period: int) -> BoolArray:
        return np.concatenate([log.lengths > 0 for log in self.until(period)])

    def sample(self) -> LogShard:
        """One shard's worth of users, drawn from all shards. The others keep an empty history.

        The users of the first and the last event are among them, so it spans the same time.
        """
        if len(self) == 1:
            return self[0]
        rng, parts, shown = np.random.default_rng(0), [], []
        for shard in self:
            log = shard.log
            chosen = rng.random(len(log)) * len(self) < 1
            if len(log.time):
                chosen[log.owner[[log.time.argmin(), log.time.argmax()]]] = True
            parts.append(shard.select(chosen[log.owner]))
            if shard.shown is not None:
                shown.append(shard.shown.select(chosen[shard.shown.owner]))
        periods = np.concatenate([part.period for part in parts])
        log = joined([part.log for part in parts])
        return LogShard(0, log, periods, joined(shown) if shown else None)


def joined(logs: list[Histories]) -> Histories:
    """The users of all of them, in order."""
    baskets: list[IntArray] = [log.basket for log in logs if log.basket is not None]
    return Histories(
        offsets_of(np.concatenate([log.lengths for log in logs])),
        np.concatenate([log.item for log in logs]),
        np.concatenate([log.time for log in logs]),
        np.concatenate([log.weight for log in logs]),
        np.concatenate(baskets) if baskets else None,
        concatenated([log.details for log in logs], [len(log.item) for log in logs]),
    )
