"""A table as it was saved: cells not yet understood, and the place that each row came from."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from recsys.errors import InputError
from recsys.io.limits import check_columns
from recsys.io.names import distinct_names, find, spelling
from recsys.io.parse.text import BLANKS, as_text, flags

Lines = NDArray[np.uint32]
Columns = dict[str, pa.ChunkedArray]


class Origin(NamedTuple):
    """Some rows of a table, from one file. Where a format has no lines, rows are counted from 1."""

    file: str
    lines: Lines


class LeftOut(NamedTuple):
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
    lacking: dict[str, set[str]] = field(default_factory=dict)
    """For each file, the columns that only the others have."""

    def __len__(self) -> int:
        return sum(len(origin.lines) for origin in self.origins)

    @property
    def rows_read(self) -> int:
        return len(self) + sum(len(rows.lines) for rows in self.left_out)

    def rename(self, names: list[str]) -> None:
        self.columns = dict(zip(names, self.columns.values(), strict=True))
        self.headed = True

    def locate(self, mask: NDArray[np.bool_], reason: str) -> list[LeftOut]:
        return [LeftOut(*o, reason) for o in self._origins(mask) if len(o.lines)]

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        """For a file of which no row may be left out."""
        for rows in self.locate(faulty, cause):
            raise InputError(
                f"{rows.file}, line {rows.lines[0]}: {cause}. Correct or remove the row."
            )

    def without(self, *names: str | None) -> "RawTable":
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in names})

    def filter(self, mask: NDArray[np.bool_]) -> "RawTable":
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, columns=columns, origins=self._origins(mask))

    def _origins(self, mask: NDArray[np.bool_]) -> list[Origin]:
        parts = np.split(mask, np.cumsum([len(origin.lines) for origin in self.origins]))
        return [Origin(o.file, o.lines[part]) for o, part in zip(self.origins, parts, strict=False)]


def file_table(file: str, rows: pa.Table, lines: ArrayLike) -> RawTable:
    """A part of one file, less its empty rows."""
    check_columns(rows.num_columns, file)
    columns = dict(zip(distinct_names(rows.column_names), rows.columns, strict=True))
    table = RawTable(file, columns, [Origin(file, np.asarray(lines, np.uint32))])
    empty = np.ones(len(table), bool)
    for column in columns.values():
        if column.type != pa.string():
            empty &= flags(column.is_null(nan_is_null=True))
        elif pc.all(pc.ascii_is_alnum(column), skip_nulls=False).as_py():
            return table  # The usual case, which needs no trimmed copy.
        else:
            empty &= ~flags(pc.not_equal(pc.utf8_trim(column, BLANKS), ""))
        if not empty.any():
            return table
    return table.filter(~empty)


def broken_lines(file: str, lines: list[int], reason: str) -> list[LeftOut]:
    return [LeftOut(file, np.array(lines, np.uint32), reason)] if lines else []


def join_tables(name: str, tables: list[RawTable]) -> RawTable:
    """One table from the parts of one file or of many."""
    tables = [table for table in tables if table.rows_read] or tables[:1]
    (joined, types), lengths = match_columns(name, tables), [len(table) for table in tables]
    joined.origins = [origin for table in tables for origin in table.origins]
    for column, kind in types.items():
        pieces = [table.columns.get(column) for table in tables]
        joined.columns[column] = stack_column(pieces, lengths, kind)
    return joined


def match_columns(name: str, tables: list[RawTable]) -> tuple[RawTable, dict[str, pa.DataType]]:
    """Rename the parts' columns alike. Gives the whole but for its rows, and its columns' types."""
    _lend_header(tables)
    first, types, by_file = tables[0], dict[str, pa.DataType](), dict[str, set[str]]()
    for table in tables:
        own, known = table.columns, list(types)
        if list(own) != known and len(set(map(spelling, own))) == len(own):
            table.columns = {find(name, known) or name: column for name, column in own.items()}
        for column, cells in table.columns.items():
            if types.setdefault(column, cells.type) != cells.type:
                types[column] = pa.string()
        check_columns(len(types), name)
        for origin in table.origins:
            by_file.setdefault(origin.file, set()).update(table.columns)
    return RawTable(
        first.name if all(table.name == first.name for table in tables) else name,
        left_out=[rows for table in tables for rows in table.left_out],
        notices=list(dict.fromkeys(notice for table in tables for notice in table.notices)),
        headed=first.headed,
        separator=first.separator,
        lacking={file: set(types) - own for file, own in by_file.items()},
    ), types


def stack_column(
    pieces: list[pa.ChunkedArray | None], lengths: list[int], kind: pa.DataType
) -> pa.ChunkedArray:
    """The pieces end to end, with nulls where a part lacks the column."""
    chunks = []
    for piece, length in zip(pieces, lengths, strict=True):
        if piece is None:
            chunks.append(pa.nulls(length, kind))
        else:
            chunks += (piece if piece.type == kind else as_text(piece)).chunks
    return pa.chunked_array(chunks, kind)


def _lend_header(tables: list[RawTable]) -> None:
    """A file that was cut into pieces has its header in the first piece alone."""
    headers = {tuple(table.columns) for table in tables if table.headed}
    widths = {len(table.columns) for table in tables}
    for table in (table for table in tables if not table.headed):
        if len(headers) > 1 or len(widths) > 1:
            raise InputError(
                f"{table.name} has no header, and the files beside it differ in their columns. "
                "Give each file a header, or use a glob that matches only files of one kind."
            )
        if headers:
            table.rename(list(*headers))
