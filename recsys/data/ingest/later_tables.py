"""Reads the tables of an update, as training read its own, and joins them to what a run has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import BoolArray, Indices, IntArray
from recsys.data.dataset import Attributes, Dataset
from recsys.data.events import Events
from recsys.data.ingest import rejections as why
from recsys.data.ingest import summary
from recsys.data.ingest.columns import NumberReader
from recsys.data.ingest.entity_tables import EntityTable
from recsys.data.ingest.events import some_times
from recsys.data.ingest.formats.table import LeftOut
from recsys.data.ingest.infer import names
from recsys.data.ingest.infer.feature_types import Column
from recsys.data.ingest.parse.text import encode
from recsys.data.ingest.read import LaterLog, TableInput, converted, read_later_log, read_table
from recsys.data.ingest.stray_times import FEWEST_ROWS, in_future, ordinary_range
from recsys.data.requests import positions_in
from recsys.data.time_scales import DAY
from recsys.data.totals import EventTotals
from recsys.errors import InputError
from recsys.messages import listing, quoted

STRAY_AFTER = 14 * DAY
"""A day's events say little of how long the log may pause, so a stray lies at least so far out."""


@dataclass(frozen=True)
class Stored:
    """What a run knows, and whom it must not come to know."""

    dataset: Dataset
    end: int | None
    """The time of its last event."""
    digests: Sequence[str]
    """Of the events that its latest updates were given."""
    is_forgotten: Callable[[pa.Array], BoolArray]


@dataclass(frozen=True)
class Extension:
    dataset: Dataset
    """The stored events and attributes, and the new ones."""
    new: Events
    known: int
    """How many of the given events the run had already."""
    digest: str
    """Of the given events."""
    left_out: list[LeftOut]
    forgotten_events: int
    """They are not in `left_out`, where their lines would point them out."""
    forgotten_ids: set[str]
    """Those that were met in the files, whose notices may quote them."""


def read_extension(
    stored: Stored, events: TableInput, inputs: Mapping[str, TableInput]
) -> Extension:
    """`inputs` are the item and the user table by role, where they are given."""
    old = stored.dataset
    log = read_later_log(events, old.schema, new_kinds=True)
    schema, table = log.schema, log.row_filter.table
    if schema.timed and log.events.time is None:
        raise InputError(
            f"{table.name} has no times, unlike the log that the run was trained on. "
            f"Add the column {quoted(schema.columns['time'])}."
        )
    is_forgotten = stored.is_forgotten(log.events.user_ids)
    forgotten_ids = set(log.events.user_ids.filter(is_forgotten).to_pylist())
    unwanted = is_forgotten[log.events.user]
    log = _without_strays(log.take(~unwanted), stored)

    given, digest = log.events, summary.digest(log.events)
    is_repeat = not schema.timed and digest in stored.digests
    is_new = np.zeros(len(given), bool) if is_repeat else ~old.shards.has(given)
    shards, log = (
        old.shards.extended(given.take(slice(0)) if is_repeat else given),
        log.take(is_new),
    )

    tables: dict[str, EntityTable] = {}
    attributes = {"item": old.items, "user": old.users}
    for role, before in attributes.items():
        listed = None
        if role in inputs:
            tables[role], listed = read_table(inputs[role], schema, role)
            table.notices += tables[role].row_filter.table.notices
        if listed is not None and role == "user":
            gone = stored.is_forgotten(listed.column(0))
            forgotten_ids |= set(listed.column(0).filter(gone).to_pylist())
            listed = listed.filter(~gone)
        attributes[role] = _grown(before, role, log, listed, stored.end)

    report = summary.ReadReport(
        table.rows_read, log.row_filter.counts(), tuple(dict.fromkeys(table.notices))
    )
    unused = old.summary["unused_columns"]
    figures = summary.summarize(report, EventTotals.of(shards), schema, unused, tables)
    weights: dict[str, Any] = {"event_weights": schema.weighting.events}
    dataset = Dataset(
        shards=shards,
        items=attributes["item"],
        users=attributes["user"],
        schema=schema,
        config=old.config.model_copy(update={"data": old.config.data.model_copy(update=weights)}),
        summary=old.summary | figures,
        fingerprint=summary.fingerprint(figures["digest"], *attributes.values()),
    )
    filters = [log.row_filter, *(each.row_filter for each in tables.values())]
    left_out = [rows for each in filters for rows in each.left_out]
    return Extension(
        dataset,
        log.events,
        int((~is_new).sum()),
        digest,
        left_out,
        int(unwanted.sum()),
        forgotten_ids,
    )


