"""Events that came after training, ready to extend their users' histories."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from recsys.data.arrays import IntArray, LongArray, pair_keys
from recsys.data.dataset import Events
from recsys.data.details import POSITION
from recsys.data.histories import NO_TIME, Histories
from recsys.data.overlap import already_stored
from recsys.serving.bundle.manifest import Manifest

NEVER = np.iinfo(np.int64).max


def can_count(manifest: Manifest) -> bool:
    """A model of format 1 has its counts built in."""
    return manifest.format >= 2


def event_times(events: Events) -> LongArray:
    return np.full(len(events), NO_TIME) if events.time is None else events.time


def shared_since(events: Events, manifest: Manifest) -> LongArray:
    """When a second user chose each of `item_ids`, or was shown it; or `NEVER`.

    An id that only one user has may be a slip, or private.
    """
    counts, times = events.weight > 0, event_times(events)
    if manifest.serving.tasks.impressions and POSITION in events.details:
        counts |= events.details[POSITION] > 0
    rows = np.flatnonzero(counts)
    rows = rows[np.unique(pair_keys(events.item[rows], events.user[rows]), return_index=True)[1]]
    rows = rows[np.argsort(times[rows], kind="stable")]
    rows = np.delete(rows, np.unique(events.item[rows], return_index=True)[1])
    since = np.full(len(events.item_ids), NEVER)
    np.minimum.at(since, events.item[rows], times[rows])
    return since


@dataclass(frozen=True)
class FreshEvents:
    """Fresh events by user, the neutral ones too."""

    user_ids: pa.Array
    histories: Histories
    """One for each of `user_ids`, and an empty one at the end for everybody else."""

    @classmethod
    def of(cls, events: Events, rows: IntArray) -> Self:
        """`rows` has the catalogue's row for each of `events.item_ids`, or -1 to leave it out."""
        columns = rows[events.item], event_times(events), events.weight
        users = len(events.user_ids) + 1
        every = Histories.pack(users, events.user, *columns, details=events.details)
        return cls(events.user_ids, every.select(every.item >= 0))

    def without(self, stored: Histories) -> Self:
        """Less those that `stored`, a history for each of `user_ids`, has. No time tells which."""
        given = self.histories.without_neutral().take(np.arange(len(stored)))
        kept = np.ones(len(self.histories.item), bool)
        kept[self.histories.weight != 0] = ~already_stored(stored.without_neutral(), given)
        return replace(self, histories=self.histories.select(kept))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {user: place for place, user in enumerate(self.user_ids.to_pylist())}

    def take(self, ids: pa.Array) -> Histories:
        places = [self._places.get(user, len(self.user_ids)) for user in ids.to_pylist()]
        return self.histories.take(np.array(places, np.int64))
