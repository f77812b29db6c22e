"""A table as it was saved: cells not yet understood, and the place that each row came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.ingest.formats.header import Layout
from recsys.data.ingest.formats.limits import check_columns
from recsys.data.ingest.infer.names import distinct_names, find, spelling
from recsys.data.ingest.parse.text import BLANKS, as_text, flags
from recsys.errors import InputError

Lines = NDArray[np.uint32]
Columns = dict[str, pa.ChunkedArray]


@dataclass(frozen=True)
class Origin:
    """One file of a table. Where a format has no lines, rows are counted from 1."""

    file: str
    lines: Lines
    columns: tuple[str, ...]


@dataclass(frozen=True)
class LeftOut:
    """Rows of one file that are not used, for one reason."""

    file: str
    lines: Lines
    reason: str


@dataclass(frozen=True)
class Batch:
    """Some rows of a file with their lines, and the lines between them that are no rows."""

    rows: pa.Table
    lines: Lines
    broken: Sequence[int] = ()


@dataclass
class RawTable:
    """Columns are strings, numbers or timestamps in microseconds."""

    name: str
    columns: Columns = field(default_factory=dict)
    origins: list[Origin] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    headed: bool = True
    separator: str | None = None

    def __len__(self) -> int:
        return sum(len(origin.lines) for origin in self.origins)

    @property
    def rows_read(self) -> int:
        return len(self) + sum(len(rows.lines) for rows in self.left_out)

    def rename(self, names: list[str]) -> None:
        self.columns = dict(zip(names, self.columns.values(), strict=True))
        self.origins = [Origin(origin.file, origin.lines, tuple(names)) for origin in self.origins]
        self.headed = True

    def locate(self, mask: NDArray[np.bool_], reason: str) -> list[LeftOut]:
        return [LeftOut(o.file, o.lines, reason) for o in self._origins(mask) if len(o.lines)]

    def without(self, *names: str | None) -> "RawTable":
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in names})

    def filter(self, mask: NDArray[np.bool_]) -> "RawTable":
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, columns=columns, origins=list(self._origins(mask)))

    def _origins(self, mask: NDArray[np.bool_]) -> Iterator[Origin]:
        ends = np.cumsum([len(origin.lines) for origin in self.origins])
        for origin, part in zip(self.origins, np.split(mask, ends), strict=False):
            yield replace(origin, lines=origin.lines[part])


def file_table(
    file: str, batches: list[Batch], reason: str = "", layout: Layout | None = None
) -> RawTable:
    """The table of one file, less its empty rows. `reason` says what its broken lines are."""
    parts = [dict(zip(b.rows.column_names, b.rows.columns, strict=True)) for b in batches]
    stacked = _stack(parts, [len(batch.lines) for batch in batches], file)
    columns = dict(zip(distinct_names(list(stacked)), stacked.values(), strict=True))
    lines = np.concatenate([batch.lines for batch in batches])
    table = RawTable(file, columns, [Origin(file, lines, tuple(columns))])
    if broken := [line for batch in batches for line in batch.broken]:
        table.left_out = [LeftOut(file, np.array(broken, np.uint32), reason)]
    if layout:
        table.headed, table.notices = layout.header is not None, list(layout.notices)
    empty = np.ones(len(lines), bool)
    for column in columns.values():
        if (
            column.type == pa.string()
            and pc.all(pc.ascii_is_alnum(column), skip_nulls=False).as_py()
        ):
            return table  # The usual case, which needs no trimmed copy.
        if column.type == pa.string():
            empty &= ~flags(pc.not_equal(pc.utf8_trim(column, BLANKS), ""))
        else:
            empty &= flags(column.is_null(nan_is_null=True))
        if not empty.any():
            return table
    return table.filter(~empty)


def join_tables(name: str, tables: list[RawTable]) -> RawTable:
    """One table from many files, whose columns are matched by name."""
    tables = [table for table in tables if table.rows_read] or tables[:1]
    if len(tables) == 1:
        columns = tuple(tables[0].columns)  # Partitions may have added some.
        return replace(tables[0], origins=[replace(o, columns=columns) for o in tables[0].origins])
    _lend_header(tables)
    joined = RawTable(name, headed=tables[0].headed, separator=tables[0].separator)
    names: list[str] = []
    for table in tables:
        table.columns = _renamed(table.columns, names)
        names += [column for column in table.columns if column not in names]
        joined.origins += [Origin(o.file, o.lines, tuple(table.columns)) for o in table.origins]
        joined.left_out += table.left_out
        joined.notices += table.notices
    joined.columns = _stack([t.columns for t in tables], [len(t) for t in tables], name)
    return joined


def _stack(parts: list[Columns], lengths: list[int], file: str) -> Columns:
    """Parts end to end. A column is text if its types differ, and null where a part lacks it."""
    names = dict.fromkeys(name for part in parts for name in part)
    check_columns(len(names), file)
    columns = {}
    for name in names:
        types = {part[name].type for part in parts if name in part}
        common, chunks = types.pop() if len(types) == 1 else pa.string(), []
        for part, length in zip(parts, lengths, strict=True):
            column = part[name] if name in part else pa.chunked_array([pa.nulls(length, common)])
            chunks += (column if column.type == common else as_text(column)).chunks
        columns[name] = pa.chunked_array(chunks, common)
    return columns


def _renamed(columns: Columns, names: list[str]) -> Columns:
    if len(set(map(spelling, columns))) < len(columns):
        return columns
    return {find(name, names) or name: column for name, column in columns.items()}


def _lend_header(tables: list[RawTable]) -> None:
    """A file that was cut into pieces has its header in the first piece alone."""
    headers = {tuple(table.columns) for table in tables if table.headed}
    widths = {len(table.columns) for table in tables}
    for table in tables:
        if table.headed:
            continue
        if len(headers) > 1 or len(widths) > 1:
            raise InputError(
                f"{table.name} has no header, and the files beside it differ in their columns. "
                "Give each file a header, or use a glob that matches only files of one kind."
            )
        if headers:
            table.rename(list(*headers))
