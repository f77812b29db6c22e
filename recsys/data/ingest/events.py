"""From the rows of a log to sorted, weighted events."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.data.arrays import pair_keys
from recsys.data.dataset import Events
from recsys.data.histories import NO_TIME
from recsys.data.ingest import rejections as why
from recsys.data.ingest.formats.table import RawTable
from recsys.data.ingest.infer.roles import Roles
from recsys.data.ingest.parse.text import DictColumn, encode
from recsys.data.ingest.parse.times import Micros, iso_time
from recsys.data.ingest.rejections import RowFilter
from recsys.data.ingest.signals import Signals, weigh_events
from recsys.data.ingest.sql import query
from recsys.data.ingest.stray_times import in_future, ordinary_range, outrank
from recsys.messages import listing
from recsys.schema import Schema

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class ParsedLog:
    """All rows of a log, understood but not yet filtered."""

    users: DictColumn
    items: DictColumn
    times: Micros | None
    signals: Signals
    baskets: DictColumn | None


def read_baskets(table: RawTable, roles: Roles) -> DictColumn | None:
    return encode(table.columns[roles["basket"]]) if "basket" in roles else None


def filter_events(log: ParsedLog, schema: Schema, row_filter: RowFilter) -> Weights:
    """Leave out the rows that are no events, and give the weight of every row."""
    row_filter.drop(log.users.codes < 0, why.NO_USER)
    row_filter.drop(log.items.codes < 0, why.NO_ITEM)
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
    row_filter.check(schema.max_broken)
    return weighed.weights


def drop_future(log: ParsedLog, schema: Schema, row_filter: RowFilter) -> None:
    """Such an event would stay its user's latest, whatever the user did afterwards."""
    if log.times is None:
        return
    if (future := in_future(log.times, schema.time_format) & row_filter.kept).any():
        row_filter.table.notices.append(
            f"{row_filter.table.name}: {future.sum():,} events lie in the future, at "
            f"{_some(log.times[future])}. Those whose user has other events here are left out. "
            "Correct their times."
        )
        row_filter.drop(outrank(future, log.users.codes, row_filter.kept), why.FUTURE)


def without_strays(log: ParsedLog, weights: Weights, row_filter: RowFilter) -> ParsedLog:
    """Leave out the rows far from the others. A late return still counts, at the log's end."""
    times = log.times
    # Neutral events can fill a gap, but the models do not see them.
    for judged in [True, weights != 0] if (weights == 0).any() else [True]:
        if times is None or not (rows := row_filter.kept & judged).any():
            break
        first, last = ordinary_range(times[rows])
        if (stray := rows & ((times < first) | (times > last))).any():
            returns = stray & (times > last) & (weights < 0)
            moved = f" The {returns.sum():,} negative ones count, at its end." * bool(returns.any())
            row_filter.table.notices.append(
                f"{stray.sum():,} rows are dated {_some(times[stray])}, far from the rest of the "
                f"log ({iso_time(first)} to {iso_time(last)}), and are left out.{moved}"
            )
            row_filter.drop(stray & ~returns, why.STRAY)
            times = np.where(returns, last, times)
    return replace(log, times=times)


def _some(times: Micros) -> str:
    distinct = np.unique(times)
    more = f" and {len(distinct) - 5:,} later times" if len(distinct) > 5 else ""
    return ", ".join(map(iso_time, distinct[:5].tolist())) + more


def sort_events(
    log: ParsedLog, weight: Weights, row_filter: RowFilter
) -> tuple[Events, NDArray[np.uint32]]:
    """The kept events in their order, less duplicates, and the row that each came from."""
    rows = np.flatnonzero(row_filter.kept).astype(np.uint32)
    with ThreadPoolExecutor(2) as pool:
        users, items = pool.map(lambda ids: ids.take(rows).sorted(), (log.users, log.items))
    keys: dict[str, np.ndarray] = {"who": users.codes}
    if log.times is not None:
        keys |= {"moment": log.times[rows], "what": items.codes}
        if len(log.signals.names.values) > 1:
            keys["kind"] = log.signals.names.codes[rows].astype(np.int16)
        if log.signals.values is not None:
            keys["amount"] = np.nan_to_num(log.signals.values[rows], nan=-np.inf)
        if log.signals.statuses is not None:
            keys["weight"] = weight[rows]
    sql = f"SELECT position FROM rows ORDER BY {', '.join(keys)}, position"
    order = query(sql, **keys, position=np.arange(len(rows), dtype=np.uint32))[0].to_numpy()
    if log.times is not None:
        again = _repeats(order, [keys["moment"], users.codes, items.codes], weight[rows])
        doubled = np.zeros(len(row_filter.kept), bool)
        doubled[rows[order[again]]] = True
        row_filter.drop(doubled, why.DUPLICATE)
        order = order[~again]
    rows = rows[order]
    events = Events(
        user_ids=users.values,
        item_ids=items.values,
        user=users.codes[order],
        item=items.codes[order],
        time=None if log.times is None else log.times[rows],
        weight=weight[rows],
        rejected=row_filter.counts(),
        notices=tuple(dict.fromkeys(row_filter.table.notices)),
        basket=_basket_codes(log.baskets.take(rows), users.codes[order]) if log.baskets else None,
    )
    return events, rows


def _basket_codes(baskets: DictColumn, users: NDArray[np.int32]) -> NDArray[np.int32]:
    """Numbered by first event. Some logs count each user's orders from 1, so the user is part."""
    keys = pa.array(pair_keys(users, baskets.codes), mask=baskets.codes < 0)
    return keys.dictionary_encode().indices.fill_null(-1).to_numpy()


def _repeats(
    order: NDArray[np.uint32], keys: list[np.ndarray], weights: Weights
) -> NDArray[np.bool_]:
    """Which of the sorted rows have the keys and the weight of an earlier one."""
    first = keys[0][order]
    ties = np.flatnonzero(first[1:] == first[:-1])
    for key in keys[1:]:
        ties = ties[key[order[ties]] == key[order[ties + 1]]]
    rows = np.union1d(ties, ties + 1)
    runs = np.cumsum(~np.isin(rows, ties + 1)).astype(np.int64)
    again = np.zeros(len(order), bool)
    again[rows] = True
    pairs = pair_keys(runs, (weights[order[rows]] + 0).view(np.uint32))
    again[rows[np.unique(pairs, return_index=True)[1]]] = False
    return again
