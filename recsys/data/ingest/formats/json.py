"""JSON Lines, and JSON documents that hold a table. Numbers keep their digits."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys.data.ingest.formats import limits
from recsys.data.ingest.formats.arrow import cell_text
from recsys.data.ingest.formats.csv import split_lines
from recsys.data.ingest.formats.header import SHAPE, Hints
from recsys.data.ingest.formats.table import Columns, LeftOut, RawTable, single_table, stack
from recsys.data.ingest.formats.text import Text
from recsys.data.ingest.infer.names import distinct_names
from recsys.data.ingest.parse.text import matches
from recsys.errors import InputError

NOT_A_RECORD = "not a JSON object"
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_SPACE = re.compile(r"\s*")
_START = re.compile(rb'\s*(\{\s*["}\']|\[\s*[\[{\]"\d])')
_REMARK = re.compile(r"\s*(```|#|//)")
_BATCH_ROWS = 50_000


def is_json(head: bytes) -> bool:
    remarks = re.match(rb"(?:\s*+(?:```|#|//)[^\n]*+)*+", head)
    return bool(_START.match(head, remarks.end() if remarks else 0)) or _is_lines(head)


def read_json(text: Text, hints: Hints) -> RawTable:
    rows = _Rows(text.file)
    if _is_lines(text.head):
        line = 1
        for block in text.blocks():
            _read_block(block, line, rows)
            line += block.count(b"\n")
    else:
        content = re.sub(r"(?m)^(```|#|//).*", "", text.whole())
        _read_document(content, rows, hints)
    return rows.table()


class _Rows:
    """Gathers records in batches of columns."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.names: dict[str, None] = {}
        self.batches: list[Columns] = []
        self.lines = [np.empty(0, np.uint32)]
        self.broken: list[int] = []
        self.pending: dict[int, tuple[int, dict[str, str | None]]] = {}

    def add(self, record: object, line: int) -> None:
        if not isinstance(record, dict):
            self.broken.append(line)
            return
        cells = dict(self._cells(record, "", 1, line))
        self.names.update(dict.fromkeys(cells))
        limits.check_columns(len(self.names), self.file)
        self.pending[len(self.pending)] = line, cells
        if len(self.pending) == _BATCH_ROWS:
            self.flush()

    def add_batch(self, columns: Columns, lines: Any) -> None:
        self.names.update(dict.fromkeys(columns))
        limits.check_columns(len(self.names), self.file)
        self.batches.append(columns)
        self.lines.append(np.array(lines, np.uint32))

    def flush(self) -> None:
        rows, self.pending = list(self.pending.values()), {}
        columns = {
            name: pa.chunked_array([[cells.get(name) for _, cells in rows]], pa.string())
            for name in self.names
        }
        if rows:
            self.add_batch(columns, [line for line, _ in rows])

    def table(self) -> RawTable:
        self.flush()
        lengths = [len(lines) for lines in self.lines[1:]]
        stacked = [stack([b.get(name) for b in self.batches], lengths) for name in self.names]
        names = distinct_names([str(cell_text(name)) for name in self.names])
        columns = dict(zip(names, stacked, strict=True))
        table = single_table(self.file, columns, np.concatenate(self.lines))
        if self.broken:
            table.left_out = [LeftOut(self.file, np.array(self.broken, np.uint32), NOT_A_RECORD)]
        return table

    def _cells(
        self, record: dict[str, Any], prefix: str, depth: int, line: int
    ) -> Iterator[tuple[str, str | None]]:
        for name, value in record.items():
            if isinstance(value, dict | list) and depth + _depth(value) > limits.NESTING:
                raise limits.too_deep(f"{self.file}, line {line}")
            if isinstance(value, dict):
                yield from self._cells(value, f"{prefix}{name}.", depth + 1, line)
            else:
                yield f"{prefix}{name}", cell_text(value)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [member for member in level if isinstance(member, dict | list)]:
        level = [
            v for member in level for v in (member.values() if isinstance(member, dict) else member)
        ]
        depth += 1
    return depth


def _is_lines(head: bytes) -> bool:
    """Whether most of the first lines are each one object."""
    lines = [line.strip() for line in head.lstrip().split(b"\n", 20)[:20]]
    lines = [line for line in lines if line and not line.startswith((b"```", b"#", b"//"))]
    whole = [bool(re.fullmatch(rb'\{\s*".*\},?', line)) for line in lines]
    opens_document = bool(lines) and not whole[0] and lines[0].endswith((b"[", b"{"))
    in_array = bool(lines) and lines[0].startswith(b"[")
    return len(lines) > 1 and sum(whole) >= len(lines) / 2 and not (opens_document or in_array)


