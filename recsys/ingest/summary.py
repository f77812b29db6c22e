"""Figures, notices and the hash of a dataset."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from recsys.data.dataset import Attributes
from recsys.data.events import Events
from recsys.data.totals import EventTotals, hash_column
from recsys.ingest.entity_tables import EntityTable
from recsys.io.parse.times import iso_time
from recsys.messages import listing, quoted
from recsys.schema import Schema


def digest(events: Events) -> str:
    return EventTotals.of([events]).digest


def fingerprint(events_digest: str, *attributes: Attributes) -> str:
    state = hashlib.sha256(events_digest.encode())
    for each in attributes:
        state.update(each.listed.tobytes())
        for table in (each.table, each.features):
            for name in sorted(table.column_names):
                state.update(f"{name!r} {table[name].type}".encode())
                hash_column(state, table[name].combine_chunks())
    return state.hexdigest()


@dataclass(frozen=True)
class ReadReport:
    """What happened to a log's rows on their way to being events."""

    rows_read: int
    rejected: dict[str, int]
    notices: tuple[str, ...]


def summarize(
    report: ReadReport,
    events: EventTotals,
    schema: Schema,
    unused: dict[str, str],
    tables: dict[str, EntityTable],
) -> dict[str, Any]:
    """What `inspect --json` prints."""
    span, weighting = events.span, schema.weighting
    return {
        "rows_read": report.rows_read,
        "events": len(events),
        "users": len(events.user_ids),
        "items": len(events.item_ids),
        "rejected": report.rejected,
        "first_time": iso_time(span[0]) if span else None,
        "last_time": iso_time(span[1]) if span else None,
        "successes": events.successes,
        "dislikes": events.dislikes,
        "digest": events.digest,
        "columns": schema.columns,
        "title": schema.title,
        "context": {column.name: column.size - 1 for column in schema.context},
        "impressions": events.impressions,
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
        "notices": list(report.notices),
    }


def notices(events: EventTotals, schema: Schema, tables: dict[str, EntityTable]) -> Iterator[str]:
    """What the user should know of the item and user tables, and of the log as a whole."""
    for role, listed in tables.items():
        yield from listed.row_filter.table.notices
        active = events.item_ids if role == "item" else events.user_ids
        absent = active.filter(pc.invert(pc.is_in(active, listed.ids)))
        if len(absent) > 0.2 * len(active):  # Fewer may simply have been deleted since.
            ours, theirs = (listing(ids[:3].to_pylist()) for ids in (absent, listed.ids))
            yield (
                f"Only {len(active) - len(absent):,} of the events' {len(active):,} {role}s are in "
                f"the {role} table {listed.row_filter.table.name}. The events have ids such as "
                f"{ours}, the table {theirs}. Check that both use the same ids and leading zeros."
            )
    if schema.time_format.counter:
        yield (
            f"The numbers in {quoted(schema.columns['time'])} are no dates. They give "
            "the order of events, and are taken as seconds."
        )
    counts, busiest = events.lengths, int(events.lengths.argmax())
    # No person has 10,000 events that are also a tenth of all, unless the users are few.
    if counts[busiest] > max(10_000, 0.1 * len(events)) and len(counts) >= 20:
        yield (
            f"User {quoted(events.user_ids[busiest])} has {counts[busiest]:,} of the "
            f"{len(events):,} events. If it is a bot or stands for all guests, list it in "
            "data.missing_ids."
        )
    if counts[busiest] == 1:
        yield "No user has more than one event, so lists can hardly be personal. Check data.user."
    elif events.span and not events.times_vary:
        yield (
            "All events of each user have the same time, so none can be held out to judge the "
            'model. Set data.time to a finer column, or to "" to go by the order of rows.'
        )