def _without_strays(log: LaterLog, stored: Stored) -> LaterLog:
    """One event far ahead would make all others look old, in this update and in every later one."""
    times, end = log.events.time, stored.end
    if times is None or end is None or not len(times):
        return log
    future = in_future(times, log.schema.time_format)
    later = times[(times > end) & ~future]
    last = ordinary_range(later)[1] if len(later) >= FEWEST_ROWS else end
    began = np.datetime64(stored.dataset.summary["first_time"][:19], "us").astype(np.int64)
    first = min(ordinary_range(times)[0], int(began))
    stray = future | (times > last + STRAY_AFTER) | (times < first - STRAY_AFTER)
    if stray.any():
        rows = np.zeros(len(log.row_filter.kept), bool)
        rows[log.rows[stray]] = True
        log.row_filter.drop(rows, why.STRAY)
        log.row_filter.table.notices.append(
            f"{stray.sum():,} rows are dated {some_times(times[stray])}, far from the rest of the "
            "log, and are left out. If their times are right, give them again with later events."
        )
    return log.take(~stray)


def _grown(
    old: Attributes, role: str, log: LaterLog, listed: pa.Table | None, end: int | None
) -> Attributes:
    """A row of today's table replaces the stored one. An id that it lacks keeps its values."""
    active = log.events.item_ids if role == "item" else log.events.user_ids
    own = [old.table.column(0), *([] if listed is None else [listed.column(0)])]
    ids = pc.unique(pa.chunked_array([active, *(c for each in own for c in each.chunks)])).sort()
    table, features = _aligned(old.table, ids), _aligned(old.features, ids)
    is_listed = np.append(old.listed, False)[positions_in(own[0].combine_chunks(), ids)]
    for name, (earliest, latest) in _from_log(old.from_log, role, log, end).items():
        first, last = (
            _aligned(pa.table({"": active, name: c}), ids)[name] for c in (earliest, latest)
        )
        table = _with(table, name, _first_filled(last, table[name], first))
        if name in features.column_names:
            features = _with(features, name, _first_filled(features[name], first))
    from_log = old.from_log
    if listed is not None:
        given = positions_in(own[1].combine_chunks(), ids) >= 0
        today, is_listed = _aligned(listed, ids), is_listed | given
        for name in today.column_names[1:]:
            table = _replaced(table, name, today[name], given)
            if name in features.column_names:
                features = _replaced(features, name, today[name], given)
        from_log = tuple(name for name in from_log if name not in today.column_names)
        if lacking := [
            n for n in features.column_names if n not in (*today.column_names, *from_log)
        ]:
            log.row_filter.table.notices.append(
                f"The {role} table has no column {listing(lacking)}, so new {role}s lack that "
                "feature, and the others keep their values."
            )
    return replace(old, table=table, features=features, listed=is_listed, from_log=from_log)


def _from_log(
    wanted: Sequence[str], role: str, log: LaterLog, end: int | None
) -> dict[str, tuple[pa.Array, pa.Array]]:
    """For each item or user of the events, the earliest and the latest cell that is filled.

    A late event's cell is not the latest, since a stored event may have come after it.
    """
    table, events, found = log.row_filter.table, log.events, {}
    owners, ids = (
        (events.item, events.item_ids) if role == "item" else (events.user, events.user_ids)
    )
    rising = np.argsort(log.rows if events.time is None else events.time, kind="stable")
    is_later = (
        np.ones(len(events), bool) if end is None or events.time is None else events.time > end
    )
    for name in wanted if len(events) else ():
        if not (column := names.find(name, list(table.columns))):
            continue
        cells = encode(table.columns[column]).take(log.rows)

        def last_of(order: Indices, codes: IntArray = cells.codes) -> IntArray:
            order, places = order[codes[order] >= 0], np.full(len(ids), -1)
            np.maximum.at(places, owners[order], np.arange(len(order)))
            return np.append(codes[order], np.int32(-1))[places]

        both = np.concatenate([last_of(rising[::-1]), last_of(rising[is_later[rising]])])
        picked = Column(
            name, replace(cells, codes=both).sorted(), NumberReader(table, log.schema.decimal)
        )
        values = converted(picked, name, log.schema, role)
        found[name] = values[: len(ids)], values[len(ids) :]
    return found


def _aligned(table: pa.Table, ids: pa.Array) -> pa.Table:
    """A row for each of `ids`, of nulls where the table has none."""
    rows = positions_in(table.column(0).combine_chunks(), ids)
    return table.take(pa.array(rows, mask=rows < 0)).set_column(0, table.column_names[0], ids)


def _with(table: pa.Table, name: str, column: pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def _first_filled(*columns: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.coalesce(*_of_one_type(columns))


def _replaced(table: pa.Table, name: str, today: pa.ChunkedArray, given: BoolArray) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, today)
    kept = table[name].take(pa.array(np.arange(len(table)), mask=given))
    return _with(table, name, _first_filled(kept, today))


def _of_one_type(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """A column that is no feature is typed afresh in each file, and the types may differ."""
    filled = [each for each in columns if each.null_count < len(each)] or [columns[0]]
    if len({each.type for each in filled}) == 1:
        return filled
    lists = [pa.types.is_list(each.type) for each in filled]
    return [
        pc.binary_join(each.cast(pa.list_(pa.string())), "|") if is_list else each.cast(pa.string())
        for each, is_list in zip(filled, lists, strict=True)
    ]
