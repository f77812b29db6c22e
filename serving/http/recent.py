"""A request's `recent_events`, weighed and filtered as the rows of `--events` are."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Protocol

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, IntArray, LongArray
from recsys.data.histories import NO_TIME, Histories
from recsys.ingest import rejections as why
from recsys.ingest.details import given_details
from recsys.ingest.read import normalize_ids
from recsys.ingest.signals import Signals, event_keys, weigh_events
from recsys.ingest.stray_times import in_future, outrank
from recsys.io.arrow import cell_text
from recsys.schema import Schema, TimeFormat
from recsys.serving.engine.inputs import UNKNOWN_ITEM
from recsys.serving.engine.request_context import given_times
from recsys.serving.engine.results import Ignored, ignored_for
from recsys.serving.http.schemas import Event, User

_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)
"""Reading changes no such id, and would take a tenth of a request's time to find that out."""


class KnownItems(Protocol):
    def rows_of(self, ids: Sequence[str]) -> IntArray: ...


def as_text(ids: Sequence[str | int]) -> pa.Array:
    return pa.array(list(map(str, ids)), pa.string())


def cleaned(ids: pa.Array, schema: Schema, role: str) -> pa.Array:
    """Ids as a file's would be read. One that would count as missing matches nothing."""
    missing = schema.id_format(role).missing
    if all(text and _PLAIN_ID.fullmatch(text) and text not in missing for text in ids.to_pylist()):
        return ids
    return normalize_ids(ids, schema, role).fill_null("")


def recent_histories(
    users: Sequence[User], schema: Schema, catalogue: KnownItems
) -> tuple[Histories | None, Ignored]:
    """A history for each user, and the events that were left out."""
    ignored = Ignored()
    events = [event for user in users for event in user.recent_events]
    if not events:
        return None, ignored
    item_ids = cleaned(as_text([event.item_id for event in events]), schema, "item")
    rows = catalogue.rows_of(item_ids.to_pylist())
    times, unreadable = times_of(events, schema.time_format if schema.timed else None)
    signals = signals_of(events)
    weighed = weigh_events(signals, schema.weighting)
    weights, kept = weighed.weights, np.ones(len(events), bool)
    unknown = weighed.faults.pop(why.UNKNOWN_EVENT)
    owners = np.repeat(np.arange(len(users)), [len(user.recent_events) for user in users])
    names = signals.names.take(unknown).decode().to_pylist()
    for owner, name in zip(owners[unknown].tolist(), names, strict=True):
        ignored[owner, f"{why.UNKNOWN_EVENT}: {name}"] += 1
    kept &= ~unknown
    faults = {
        why.IGNORED: np.isin(item_ids.to_pylist(), schema.item_ids.ignored),
        "unreadable time": unreadable,
        "value out of range": np.any([*weighed.faults.values()], axis=0),
    }
    usable = kept & ~np.any([*faults.values()], axis=0)
    faults[why.FUTURE] = outrank(in_future(times, schema.time_format), owners, usable)
    faults[UNKNOWN_ITEM] = rows < 0
    for reason, faulty in faults.items():
        ignored.update(ignored_for(reason, owners[kept & faulty]))
        kept &= ~faulty
    details = given_details(signals, schema, [event.context for event in events])
    every = Histories.pack(len(users), owners, rows, times, weights, details=details)
    return every.select(kept), ignored


def times_of(events: Sequence[Event], form: TimeFormat | None) -> tuple[LongArray, BoolArray]:
    """Each event's time, and whether it had one that cannot be read. Without a `form`, none has."""
    times = np.full(len(events), NO_TIME)
    given = np.array([form is not None and event.time not in (None, "") for event in events], bool)
    if form is not None and given.any():
        times[given] = given_times([event.time for event in compress(events, given)], form)
    return times, given & (times == NO_TIME)


def signals_of(events: Sequence[Event]) -> Signals:
    names = event_keys(pa.array([cell_text(event.event) for event in events], pa.string()))
    return Signals(names, np.array([event.value for event in events], np.float64))
