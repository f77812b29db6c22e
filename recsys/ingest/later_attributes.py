"""Joins what an update tells of items or users to what a run has stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import IntArray
from recsys.data.dataset import Attributes
from recsys.data.requests import positions_in
from recsys.ingest.hidden import check_markers
from recsys.ingest.infer.event_columns import end_cells
from recsys.ingest.infer.feature_types import Column
from recsys.ingest.later_log import LaterLog
from recsys.ingest.read import converted
from recsys.io import names
from recsys.messages import listing


def extend_attributes(
    old: Attributes, role: str, log: LaterLog, listed: pa.Table | None, end: int | None
) -> Attributes:
    """A row of today's table replaces the stored one. An id that it lacks keeps its values."""
    active = log.events.item_ids if role == "item" else log.events.user_ids
    own = [each.column(0).combine_chunks() for each in (old.table, listed) if each is not None]
    ids = pc.unique(pa.concat_arrays([active, *own])).sort()
    rows, from_log = positions_in(own[0], ids), old.from_log
    table, features = _aligned(old.table, rows), _aligned(old.features, rows)
    is_listed = np.append(old.listed, False)[rows]
    for name, (first, last, newest) in _from_log(from_log, role, log, end, ids):
        table[name] = _first_filled(newest, table[name], last)
        if name in features:
            features[name] = _first_filled(features[name], first)
    if listed is not None:
        if role == "item":
            check_markers(listed, old.table, log.schema)
        rows = positions_in(own[1], ids)
        today, is_listed = _aligned(listed, rows), is_listed | (rows >= 0)
        kept = pa.array(np.arange(len(ids)), mask=rows >= 0)
        for stored in (table, features):
            stored |= {
                n: _first_filled(stored[n].take(kept), today[n]) for n in stored.keys() & today
            }
        table |= {name: column for name, column in today.items() if name not in table}
        from_log = tuple(name for name in from_log if name not in today)
        if lacking := [name for name in features if name not in (*today, *from_log)]:
            log.notices.append(
                f"The {role} table has no column {listing(lacking)}, so new {role}s lack that "
                "feature, and the others keep their values."
            )
    key = {f"{role}_id": ids}
    return Attributes(pa.table(key | table), pa.table(key | features), is_listed, from_log)


def _from_log(
    wanted: Sequence[str], role: str, log: LaterLog, end: int | None, ids: pa.Array
) -> Iterator[tuple[str, list[pa.Array]]]:
    """For each of `ids` the earliest cell, the latest, and the latest since the run's `end`.

    A late event's cell replaces no stored one, since a stored event may have come after it.
    """
    events, numbers = log.events, log.numbers
    is_new = np.ones(len(events), bool) if end is None or events.time is None else events.time > end
    rows = positions_in(events.item_ids if role == "item" else events.user_ids, ids)
    for name in wanted if len(events) else ():
        if column := names.find(name, log.table.types):
            cells = log.cells(column)
            ends = [*end_cells([(events, cells)], events, role)]
            ends.append(end_cells([(events, cells.where(is_new))], events, role)[1])
            picked = replace(ends[0], codes=np.concatenate([e.at(rows).codes for e in ends]))
            values = converted(Column(name, picked.sorted(), numbers), name, log.schema, role)
            yield name, [values.slice(n * len(ids), len(ids)) for n in range(len(ends))]


def _aligned(table: pa.Table, rows: IntArray) -> dict[str, pa.ChunkedArray]:
    """These rows of the columns after the id: nulls where the row is -1."""
    return {
        name: table[name].take(pa.array(rows, mask=rows < 0)) for name in table.column_names[1:]
    }


def _first_filled(*columns: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that is no feature is typed afresh in each file. Where types differ, it is text."""
    filled = [each for each in columns if each.null_count < len(each)] or [columns[0]]
    if len({each.type for each in filled}) > 1:
        filled = [
            pc.binary_join(each.cast(pa.list_(pa.string())), "|")
            if pa.types.is_list(each.type)
            else each.cast(pa.string())
            for each in filled
        ]
    return pc.coalesce(*filled)
