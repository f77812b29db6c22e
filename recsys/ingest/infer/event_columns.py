"""Columns of the event log that really describe the item or the user."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.config import Config
from recsys.data.arrays import pair_keys
from recsys.data.events import Events
from recsys.data.requests import positions_in
from recsys.data.totals import EventTotals
from recsys.ingest.columns import NumberReader
from recsys.ingest.infer.feature_types import Column
from recsys.ingest.log_cleaning import CleanedLog
from recsys.io import names
from recsys.io.parse.numbers import parse_numbers
from recsys.io.parse.text import DictColumn, encode, encode_exactly, sample, share
from recsys.io.stored_table import StoredTable

STEADY = 0.9  # Titles are corrected, and customers move.
_STEADY_PRICE = 0.5  # Prices also change with every sale and bulk discount.
STEADY_NUMBER = 0.7  # A number may be a price under another name, but takes more proof.
_SAMPLE_EVENTS = 1_000_000  # Enough to judge a column by, within a second.
_OF_THE_EVENT = names.word_set(
    "order invoice session transaction basket receipt event timestamp time unnamed "
    "total subtotal fulfillment"
)
_OF_THE_ITEM = names.word_set(
    "item product lineitem title price category brand genre genres vendor description"
)
_OF_THE_USER = names.word_set("user customer country city age gender")


def log_attributes(
    log: CleanedLog, totals: EventTotals, columns: list[str], config: Config
) -> tuple[dict[str, dict[str, Column]], dict[str, str]]:
    """The attributes by role, and the columns that are neither's, with that reason."""
    found: dict[str, dict[str, Column]] = {"item": {}, "user": {}}
    owners = _owners(log, columns, config) if columns else {}
    if owners:
        numbers = NumberReader(log.table.sample(columns), config.data.decimal)
        for name, role in owners.items():
            earliest, latest = end_cells(log.cells(name), totals, role)
            found[role][name] = Column(name, latest, numbers, earliest=earliest)
    reason = "describes neither the item nor the user"
    return found, {name: reason for name in columns if name not in owners}


def _owners(log: CleanedLog, columns: list[str], config: Config) -> dict[str, str]:
    """Judged on a sample of the users, with one column in memory at a time."""
    (events, rows), owners = log.sample(), {}
    order = np.argsort(rows)
    rising, places = rows[order], np.empty(len(rows), np.int32)
    places[order] = np.arange(len(rows))
    del rows, order
    for name in columns:
        wanted = bool(names.find(name, [*config.features.types, config.data.title or ""]))
        if wanted or not _is_about_the_event(name, log.table):
            cells = encode(log.table.take(name, rising)).take(places).sorted()
            if role := _owner(name, cells, events, wanted):
                owners[name] = role
            del cells
    return owners


def names_a_subject(name: str) -> bool:
    """Whether a column's name says that it is about the item, the user or the order."""
    return bool({*names.words(name)} & (_OF_THE_EVENT | _OF_THE_ITEM | _OF_THE_USER))


def _is_about_the_event(name: str, table: StoredTable) -> bool:
    words = set(names.words(name))
    if words & _OF_THE_EVENT and not words & (_OF_THE_ITEM | _OF_THE_USER):
        return True
    if len(table) <= _SAMPLE_EVENTS:
        return False
    # Among so many random rows, some items and users recur even if there are millions.
    rows = np.sort(np.random.default_rng(0).choice(len(table), 200_000, replace=False))
    cells = encode(table.take(name, rows))
    # Coding millions of request ids would cost more memory than all the rest.
    return len(cells.values) > 100_000 and len(cells.values) == (cells.codes >= 0).sum()


