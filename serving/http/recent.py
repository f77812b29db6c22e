"""A request's `recent_events`, weighed and filtered as the rows of `--events` are."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import compress

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, FloatArray, LongArray
from recsys.data.histories import NO_TIME, Histories
from recsys.data.ingest.formats.arrow import cell_text
from recsys.data.ingest.parse.times import OpenDateOrder, parse_times
from recsys.data.ingest.read import event_is_kept, event_weight, normalize_ids
from recsys.errors import InputError
from recsys.schema import Schema
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.inputs import UNKNOWN_ITEM
from recsys.serving.http.schemas import Event, User


def as_text(ids: Sequence[str | int]) -> pa.Array:
    return pa.array(list(map(str, ids)), pa.string())


def cleaned(ids: pa.Array, schema: Schema, role: str) -> pa.Array:
    """Ids as a file's would be read. One that would count as missing matches nothing."""
    return normalize_ids(ids, schema, role).fill_null("") if len(ids) else ids


def recent_histories(
    users: Sequence[User], schema: Schema, catalogue: Catalogue
) -> tuple[Histories | None, Counter[str]]:
    """A history for each user, and the number of events left out for each reason."""
    ignored: Counter[str] = Counter()
    events = [event for user in users for event in user.recent_events]
    if not events:
        return None, ignored
    item_ids = cleaned(as_text([event.item_id for event in events]), schema, "item")
    rows = catalogue.rows_of(item_ids.to_pylist())
    times, unreadable = _times(events, schema)
    weights = _weights(events, schema)
    kept = np.ones(len(events), bool)
    faults = {
        "unreadable time": unreadable,
        "value out of range": np.isnan(weights),
        UNKNOWN_ITEM: rows < 0,
    }
    for reason, faulty in faults.items():
        ignored[reason] = int((kept & faulty).sum())
        kept &= ~faulty
    owners = np.repeat(np.arange(len(users)), [len(user.recent_events) for user in users])
    return Histories.pack(len(users), owners, rows, times, weights).select(kept), +ignored


def _times(events: Sequence[Event], schema: Schema) -> tuple[LongArray, BoolArray]:
    """Each event's time, and whether it had one that cannot be read."""
    times = np.full(len(events), NO_TIME)
    given = np.array([schema.timed and event.time not in (None, "") for event in events])
    if given.any():
        texts = [cell_text(event.time) for event in compress(events, given)]
        try:
            times[given] = parse_times(pa.array(texts, pa.string()), schema.time_format).values
        except OpenDateOrder as error:
            raise InputError(f"time: {error}. Write times as 2024-01-31T09:30:00Z.") from None
    return times, given & (times == NO_TIME)


def _weights(events: Sequence[Event], schema: Schema) -> FloatArray:
    """NaN for what a file's reader leaves out, such as a cancellation."""

    @cache
    def weigh(name: str | None, value: float | None) -> float:
        weight = event_weight(schema, name, value)
        return weight if weight or event_is_kept(schema, name, value) else np.nan

    return np.array([weigh(event.event, event.value) for event in events], np.float32)
