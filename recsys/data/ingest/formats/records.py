"""Splitting one record of delimited text, also where its quotes are not as they should be."""

import re
from dataclasses import dataclass
from functools import cached_property

from recsys.data.ingest.formats import limits


@dataclass(frozen=True)
class Record:
    cells: list[str]
    end: int
    """The position after its newline."""
    unclosed: bool = False
    """Whether a quote was still open where the text ended."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'

    def split(self, text: bytes, start: int, width: int | None = None) -> Record:
        """The record at `start`. A stray quote is text, and never swallows the rows below it."""
        end = text.index(b"\n", start) + 1
        if self.quote.encode() not in text[start:end]:
            return Record(self._plain(text[start : end - 1].decode()), end)
        record = self._scan(text, start, len(text))
        if record.end > end and width and not self._is_one_row(text, start, record, width):
            return self._scan(text, start, end)
        return record

    def _plain(self, line: str) -> list[str]:
        if self.separator == " ":
            return re.split(" +", line.strip(" "), maxsplit=limits.COLUMNS)
        return line.split(self.separator, limits.COLUMNS)

    def _scan(self, text: bytes, position: int, end: int) -> Record:
        cells: list[str] = []
        unclosed, quote = False, self.quote
        while len(cells) <= limits.COLUMNS and (found := self._cell.match(text, position, end)):
            doubled, escaped, bare, closer = found.groups()
            if doubled is not None:
                cells.append(doubled.decode().replace(quote * 2, quote))
            elif escaped is not None:
                cells.append(re.sub(rf"\\([{quote}\\])", r"\1", escaped.decode()))
            else:
                cells.append(bare.decode())
                unclosed = unclosed or bool(self._open.match(text, position, end))
            position = found.end()
            if closer == b"\n":
                return Record(cells, position, unclosed)
        return Record(cells, text.index(b"\n", position) + 1, unclosed)

    def _is_one_row(self, text: bytes, start: int, record: Record, width: int) -> bool:
        if len(record.cells) != width:
            return False
        rows = [self._plain(line) for line in text[start : record.end - 1].decode().split("\n")]
        alike = [
            len(row) == width and has_digit(row[0]) == has_digit(rows[0][0])
            for row in rows
            if row != [""]
        ]
        return width == 1 or sum(alike) <= 0.8 * len(alike)

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        q, s = self.quote, re.escape(self.separator)
        pad = "" if self.separator == " " else " *+"
        doubled = rf"{pad}{q}((?:[^{q}]++|{q}{q})*+){q}{pad}"
        escaped = rf"{pad}{q}((?:[^{q}\\\n]++|\\.)*+){q}{pad}"
        return re.compile(rf"(?:{doubled}|{escaped}|([^\n]*?))({s}|\n)".encode())

    @cached_property
    def _open(self) -> re.Pattern[bytes]:
        return re.compile(
            rf" *+{self.quote}(?:[^{self.quote}]++|{self.quote}{self.quote})*+\Z".encode()
        )


def has_digit(cell: str) -> bool:
    return re.search(r"\d", cell) is not None
