"""The bundle's users and their histories: one Parquet file, sorted by id and read in parts."""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.data.arrays import BoolArray
from recsys.data.details import CONTEXT, KIND, RATING
from recsys.data.histories import Histories
from recsys.data.impressions import KEPT_IMPRESSIONS
from recsys.data.requests import RawFeatures, Requests
from recsys.errors import InputError
from recsys.resources import memory_budget
from recsys.schema import Feature
from recsys.serving.bundle.forgotten import Forgotten

GROUP_USERS = 16_384
CACHE_BYTES = 512 * 2**20
FEATURE, DETAIL, SHOWN = "feature:", "detail:", "shown:"
KEPT_DETAILS = KIND, RATING, CONTEXT


def write_users(
    path: Path,
    features: pa.Table,
    shards: Iterable[Histories],
    has_features: BoolArray,
    forgotten: Forgotten,
    shown: Iterable[Histories] = (),
) -> None:
    """`features` has a row for each history of each shard, sorted by its first column, the id."""
    with ExitStack() as stack:
        writer, first = None, 0
        for histories, impressions in zip_longest(shards, shown):
            if not len(histories):
                continue
            rows = slice(first, first + len(histories))
            table, first = _user_table(features[rows], histories, has_features[rows]), rows.stop
            if impressions is not None:
                for name, column in _event_columns(
                    impressions.latest(KEPT_IMPRESSIONS), ()
                ).items():
                    table = table.append_column(SHOWN + name, column)
            writer = writer or stack.enter_context(
                pq.ParquetWriter(path, table.schema, use_dictionary=False)
            )
            writer.write_table(table, GROUP_USERS)
        if writer and forgotten:
            writer.add_key_value_metadata(forgotten.metadata)


def _user_table(features: pa.Table, histories: Histories, has_features: BoolArray) -> pa.Table:
    columns = {"user_id": features.column(0), "described": has_features}
    columns |= _event_columns(histories, [n for n in KEPT_DETAILS if n in histories.details])
    columns |= {FEATURE + name: features[name] for name in features.column_names[1:]}
    return pa.table(columns)


def _event_columns(log: Histories, details: Sequence[str]) -> dict[str, pa.Array]:
    """A list for each user. That of a detail with several columns has them event by event."""
    events: dict[str, np.ndarray] = {"items": log.item, "times": log.time, "weights": log.weight}
    events |= {DETAIL + name: log.details[name] for name in details}
    return {
        name: pa.LargeListArray.from_arrays(log.offsets * math.prod(v.shape[1:]), v.ravel())
        for name, v in events.items()
    }


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _histories(table: pa.Table, prefix: str = "") -> Histories:
    """Of a table that `take` has made: its lists start at 0, and a null one has no values."""
    lists = [_whole(table[prefix + name]) for name in ("items", "times", "weights")]
    offsets, names = lists[0].offsets.to_numpy(), table.column_names
    details = {
        name: _whole(table[prefix + DETAIL + name]).values.to_numpy()
        for name in KEPT_DETAILS
        if prefix + DETAIL + name in names and offsets[-1]
    }
    if CONTEXT in details:
        details[CONTEXT] = details[CONTEXT].reshape(offsets[-1], -1)
    items, times, weights = (column.values.to_numpy() for column in lists)
    return Histories(offsets, items, times, weights, details=details)


def read_features(path: Path) -> tuple[pa.Table, BoolArray]:
    """The `features` and `has_features` that were written."""
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if name.startswith(FEATURE)]
        table = file.read(["user_id", *names, "described"])
    features = table.select(["user_id", *names]).replace_schema_metadata()
    plain = ["user_id", *(name.removeprefix(FEATURE) for name in names)]
    return features.rename_columns(plain), table["described"].to_numpy()


