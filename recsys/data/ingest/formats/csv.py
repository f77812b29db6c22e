"""CSV and its relatives.

Arrow splits the lines that are well-formed records. The few others (line breaks in a cell, stray
quotes) are split one by one, so that every row keeps its true line number and none goes missing.
"""

import re
from collections import defaultdict
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys.data.ingest.formats import limits
from recsys.data.ingest.formats.header import (
    ONE_COLUMN,
    Hints,
    Layout,
    choose_dialect,
    find_layout,
    first_rows,
)
from recsys.data.ingest.formats.records import Dialect
from recsys.data.ingest.formats.table import REPEATED_HEADER, LeftOut, Lines, RawTable, single_table
from recsys.data.ingest.formats.text import Text
from recsys.data.ingest.parse.text import BLANKS, flags, matches

WRONG_WIDTH = "wrong number of columns"
_FENCE = re.compile(rb"\n```\s*\Z")
_DECLARED = re.compile(rb'\s*"?sep=([^\n\x80-\xff])"?[,;\t]*\n', re.IGNORECASE)


def read_delimited(text: Text, hints: Hints) -> RawTable:
    blocks, line = text.blocks(), 1
    for block in blocks:
        if block.strip():
            break
        line += block.count(b"\n")
    else:
        return RawTable(text.file)
    if declared := _DECLARED.match(block):
        block, line = block[declared.end() :], line + declared[0].count(b"\n")
    dialect = Dialect(declared[1].decode()) if declared else choose_dialect(block, text.file, hints)
    rows, ends = first_rows(dialect, block)
    if not rows:
        return RawTable(text.file)
    layout = find_layout(rows, text.file, hints)
    start = ends[layout.skip - 1] if layout.skip else 0
    parser = _Parser(dialect, layout, line + block.count(b"\n", 0, start))
    first = _FENCE.sub(b"\n", block) if block.startswith(b"```") else block
    rest = b""
    for block in chain([first[start:]], blocks):
        rest = parser.feed(rest + block, last=False)
    parser.feed(rest, last=True)
    table = parser.finish(text.file)
    table.notices += layout.notices(text.file, rows)
    return table


