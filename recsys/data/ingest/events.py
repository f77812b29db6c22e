"""From the rows of a log to sorted, weighted events."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.config.reading import DataConfig
from recsys.data.arrays import pair_keys
from recsys.data.dataset import Events
from recsys.data.histories import NO_TIME
from recsys.data.ingest import rejections as why
from recsys.data.ingest.columns import NumberReader
from recsys.data.ingest.formats.table import RawTable
from recsys.data.ingest.infer import event_weights as weights
from recsys.data.ingest.infer.roles import Roles
from recsys.data.ingest.parse.numbers import as_digits
from recsys.data.ingest.parse.text import DictColumn, encode
from recsys.data.ingest.parse.times import Micros
from recsys.data.ingest.rejections import RowFilter
from recsys.data.ingest.sql import query
from recsys.errors import InputError
from recsys.messages import listing, quoted
from recsys.schema import DecimalMark, Schema, Weighting

MAX_EVENT_NAMES = 1000


@dataclass(frozen=True)
class Signals:
    """The event names and values of all rows of a log."""

    names: DictColumn
    values: weights.Values | None
    unreadable: NDArray[np.bool_] | None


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


def read_signals(table: RawTable, roles: Roles, decimal: DecimalMark | None) -> Signals:
    names = DictColumn(pa.array([], pa.string()), np.full(len(table), -1, np.int32))
    if "event" in roles:
        names = encode(table.columns[roles["event"]])
        if len(names.values) > MAX_EVENT_NAMES:
            raise InputError(
                f"{table.name}, column {quoted(roles['event'])} has more than "
                f"{MAX_EVENT_NAMES:,} different values, too many for kinds of event. "
                'Set data.event to another column, or to "" for none.'
            )
        names = names.map(lambda v: pa.array(map(weights.event_key, v.to_pylist()), pa.string()))
    if "value" not in roles:
        return Signals(names.sorted(), None, None)
    # Only the sign of a quantity counts, so there is no need to ask what 1,234 means.
    signed = weights.kind_by_name(roles["value"]) == "quantity"
    reader = NumberReader(table, "." if signed else decimal)
    cells = encode(table.columns[roles["value"]])
    numbers = reader.read(roles["value"], as_digits(cells.values))
    unreadable = numbers.unreadable | np.isinf(numbers.values)
    values = np.where(unreadable, np.nan, numbers.values)
    return Signals(names.sorted(), cells.spread(values, np.nan), cells.spread(unreadable, False))


def infer_weighting(
    table: RawTable, roles: Roles, signals: Signals, config: DataConfig
) -> Weighting:
    keys = signals.names.values.to_pylist()
    given = {weights.event_key(name): weight for name, weight in config.event_weights.items()}
    events = {key: weights.name_weight(Weighting(events=given), key) for key in keys}
    if unknown := [key for key in keys if key not in given and weights.usual_weight(key) is None]:
        table.notices.append(
            f"The events {listing(unknown)} have no usual weight and count as plain events (1). "
            "Set data.event_weights to change that."
        )
    if unused := [key for key in given if key not in events]:
        table.notices.append(f"data.event_weights names {listing(unused)}, which no event has.")
    weighting = Weighting(events=given | events)
    if signals.values is None:
        return weighting
    fields: dict[str, Any] = {"valueless": _valueless(signals, signals.values)}
    rated = tuple(key for key in keys if re.search("(^|_)(rat(e|ed|ing)|review)(_|$)", key))
    if rated and not weights.kind_by_name(roles["value"]) and config.value_kind != "quantity":
        fields["rated"] = rated
    weighting = weighting.model_copy(update=fields)
    values = _given_values(weighting, signals, signals.values)
    meaning = "rating" if weighting.rated else roles["value"]
    fields = weights.infer_values(meaning, values[~np.isnan(values)], config)
    if fields.get("unrated") is not None:
        table.notices.append(
            f"In column {quoted(roles['value'])}, {fields['unrated']:g} is read as not rated, a "
            "plain event. If it is the lowest rating, set data.rating_scale."
        )
    return weighting.model_copy(update=fields)


def _valueless(signals: Signals, values: weights.Values) -> tuple[str, ...]:
    """Views with a quantity of 0, beside purchases that have one, are not empty orders."""
    zero, other = (signals.names.take(rows).counts() for rows in (values == 0, abs(values) > 0))
    return tuple(signals.names.values.filter(zero > 20 * other).to_pylist())


def _given_values(weighting: Weighting, signals: Signals, values: weights.Values) -> weights.Values:
    return weights.given_values(weighting, values, signals.names)


def filter_events(log: ParsedLog, schema: Schema, row_filter: RowFilter) -> NDArray[np.float32]:
    """Leave out the rows that are no events, and give the weight of every row."""
    signals, weighting = log.signals, schema.weighting
    row_filter.drop(log.users.codes < 0, why.NO_USER)
    row_filter.drop(log.items.codes < 0, why.NO_ITEM)
    row_filter.drop(log.items.is_in(schema.item_ids.ignored), why.IGNORED)
    if log.times is not None:
        row_filter.drop(log.times == NO_TIME, why.BAD_TIME)
    known = [weights.name_weight(weighting, key) for key in signals.names.values.to_pylist()]
    by_name = signals.names.spread(np.array(known, np.float32), 1)
    if signals.values is None or signals.unreadable is None:
        return by_name
    values = _given_values(weighting, signals, signals.values)
    row_filter.drop(signals.unreadable, why.BAD_VALUE)
    row_filter.drop(weights.off_scale(weighting, values), why.OFF_SCALE)
    if weighting.value_kind == "quantity":
        row_filter.drop(values < 0, why.NEGATIVE)
        row_filter.drop(values == 0, why.ZERO)
    return weights.weigh(weighting, by_name, values)


def sort_events(
    log: ParsedLog, weight: NDArray[np.float32], row_filter: RowFilter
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
    sql = f"SELECT position FROM rows ORDER BY {', '.join(keys)}, position"
    order = query(sql, **keys, position=np.arange(len(rows), dtype=np.uint32))[0].to_numpy()
    if log.times is not None:
        again = _repeats(order, list(keys.values()))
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


def _repeats(order: NDArray[np.uint32], keys: list[np.ndarray]) -> NDArray[np.bool_]:
    """Which of the sorted rows equal the one before in every key. The second key is the time."""
    moments = keys[1][order]
    suspects = np.flatnonzero(moments[1:] == moments[:-1]).astype(np.uint32)
    for key in (keys[0], *keys[2:]):
        suspects = suspects[key[order[suspects]] == key[order[suspects + 1]]]
    again = np.zeros(len(order), bool)
    again[suspects + 1] = True
    return again
