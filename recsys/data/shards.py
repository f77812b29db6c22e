"""Cleaned events as Parquet files, each with all the events of a range of user ids.

`docs/scaling.md` describes the format. Only one shard is in memory at a time.
"""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.data.arrays import BoolArray, Indices, IntArray, LongArray, offsets_of
from recsys.data.details import CONTEXT, KIND, POSITION, RATING
from recsys.data.events import Events, concatenate, extend, is_among
from recsys.data.requests import positions_in
from recsys.data.scratch import Block, ScratchFile
from recsys.errors import InputError
from recsys.storage import Location, replacing

FORMAT = 2
"""Format 1 is the same without details."""
INDEX = "shards.json"
SHARD_EVENTS = 4_000_000
"""The most events in a shard, but for those of its last user."""
_IDS = ["user_id", "item_id"]
_PLAIN = [*_IDS, "time", "weight", "basket"]
"""Every other column is a detail."""
_FEW_VALUED = [KIND, RATING, POSITION, f"{CONTEXT}.list.element"]


def shard_bounds(lengths: Indices, most: int | None = None) -> LongArray:
    """For users with so many events: the first user of each shard, and then the number of users.

    There are as few shards as `most` or `SHARD_EVENTS` allows, and they are of about one size.
    """
    offsets = offsets_of(lengths)
    shards = max(1, -(-int(offsets[-1]) // (most or SHARD_EVENTS)))
    firsts = np.unique(np.searchsorted(offsets, np.arange(shards) * offsets[-1] // shards))
    return np.append(firsts[(firsts == 0) | (offsets[firsts] < offsets[-1])], len(lengths))


@dataclass(frozen=True)
class EventShards:
    """Iterating gives each shard's `Events`, with ids of its own, in the order of the users."""

    files: Sequence[Location | Block]

    @classmethod
    def of(cls, parts: Iterable[Events]) -> Self:
        """Temporary shards. There must be a part, and the parts' users must follow each other."""
        scratch = ScratchFile()
        return cls([scratch.put(_encoded(shard)) for part in parts for shard in _cut(part)])

    @classmethod
    def open(cls, folder: Location) -> Self:
        try:
            index = json.loads((folder / INDEX).read_bytes())
            if (found := index["recsys_events"]) in (1, FORMAT):
                return cls([folder / _name(number) for number in range(index["shards"])])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise _damaged(folder / INDEX) from None
        raise InputError(f"{folder} has the newer format {found}. Upgrade recsys.")

    def save(self, folder: Location) -> None:
        """Copy the shards to a new folder. It opens only once all of them are there."""
        folder.mkdir(parents=True, exist_ok=True)
        for number, source in enumerate(self.files):
            _write(folder / _name(number), source.read_bytes())
        index = {"recsys_events": FORMAT, "shards": len(self.files)}
        _write(folder / INDEX, json.dumps(index).encode())

    def __iter__(self) -> Iterator[Events]:
        return map(_read, self.files)

    def load(self) -> Events:
        """All events in memory at once."""
        return concatenate(list(self))

    def has(self, given: Iterable[Events]) -> BoolArray:
        """Which events of these parts are here already, as `is_among` decides it."""
        found = []
        for old, parts in self._paired(given):
            # Without times, it takes many events to tell an overlap from chance.
            together = [concatenate(parts)] if old.time is None else parts
            found += [is_among(part, old) for part in together]
        return np.concatenate(found)

    def extended(self, new: Events) -> Self:
        """Temporary shards that also hold these events, none of which it `has`."""
        return self.of(extend(old, own) for old, (own,) in self._paired([new]))

    def _paired(self, given: Iterable[Events]) -> Iterator[tuple[Events, list[Events]]]:
        """Each shard, and the given events of the users up to its last.

        The parts' users must follow each other.
        """
        parts = iter(given)
        for number, old in enumerate(self, 1):
            own = []
            for part in parts:
                end = len(part) if number == len(self.files) else _end_of_users(old, part)
                own.append(part.take(slice(end)))
                if end < len(part):
                    parts = chain(iter([part.take(slice(end, None))]), parts)
                    break
            yield old, own or [Events.empty(old.time is not None)]


def _end_of_users(shard: Events, events: Events) -> int:
    """How many of the events are of users up to the shard's last."""
    if not len(shard):
        return 0
    last = shard.user_ids[-1].as_py()
    users = bisect_left(events.user_ids, True, key=lambda user: user.as_py() > last)
    return int(np.searchsorted(events.user, users))


def erase_users(folder: Location, user_ids: pa.Array) -> int:
    """Remove these users' events in place, and say how many there were.

    Each file is replaced in one step, so a call that was cut short can be repeated.
    """
    erased = 0
    for number, shard in enumerate(EventShards.open(folder)):
        kept = (positions_in(user_ids, shard.user_ids) < 0)[shard.user]
        if not kept.all():
            _write(folder / _name(number), _encoded(shard.take(kept)))
            erased += int((~kept).sum())
    return erased


def _name(number: int) -> str:
    return f"part-{number:05}.parquet"


def _write(path: Location, content: bytes | pa.Buffer) -> None:
    with replacing(path) as file:
        file.write(content)


def _cut(events: Events) -> Iterator[Events]:
    """A part that `shard_bounds` has made stays whole, also if its last user overfills it."""
    lengths = np.bincount(events.user)
    if lengths[:-1].sum() < SHARD_EVENTS:
        return iter([events.take(slice(None))])
    starts = np.searchsorted(events.user, shard_bounds(lengths))
    return (events.take(slice(*rows)) for rows in pairwise(starts))


def _encoded(events: Events) -> pa.Buffer:
    columns = {
        "user_id": pa.DictionaryArray.from_arrays(events.user, events.user_ids),
        "item_id": pa.DictionaryArray.from_arrays(events.item, events.item_ids),
        "time": None if events.time is None else pa.array(events.time, pa.timestamp("us", "UTC")),
        "weight": events.weight,
        "basket": None if events.basket is None else events.basket,
        **{name: _as_column(values) for name, values in events.details.items()},
    }
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table({name: column for name, column in columns.items() if column is not None}),
        sink,
        row_group_size=2**26,
        use_dictionary=[*_IDS, "weight", *_FEW_VALUED],
        dictionary_pagesize_limit=2**30,
        write_statistics=False,
        write_page_checksum=True,
    )
    return sink.getvalue()


def _read(file: Location | Block) -> Events:
    try:
        content = pa.BufferReader(file.read_bytes())
        parquet = pq.ParquetFile(content, read_dictionary=_IDS, page_checksum_verification=True)
    except (FileNotFoundError, pa.ArrowException):
        raise _damaged(file) from None
    try:
        table = parquet.read(use_threads=False)
    except (OSError, pa.ArrowException):
        raise _damaged(file) from None
    (user_ids, user), (item_ids, item) = (_sorted_ids(table[name]) for name in _IDS)
    time = table["time"].cast(pa.int64()).to_numpy() if "time" in table.column_names else None
    basket = table["basket"].to_numpy() if "basket" in table.column_names else None
    details = {name: _as_array(table[name]) for name in table.column_names if name not in _PLAIN}
    weight = table["weight"].to_numpy()
    return Events(user_ids, item_ids, user, item, time, weight, {}, (), basket, details)


def _as_column(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return pc.list_flatten(column).to_numpy().reshape(len(column), column.type.list_size)
    return column.to_numpy()


def _sorted_ids(column: pa.ChunkedArray) -> tuple[pa.Array, IntArray]:
    """Parquet does not promise to keep a dictionary's order, though it usually does."""
    coded = column.combine_chunks()
    ids, codes = coded.dictionary, coded.indices.to_numpy()
    if pc.any(pc.less(ids[1:], ids[:-1])).as_py():
        return ids.sort(), positions_in(ids.sort(), ids)[codes]
    return ids, codes


def _damaged(file: object) -> InputError:
    return InputError(f"{file} is missing or damaged. Copy the run again, or train a new one.")
