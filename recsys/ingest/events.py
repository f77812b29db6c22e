"""From the rows of a log to sorted, weighted events."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray, Indices, pair_keys
from recsys.data.details import AMOUNT, KIND, POSITION, RATING, REQUEST, Details, taken
from recsys.data.events import Events
from recsys.data.histories import NO_TIME
from recsys.ingest import rejections as why
from recsys.ingest.rejections import RowFilter
from recsys.ingest.signals import Signals, weigh_events
from recsys.io.parse.text import DictColumn, encode
from recsys.io.parse.times import Micros, iso_time
from recsys.messages import listing
from recsys.resources import cores
from recsys.schema import Schema

Weights = NDArray[np.float32]
Rows = NDArray[np.uint32]
SORTED_AT_ONCE = 250_000  # So many rows fit the processor's cache, and threads share the parts.


@dataclass(frozen=True)
class ParsedLog:
    """Rows of a log, understood but not yet filtered."""

    users: DictColumn
    items: DictColumn
    times: Micros | None
    signals: Signals
    baskets: DictColumn | None
    details: Details = field(default_factory=dict)

    def take(self, rows: NDArray[np.bool_]) -> "ParsedLog":
        times = None if self.times is None else self.times[rows]
        baskets = self.baskets.take(rows) if self.baskets else None
        users, items = self.users.take(rows), self.items.take(rows)
        signals, details = self.signals.take(rows), taken(self.details, rows)
        return ParsedLog(users, items, times, signals, baskets, details)


def filter_events(log: ParsedLog, schema: Schema, row_filter: RowFilter) -> Weights:
    """Leave out the rows that are no events, and give the weight of every row."""
    row_filter.drop_without_id(log.users, "user")
    row_filter.drop_without_id(log.items, "item")
    row_filter.drop(log.items.is_in(schema.item_ids.ignored), why.IGNORED)
    if log.times is not None:
        row_filter.drop(log.times == NO_TIME, why.BAD_TIME)
    weighed = weigh_events(log.signals, schema.weighting)
    if (unknown := weighed.faults[why.UNKNOWN_EVENT] & row_filter.kept).any():
        names = log.signals.names.take(unknown).sorted().values.to_pylist()
        row_filter.table.notices.append(
            f"{row_filter.table.name}: the events {listing(names)} are unknown, and are left out. "
            "Correct their names, or train with a weight for them in data.event_weights."
        )
    for reason, rows in weighed.faults.items():
        row_filter.drop(rows, reason)
    return weighed.weights


def some_times(times: Micros) -> str:
    distinct = np.unique(times)
    more = f" and {len(distinct) - 5:,} later times" if len(distinct) > 5 else ""
    return ", ".join(map(iso_time, distinct[:5].tolist())) + more


def sort_events(log: ParsedLog, weight: Weights) -> tuple[Events, Rows, Rows, Rows]:
    """Filtered rows as events in their order, and the row of each.

    Then the rows that repeat an event, and all that share their user, item and time with another.
    """
    with ThreadPoolExecutor(2) as pool:
        users, items = pool.map(DictColumn.sorted, (log.users, log.items))
    keys: dict[str, np.ndarray] = {"who": users.codes}
    if log.times is not None:
        keys |= {"moment": log.times, "what": items.codes}
        if POSITION in log.details:  # An impression comes before a click of the same second.
            keys["answer"] = weight != 0
        if len(log.signals.names.values) > 1:
            keys["kind"] = log.signals.names.codes.astype(np.int16)
        if log.signals.values is not None:
            keys["value"] = np.nan_to_num(log.signals.values, nan=-np.inf)
        if log.signals.statuses is not None:
            keys["weight"] = weight
        for name in sorted(log.details.keys() - {KIND, RATING}):
            keys |= {f"{name} {n}": c for n, c in enumerate(np.atleast_2d(log.details[name].T))}
    order = sorted_rows(keys)
    again, tied = np.zeros(len(order), bool), np.empty(0, int)
    if log.times is not None:
        again, tied = _repeats(order, [log.times, users.codes, items.codes], weight, log)
    rows = order[~again]
    events = Events(
        user_ids=users.values,
        item_ids=items.values,
        user=users.codes[rows],
        item=items.codes[rows],
        time=None if log.times is None else log.times[rows],
        weight=weight[rows],
        rejected={},
        basket=_basket_codes(log.baskets.take(rows), users.codes[rows]) if log.baskets else None,
        details=taken(log.details, rows),
    )
    return events, rows, order[again], order[tied]


def sorted_rows(keys: dict[str, np.ndarray]) -> Rows:
    """The rows in the order of the keys, and then in their own. The first key is a code."""
    first, rows = next(iter(keys.values())), pa.record_batch(keys)

    def sort(own: Indices) -> Indices:
        return own[pc.sort_indices(rows.take(own), [(k, "ascending") for k in keys]).to_numpy()]

    if (count := 1 + len(first) // SORTED_AT_ONCE) == 1:
        return sort(np.arange(len(first))).astype(np.uint32)
    parts = first // (1 + first.max() // count)
    with ThreadPoolExecutor(cores()) as pool:
        ordered = pool.map(sort, (np.flatnonzero(parts == part) for part in range(count)))
        return np.concatenate([*ordered]).astype(np.uint32)


def why_repeated(
    again: Indices, tied: Indices, columns: Iterable[pa.ChunkedArray]
) -> dict[str, Indices]:
    """The rows `again` by reason. `columns` hold the cells of the `tied` rows, which rise."""
    kinds = np.zeros(len(tied), np.int64)
    for column in columns if len(again) else ():
        kinds = np.unique(pair_keys(kinds, encode(column).codes), return_inverse=True)[1]
    differs = np.isin(again, tied[np.unique(kinds, return_index=True)[1]])
    return {why.DUPLICATE: again[~differs], why.MERGED: again[differs]}


def _basket_codes(baskets: DictColumn, users: NDArray[np.int32]) -> NDArray[np.int32]:
    """Numbered by first event. Some logs count each user's orders from 1, so the user is part."""
    keys = pa.array(pair_keys(users, baskets.codes), mask=baskets.codes < 0)
    return keys.dictionary_encode().indices.fill_null(-1).to_numpy()


