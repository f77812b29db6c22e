"""What an event means. `weigh_events` decides it for training, later files and requests alike."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.config.reading import DataConfig
from recsys.errors import InputError
from recsys.ingest import rejections as why
from recsys.ingest.columns import NumberReader
from recsys.ingest.infer import event_names, event_values, flags
from recsys.ingest.infer.event_names import NEGATIVE, NEUTRAL, PLAIN, event_key, usual_weight
from recsys.ingest.infer.event_values import Values
from recsys.ingest.infer.roles import Roles
from recsys.io import names
from recsys.io.parse.numbers import as_digits, parse_numbers
from recsys.io.parse.text import DictColumn, encode
from recsys.io.table import RawTable
from recsys.messages import listing, quoted
from recsys.schema import Weighting

MAX_EVENT_NAMES = 1000  # A column with more holds ids or free text.


@dataclass(frozen=True)
class Signals:
    """All that some events say about the user's liking."""

    names: DictColumn
    """As `event_keys` gives them."""
    values: Values | None = None
    """NaN where there is none, and infinite where it cannot be read."""
    statuses: DictColumn | None = None
    flagged: bool = False
    """Whether the names come from flags."""

    def take(self, rows: NDArray[np.bool_]) -> "Signals":
        values = None if self.values is None else self.values[rows]
        statuses = self.statuses.take(rows) if self.statuses else None
        return Signals(self.names.take(rows), values, statuses, self.flagged)


@dataclass(frozen=True)
class Weighed:
    weights: NDArray[np.float32]
    faults: dict[str, NDArray[np.bool_]]
    """The events to leave out, by reason."""


def weigh_events(signals: Signals, weighting: Weighting) -> Weighed:
    given, keys = weighting.events, signals.names.values.to_pylist()
    known = [given[key] if key in given else usual_weight(key) for key in keys]
    weights = signals.names.spread(np.array(known, np.float32), PLAIN)
    faults = {why.UNKNOWN_EVENT: np.isnan(weights)}
    if signals.values is not None:
        values = given_values(weighting, signals.values, signals.names)
        faults[why.BAD_VALUE] = np.isinf(signals.values)
        if weighting.rating_scale:
            low, top = weighting.rating_scale
            top = top if weighting.value_kind == "rating" else np.inf  # One may play it twice.
            faults[why.OFF_SCALE] = (values < low) | (values > top)
        if weighting.value_kind == "quantity":
            faults[why.ZERO] = (values == 0) & (weights > 0)
        is_graded = (weights > 0) & ~np.isnan(values)
        weights = np.where(is_graded, _graded(weighting, weights, values), weights)
    if signals.statuses is not None:
        undone = [event_names.status_weight(key) for key in signals.statuses.values.to_pylist()]
        by_status = signals.statuses.spread(np.array(undone, np.float32), np.nan)
        # An order that failed leaves no return behind, but one that is returned stays so.
        weights = np.where((weights > 0) & ~np.isnan(by_status), by_status, weights)
    return Weighed(weights.astype(np.float32), faults)


def given_values(weighting: Weighting, values: Values, events: DictColumn) -> Values:
    """The values, with NaN for those that say nothing about an event's weight."""
    filler = np.isinf(values) | (values == 0) & events.is_in(weighting.valueless)
    if weighting.rated:
        filler |= ~events.is_in(weighting.rated) & (events.codes >= 0)
    if weighting.unrated is not None:
        filler |= values == weighting.unrated
    return np.where(filler, np.nan, values)


def _graded(weighting: Weighting, weights: NDArray[Any], values: Values) -> NDArray[Any]:
    """What the values make of positive weights."""
    grades = np.where(values < 0, NEGATIVE, PLAIN)
    if weighting.value_kind == "sign":
        grades = np.sign(values)
    elif weighting.rating_scale:
        low, top = min(weighting.rating_scale[0], 0.0), weighting.rating_scale[1]
        height = (np.clip(values, low, top) - low) / (top - low)
        if weighting.value_kind == "progress":
            grades = np.where(height < 0.5, NEUTRAL, PLAIN)
        else:
            grades = np.where(height <= 0.5, NEGATIVE, (height - 0.5) / 0.3)  # 4 of 5 is plain.
    return np.where(grades > 0, grades * weights, grades)


def event_keys(column: pa.Array | pa.ChunkedArray) -> DictColumn:
    cells = encode(column)
    return cells.map(lambda v: pa.array(map(event_key, v.to_pylist()), pa.string())).sorted()


def read_signals(table: RawTable, roles: Roles, known: Weighting, reader: NumberReader) -> Signals:
    """`known` has the table's flags and its columns of refunds."""
    events = DictColumn(pa.array([], pa.string()), np.full(len(table), -1, np.int32))
    if known.flags:
        events = flags.flagged_events(table, known.flags).sorted()
    elif "event" in roles:
        events = _few_kinds(table, roles, "event")
    values, quantities = None, np.zeros(len(table))
    if name := roles.get("value"):
        cells, is_count = encode(table.columns[name]), event_values.kind_by_name(name) == "quantity"
        is_flag = flags.is_flag(cells.values)
        text = pa.array(np.where(flags.is_set(cells.values), "1", "0")) if is_flag else cells.values
        # Only the sign of a quantity counts, so there is no need to ask what 1,234 means.
        numbers = parse_numbers(as_digits(text)) if is_count else reader.read(name, as_digits(text))
        values = cells.spread(np.where(numbers.unreadable, np.inf, numbers.values), np.nan)
        quantities = values if is_count else quantities
    statuses = _statuses(table, roles, known.refunds, quantities) if "status" in roles else None
    return Signals(events, values, statuses, bool(known.flags))


