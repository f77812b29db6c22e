"""Splitting delimited text: Arrow for the bulk of plain lines, and `csv` for single records."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.csv

from recsys.data.ingest.formats import limits

NO_SEPARATOR = "\x1e"
"""The separator of a file with one column, and a stand-in for one of several bytes."""
csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'

    @property
    def delimiter(self) -> str:
        """The libraries take only one byte."""
        return self.separator if len(self.separator.encode()) == 1 else NO_SEPARATOR

    def plain_line(self, width: int) -> str:
        """The pattern of a line that is a whole, well-formed record, which `parse` can take."""
        q, s = self.quote, f"\\x{ord(self.delimiter):02x}"
        cell = rf"(?:{q}(?:[^{q}\n]|{q}{q})*{q}| *(?:[^{q} {s}\n][^{s}\n]*)?)"
        return s.join([rf"[^{q} \n]+" if self.separator == " " else cell] * width)

    def parse(self, lines: str, names: list[str]) -> pa.Table:
        """A row for each line. Raises `ArrowInvalid` if one has another number of cells."""
        content = lines.replace(self.separator, self.delimiter).encode()
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # Two shares for two threads. A line may not span more than two.
            pyarrow.csv.ReadOptions(block_size=len(content) // 2 + 2**19, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, quote_char=self.quote, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )

    def record(self, lines: Iterator[str], width: int | None = None) -> tuple[list[str], int, bool]:
        """The first record's cells, its number of lines, and whether it has a second reading."""
        first = next(lines)
        if self.quote in first:
            reader = csv.reader(
                (self._tidy(line) + "\n" for line in chain([first], lines)),
                delimiter=self.delimiter,
                quotechar=self.quote,
                skipinitialspace=True,
                strict=True,
            )
            with suppress(csv.Error):
                cells = [
                    cell.replace(self.delimiter, self.separator)
                    for cell in next(reader)[: limits.COLUMNS + 1]
                ]
                if reader.line_num == 1 or not width or self._is_one_row(cells, width):
                    return cells, reader.line_num, False
                return self._with_stray_quotes(first), 1, len(cells) == width
            return self._with_stray_quotes(first), 1, False
        return self._tidy(first).split(self.delimiter, limits.COLUMNS), 1, False

    def first_rows(self, lines: list[str], count: int) -> dict[int, list[str]]:
        """The first records that are not blank, by the number of lines up to their end."""
        rows: dict[int, list[str]] = {}
        end = 0
        while len(rows) < count and end < len(lines):
            if lines[end].strip(" \t"):
                cells, span, _ = self.record(islice(lines, end, None))
                rows[end := end + span] = cells
            else:
                end += 1
        return rows

    def _tidy(self, line: str) -> str:
        if self.separator == " ":
            return line.strip(" ") if self.quote in line else re.sub(" +", " ", line.strip(" "))
        return line.replace(self.separator, self.delimiter)

    def _is_one_row(self, cells: list[str], width: int) -> bool:
        """False where two stray quotes enclose lines that each look like a row."""
        rows = [line.split(self.separator) for line in self.separator.join(cells).split("\n")]
        alike = [
            len(row) == width and has_digit(row[0]) == has_digit(cells[0])
            for row in rows
            if row != [""]
        ]
        return len(cells) == width and (width == 1 or sum(alike) <= 0.8 * len(alike))

    def _with_stray_quotes(self, line: str) -> list[str]:
        """A cell that is not enclosed in quotes keeps them as text."""
        q, s = self.quote, re.escape(self.separator)
        pad = "" if self.separator == " " else " *+"
        doubled, escaped = rf"((?:[^{q}]++|{q}{q})*+)", rf"((?:[^{q}\\]++|\\.)*+)"
        cell = rf"(?:{pad}{q}(?:{doubled}|{escaped}){q}{pad}|(.*?))(?:{s}|\n)"
        found = islice(re.finditer(cell, line + "\n"), limits.COLUMNS + 1)
        return [
            doubled.replace(q * 2, q) + re.sub(rf"\\([{q}\\])", r"\1", escaped) + bare
            for doubled, escaped, bare in (match.groups("") for match in found)
        ]


def has_digit(cell: str) -> bool:
    return re.search(r"\d", cell) is not None