class UserFile:
    """Finds users without holding all of them in memory. Safe to share between threads."""

    def __init__(self, path: Path, features: Sequence[Feature]) -> None:
        # The file stays open, so a bundle that is replaced on disk goes on serving.
        self._path, self._handle = path, pa.OSFile(str(path))
        self._file, self._opened = pq.ParquetFile(self._handle), self._stamp()
        self._features, self.forgotten = features, Forgotten.stored_in(self._file)
        self._lock = threading.Lock()
        self._cache: OrderedDict[int, tuple[np.ndarray, pa.RecordBatch]] = OrderedDict()
        self.cache_bytes = memory_budget(CACHE_BYTES, 1 / 8)
        """A job that asks for users in sorted order can set this to 0."""
        self.first_ids = np.array(list(map(self._first, range(self._file.num_row_groups))), object)
        """Of each row group."""
        self._nobody = self._file.schema_arrow.empty_table()

    def __len__(self) -> int:
        return int(self._file.metadata.num_rows)

    def ids(self) -> Iterator[pa.Array]:
        """All ids in sorted order, in parts."""
        for group in range(self._file.num_row_groups):
            with self._lock:
                part = self._read(group, ["user_id"])
            yield part["user_id"].combine_chunks()

    def lookup(self, ids: pa.Array) -> tuple[Requests, BoolArray]:
        """A query for each id, and whether it is known. An unknown user has an empty history."""
        wanted = ids.to_numpy(zero_copy_only=False)
        groups = np.searchsorted(self.first_ids, wanted, side="right") - 1
        places = np.full(len(ids), -1)
        parts, taken = [], 0
        for group in sorted(set(groups.tolist()) - {-1}):
            held, table = self._group(group)
            asking = np.flatnonzero(groups == group)
            rows = np.minimum(np.searchsorted(held, wanted[asking]), len(held) - 1)
            found = held[rows] == wanted[asking]
            parts.append(table.take(rows[found]))
            places[asking[found]] = taken + np.arange(found.sum())
            taken += int(found.sum())
        known = places >= 0
        table = pa.Table.from_batches(parts) if parts else self._nobody
        if (places != np.arange(len(places))).any():
            table = table.take(pa.array(places, mask=~known))
        return self._requests(table), known

    def _first(self, group: int) -> str:
        """Parquet's statistics spare reading the ids. It keeps none of very long ones."""
        known = self._file.metadata.row_group(group).column(0).statistics
        if known is not None and known.has_min_max:
            return str(known.min)
        return str(self._read(group, ["user_id"])["user_id"][0].as_py())

    def _group(self, group: int) -> tuple[np.ndarray, pa.RecordBatch]:
        with self._lock:
            if group not in self._cache:
                held = sum(table.nbytes for _, table in self._cache.values())
                while self._cache and held > self.cache_bytes:
                    held -= self._cache.popitem(last=False)[1][1].nbytes
                table = self._read(group).combine_chunks().to_batches()[0]
                self._cache[group] = table["user_id"].to_numpy(zero_copy_only=False), table
            self._cache.move_to_end(group)
            return self._cache[group]

    def _read(self, group: int, columns: list[str] | None = None) -> pa.Table:
        try:
            return self._file.read_row_group(group, columns, use_threads=False)
        finally:
            if self._stamp() != self._opened:
                raise InputError(
                    f"{self._path} changed while it was in use. Run the command again, and "
                    "replace a bundle by `recsys publish` or a rename, not by copying over it."
                )

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._handle.fileno())
        return status.st_size, status.st_mtime_ns

    def _requests(self, table: pa.Table) -> Requests:
        shown = _histories(table, SHOWN) if SHOWN + "items" in table.column_names else None
        names = [feature.name for feature in self._features]
        features = table.select([FEATURE + name for name in names])
        raw = RawFeatures.of(features.rename_columns(names) if names else table, self._features)
        has_features = table["described"].fill_null(False).to_numpy()
        return Requests(_histories(table), raw, has_features, shown=shown)
