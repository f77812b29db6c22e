"""What one pass over a log's shards tells about all of it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import LongArray
from recsys.data.details import POSITION
from recsys.data.events import Events
from recsys.data.histories import Histories
from recsys.data.impressions import impressions_of
from recsys.data.requests import positions_in
from recsys.data.scratch import ScratchFile, StoredArrays


@dataclass(frozen=True)
class EventTotals:
    user_ids: pa.Array
    item_ids: pa.Array
    lengths: LongArray
    """How many events each user has."""
    span: tuple[int, int] | None
    """The first and the last time."""
    times_vary: bool
    """Whether any user has events at two different times."""
    successes: int
    dislikes: int
    impressions: int
    digest: str
    """A hash of the events, whatever form their file had and however they are sharded."""

    def __len__(self) -> int:
        return int(self.lengths.sum())

    @classmethod
    def of(cls, shards: Iterable[Events]) -> Self:
        scratch, stored, lengths, ends = ScratchFile(), [], [], []
        users: list[pa.Array] = []
        details: dict[str, Any] = defaultdict(hashlib.sha256)
        impressions = 0
        items, times_vary, successes, dislikes = pa.array([], pa.string()), False, 0, 0
        for events in shards:
            # An item keeps its place as others join, so that the codes so far stay right.
            items = pc.unique(pa.concat_arrays([items, events.item_ids]))
            stored.append(arrays := StoredArrays(scratch))
            arrays["user"] = events.user + sum(len(ids) for ids in users)
            arrays["item"] = positions_in(items, events.item_ids)[events.item]
            arrays["weight"] = events.weight
            users.append(events.user_ids)
            lengths.append(np.bincount(events.user))
            successes += int((events.weight > 0).sum())
            dislikes += int((events.weight < 0).sum())
            if POSITION in events.details and events.time is not None:
                columns = events.item, events.time, events.weight, None, events.details
                log = Histories.pack(len(events.user_ids), events.user, *columns)
                impressions += len(impressions_of(log).item)
            for name, values in events.details.items():
                details[name].update(np.ascontiguousarray(values).ravel().data)
            if events.time is not None and len(events):
                arrays["time"] = events.time
                ends += [int(events.time.min()), int(events.time.max())]
                times_vary |= bool(np.diff(events.time)[np.diff(events.user) == 0].any())
        user_ids, span = pa.concat_arrays(users), (min(ends), max(ends)) if ends else None
        digest = _digest(user_ids, items, stored, details)
        counts, feedback = np.concatenate(lengths), (successes, dislikes, impressions)
        return cls(user_ids, items.sort(), counts, span, times_vary, *feedback, digest)


def _digest(
    user_ids: pa.Array, items: pa.Array, shards: list[StoredArrays], details: dict[str, Any]
) -> str:
    state, item_ids = hashlib.sha256(b"events 1"), items.sort()
    for ids in (user_ids, item_ids):
        hash_column(state, ids)
    places = positions_in(item_ids, items)
    for name in ("user", "item", "time", "weight"):
        for numbers in (arrays[name] for arrays in shards if name in arrays):
            state.update((places[numbers] if name == "item" else numbers).data)
    for name in sorted(details):
        state.update(name.encode() + details[name].digest())
    return state.hexdigest()


def hash_column(state: Any, column: pa.Array) -> None:
    """Hashes values and not buffers, whose padding and slicing may differ."""
    valid = column.is_valid().to_numpy(zero_copy_only=False)
    state.update(len(column).to_bytes(8, "little") + valid.tobytes())
    column = column.drop_null()
    if pa.types.is_list(column.type):
        state.update(pc.list_value_length(column).to_numpy().tobytes())
        hash_column(state, column.flatten())
    elif column.type == pa.string():
        state.update(pc.binary_length(column).to_numpy().tobytes())
        whole = pa.ListArray.from_arrays([0, len(column)], column)
        state.update(pc.binary_join(whole, "")[0].as_buffer())
    else:
        state.update(column.to_numpy(zero_copy_only=False).tobytes())
