"""A table as it was saved: cells not yet understood, and the place that each row came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.ingest.formats.limits import check_columns
from recsys.data.ingest.infer.names import find, spelling
from recsys.data.ingest.parse.text import BLANKS, as_text, flags
from recsys.errors import InputError

Lines = NDArray[np.uint32]
Columns = dict[str, pa.ChunkedArray]

REPEATED_HEADER = "repeated header"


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

    def locate(self, mask: NDArray[np.bool_], reason: str) -> Iterator[LeftOut]:
        start = 0
        for origin in self.origins:
            lines = origin.lines[mask[start : start + len(origin.lines)]]
            start += len(origin.lines)
            if len(lines):
                yield LeftOut(origin.file, lines, reason)


def single_table(file: str, columns: Columns, lines: Lines) -> RawTable:
    """The table of one file, less its empty rows."""
    empty = np.ones(len(lines), bool)
    for column in columns.values():
        if not empty.any():
            break
        if column.type == pa.string():
            empty &= ~flags(pc.not_equal(pc.utf8_trim(column, BLANKS), ""))
        else:
            empty &= flags(column.is_null(nan_is_null=True))
    if empty.any():
        columns = {name: column.filter(~empty) for name, column in columns.items()}
        lines = lines[~empty]
    return RawTable(file, columns, [Origin(file, lines, tuple(columns))])


def join_tables(name: str, tables: list[RawTable]) -> RawTable:
    """One table from many files, whose columns are matched by name."""
    tables = [table for table in tables if table.rows_read] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    _lend_header(tables)
    joined = RawTable(name, headed=tables[0].headed, separator=tables[0].separator)
    names: list[str] = []
    for table in tables:
        table.columns = _renamed(table.columns, names)
        names += [column for column in table.columns if column not in names]
        check_columns(len(names), name)
        joined.origins += [Origin(o.file, o.lines, tuple(table.columns)) for o in table.origins]
        joined.left_out += table.left_out
        joined.notices += table.notices
    lengths = [len(table) for table in tables]
    for column in names:
        joined.columns[column] = stack([t.columns.get(column) for t in tables], lengths)
    return joined


def stack(parts: list[pa.ChunkedArray | None], lengths: list[int]) -> pa.ChunkedArray:
    """Parts of a column end to end: as text if their types differ, and missing where None."""
    types = {part.type for part in parts if part is not None}
    common = types.pop() if len(types) == 1 else pa.string()
    chunks = []
    for part, length in zip(parts, lengths, strict=True):
        if part is None:
            chunks.append(pa.nulls(length, common))
        else:
            chunks += (part if part.type == common else as_text(part)).chunks
    return pa.chunked_array(chunks, common)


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
