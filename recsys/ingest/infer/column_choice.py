"""The column for one role: by its name, unless another's cells are plainly better."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.histories import NO_TIME
from recsys.data.time_scales import DAY
from recsys.errors import InputError
from recsys.ingest.infer import event_names, flags
from recsys.ingest.infer.event_names import event_key, status_weight, usual_weight
from recsys.io import names
from recsys.io.parse.dates import ORDERS
from recsys.io.parse.ids import GUEST_ID
from recsys.io.parse.numbers import as_digits, parse_numbers
from recsys.io.parse.text import (
    as_text,
    encode,
    has_cells,
    matches,
    mostly,
    sample,
    share,
    trimmed,
)
from recsys.io.parse.times import Micros, look_like_clocks, look_like_times, parse_times
from recsys.io.table import RawTable
from recsys.messages import listing, quoted

LIST_ROLES = ("request", "position")
_STATUS_OF = names.word_set(
    "financial payment order transaction invoice purchase booking post current line item"
)
_UNDOING_FLAGS = names.word_set(
    "return returned refund refunded cancelled canceled voided failed deleted skip skipped "
    "dislike disliked"
)
_REFUND = re.compile(
    "(product|item|line|total)*(?P<before>quantity|qty|units|amount)?"
    "(return(ed)?|refund(ed)?|cancell?ed)(?P<after>quantity|qty|units|amount)?"
)


def choose_column(table: RawTable, role: str, columns: list[str]) -> str | None:
    if role in ("basket", "status"):
        return (_basket_column if role == "basket" else _status_column)(table, columns)
    ranks = {c: rank for c in columns if (rank := names.rank(c, role)) is not None}
    ranks = {c: rank for c, rank in ranks.items() if _fits(table, c, role)}
    filled = {c: rank for c, rank in ranks.items() if has_cells(table.columns[c])}
    ranks = filled or (ranks if role in ("user", "item") else {})
    if not ranks:
        return None
    by_name = min(ranks, key=lambda column: ranks[column])
    if role in LIST_ROLES:
        return by_name
    if role in ("user", "item", "time") and len(ranks) > 1:
        ranks = {column: ranks[column] for column in _with_best_cells(table, role, ranks)}
    best = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    if by_name not in ranks:
        lacks = "is coarser, constant" if role == "time" else "is constant"
        note_choice(table, role, best[0], f"since {quoted(by_name)} {lacks} or mostly empty")
    # Two times of one event differ by moments, so either will do.
    if role == "time" and all(_agree(table, best[0], c, DAY // 24) for c in best[1:]):
        return best[0]
    if any(not as_text(table.columns[c]).equals(as_text(table.columns[best[0]])) for c in best[1:]):
        raise InputError(
            f"{table.name}: the columns {listing(best)} fit equally as the {role}. "
            f"Set data.{role} to one of them, as in --set {quoted(f'data.{role}={best[0]}')}."
        )
    return best[0]


def note_choice(table: RawTable, role: str, column: str, reason: str) -> None:
    notice = f"The {role} is read from {quoted(column)}, {reason}. Set data.{role} to change that."
    table.notices.append(notice)


def _with_best_cells(table: RawTable, role: str, ranks: dict[str, int]) -> list[str]:
    """Without the columns that would lose half of the rows or more, or merge them."""
    cells = {column: _same_rows(table, column) for column in ranks}
    if role == "user":
        cells = {c: pc.if_else(matches(v, GUEST_ID), None, v) for c, v in cells.items()}
    # A page's title is no stand-in for the id of the product that it may show.
    rivals = [c for c in ranks if role != "item" or names.key(c.split(".")[-1]) != "title"]
    varied = [c for c in rivals if pc.count_distinct(cells[c]).as_py() > 1]
    counts = {column: len(cells[column].drop_null()) for column in ranks}
    most = max((counts[column] for column in varied), default=0)
    best = min(ranks, key=lambda column: ranks[column])
    # A well-named column with one value is a log of one user or one day.
    steady = best not in varied and (best not in rivals or ranks[best] < 4)  # Two best tiers.
    kept = [c for c in ranks if 2 * counts[c] > most and (c in varied or (c == best and steady))]
    if not varied or not kept:
        return list(ranks)
    best = min(kept, key=lambda column: ranks[column])
    # A date and a moment may lie a day apart, and another by their zones.
    if role == "time" and _is_daily(table, best) and not clock_column(table, best, [best]):
        finer = [c for c in kept if not _is_daily(table, c) and _agree(table, best, c, 2 * DAY)]
        return finer or kept
    return kept


def _same_rows(table: RawTable, column: str) -> pa.Array:
    """The cells of enough rows to compare shares: the same rows for every column."""
    rows = np.sort(np.random.default_rng(0).choice(len(table), min(len(table), 2000), False))
    return trimmed(as_text(table.columns[column].take(rows))).combine_chunks()


def _readings(table: RawTable, column: str) -> list[Micros]:
    cells = _same_rows(table, column)[:: 10 if len(table) > 2000 else 1]  # Dates are slow.
    return [parse_times(cells, forced=order).values for order in ORDERS]


def _is_daily(table: RawTable, column: str) -> bool:
    return all((times[times != NO_TIME] % DAY == 0).all() for times in _readings(table, column))


def _agree(table: RawTable, one: str, other: str, most: int) -> bool:
    """Whether two columns nearly always give times that are at most so far apart."""
    pairs = [(a, b) for a in _readings(table, one) for b in _readings(table, other)]
    both = [(a - b)[(a != NO_TIME) & (b != NO_TIME)] for a, b in pairs]
    longest = max(map(len, both))
    return any(len(gaps) == longest and share(abs(gaps) <= most) > 0.9 for gaps in both)


def clock_column(table: RawTable, dates: str | None, taken: list[str]) -> str | None:
    """The column with the time of day, where the column `dates` has only the date."""
    if not dates or matches(sample(table.columns[dates], 50), r"[1-9]\d?:|:0?[1-9]").any():
        return None
    clocks = [
        name
        for name, column in table.columns.items()
        if name not in taken
        and (not table.headed or names.rank(name, "time") is not None)
        and look_like_clocks(sample(column, 50))
    ]
    return clocks[0] if len(clocks) == 1 else None


def _basket_column(table: RawTable, columns: list[str]) -> str | None:
    """An order's id or else a session's, where some rows share one and not all do."""
    ranks = {c: 0 if is_order_name(table, c) else names.rank(c, "basket") for c in columns}
    for column in sorted((c for c in ranks if ranks[c] is not None), key=lambda c: ranks[c] or 0):
        counts = encode(table.columns[column]).counts()
        if 1 < len(counts) < counts.sum() and 2 * counts.sum() > len(table):
            return column
    return None


def is_order_name(table: RawTable, column: str) -> bool:
    """Shops also call an order's number, such as `#1001`, its name."""
    return names.key(column) == "name" and (
        any(names.key(other).startswith("lineitem") for other in table.columns)
        or share(matches(sample(table.columns[column], 50), r"^#\w*\d")) > 0.9
    )


