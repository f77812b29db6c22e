"""Fills `Events.details`, for training, later files and requests alike."""

import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, FloatArray, IntArray
from recsys.data.details import AMOUNT, CONTEXT, KIND, POSITION, RATING, REQUEST, Details
from recsys.data.requests import positions_in
from recsys.errors import InputError
from recsys.ingest.columns import NumberReader
from recsys.ingest.context import Moment, context_codes, read_context
from recsys.ingest.infer.event_names import NEUTRAL, means_shown, usual_weight
from recsys.ingest.infer.flags import NO_FLAG
from recsys.ingest.infer.roles import Roles
from recsys.ingest.signals import Signals, given_values
from recsys.io.arrow import cell_text
from recsys.io.parse.ids import clean_ids
from recsys.io.parse.numbers import parse_numbers
from recsys.io.parse.text import MISSING_WORDS, DictColumn, encode, share, without
from recsys.io.table import RawTable
from recsys.messages import quoted
from recsys.schema import IdFormat, Schema, Weighting

DETAIL_ROLES = ("request", "position", "amount")
_LARGEST = float(np.finfo(np.float32).max)


def read_details(
    table: RawTable, roles: Roles, signals: Signals, schema: Schema, numbers: NumberReader
) -> Details:
    """For each row of a table. `roles` are the table's own."""
    told: dict[str, np.ndarray] = {}
    if "request" in roles and POSITION in schema.details:
        told[REQUEST] = _hashes(request_ids(table.columns[roles["request"]]))
    if "position" in roles and POSITION in schema.details:
        places = read_positions(table.columns[roles["position"]])
        told[POSITION] = places + 1 - schema.first_position
    if "amount" in roles:
        told[AMOUNT] = _amounts(table, roles["amount"], numbers)
    if schema.context:
        told[CONTEXT] = read_context(table, schema)
    return _details(signals, told, schema)


def given_details(
    signals: Signals,
    schema: Schema,
    contexts: Sequence[Moment | None] | None = None,
    requests: Sequence[str | int | None] | None = None,
    positions: Sequence[int | None] | None = None,
) -> Details:
    """For events that a caller gives one by one. Their positions count from 1."""
    nothing = [None] * len(signals.names.codes)
    told: dict[str, np.ndarray] = {}
    if POSITION in schema.details:
        told[POSITION] = np.array(positions or nothing, float)
        if REQUEST in schema.details or any(each is not None for each in requests or ()):
            texts = pa.array(map(cell_text, requests or nothing), pa.string())
            told[REQUEST] = _hashes(request_ids(texts))
    if schema.value_is_amount and signals.values is not None:
        told[AMOUNT] = _as_float32(signals.values)
    if schema.context:
        told[CONTEXT] = context_codes(contexts or nothing, schema)
    return _details(signals, told, schema)


def _details(signals: Signals, told: Details, schema: Schema) -> Details:
    """All of `schema.details`, blank where these events do not tell them."""
    count, details = len(signals.names.codes), {}
    if KIND in schema.details:
        codes = positions_in(pa.array(schema.kinds), signals.names.values) + 1
        details[KIND] = signals.names.spread(codes.astype(np.int16), 0)
    if RATING in schema.details:
        details[RATING] = _as_float32(_values(signals, schema.weighting))
    if AMOUNT in schema.details:
        details[AMOUNT] = told.get(AMOUNT, np.full(count, np.nan, np.float32))
    if POSITION in schema.details:
        places = np.nan_to_num(told.get(POSITION, np.ones(count))).clip(1, np.iinfo(np.int16).max)
        details[POSITION] = places.astype(np.int16) * _is_impression(signals, told, schema)
        if REQUEST in (*schema.details, *told):
            details[REQUEST] = told.get(REQUEST, np.zeros(count, np.int32))
    if CONTEXT in schema.details:
        details[CONTEXT] = told[CONTEXT]
    return details


def is_passed_over(signals: Signals, weighting: Weighting) -> BoolArray:
    """Which rows say that their item was shown, and not that it was chosen."""

    def is_shown(key: str) -> bool:
        weight = weighting.events.get(key, usual_weight(key))
        # Gorse's `read` is neutral only where it means an impression.
        return weight is not None and weight <= 0 and (key in (NO_FLAG, "read") or means_shown(key))

    by_name = signals.names.is_in(tuple(filter(is_shown, signals.names.values.to_pylist())))
    if weighting.value_kind == "sign":
        return by_name | (_values(signals, weighting) == 0)
    return by_name


def _is_impression(signals: Signals, told: Details, schema: Schema) -> BoolArray:
    weighting = schema.weighting
    shown = is_passed_over(signals, weighting)
    if REQUEST in told:
        shown |= told[REQUEST] != 0
    if REQUEST in told and REQUEST in schema.details:
        return shown
    # Without ids of lists, a row that tells its own outcome was shown.
    if weighting.flags and weighting.events.get(NO_FLAG) == NEUTRAL:
        shown |= signals.flagged
    if weighting.value_kind == "sign":
        shown |= ~np.isnan(_values(signals, weighting))
    return shown


def _values(signals: Signals, weighting: Weighting) -> np.ndarray:
    if signals.values is None:
        return np.full(len(signals.names.codes), np.nan)
    return given_values(weighting, signals.values, signals.names)


def request_ids(column: pa.Array | pa.ChunkedArray) -> DictColumn:
    """Empty cells make floats of a column of numbers, so `17.0` is `17`."""
    form = IdFormat(guarded=True)
    return encode(column).map(lambda ids: clean_ids(without(ids, MISSING_WORDS), form))


def _hashes(ids: DictColumn) -> IntArray:
    """Above 0. Only the lists of one user need to differ."""
    checksums = np.fromiter(map(zlib.crc32, ids.values.cast(pa.binary()).to_pylist()), np.int64)
    return ids.spread((checksums % (2**31 - 1) + 1).astype(np.int32), 0)


def read_positions(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """As they are written, or NaN."""
    cells = encode(column)
    return cells.spread(parse_numbers(cells.values).values, np.nan)


def _amounts(table: RawTable, name: str, reader: NumberReader) -> FloatArray:
    cells = encode(table.columns[name])
    numbers = reader.read(name, cells.values)
    if numbers.unreadable.any():
        place = f"{table.name}, column {quoted(name)}"
        example = quoted(cells.values[int(numbers.unreadable.argmax())])
        if share(numbers.unreadable[cells.codes[cells.codes >= 0]]) > 0.5:
            raise InputError(
                f"{place}, which objective.value names, has cells such as {example}. "
                "Write numbers there, or name another column."
            )
        table.notices.append(f"{place}: cells such as {example} are no numbers, and are missing.")
    return cells.spread(_as_float32(numbers.values), np.nan)


def _as_float32(values: np.ndarray) -> FloatArray:
    return np.where(abs(values) <= _LARGEST, values, np.nan).astype(np.float32)