def split_lines(block: bytes) -> tuple[pa.Array, np.ndarray]:
    """The lines of a block with their newlines, and the position at which each starts."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    offsets = np.append(0, ends).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
    return pa.Array.from_buffers(pa.string(), len(ends), buffers), offsets


class _Parser:
    def __init__(self, dialect: Dialect, layout: Layout, line: int) -> None:
        self.dialect, self.layout, self.line = dialect, layout, line
        self.schema = pa.schema([(name, pa.string()) for name in layout.names])
        self.tables = [self.schema.empty_table()]
        self.lines: list[Lines] = [np.empty(0, np.uint32)]
        self.left_out: dict[str, list[Lines]] = defaultdict(list)

    def feed(self, block: bytes, *, last: bool) -> bytes:
        """Take the block's records, and hand back one that goes on in the next block."""
        if not block:
            return b""
        lines, offsets = split_lines(block)
        regular = self._regular(block, lines)
        table = self._parse(block, int(np.diff(offsets).max())) if regular.all() else None
        if table is not None and len(table) == len(lines):
            self._keep(table, np.arange(len(lines)))
            self.line += len(lines)
            return b""
        blank = matches(lines, r"^[ \t\x{a0}]*\n$")
        regular &= ~blank
        regular &= self._has_width(lines)
        rows, positions, count = self._split_others(block, offsets, regular, ~blank, last)
        self._keep_merged(lines[:count], regular[:count], rows, positions)
        self.line += count
        return block[offsets[count] :]

    def finish(self, file: str) -> RawTable:
        joined = pa.concat_tables(self.tables)
        columns = dict(zip(self.layout.names, joined.columns, strict=True))
        table = single_table(file, columns, np.concatenate(self.lines))
        table.left_out = [
            LeftOut(file, np.concatenate(lines), reason) for reason, lines in self.left_out.items()
        ]
        table.headed, table.separator = self.layout.header is not None, self.dialect.separator
        return table

    def _regular(self, block: bytes, lines: pa.Array) -> np.ndarray:
        """The lines that Arrow would split just as `Dialect.split` does."""
        separator, q = self.dialect.separator, self.dialect.quote
        if len(separator.encode()) > 1:
            return ~matches(lines, f"[{q}{ONE_COLUMN}]")
        if separator == " ":
            return ~matches(lines, f"{q}|^ |  | \n")
        if q.encode() not in block:
            return np.ones(len(lines), bool)
        s = f"\\x{ord(separator):02x}"
        cell = f"(?:{q}(?:[^{q}]|{q}{q})*{q}| *(?:[^{q} {s}][^{s}]*)?)"
        return matches(lines, f"^{cell}(?:{s}{cell})*\n$")

    def _has_width(self, lines: pa.Array) -> np.ndarray:
        separator, q = self.dialect.separator, self.dialect.quote
        s = "".join(f"\\x{{{ord(character):x}}}" for character in separator)
        bare = pc.replace_substring_regex(lines, f"(^|{s}){q}(?:[^{q}]|{q}{q})*{q}", r"\1")
        return flags(pc.equal(pc.count_substring(bare, separator), len(self.schema) - 1))

    def _parse(self, block: bytes | pa.Buffer, longest: int) -> pa.Table | None:
        separator = self.dialect.separator
        if len(separator.encode()) > 1:
            block, separator = bytes(block).replace(separator.encode(), b"\x1e"), ONE_COLUMN
        # Threads share pieces of the block, and a piece must hold the longest line.
        piece = max(2**20, 2 * longest)
        try:
            return csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(block_size=piece, column_names=self.layout.names),
                csv.ParseOptions(delimiter=separator, quote_char=self.dialect.quote),
                csv.ConvertOptions(column_types=self.schema, check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None

    def _split_others(
        self, block: bytes, offsets: np.ndarray, regular: np.ndarray, filled: np.ndarray, last: bool
    ) -> tuple[list[list[str]], list[int], int]:
        """Rows, their first lines, and how many lines are done. Their lines leave `regular`."""
        rows, positions, wrong = [], [], []
        width, done, count = len(self.schema), 0, len(regular)
        for index in np.flatnonzero(~regular & filled).tolist():
            if index < done:
                continue
            start = int(offsets[index])
            record = self.dialect.split(block, start, width)
            if record.unclosed and not last and len(block) - start <= limits.LINE_BYTES:
                count = index
                break
            done = index + block.count(b"\n", start, record.end)
            regular[index:done] = False
            if len(record.cells) >= width and not "".join(record.cells[width:]).strip():
                rows.append(record.cells[:width])
                positions.append(index)
            elif "".join(record.cells).strip(BLANKS):
                wrong.append(index)
        self._leave_out(np.array(wrong), WRONG_WIDTH)
        return rows, positions, count

    def _keep_merged(
        self, lines: pa.Array, regular: np.ndarray, rows: list[list[str]], positions: list[int]
    ) -> None:
        table, found = self.schema.empty_table(), np.flatnonzero(regular)
        if len(found):
            kept = lines.filter(regular)
            lengths = pc.binary_length(kept).to_numpy()
            table = self._parse(kept.buffers()[2][: int(lengths.sum())], int(lengths.max()))
            if table is None or len(table) != len(found):
                raise RuntimeError("Arrow split these lines differently than expected.")
        if rows:
            extra = pa.table(list(zip(*rows, strict=True)), schema=self.schema)
            found = np.append(found, positions)
            table = pa.concat_tables([table, extra]).take(order := np.argsort(found))
            found = found[order]
        self._keep(table, found)

    def _keep(self, table: pa.Table, positions: np.ndarray) -> None:
        header = self.layout.header
        if header and len(header) > 1 and len(table):
            pairs = list(zip(table.columns, header, strict=False))[:2]
            again = np.all([flags(pc.ends_with(c, name)) for c, name in pairs], axis=0)
            if again.any():
                for column, name in pairs:
                    again &= flags(pc.equal(pc.utf8_trim(column, BLANKS), name.strip(BLANKS)))
                self._leave_out(positions[again], REPEATED_HEADER)
                table, positions = table.filter(~again), positions[~again]
        self.tables.append(table)
        self.lines.append((positions + self.line).astype(np.uint32))

    def _leave_out(self, positions: np.ndarray, reason: str) -> None:
        if len(positions):
            self.left_out[reason].append((positions + self.line).astype(np.uint32))
