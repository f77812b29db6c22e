"""The folder of `recsys serve --log`: numbered files of JSON Lines, for lists and for events."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys.errors import InputError
from recsys.io.arrow import read_arrow
from recsys.io.header import Hints
from recsys.io.json import NOT_A_RECORD
from recsys.io.table import RawTable, broken_lines
from recsys.storage import Location

FORMAT = 1
MARKER, LISTS, EVENTS = "recsys-log.json", "lists", "events"
IMPRESSION = "impression"
COLUMNS = pa.schema(
    {
        "user_id": pa.string(),
        "item_id": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "event": pa.string(),
        "value": pa.float64(),
        "request_id": pa.string(),
        "position": pa.int32(),
        "context": pa.string(),
        **dict.fromkeys(("event_id", "route", "version", "arm", "experiment"), pa.string()),
    }
)
"""Of both kinds of file. `context` is JSON text, so that its keys may differ from row to row."""
LEARNED_FROM = COLUMNS.names[:8]
"""The rest is bookkeeping, and a model that met `arm` would take it for a trait of the user."""


def is_live_log(columns: Iterable[str]) -> bool:
    return list(columns) == LEARNED_FROM


def read_marker(folder: Location) -> dict[str, Any]:
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        is_newer = marker["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / MARKER} is damaged. Restore it from a backup.") from None
    if is_newer:
        raise InputError(
            f"{folder} is a log of format {marker['format']}, which is newer than this release "
            f"reads ({FORMAT}). Upgrade recsys."
        )
    return marker


def parse_lines(data: bytes) -> pa.Table:
    """A row for each whole record. A last line without its line break is still being written."""
    return _parsed(data)[0]


def _parsed(data: bytes) -> tuple[pa.Table, list[int]]:
    """Also gives the numbers of the damaged lines, such as a loss of power may leave."""
    data = data[: data.rfind(b"\n") + 1]
    if not data or data.isspace():
        return COLUMNS.empty_table(), []
    options = pyarrow.json.ParseOptions(COLUMNS, unexpected_field_behavior="ignore")
    reading = pyarrow.json.ReadOptions(use_threads=False)
    with suppress(pa.ArrowInvalid):
        return pyarrow.json.read_json(pa.BufferReader(data), reading, options), []
    if (lines := data.count(b"\n")) == 1:
        return COLUMNS.empty_table(), [1]
    rest = data.split(b"\n", lines // 2)[-1]
    (first, early), (second, late) = _parsed(data[: -len(rest)]), _parsed(rest)
    return pa.concat_tables([first, second]), early + [lines // 2 + line for line in late]


def log_files(files: Iterable[Location]) -> list[Location]:
    """Those among `files` that belong to a log whose marker is among them too."""
    files = list(files)
    logs = {file.parent for file in files if file.name == MARKER}
    return [f for f in files if logs and {f.parent, f.parent.parent} & logs and _is_ours(f)]


def _is_ours(file: Location) -> bool:
    return file.name == MARKER or file.parent.name in (LISTS, EVENTS)


def read_log_files(files: list[Location], hints: Hints) -> Iterator[RawTable]:
    """As a log of impressions. Only a caller who asks for `arm` gets all rows and columns."""
    yield from read_arrow(_chosen(COLUMNS.empty_table(), hints).schema, [], MARKER, hints)
    for file in files:
        if file.name == MARKER:
            read_marker(file.parent)
    events = [file for file in files if file.parent.name == EVENTS]
    parsed = [_parsed(file.read_bytes()) for file in events]
    firsts = first_of_each_id(pa.concat_tables([COLUMNS.empty_table(), *(t for t, _ in parsed)]))
    for file, (rows, damaged) in zip(events, parsed, strict=True):
        own, firsts = np.split(firsts, [len(rows)])
        yield from _parts(file, rows.filter(own), damaged, hints)
    for file in files:
        if file.parent.name == LISTS:
            yield from _parts(file, *_parsed(file.read_bytes()), hints)


def first_of_each_id(events: pa.Table) -> np.ndarray:
    """False for a retry that came too late for its server to know it."""
    codes = events["event_id"].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    first = codes < 0
    first[np.unique(codes, return_index=True)[1]] = True
    return first


def _chosen(rows: pa.Table, hints: Hints) -> pa.Table:
    if "arm" in hints.names:
        return rows
    is_pair = pc.and_(rows["user_id"].is_valid(), rows["item_id"].is_valid())
    return rows.select(LEARNED_FROM).filter(is_pair)


def _parts(file: Location, rows: pa.Table, damaged: list[int], hints: Hints) -> Iterator[RawTable]:
    rows = _chosen(rows, hints)
    for part in read_arrow(rows.schema, rows.to_batches(), str(file), hints):
        part.left_out += broken_lines(str(file), damaged, NOT_A_RECORD)
        damaged = []
        yield part
