"""Columns of the event log that really collect_attributes the item or the user."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.config import Config
from recsys.data.dataset import Events
from recsys.data.ingest.columns import NumberReader
from recsys.data.ingest.formats.table import RawTable
from recsys.data.ingest.infer import names
from recsys.data.ingest.infer.feature_types import Column
from recsys.data.ingest.parse.numbers import parse_numbers
from recsys.data.ingest.parse.text import DictColumn, encode, sample, share
from recsys.data.ingest.sql import query

_STEADY = 0.9
_STEADY_PRICE = 0.5
_SAMPLE_EVENTS = 1_000_000
_OF_THE_EVENT = names.word_set(
    "order invoice session transaction basket receipt event timestamp time unnamed "
    "total subtotal fulfillment"
)
_OF_THE_ITEM = names.word_set(
    "item product lineitem title price category brand genre genres vendor description"
)
_OF_THE_USER = names.word_set("user customer country city age gender")


@dataclass(frozen=True)
class Attribute:
    """A column with one cell for each item or user of the events."""

    latest: Column
    earliest: DictColumn


def log_attributes(
    table: RawTable, events: Events, rows: NDArray[np.uint32], config: Config
) -> tuple[dict[str, dict[str, Attribute]], dict[str, str]]:
    """The attributes by role, and the columns that are neither's, with that reason."""
    found: dict[str, dict[str, Attribute]] = {"item": {}, "user": {}}
    unused, numbers = {}, NumberReader(table, config.data.decimal)
    for name, column in table.columns.items():
        wanted = any(
            names.find(n, [name]) for n in (*config.features.types, config.data.title) if n
        )
        role = None
        if wanted or not _is_about_the_event(name, column):
            cells = encode(column).take(rows).sorted()
            role = _owner(name, cells, events, wanted)
        if role:
            earliest, latest = _ends(cells, events, role)
            found[role][name] = Attribute(Column(name, latest, numbers), earliest)
        else:
            unused[name] = "describes neither the item nor the user"
    return found, unused


def _is_about_the_event(name: str, column: pa.ChunkedArray) -> bool:
    words = set(names.words(name))
    if words & _OF_THE_EVENT and not words & (_OF_THE_ITEM | _OF_THE_USER):
        return True
    cells = sample(column, 200_000) if len(column) > _SAMPLE_EVENTS else None
    # Coding millions of request ids would cost more memory than all the rest.
    return cells is not None and len(cells) > 100_000 and len(cells.unique()) == len(cells)


def _owner(name: str, cells: DictColumn, events: Events, wanted: bool) -> str | None:
    if not len(cells.values):
        return "item" if wanted else None
    words = set(names.words(name))
    named = "user" if words & _OF_THE_USER else "item" if words & _OF_THE_ITEM else None
    if len(cells.values) == 1:
        return named or ("item" if wanted else None)
    occasions = events.item if events.time is None else events.time
    others = {"item": (events.item, events.user), "user": (events.user, occasions)}
    scores = {named: _steadiness(*others.pop(named), cells.codes)} if named else {}
    if named:
        score = scores[named]
        if score is None or score >= (_STEADY_PRICE if named == "item" else _STEADY):
            return named
    scores |= {role: _steadiness(*pair, cells.codes) for role, pair in others.items()}
    numeric = share(parse_numbers(sample(cells.values, 200)).unreadable) < 0.1
    best = max(sorted(scores), key=lambda role: scores[role] or 0)
    needed = _STEADY_PRICE + 0.2 if numeric and best == "item" else _STEADY
    if wanted or (scores[best] or 0) >= needed:
        return best
    return "item" if "price" in words and _varies_little(events.item, cells) else None


def _steadiness(
    owners: NDArray[np.int32], others: np.ndarray, codes: NDArray[np.int32]
) -> float | None:
    """How far an owner's events agree on a value: 1 always, 0 no more than any events do.

    Events count once for each of `others`: one user's repeats of an item agree on everything
    about the user, and the lines of one basket on everything about the order.
    """
    rows = (codes >= 0) & (owners % -(-len(owners) // _SAMPLE_EVENTS) == 0)
    counts = query(
        """SELECT sum(top - 1)::DOUBLE, sum(total - 1)::DOUBLE FROM (
               SELECT max(n) AS top, sum(n) AS total FROM (
                   SELECT owner, count(DISTINCT other) AS n FROM rows GROUP BY owner, code
               ) GROUP BY owner)""",
        owner=owners[rows],
        other=others[rows],
        code=codes[rows],
    )
    agreeing, compared = (column[0].as_py() for column in counts.columns)
    if not compared:
        return None
    chance = np.bincount(codes[rows]).max() / rows.sum()
    return float((agreeing / compared - chance) / (1 - chance)) if chance < 1 else None


def _varies_little(items: NDArray[np.int32], cells: DictColumn) -> bool:
    """Whether prices differ much more between items than between the sales of one."""
    prices = cells.spread(parse_numbers(cells.values).values, np.nan)
    rows = np.isfinite(prices) & (prices > 0)
    if not rows.any():
        return False
    logs, items = np.log(prices[rows]), items[rows]
    means = np.bincount(items, logs) / np.maximum(np.bincount(items), 1)
    return bool(np.var(logs - means[items]) < 0.2 * np.var(logs))


def _ends(cells: DictColumn, events: Events, role: str) -> tuple[DictColumn, DictColumn]:
    """For each owner the cell of its earliest event, and the latest cell that is filled."""
    owners = events.item if role == "item" else events.user
    count = len(events.item_ids if role == "item" else events.user_ids)
    moments = events.time
    if moments is None:
        moments = np.arange(len(events)) - np.searchsorted(events.user, events.user)

    def pick(rows: NDArray[np.bool_], moments: NDArray[np.int64]) -> DictColumn:
        best = np.full(count, np.iinfo(np.int64).min)
        np.maximum.at(best, owners[rows], moments[rows])
        rows = rows & (moments == best[owners])
        codes = np.full(count, -1, np.int32)
        np.maximum.at(codes, owners[rows], cells.codes[rows])
        return replace(cells, codes=codes)

    return pick(np.ones(len(events), bool), -moments), pick(cells.codes >= 0, moments)
