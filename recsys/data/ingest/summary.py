"""Figures and hashes of a dataset."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.dataset import Attributes, Events
from recsys.data.ingest.entity_tables import EntityTable
from recsys.data.ingest.infer.column_choice import GUEST_IDS
from recsys.data.ingest.parse.text import flags
from recsys.data.ingest.parse.times import iso_time
from recsys.messages import listing, quoted
from recsys.schema import Schema


def digest(events: Events) -> str:
    """A hash of the cleaned events, whatever form their file had."""
    state = hashlib.sha256(b"events 1")
    for ids in (events.user_ids, events.item_ids):
        _hash_column(state, ids)
    for numbers in (events.user, events.item, events.time, events.weight):
        if numbers is not None:
            state.update(np.ascontiguousarray(numbers).data)
    return state.hexdigest()


def fingerprint(events_digest: str, *attributes: Attributes) -> str:
    state = hashlib.sha256(events_digest.encode())
    for each in attributes:
        state.update(each.listed.tobytes())
        for table in (each.table, each.features):
            for name in sorted(table.column_names):
                state.update(f"{name!r} {table[name].type}".encode())
                _hash_column(state, table[name].combine_chunks())
    return state.hexdigest()


def _hash_column(state: Any, column: pa.Array) -> None:
    """Hashes values and not buffers, whose padding and slicing may differ."""
    state.update(len(column).to_bytes(8, "little") + flags(column.is_valid()).tobytes())
    column = column.drop_null()
    if pa.types.is_list(column.type):
        state.update(pc.list_value_length(column).to_numpy().tobytes())
        _hash_column(state, column.flatten())
    elif column.type == pa.string():
        state.update(pc.binary_length(column).to_numpy().tobytes())
        whole = pa.ListArray.from_arrays([0, len(column)], column)
        state.update(pc.binary_join(whole, "")[0].as_buffer())
    else:
        state.update(column.to_numpy(zero_copy_only=False).tobytes())


def summarize(
    rows_read: int,
    events: Events,
    schema: Schema,
    unused: dict[str, str],
    tables: dict[str, EntityTable],
) -> dict[str, Any]:
    """What `inspect --json` prints."""
    times, weighting = events.time, schema.weighting
    return {
        "rows_read": rows_read,
        "events": len(events),
        "users": len(events.user_ids),
        "items": len(events.item_ids),
        "rejected": events.rejected,
        "first_time": None if times is None else iso_time(times.min()),
        "last_time": None if times is None else iso_time(times.max()),
        "successes": int((events.weight > 0).sum()),
        "dislikes": int((events.weight < 0).sum()),
        "digest": digest(events),
        "columns": schema.columns,
        "title": schema.title,
        "event_weights": weighting.events,
        "value_kind": weighting.value_kind,
        "rating_scale": weighting.rating_scale and list(weighting.rating_scale),
        "item_features": {feature.name: feature.type for feature in schema.item_features},
        "user_features": {feature.name: feature.type for feature in schema.user_features},
        "unused_columns": unused,
        "tables": {
            f"{role}s": {
                "rows_read": table.row_filter.table.rows_read,
                "kept": len(table.ids),
                "rejected": table.row_filter.counts(),
            }
            for role, table in tables.items()
        },
        "notices": list(events.notices),
    }


def event_notices(events: Events) -> Iterator[str]:
    counts = np.bincount(events.user)
    busiest = int(counts.argmax())
    is_huge = counts[busiest] > max(10_000, 0.1 * len(events)) and len(counts) >= 20
    leads = len(counts) > 1 and counts[busiest] >= 1.5 * np.partition(counts, -2)[-2]
    if is_huge or (leads and events.user_ids[busiest].as_py() in GUEST_IDS):
        yield (
            f"User {quoted(events.user_ids[busiest])} has {counts[busiest]:,} of the "
            f"{len(events):,} events. If it is a bot or stands for all guests, list it in "
            "data.missing_ids."
        )
    if counts[busiest] == 1:
        yield "No user has more than one event, so lists can hardly be personal. Check data.user."
    elif events.time is not None and not np.diff(events.time)[np.diff(events.user) == 0].any():
        yield (
            "All events of each user have the same time, so none can be held out to judge the "
            'model. Set data.time to a finer column, or to "" to go by the order of rows.'
        )


def coverage_notices(role: str, active: pa.Array, listed: EntityTable) -> Iterator[str]:
    absent = active.filter(pc.invert(pc.is_in(active, listed.ids)))
    if len(absent) > 0.2 * len(active):
        yield (
            f"Only {len(active) - len(absent):,} of the events' {len(active):,} {role}s are in the "
            f"{role} table {listed.row_filter.table.name}. The events have ids such as "
            f"{listing(absent[:3].to_pylist())}, the table {listing(listed.ids[:3].to_pylist())}. "
            "Check that both use the same ids, with the same leading zeros."
        )