def is_status_name(column: str) -> bool:
    *subject, last = names.words(column.split(".")[-1]) or ("",)
    return last in ("status", "state") and set(subject) <= _STATUS_OF


def _status_column(table: RawTable, columns: list[str]) -> str | None:
    """Of the columns that can say that an order did not stand, the one that says so most often."""
    undone = {}
    for name in columns:
        if is_status_name(name):
            cells = encode(table.columns[name])  # No shop has more than 50 statuses.
            keys = [event_key(cell) for cell in cells.values[:51].to_pylist()]
            if len(keys) <= 50 and any(map(event_names.is_order_status, keys)):
                undone[name] = cells.counts()[[status_weight(k) is not None for k in keys]].sum()
        elif flags.flag_name(name) in _UNDOING_FLAGS and flags.is_flag(table.columns[name]):
            undone[name] = flags.is_set(table.columns[name]).sum()
    # An amount may be a part of the order's, so any other column is a better witness.
    counted = [c for unit in ("count", "amount") for c in columns if _refund_unit(table, c) == unit]
    return max(undone, key=lambda name: undone[name], default=next(iter(counted), None))


def refund_columns(table: RawTable, roles: dict[str, str]) -> tuple[str, ...]:
    """The columns that say how much of a line went back: any count, or the status's amount."""
    units = {column: _refund_unit(table, column) for column in table.columns if "status" in roles}
    return tuple(
        c for c, unit in units.items() if unit == "count" or (unit and c == roles["status"])
    )


def _refund_unit(table: RawTable, column: str) -> str | None:
    """Whether it holds a `count` or an `amount`. Under a bare `refunded`, only the cells tell."""
    if not (found := _REFUND.fullmatch(names.key(column))):
        return None
    if unit := found["before"] or found["after"]:
        return "amount" if unit == "amount" else "count"
    values = encode(table.columns[column]).values
    if flags.is_flag(values) or not look_like_numbers(values):
        return None
    # Amounts have cents or soon pass 100, and few lines have so many pieces.
    return "count" if mostly(matches(values, r"^-?\d\d?(\.0+)?$")) else "amount"


def _fits(table: RawTable, column: str, role: str) -> bool:
    """Whether the cells bear out a name that could also mean something else."""
    if role in ("user", "item"):
        return True
    cells, rank = sample(table.columns[column], 200), names.rank(column, role)
    if role == "time":
        doubtful = names.is_loose(column, role) or names.key(column) in ("day", "when", "created")
        if names.key(column) == "time" and any(names.key(c) == "date" for c in table.columns):
            doubtful = True
        return look_like_times(cells) if doubtful else not look_like_clocks(cells)
    if role == "request":
        return not (len(cells) and flags.is_flag(table.columns[column]))
    if role == "position":
        return mostly(matches(cells, r"^-?\d{1,5}([.,]0+)?$"))
    if role == "event":
        return rank == 0 or look_like_events(cells)
    return rank == 0 or not len(cells) or look_like_numbers(cells)


def look_like_events(cells: pa.Array) -> bool:
    """Most have a known name, and they are too few kinds to be tags or titles."""
    known = [usual_weight(event_key(cell)) is not None for cell in cells.to_pylist()]
    return len(pc.unique(cells)) <= 30 and share(np.array(known)) > 0.5


def look_like_numbers(cells: pa.Array) -> bool:
    return mostly(~parse_numbers(as_digits(cells)).unreadable)