def _read_block(block: bytes, first: int, rows: _Rows) -> None:
    if columns := _read_flat(block):
        rows.add_batch(columns, first + np.arange(block.count(b"\n")))
        return
    for number, line in enumerate(block.decode().split("\n"), first):
        line = line.strip().lstrip("\ufeff").removesuffix(",")
        if not line or _REMARK.match(line):
            continue
        try:
            record = _DECODER.decode(line)
        except ValueError:
            record = None
        except RecursionError:
            raise limits.too_deep(f"{rows.file}, line {number}") from None
        rows.add(record, number)
    rows.flush()


def _read_flat(block: bytes) -> Columns | None:
    """Arrow's much faster reader, if the block holds flat records that it reads without loss."""
    lines = split_lines(block)[0]
    flat = r'^\{(?:[^"\[\]{}]|"(?:[^"\\]|\\[^u]|\\u[^dD])*")*\}\n$'
    if not matches(lines, flat).all():
        return None
    try:
        first = json.loads(lines[0].as_py())
        texts = pa.schema([(k, pa.string()) for k, v in first.items() if isinstance(v, str)])
        limits.check_columns(len(first), "")
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=texts),
        )
    except (ValueError, pa.ArrowException):
        return None
    if len(table) != len(lines) or not all(map(_is_exact, table.columns)):
        return None
    names = [*first, *(name for name in table.column_names if name not in first)]
    return {
        name: table[name] if table[name].type == pa.float64() else table[name].cast(pa.string())
        for name in names
    }


def _is_exact(column: pa.ChunkedArray) -> bool:
    if column.type == pa.float64():
        return pc.max(pc.abs(column)).as_py() < 2**53
    return not pa.types.is_timestamp(column.type)


def _read_document(content: str, rows: _Rows, hints: Hints) -> None:
    try:
        values = _values(content)
        line, first = next(values, (0, None))
        second = next(values, None)
        if second is None and not content.lstrip().startswith("["):
            for number, record in enumerate(_records(first, rows.file, hints), 1):
                rows.add(record, number)
        elif line:
            for number, record in [(line, first), *([second] if second else [])]:
                rows.add(record, number)
            for number, record in values:
                rows.add(record, number)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{rows.file}, line {error.lineno} is not valid JSON: {error.msg.lower()}. "
            "Correct it, or export the file again."
        ) from None
    except RecursionError:
        raise limits.too_deep(rows.file) from None


def _values(content: str) -> Iterator[tuple[int, Any]]:
    """The elements of an array, or values that follow one another, each with its line."""

    def skip(position: int) -> int:
        return _SPACE.match(content, position).end()  # type: ignore[union-attr]

    position, line, counted = skip(0), 1, 0
    closer = "]" if content.startswith("[", position) else ""
    position = skip(position + len(closer))
    while content[position : position + 1] != closer:
        line, counted = line + content.count("\n", counted, position), position
        value, position = _DECODER.raw_decode(content, position)
        yield line, value
        position = skip(position)
        position = skip(position + content.startswith(",", position))
    if skip(position + len(closer)) < len(content):
        raise json.JSONDecodeError("Text follows the array", content, position)


def _records(document: Any, file: str, hints: Hints) -> list[Any]:
    """The rows of one object: a wrapped list, pandas' layouts, a map from ids, or one record."""
    if not isinstance(document, dict):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = list(map(str, document["columns"]))
        return [
            dict(zip(names, row, strict=True))
            if isinstance(row, list) and len(row) == len(names)
            else None
            for row in document["data"]
        ]
    values, named = list(document.values()), any(map(hints.marks_header, list(document)[:50]))
    if named and all(isinstance(value, dict) for value in values):
        return [{name: cells.get(i) for name, cells in document.items()} for i in values[0]]
    if named and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            raise InputError(f"{file}: its columns differ in length. {SHAPE}")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if named or not document:
        return [document]
    wrapped = [v for v in values if isinstance(v, list) and (not v or isinstance(v[0], dict))]
    if len(wrapped) == 1 and len(values) < 20:
        return wrapped[0]
    return [
        {"id": name, **value} if isinstance(value, dict) else {"id": name, "values": value}
        for name, value in document.items()
    ]