def _statuses(
    table: RawTable, roles: Roles, refunds: tuple[str, ...], quantities: Values
) -> DictColumn:
    """A line is also refunded if as much went back as it had, whatever its order's status."""
    if (name := roles["status"]) in refunds:
        statuses = encode(pa.nulls(len(table), pa.string()))
    elif flags.is_flag((statuses := _few_kinds(table, roles, "status")).values):
        codes = flags.is_set(table.columns[name]).astype(np.int32) - 1
        statuses = DictColumn(pa.array([flags.flag_name(name)]), codes)
    if not refunds:
        return statuses
    columns = (encode(table.columns[column]) for column in refunds)
    back = np.nansum(
        [abs(c.spread(parse_numbers(as_digits(c.values)).values, 0)) for c in columns], 0
    )
    keys = pa.concat_arrays([statuses.values, pa.array(["refunded"])])
    whole = (back > 0) & ~(back < quantities)
    return DictColumn(keys, np.where(whole, len(keys) - 1, statuses.codes))


def _few_kinds(table: RawTable, roles: Roles, role: str) -> DictColumn:
    cells = encode(table.columns[roles[role]])
    if len(cells.values) > MAX_EVENT_NAMES:
        raise InputError(
            f"{table.name}, column {quoted(roles[role])} has more than {MAX_EVENT_NAMES:,} "
            f"different values, too many for kinds of {role}. "
            f'Set data.{role} to another column, or to "" for none.'
        )
    return event_keys(cells.values).at(cells.codes)


def infer_weighting(
    table: RawTable, roles: Roles, known: Weighting, signals: Signals, config: DataConfig
) -> Weighting:
    events = _infer_name_weights(table, roles, known.flags, signals, config)
    weighting = known.model_copy(update={"events": events})
    if signals.statuses is not None:
        keys = signals.statuses.sorted().values.to_pylist()
        if undone := [key for key in keys if event_names.status_weight(key) is not None]:
            table.notices.append(
                f"By column {quoted(roles['status'])}, the rows that are {listing(undone)} are no "
                'positive feedback. Set data.status="" to ignore it.'
            )
    if signals.values is None:
        return weighting
    column, keys = roles["value"], signals.names.values.to_pylist()
    zero, other = (
        signals.names.take(rows).counts() for rows in (signals.values == 0, abs(signals.values) > 0)
    )
    # Views whose quantity is 0 twenty times in 21, beside purchases, are not empty orders.
    fields: dict[str, Any] = {"valueless": tuple(np.array(keys)[zero > 20 * other].tolist())}
    if not event_values.kind_by_name(column) and config.value_kind != "quantity":
        # One column may hold the values of all kinds of event: ratings, or how much was watched.
        rated = tuple(k for k in keys if re.search("(^|_)(rat(e|ed|ing)|review)(_|$)", k))
        played = tuple(k for k in keys if re.search("(watch|play)(?!_?list)|listen|stream", k))
        progress = event_values.is_progress(signals.values[signals.names.is_in(played)])
        if rated and config.value_kind != "progress":
            fields["rated"], column = rated, "rating"
        elif progress and config.value_kind in (None, "progress"):
            fields["rated"], column = played, "progress"
    weighting = weighting.model_copy(update=fields)
    values = given_values(weighting, signals.values, signals.names)
    fields = event_values.infer_values(column, values[~np.isnan(values)], config)
    weighting = weighting.model_copy(update=fields)
    table.notices += event_values.value_notices(roles["value"], weighting, config)
    return weighting


def _infer_name_weights(
    table: RawTable, roles: Roles, flagged: tuple[str, ...], signals: Signals, config: DataConfig
) -> dict[str, float]:
    keys = signals.names.values.to_pylist()
    given = {event_key(name): weight for name, weight in config.event_weights.items()}
    usual = {key: usual_weight(key) for key in keys if key not in given}
    if flagged:
        if flags.NO_FLAG not in given:
            given = {flags.NO_FLAG: flags.unflagged_weight(flagged)} | given
        table.notices.append(
            f"Each event is named by the strongest of the flags {listing(flagged)} that is set. "
            'Set data.event="" to ignore them.'
        )
    is_gorse = names.key(roles.get("event", "")) == "feedbacktype"
    if is_gorse and "read" in usual and any((weight or 0) > PLAIN for weight in usual.values()):
        usual["read"] = NEUTRAL
        table.notices.append(
            "The feedback 'read' is taken as Gorse means it: the item was only shown. "
            "If it was chosen, set data.event_weights.read=1."
        )
    if unknown := [key for key in usual if usual[key] is None and key not in given]:
        table.notices.append(
            f"The events {listing(unknown)} have no usual weight and count as plain events (1). "
            "Set data.event_weights to change that."
        )
    if unused := [key for key in given if key not in (*keys, flags.NO_FLAG)]:
        table.notices.append(f"data.event_weights names {listing(unused)}, which no event has.")
    return given | {k: PLAIN if w is None else w for k, w in usual.items() if k not in given}
