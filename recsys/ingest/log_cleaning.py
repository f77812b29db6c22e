"""From a log's parsed batches to shards: rows are filtered, dealt out by user and then sorted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, LongArray, offsets_of
from recsys.data.events import Events, concatenate
from recsys.data.scratch import ScratchFile, StoredArrays, StoredColumn
from recsys.data.shards import EventShards, shard_bounds
from recsys.ingest import rejections as why
from recsys.ingest.context import context_sources
from recsys.ingest.details import DETAIL_ROLES, read_details
from recsys.ingest.events import (
    ParsedLog,
    filter_events,
    some_times,
    sort_events,
    why_repeated,
)
from recsys.ingest.infer.roles import Roles
from recsys.ingest.log_parsing import ParsedBatches
from recsys.ingest.rejections import RowFilter, check_broken
from recsys.ingest.stray_times import ordinary_range, thinned
from recsys.io.parse.text import DictColumn, encode
from recsys.io.parse.times import iso_time
from recsys.io.table import LeftOut, Origin
from recsys.schema import Schema


class CleanedLog:
    """The shards, the rows left out, and the way back from an event to the cells of its row."""

    def __init__(
        self,
        parsed: ParsedBatches,
        ids: dict[str, DictColumn],
        schema: Schema,
        roles: Roles,
        shard_events: int | None = None,
    ) -> None:
        """`ids` give the cleaned id for each spelling of a user and of an item."""
        self.table, self._parsed = parsed.table, parsed
        self._ids = {role: column.sorted() for role, column in ids.items()}
        self.left_out: list[LeftOut] = list(self.table.head.left_out)
        self._filter(schema)
        if "time" in roles:
            self._drop_misdated(schema)
        self._bounds, self._shares = self._deal(shard_events)
        self.event_count = 0
        self.rows: list[StoredArrays] = []
        """For each shard, the row of each event: `in_shard` and `in_log`."""
        self.shards = EventShards.of(self._sorted(schema, roles))

    def cells(self, name: str) -> Iterator[tuple[Events, DictColumn]]:
        """Each shard, with a column's cell for each of its events."""
        for events, column, rows in zip(self.shards, self._dealt(name), self.rows, strict=True):
            yield events, encode(column).take(rows["in_shard"]).sorted()

    def sample(self) -> tuple[Events, LongArray]:
        """As many events as one shard has, of users from all shards, and their rows in the log."""
        parts, rows = [], []
        for events, own in zip(self.shards, self.rows, strict=True):
            chosen = events.user % len(self.rows) == 0
            parts.append(events.take(chosen))
            rows.append(own["in_log"][chosen])
        return concatenate(parts), np.concatenate(rows)

    def _batches(self) -> Iterator[tuple[range, StoredArrays]]:
        return zip(self.table.batches, self._parsed.arrays, strict=True)

    def _filter(self, schema: Schema) -> None:
        for batch, arrays in self._batches():
            users, items = (ids.at(arrays[role]) for role, ids in self._ids.items())
            log = ParsedLog(users, items, arrays.get("time"), self._parsed.signals(arrays), None)
            row_filter = RowFilter(self.table.read(batch))
            arrays["weight"] = filter_events(log, schema, row_filter)
            arrays["user"], arrays["item"] = users.codes, items.codes
            arrays["kept"] = row_filter.kept
            self.left_out += row_filter.left_out
        check_broken(self.table.head.name, self.left_out, self.table.rows_read, schema.max_broken)

    def _drop_misdated(self, schema: Schema) -> None:
        self._drop_strays(with_neutral=True)
        # Neutral events can fill a gap, but the models do not see them.
        if not all(arrays["weight"].all() for arrays in self._parsed.arrays):
            self._drop_strays(with_neutral=False)

    def _drop_strays(self, *, with_neutral: bool) -> None:
        """Leave out the rows far from the others. A late return still counts, at the log's end."""

        def judged(arrays: StoredArrays) -> BoolArray:
            return arrays["kept"] & (with_neutral or arrays["weight"] != 0)

        some = [thinned(a["time"][judged(a)], len(self.table)) for a in self._parsed.arrays]
        if not len(times := np.concatenate(some)):
            return
        first, last = ordinary_range(times)
        if (first, last) == (times.min(), times.max()):
            return
        strays, moved = [], 0
        for batch, arrays in self._batches():
            times = arrays["time"]
            stray = judged(arrays) & ((times < first) | (times > last))
            returns = stray & (times > last) & (arrays["weight"] < 0)
            self.left_out += self.table.read(batch).locate(stray & ~returns, why.STRAY)
            arrays["kept"] = arrays["kept"] & ~(stray & ~returns)
            arrays["time"] = np.where(returns, last, times)
            strays.append(times[stray])
            moved += int(returns.sum())
        times = np.concatenate(strays)
        self.table.head.notices.append(
            f"{len(times):,} rows are dated {some_times(times)}, far from the rest of the "
            f"log ({iso_time(first)} to {iso_time(last)}), and are left out."
            + (f" The {moved:,} negative ones count, at its end." if moved else "")
        )

    def _deal(self, shard_events: int | None) -> tuple[LongArray, list[LongArray]]:
        """The first user of each shard, and where each batch's `dealt` rows pass to the next."""
        lengths = np.zeros(len(self._ids["user"].values), np.int64)
        for arrays in self._parsed.arrays:
            np.add.at(lengths, arrays["user"][arrays["kept"]], 1)
        bounds, shares = shard_bounds(lengths, shard_events), []
        shard_of = np.repeat(np.arange(len(bounds) - 1, dtype=np.uint16), np.diff(bounds))
        for arrays in self._parsed.arrays:
            rows = np.flatnonzero(arrays["kept"]).astype(np.int32)
            shard = shard_of[arrays["user"][rows]]
            arrays["dealt"] = rows[np.argsort(shard, kind="stable")]
            shares.append(offsets_of(np.bincount(shard, minlength=len(bounds) - 1)))
        return bounds, shares

    def _dealt(self, name: str) -> Iterator[pa.ChunkedArray]:
        return self._by_shard(self.table.column(batch, name) for batch in self.table.batches)

    def _by_shard(self, batches: Iterable[pa.Array | pa.ChunkedArray]) -> Iterator[pa.ChunkedArray]:
        """Regroup a column of the log: each shard's kept rows, in the order of the log."""
        scratch, stored = ScratchFile(), list[list[StoredColumn]]()
        for column, arrays, share in zip(batches, self._parsed.arrays, self._shares, strict=True):
            rows = arrays["dealt"]
            stored.append([scratch.put_column(column.take(rows[a:b])) for a, b in pairwise(share)])
        joined = (
            StoredColumn(pieces[0].type, [block for piece in pieces for block in piece.blocks])
            for pieces in zip(*stored, strict=True)
        )
        return map(StoredColumn.read, joined)

    def _sorted(self, schema: Schema, roles: Roles) -> Iterator[Events]:
        table, parsed, scratch, repeats = self.table, self._parsed, ScratchFile(), []
        names = ("user", "item", "time", "name", "value", "status", "weight")
        columns = {
            name: self._by_shard(pa.array(arrays[name]) for arrays in parsed.arrays)
            for name in names
            if name in parsed.arrays[0]
        }
        spans = map(table.rows_of, table.batches)
        columns["row"] = self._by_shard(pa.array(np.arange(r.start, r.stop)) for r in spans)
        basket = roles.get("basket")
        read = [roles[role] for role in ("basket", *DETAIL_ROLES) if role in roles]
        written = {name: self._dealt(name) for name in read + context_sources(schema, table.types)}
        for first, last in pairwise(self._bounds):
            arrays = {name: next(column).to_numpy() for name, column in columns.items()}
            own_rows = replace(
                table.head,
                columns={name: next(column) for name, column in written.items()},
                origins=[Origin(table.head.name, arrays["row"])],
            )
            signals = parsed.signals(arrays)
            log = ParsedLog(
                DictColumn(self._ids["user"].values[first:last], arrays["user"] - int(first)),
                DictColumn(self._ids["item"].values, arrays["item"]),
                arrays.get("time"),
                signals,
                encode(own_rows.columns[basket]) if basket else None,
                read_details(own_rows, roles, signals, schema, parsed.numbers),
            )
            del own_rows, signals
            events, rows, *repeated = sort_events(log, arrays["weight"])
            repeats.append([arrays["row"][each] for each in repeated])
            self.event_count += len(events)
            self.rows.append(own := StoredArrays(scratch))
            own["in_shard"], own["in_log"] = rows, arrays["row"][rows]
            del arrays, log, rows
            yield events
        again, tied = (np.sort(np.concatenate(each)) for each in zip(*repeats, strict=True))
        cells = (table.take(name, tied) for name in table.types)
        for reason, lines in why_repeated(again, tied, cells).items():
            self.left_out += table.locate(lines, reason)
