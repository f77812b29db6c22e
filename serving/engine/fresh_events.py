"""Events that came after training, ready to extend their users' histories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from recsys.data.arrays import IntArray
from recsys.data.dataset import Events
from recsys.data.histories import NO_TIME, Histories


def chosen_item_ids(events: Events) -> pa.Array:
    """Of the items with a positive event."""
    return events.item_ids.take(np.unique(events.item[events.weight > 0]))


@dataclass(frozen=True)
class FreshEvents:
    """Fresh events by user."""

    user_ids: pa.Array
    histories: Histories
    """One for each of `user_ids`, and an empty one at the end for everybody else."""
    unknown: int
    """How many events were ignored because the catalogue does not know their item."""

    @classmethod
    def of(cls, events: Events, rows: IntArray) -> Self:
        """`rows` has the catalogue's row, or -1, for each of `events.item_ids`."""
        time = np.full(len(events), NO_TIME) if events.time is None else events.time
        users = len(events.user_ids) + 1
        every = Histories.pack(users, events.user, rows[events.item], time, events.weight)
        return cls(events.user_ids, every.select(every.item >= 0), int((every.item < 0).sum()))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {user: place for place, user in enumerate(self.user_ids.to_pylist())}

    def take(self, ids: pa.Array) -> Histories:
        places = [self._places.get(user, len(self.user_ids)) for user in ids.to_pylist()]
        return self.histories.take(np.array(places, np.int64))
