"""Codes for what describes the moment of an event or a request, such as the device."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.errors import InputError
from recsys.io import names
from recsys.io.arrow import cell_text
from recsys.io.parse.numbers import parse_numbers
from recsys.io.parse.text import DictColumn, encode
from recsys.io.table import RawTable
from recsys.messages import quoted, suggest_column
from recsys.schema import ContextColumn, Schema

Codes = NDArray[np.int16]
Moment = Mapping[str, Any]
"""Values by the names of their context columns."""
PACKED = "context"
"""The column that may hold a JSON object with all of them, as in a server's log."""
_SYNONYMS = {"true": "1", "yes": "1", "false": "0", "no": "0", "null": None, "nan": None}


def context_codes(moments: Sequence[Moment | None], schema: Schema) -> Codes:
    """`[moments, len(schema.context)]`. A missing or unknown value is 0. Other keys are ignored.

    >>> device = ContextColumn(name="device", values=("phone", "smarttv"))
    >>> schema = Schema(columns={}, context=(device,))
    >>> context_codes([{"Device": "Smart TV"}, {"device": "watch"}, None], schema).ravel().tolist()
    [2, 0, 0]
    """
    codes = np.zeros((len(moments), len(schema.context)), np.int16)
    for place, column in enumerate(schema.context if any(moments) else ()):
        codes[:, place] = _coded(encode(_values_of(moments, column.name)), column)
    return codes


def check_context_names(given: Iterable[str], schema: Schema) -> None:
    """Refuse a name that `context_codes` would ignore."""
    known = [column.name for column in schema.context]
    for name in given:
        if not any(find_context(each, [name]) for each in known):
            remedy = "To learn from one, train on a log that has it, and name it in data.context."
            raise InputError(
                f"The model has no context {quoted(name)}. "
                + (suggest_column(name, known) if known else f"It has none. {remedy}")
            )


def read_context(table: RawTable, schema: Schema) -> Codes:
    """As `context_codes`, for each row."""
    codes = np.zeros((len(table), len(schema.context)), np.int16)
    for place, column in enumerate(schema.context):
        codes[:, place] = _coded(context_cells(table, column.name), column)
    return codes


def context_sources(schema: Schema, columns: Collection[str]) -> list[str]:
    """Those of a table's columns that `read_context` reads."""
    found = [find_context(column.name, columns) for column in schema.context]
    return [*filter(None, found), *([PACKED] if found and PACKED in columns else [])]


def find_context(name: str, columns: Collection[str]) -> str | None:
    """A nested column is also known by what follows `context.`."""
    prefix = f"{PACKED}."
    return names.find(name, columns) or names.find(
        name.removeprefix(prefix) if name.startswith(prefix) else prefix + name, columns
    )


def context_cells(table: RawTable, name: str) -> DictColumn:
    """From the column of that name or, where that is empty, from that key of `PACKED`."""
    own = find_context(name, table.columns)
    cells = encode(table.columns[own] if own else pa.nulls(len(table), pa.string()))
    if PACKED not in table.columns or own == PACKED:
        return cells
    packed = encode(table.columns[PACKED])
    inner = encode(_values_of(unpacked(packed.values), name)).at(packed.codes)
    return encode(pc.coalesce(cells.decode(), inner.decode()))


def unpacked(texts: pa.Array) -> list[Moment]:
    """What is no JSON object is an empty one."""

    def decoded(text: str) -> Moment:
        with suppress(ValueError, RecursionError):
            return json.loads(text) if text.startswith("{") else {}
        return {}

    return list(map(decoded, texts.to_pylist()))


def folded(value: str) -> str | None:
    """One spelling for a value, whatever its case and spacing, and however it was saved.

    >>> [folded(value) for value in ("Smart TV", "smart_tv", "-2,50", "TRUE", "NULL")]
    ['smarttv', 'smarttv', '-2.5', '1', None]
    """
    text = unicodedata.normalize("NFKC", value).casefold().removeprefix("'")
    if re.fullmatch(r"-?\d{1,15}([.,]\d+)?", text):
        return f"{float(text.replace(',', '.')):.15g}"
    return _SYNONYMS.get(text, re.sub(r"[\s_-]+|\.$", "", text) or None)


def _values_of(moments: Sequence[Moment | None], name: str) -> pa.Array:
    keys = [k for k in {k for m in moments for k in m or ()} if find_context(name, [str(k)])]
    values = (next((m[key] for key in keys if key in m), None) if m else None for m in moments)
    return pa.array(map(cell_text, values), pa.string())


def _coded(cells: DictColumn, column: ContextColumn) -> Codes:
    if column.values:
        places: dict[str | None, int] = {value: n for n, value in enumerate(column.values, 1)}
        codes = [places.get(folded(value), 0) for value in cells.values.to_pylist()]
        return cells.spread(np.array(codes, np.int16), 0)
    numbers = parse_numbers(cells.values).values
    buckets = (np.searchsorted(column.edges, numbers, "right") + 1) * np.isfinite(numbers)
    return cells.spread(buckets.astype(np.int16), 0)