def _owner(name: str, cells: DictColumn, events: Events, wanted: bool) -> str | None:
    if not len(cells.values):
        return "item" if wanted else None
    words = set(names.words(name))
    named = "user" if words & _OF_THE_USER else "item" if words & _OF_THE_ITEM else None
    if len(cells.values) == 1:
        return named or ("item" if wanted else None)
    occasions = events.item if events.time is None else events.time
    others = {"item": (events.item, events.user), "user": (events.user, occasions)}
    scores = {named: steadiness(*others.pop(named), cells.codes)} if named else {}
    if named:
        score = scores[named]
        if score is None or score >= (_STEADY_PRICE if named == "item" else STEADY):
            return named
    scores |= {role: steadiness(*pair, cells.codes) for role, pair in others.items()}
    numeric = share(parse_numbers(sample(cells.values, 200)).unreadable) < 0.1
    best = max(sorted(scores), key=lambda role: scores[role] or 0)
    needed = STEADY_NUMBER if numeric and best == "item" else STEADY
    if wanted or (scores[best] or 0) >= needed:
        return best
    return "item" if "price" in words and _varies_little(events.item, cells) else None


def steadiness(
    owners: NDArray[np.int32], others: np.ndarray, codes: NDArray[np.int32]
) -> float | None:
    """How far an owner's events agree on a value: 1 always, 0 no more than any events do.

    Events count once for each of `others`: one user's repeats of an item agree on everything
    about the user, and the lines of one basket on everything about the order.
    """
    rows = (codes >= 0) & (owners % -(-len(owners) // _SAMPLE_EVENTS) == 0)
    pairs = encode_exactly(pa.array(pair_keys(owners[rows], codes[rows])))
    occasions = pc.unique(pair_keys(pairs.codes, encode_exactly(pa.array(others[rows])).codes))
    counts, top = np.bincount(occasions.to_numpy() >> 32), np.zeros(owners.max() + 1, np.int64)
    np.maximum.at(top, pairs.values.to_numpy() >> 32, counts)
    agreeing, compared = (each.sum() - np.count_nonzero(top) for each in (top, counts))
    if not compared:
        return None
    chance = np.bincount(codes[rows]).max() / rows.sum()
    return float((agreeing / compared - chance) / (1 - chance)) if chance < 1 else None


def _varies_little(items: NDArray[np.int32], cells: DictColumn) -> bool:
    """Whether prices differ mainly between items, and only by a fifth between one item's sales."""
    prices = cells.spread(parse_numbers(cells.values).values, np.nan)
    rows = np.isfinite(prices) & (prices > 0)
    if not rows.any():
        return False
    logs, items = np.log(prices[rows]), items[rows]
    means = np.bincount(items, logs) / np.maximum(np.bincount(items), 1)
    return bool(np.var(logs - means[items]) < 0.2 * np.var(logs))


def end_cells(
    shards: Iterable[tuple[Events, DictColumn]], totals: EventTotals | Events, role: str
) -> tuple[DictColumn, DictColumn]:
    """For each owner the cell of its earliest event, and the latest cell that is filled."""
    count = len(totals.item_ids if role == "item" else totals.user_ids)
    ends = [_Latest(count), _Latest(count)]
    values, users = pa.array([], pa.string()), 0
    for events, cells in shards:
        if role == "item":
            owners = positions_in(totals.item_ids, events.item_ids)[events.item]
        else:
            owners, users = events.user + users, users + len(events.user_ids)
        moments = events.time
        if moments is None:
            moments = np.arange(len(events)) - np.searchsorted(events.user, events.user)
        # Codes stay in the order of their texts, which settles a tie.
        before, values = values, pc.unique(pa.concat_arrays([values, cells.values])).sort()
        moved = positions_in(values, before)
        for end in ends:
            end.codes = DictColumn(before, end.codes).spread(moved, -1)
        codes = cells.spread(positions_in(values, cells.values), -1)
        ends[0].add(owners, -moments, codes)
        ends[1].add(*(column[codes >= 0] for column in (owners, moments, codes)))
    return DictColumn(values, ends[0].codes), DictColumn(values, ends[1].codes)


class _Latest:
    """For each owner, the highest code at its latest moment so far."""

    def __init__(self, owners: int) -> None:
        self._moments = np.full(owners, np.iinfo(np.int64).min)
        self.codes = np.full(owners, -1, np.int32)

    def add(self, owners: np.ndarray, moments: np.ndarray, codes: np.ndarray) -> None:
        self.codes[owners[moments > self._moments[owners]]] = -1
        np.maximum.at(self._moments, owners, moments)
        latest = moments == self._moments[owners]
        np.maximum.at(self.codes, owners[latest], codes[latest])
