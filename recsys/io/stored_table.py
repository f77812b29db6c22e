"""A table that waits on the disk, part by part and column by column, until some of it is needed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from recsys.data.arrays import Indices, offsets_of
from recsys.data.scratch import ScratchFile
from recsys.io.files import OpenInput
from recsys.io.table import LeftOut, Origin, RawTable, match_columns, stack_column

SAMPLE_BYTES = 64 * 2**20  # About a million rows, whose roles are inferred within a second or two.
BATCH_ROWS = 2_000_000  # Their parsed arrays take some hundred MB.
OVERLAP_ROWS = 10_000
"""How far beyond a batch `rewrite` looks, for a record whose rows lie on both sides of its edge."""


class _Part(NamedTuple):
    table: RawTable  # Its columns, and its origin's lines, are `StoredColumn`s.
    rows: int
    rows_read: int


class StoredTable:
    """What `load` would give, without holding it. A batch is a range of its parts.

    `head` has no rows: it holds the name, the broken lines and the notices, which every table
    that is read from here shares.
    """

    def __init__(self, source: OpenInput, batch_rows: int | None = None) -> None:
        self._scratch = ScratchFile()
        name, parts = source[0], [self._stored(table) for table in source[1]]
        self._parts = [part for part in parts if part.rows_read] or parts[:1]
        self.head, self.types = match_columns(name, [part.table for part in self._parts])
        self.rows_read = sum(part.rows_read for part in self._parts)
        self._starts = offsets_of(np.array([part.rows for part in self._parts]))
        batch_of = self._starts[:-1] // (batch_rows or BATCH_ROWS)
        firsts = np.unique(batch_of, return_index=True)[1].tolist()
        self.batches = list(map(range, firsts, [*firsts[1:], len(self._parts)]))

    def _stored(self, table: RawTable) -> _Part:
        put = self._scratch.put_column
        columns = {name: put(column) for name, column in table.columns.items()}
        origins = [Origin(file, cast(Any, put(pa.array(lines)))) for file, lines in table.origins]
        return _Part(replace(table, columns=columns, origins=origins), len(table), table.rows_read)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def rows_of(self, batch: range) -> range:
        return range(self._starts[batch.start], self._starts[batch.stop])

    def column(self, batch: range, name: str) -> pa.ChunkedArray:
        parts = self._parts[batch.start : batch.stop]
        stored = [part.table.columns.get(name) for part in parts]
        columns = [None if each is None else each.read() for each in stored]
        return stack_column(columns, [part.rows for part in parts], self.types[name])

    def read(self, batch: range, names: Iterable[str] = ()) -> RawTable:
        columns = {name: self.column(batch, name) for name in names}
        return replace(self.head, columns=columns, origins=self._origins(batch), left_out=[])

    def sample(self, names: Iterable[str]) -> RawTable:
        """All rows if the table is small, and else a run of rows from each part.

        Runs keep an order's lines together. The first and the last row are always among them.
        """
        size = sum(c.nbytes for part in self._parts for c in part.table.columns.values())
        if size <= SAMPLE_BYTES:
            return self.read(range(len(self._parts)), names)
        lengths = np.diff(self._starts)
        runs = np.ceil(lengths * SAMPLE_BYTES / size).astype(np.int64)
        firsts = self._starts[:-1] + (np.linspace(0, 1, len(runs)) * (lengths - runs)).astype(int)
        rows = np.concatenate([np.arange(a, a + n) for a, n in zip(firsts, runs, strict=True)])
        columns = {name: self.take(name, rows) for name in names}
        origins = [origin for each in self._by_part(rows) for origin in self._origins(*each)]
        return replace(self.head, columns=columns, origins=origins, left_out=[])

    def take(self, name: str, rows: Indices) -> pa.ChunkedArray:
        """These cells of a column. The rows must be in rising order."""
        taken = [self.column(part, name).take(own) for part, own in self._by_part(rows)]
        return pa.chunked_array([c for each in taken for c in each.chunks], self.types[name])

    def locate(self, rows: Indices, reason: str) -> list[LeftOut]:
        """The files and lines of these rows, which must be in rising order."""
        return [LeftOut(*o, reason) for each in self._by_part(rows) for o in self._origins(*each)]

    def rename(self, names: Iterable[str]) -> None:
        new = dict(zip(self.types, names, strict=True))
        self.types = {new[name]: kind for name, kind in self.types.items()}
        for part in self._parts:
            part.table.columns = {new[name]: cells for name, cells in part.table.columns.items()}

    def rewrite(self, names: Iterable[str], change: Callable[[RawTable], RawTable]) -> None:
        """Replace these columns by what `change` makes of them, which must keep the rows."""
        names, changed = list(names), []
        for batch in self.batches:
            rows = self.rows_of(batch)
            first = np.searchsorted(self._starts[1:], rows.start - OVERLAP_ROWS)
            last = np.searchsorted(self._starts[:-1], rows.stop + OVERLAP_ROWS, "right")
            columns = change(self.read(range(first, last), names)).columns
            for number in batch:
                start, stop = self._starts[number : number + 2] - self._starts[first]
                changed.append(
                    {n: self._scratch.put_column(c[start:stop]) for n, c in columns.items()}
                )
        for part, stored in zip(self._parts, changed, strict=True):
            part.table.columns = part.table.without(*names).columns | stored
        dropped, types = set(names) - set(columns), {n: c.type for n, c in columns.items()}
        self.types = {n: types.get(n, kind) for n, kind in self.types.items() if n not in dropped}

    def _by_part(self, rows: Indices) -> Iterator[tuple[range, Indices]]:
        for number, own in enumerate(np.split(rows, np.searchsorted(rows, self._starts[1:-1]))):
            if len(own):
                yield range(number, number + 1), own - self._starts[number]

    def _origins(self, parts: range, rows: Indices | slice = slice(None)) -> list[Origin]:
        stored: list[Any] = [o for number in parts for o in self._parts[number].table.origins]
        return [Origin(file, lines.read().to_numpy()[rows]) for file, lines in stored]