def _repeats(
    order: NDArray[np.uint32], keys: list[np.ndarray], weights: Weights, log: ParsedLog
) -> tuple[NDArray[np.bool_], Indices]:
    """Which sorted rows are the same event as another that stays, and which share their keys."""
    first = keys[0][order]
    ties = np.flatnonzero(first[1:] == first[:-1])
    for key in keys[1:]:
        ties = ties[key[order[ties]] == key[order[ties + 1]]]
    rows = np.union1d(ties, ties + 1)
    runs = np.cumsum(~np.isin(rows, ties + 1)).astype(np.int64)
    again = np.zeros(len(order), bool)
    again[rows] = ~_stays(runs, order[rows], weights, log)
    return again, rows


def _stays(groups: Indices, rows: Rows, weights: Weights, log: ParsedLog) -> BoolArray:
    """In each group, the first of these rows of each weight, kind, amount and request.

    A row without a request gives way to one that has it.
    """

    def split(groups: Indices, cells: np.ndarray) -> Indices:
        return np.unique(pair_keys(groups, cells.view(np.uint32)), return_inverse=True)[1]

    groups = split(groups, weights[rows] + 0)
    if KIND in log.details:
        groups = split(groups, log.signals.names.codes[rows])
    if AMOUNT in log.details:
        groups = split(groups, np.nan_to_num(log.details[AMOUNT][rows]) + 0)
    stays, gives_way = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    if REQUEST in log.details:
        requests = log.details[REQUEST][rows]
        gives_way = (requests == 0) & np.isin(groups, groups[requests != 0])
        groups = split(groups, requests)
    stays[np.unique(groups, return_index=True)[1]] = True
    return stays & ~gives_way
