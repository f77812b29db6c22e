"""Spreadsheets."""

import re
import zipfile
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from recsys.data.ingest.formats import limits
from recsys.data.ingest.formats.arrow import cell_text
from recsys.data.ingest.formats.header import SAMPLE_ROWS, Hints, find_layout
from recsys.data.ingest.formats.table import Batch, RawTable, file_table, join_tables
from recsys.errors import InputError
from recsys.messages import listing, quoted

_REFERENCE = re.compile(rb"""\br=["']([A-Za-z]*)(\d+)""")
_EMPTY = [re.compile(rb"<(?:\w+:)?%s\b[^<>]*(?:/>|>\s*</[\w:]+>)" % tag) for tag in (b"c", b"row")]


def check_size(archive: zipfile.ZipFile, file: str) -> None:
    """A sheet is read as a full grid, so one far-off cell in a tiny file could fill the memory."""
    if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT_BYTES:
        raise InputError(f"{file} unpacks to more than 1 GiB, which is the limit. Save it as CSV.")
    for member in archive.namelist():
        if "worksheets/" in member and member.endswith(".xml"):
            with archive.open(member) as sheet:
                rows, columns = _extent(sheet)
            if rows * columns > limits.SHEET_CELLS:
                raise InputError(
                    f"{file} has a sheet that spans more than {limits.SHEET_CELLS:,} cells, which "
                    "is the limit. Delete the cells outside the table, or save it as CSV."
                )


def _extent(sheet: IO[bytes]) -> tuple[int, int]:
    rows, letters, tail = 0, {b"A"}, b""
    for piece in chain(iter(lambda: sheet.read(2**22), b""), [b""]):
        # Cells that are only coloured take no room. The last tags may go on in the next piece.
        text = _EMPTY[1].sub(b"", _EMPTY[0].sub(b"", tail + piece))
        tail, text = text[-2000:], text[:-1000] if piece else text
        if found := _REFERENCE.findall(text):
            names, numbers = zip(*found, strict=True)
            rows = max(rows, *(int(number[:12]) for number in set(numbers)))
            letters.update(names)
    last = max(letters, key=lambda name: (len(name), name.upper())).upper()[:6]
    return rows, sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last)))


def read_workbook(stream: IO[bytes], file: str, hints: Hints) -> RawTable:
    """Read the sheet whose header fits best, and those that continue it under the same header."""
    try:
        book = CalamineWorkbook.from_filelike(stream)
        grids = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except BaseException as error:
        # A panic of the Rust reader has no class to import, and is no `Exception`.
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"{file} cannot be read as a workbook ({quoted(error)}). Save it again as xlsx or CSV."
        ) from None
    sheets = {name: _read_sheet(grid, file, hints) for name, grid in grids.items()}
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.columns}
    if len(sheets) < 2:
        return next(iter(sheets.values()), RawTable(file))
    return _choose(sheets, file, hints)


def _choose(sheets: dict[str, RawTable], file: str, hints: Hints) -> RawTable:
    best = max(sheets.values(), key=lambda sheet: hints.fit(list(sheet.columns)))
    used = [name for name, sheet in sheets.items() if list(sheet.columns) == list(best.columns)]
    for name in used if len(used) > 1 else ():
        sheet = sheets[name]
        sheet.origins = [replace(o, file=f"{file} [{name}]") for o in sheet.origins]
    table = join_tables(file, [sheets[name] for name in used])
    table.notices.append(f"{file}: of the sheets {listing(sheets)}, read is {listing(used)}.")
    return table


def _read_sheet(grid: list[list[Any]], file: str, hints: Hints) -> RawTable:
    numbered = [(n, row) for n, row in enumerate(grid, 1) if any(cell != "" for cell in row)]
    if not numbered:
        return RawTable(file)
    columns = [c for c in zip(*(row for _, row in numbered), strict=True) if set(c) != {""}]
    limits.check_columns(len(columns), file)
    cells = [[_text(cell) for cell in column] for column in columns]
    rows = [list(row) for row in zip(*(c[:SAMPLE_ROWS] for c in cells), strict=True)]
    layout = find_layout(rows, file, hints)
    arrays = [pa.array(column[layout.skip :], pa.string()) for column in cells]
    lines = np.array([number for number, _ in numbered[layout.skip :]], np.uint32)
    return file_table(file, Batch(pa.table(arrays, layout.names), lines), layout=layout)


def _text(cell: object) -> str:
    if isinstance(cell, datetime):  # A workbook holds times as fractions of a day.
        cell += timedelta(microseconds=500) if cell.year < 9999 else timedelta()
        return cell.isoformat(" ", "milliseconds")
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return cell_text(cell) or ""
