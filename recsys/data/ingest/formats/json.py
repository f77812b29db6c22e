"""JSON Lines, and JSON documents that hold a table. Numbers keep their digits."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys.data.ingest.formats import limits
from recsys.data.ingest.formats.arrow import cell_text
from recsys.data.ingest.formats.header import SHAPE, Hints
from recsys.data.ingest.formats.table import Batch, RawTable, file_table
from recsys.data.ingest.formats.text import TextFile
from recsys.data.ingest.parse.text import matches
from recsys.errors import InputError

NOT_A_RECORD = "not a JSON object"
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_COMMENT = re.compile(r"(?m)^[ \t]*(```|#|//).*")
_VALUE_START = re.compile(r"[^\s,]|\Z")
_FLAT_VALUE = r'(?:"(?:[^"\\\n]|\\[^u]|\\u[^dD])*"|[^"\[\]{},\n]*)'


def is_json(head: str) -> bool:
    start = _COMMENT.sub("", head[: 2**16])
    return bool(re.match(r"""\s*(\{\s*["}']|\[\s*[\[{\]"\d])""", start)) or _is_lines(head)


def read_json(text: TextFile, hints: Hints) -> Iterator[RawTable]:
    """The table in parts, of which the first is empty."""
    yield RawTable(text.name)
    try:
        if _is_lines(text.head):
            batches = (_read_lines(block, line, text.name, hints) for line, block in text.blocks())
        else:
            records = _read_document(_COMMENT.sub("", text.whole()), text.name, hints)
            chunks = iter(lambda: list(islice(records, 50_000)), [])
            batches = (_batch(chunk, text.name, hints) for chunk in chunks)
        yield from (file_table(text.name, batch, NOT_A_RECORD) for batch in batches)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{text.name}, line {error.lineno} is not valid JSON: {error.msg.lower()}. "
            "Correct it, or export the file again."
        ) from None
    except RecursionError:
        raise limits.too_deep(text.name) from None


def _is_lines(head: str) -> bool:
    """Whether most of the first lines are each one object."""
    lines = [line.strip() for line in head.lstrip().split("\n", 20)[:20]]
    lines = [line for line in lines if line and not _COMMENT.match(line)]
    whole = [bool(re.fullmatch(r'\{\s*".*\},?', line)) for line in lines]
    mostly = len(lines) > 1 and sum(whole) >= len(lines) / 2
    return mostly and not re.search(r"^\[|[\[{]$", lines[0])


def _read_lines(block: str, first: int, file: str, hints: Hints) -> Batch:
    with suppress(ValueError, pa.ArrowException):
        if table := _read_flat(block):
            return Batch(table, first + np.arange(len(table), dtype=np.uint32))
    records: dict[int, Any] = {}
    for number, line in enumerate(_COMMENT.sub("", block).split("\n"), first):
        if line := line.strip().lstrip("\ufeff").removesuffix(","):
            records[number] = None
            with suppress(ValueError):
                records[number] = _DECODER.decode(line)
    return _batch(records.items(), file, hints)


def _read_flat(block: str) -> pa.Table | None:
    """Arrow's much faster reader, if the block holds flat records that it reads without loss."""
    some = [json.loads(line) for line in block.split("\n", 50)[:-1]]
    if not all(isinstance(record, dict) for record in some):
        return None
    # Only known keys: Arrow would make a column of each, however many there are.
    first, keys = some[0], {key for record in some for key in record}
    member = rf' *"(?:{"|".join(map(re.escape, keys))})" *: *{_FLAT_VALUE} *,?'
    if (
        len(keys) > limits.COLUMNS
        or not matches(pa.array([block]), rf"^(?:\{{(?:{member})*\}}\n)*$")[0]
    ):
        return None
    texts = pa.schema([(k, pa.string()) for k, v in first.items() if isinstance(v, str)])
    options = pyarrow.json.ParseOptions(explicit_schema=texts)
    table = pyarrow.json.read_json(pa.BufferReader(block.encode()), parse_options=options)
    columns = {name: table[name] for name in [*first, *table.column_names]}
    floats = {n: c for n, c in columns.items() if c.type == pa.float64()}
    if any(pc.max(pc.abs(c)).as_py() >= 2**53 for c in floats.values()):
        return None
    return pa.table({n: c if n in floats else c.cast(pa.string()) for n, c in columns.items()})


def _batch(records: Iterable[tuple[int, Any]], file: str, hints: Hints) -> Batch:
    """The rows of the objects. Records come with their line."""
    rows = [(line, row) for line, r in records if isinstance(r, dict) for row in _rows(r, hints)]
    names = dict.fromkeys(name for _, row in rows for name in row)
    limits.check_columns(len(names), file)
    table = {
        cell_text(n): pa.array([cell_text(row.get(n)) for _, row in rows], "string") for n in names
    }
    broken = [line for line, record in records if not isinstance(record, dict)]
    return Batch(pa.table(table), np.array([line for line, _ in rows], np.uint32), broken)


def _rows(record: dict[str, Any], hints: Hints) -> list[dict[str, Any]]:
    """One row, or one for each of the items that the record lists."""
    row = dict(_cells(record, "", 1))
    for name, value in row.items():
        if isinstance(value, list) and value and all(isinstance(v, dict) for v in value):
            filled = (other for other in row if row[other] is not None)
            if hints.holds_items(name, value[0], filled):
                del row[name]
                return [row | dict(_cells(element, f"{name}.", 2)) for element in value]
    return [row]


def _cells(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > limits.NESTING:
        raise RecursionError
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.", depth + 1)
        else:
            yield f"{prefix}{name}", value


def _read_document(content: str, file: str, hints: Hints) -> Iterator[tuple[int, Any]]:
    """The elements of an array, or values that follow one another, each with its line."""

    def skip(position: int) -> int:
        return next(_VALUE_START.finditer(content, position)).start()

    closer = "]" if content.startswith("[", skip(0)) else ""
    position, line, counted = skip(skip(0) + len(closer)), 1, 0
    while content[position : position + 1] != closer:
        value, end = _DECODER.raw_decode(content, position)
        if position == skip(0) and skip(end) == len(content):
            yield from enumerate(_records(value, file, hints), 1)
            return
        line, counted = line + content.count("\n", counted, position), position
        yield line, value
        position = skip(end)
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
