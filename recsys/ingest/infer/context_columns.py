"""Columns of the event log that describe the moment, and are known before the user chooses."""

from collections import Counter
from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys.config import Config
from recsys.data.arrays import pair_keys
from recsys.errors import InputError
from recsys.ingest.attributes import is_arm, is_personal
from recsys.ingest.context import PACKED, context_cells, folded, unpacked
from recsys.ingest.infer import event_columns, flags
from recsys.ingest.infer.column_choice import look_like_numbers
from recsys.ingest.infer.event_columns import steadiness
from recsys.ingest.infer.event_names import usual_weight
from recsys.ingest.infer.roles import Roles
from recsys.io import names
from recsys.io.parse.numbers import parse_numbers
from recsys.io.parse.text import DictColumn, encode, encode_exactly, mostly, sample
from recsys.io.table import RawTable
from recsys.messages import quoted
from recsys.schema import ContextColumn

MOST_VALUES = 30
BUCKETS = 8
"""Of a column of numbers. Each must hold enough events to show what is chosen in it."""
MOST_COLUMNS = 12
"""That are inferred. Each is stored with every event, and tested in training."""
_ALWAYS = 0.99
"""The steadiness of an item's own column. Less may be an item that suits one device."""
_USUAL = names.word_set(
    "device platform os browser app mobile screen page surface placement widget channel referrer "
    "referer medium utm traffic environment weather temperature season holiday daypart mood "
    "companion network connection"
)
_NEVER = names.word_set(
    "dwell duration spent seconds secs sec ms minutes elapsed length scroll depth progress percent "
    "percentage pct completion views clicks count quantity qty amount total subtotal revenue "
    "price cost margin profit tax fee discount coupon status payment paid shipping delivery "
    "fulfillment refund return reason outcome result response reward label target rating score "
    "review ip next exit end position rank index time timestamp date day week month year"
)
"""What is known only after the choice, or tells the time."""
_HINTS_AGAINST = names.word_set(
    "id uuid key no nr number row line size color colour version model algorithm bucket"
)
_OF_THE_TIME = names.word_set("hour weekday dow dayofweek weekend")


def infer_context(
    table: RawTable, roles: Roles, free: list[str], config: Config
) -> tuple[ContextColumn, ...]:
    """`table` is a sample of the log, and `free` its columns without a role."""
    keys = _packed_keys(table) if PACKED in free else []
    free = [name for name in free if not (keys and name == PACKED)]
    free += [key for key in keys if not names.find(key, free)]
    if config.data.context is not None:
        given = (_required(name, table, free) for name in config.data.context)
        return tuple(_given(name, table) for name in dict.fromkeys(given))
    judge, found = _Judge(table, roles), list[ContextColumn]()
    claimed = [*config.features.types, *config.features.ignore, config.data.title or ""]
    is_usual = {name: name in keys or _has_usual_name(name) for name in free}
    for name in sorted(free, key=lambda name: not is_usual[name]):
        if names.find(name, claimed) or not _may_be_context(name, is_usual[name], "time" in roles):
            continue
        cells = context_cells(table, name).sorted()
        column = None if is_arm(name, cells) else _inferred(name, cells)
        if column and judge.is_context(cells, column, is_usual[name]):
            found.append(column)
        if len(found) == MOST_COLUMNS:
            break
    return tuple(sorted(found, key=lambda column: column.name))


def _packed_keys(table: RawTable) -> list[str]:
    """The commonest first. Callers may send any keys, so the rare ones are not looked at."""
    keys = Counter(
        key for moment in unpacked(sample(table.columns[PACKED], 5000)) for key in moment
    )
    spellings = {names.spelling(key): key for key, _ in keys.most_common(3 * MOST_COLUMNS)[::-1]}
    return [*spellings.values()][::-1]


def _required(name: str, table: RawTable, free: list[str]) -> str:
    if not names.find(name, free) and names.find(name, table.columns):
        raise InputError(
            f"{table.name}, column {quoted(name)} has another role, so it cannot be context. "
            "Take it out of data.context."
        )
    return names.require(name, free, "data.context", f"{table.name} has no")


def _given(name: str, table: RawTable) -> ContextColumn:
    cells = context_cells(table, name).sorted()
    if column := _buckets(name, cells):
        return column
    if values := _commonest(cells):
        return ContextColumn(name=name, values=tuple(sorted(values)))
    raise InputError(f"{table.name}, column {quoted(name)} is empty. Take it out of data.context.")


def _inferred(name: str, cells: DictColumn) -> ContextColumn | None:
    """None if the column is constant, or its values seldom recur."""
    if column := _buckets(name, cells):
        return column
    values = _commonest(cells)
    covered = sum(values.values())
    if len(values) > 1 and covered > max(0.8 * cells.counts().sum(), 2 * len(values)):
        return ContextColumn(name=name, values=tuple(sorted(values)))
    return None


def _buckets(name: str, cells: DictColumn) -> ContextColumn | None:
    """For a column of many numbers, which are no codes."""
    is_code = names.words(name)[-1:] in (("id",), ("code",))
    if len(cells.values) <= MOST_VALUES or is_code or not look_like_numbers(sample(cells.values)):
        return None
    numbers = cells.spread(parse_numbers(cells.values).values, np.nan)
    shares = np.arange(1, BUCKETS) / BUCKETS
    edges = np.quantile(numbers[np.isfinite(numbers)], shares, method="lower")
    return ContextColumn(name=name, edges=tuple(np.unique(edges).tolist()))


def _commonest(cells: DictColumn) -> dict[str, int]:
    """The values that get a code, and how many rows have each."""
    counts, totals = cells.counts(), Counter[str]()
    spellings = np.argsort(-counts, kind="stable")[: 30 * MOST_VALUES]
    for text, count in zip(
        cells.values.take(spellings).to_pylist(), counts[spellings], strict=True
    ):
        if value := folded(text):
            totals[value] += int(count)
    return dict(totals.most_common(MOST_VALUES))


def _has_usual_name(name: str) -> bool:
    return name.rpartition(".")[0] == PACKED or bool(_USUAL & {*names.words(name)})


def _may_be_context(name: str, is_usual: bool, timed: bool) -> bool:
    words = set(names.words(name))
    if words & _NEVER or (timed and words & _OF_THE_TIME) or names.is_unnamed(name):
        return False
    if is_personal(name) or any(names.rank(name, role) is not None for role in names.ROLE_NAMES):
        return False
    is_other = event_columns.names_a_subject(name) or words & _HINTS_AGAINST
    return is_usual or not (is_other or usual_weight(flags.flag_name(name)) is not None)


class _Judge:
    """Tells by a column's cells whether it belongs to the moment."""

    def __init__(self, table: RawTable, roles: Roles) -> None:
        self._table, self._roles = table, roles

    @cached_property
    def _cells(self) -> dict[str, DictColumn]:
        wanted = ("user", "item", "time", "event", "value")
        return {r: encode(self._table.columns[c]) for r, c in self._roles.items() if r in wanted}

    def is_context(self, cells: DictColumn, column: ContextColumn, is_usual: bool) -> bool:
        """A usual name needs no proof, unless it is the item's, as a game's `platform` is."""
        users, items = self._cells["user"].codes, self._cells["item"].codes
        known = (users >= 0) & (items >= 0)
        if not (known & (cells.codes >= 0)).any():
            return False
        of_item = steadiness(items[known], users[known], cells.codes[known])
        if is_usual and column.values:
            return (of_item or 0) < _ALWAYS
        occasions = self._cells.get("time", self._cells["item"]).codes
        of_user = steadiness(users[known], occasions[known], cells.codes[known])
        is_number = look_like_numbers(sample(cells.values, 200))
        return (
            of_item is not None
            and of_item < (event_columns.STEADY_NUMBER if is_number else event_columns.STEADY)
            and of_user is not None
            and of_user < event_columns.STEADY
            and (is_usual or not self._follows_the_choice(cells))
        )

    def _follows_the_choice(self, cells: DictColumn) -> bool:
        """It is often empty, or gives the outcome away, or differs within one user's moment."""
        outcomes = (self._cells[role] for role in ("event", "value") if role in self._cells)
        if not mostly(cells.codes >= 0) or any(
            len(each.values) > 1 and flags.mixed_share(each, cells) == 0 for each in outcomes
        ):
            return True
        if "time" not in self._cells:
            return False
        moments = pa.array(pair_keys(self._cells["user"].codes, self._cells["time"].codes))
        lists = encode_exactly(moments)
        # A few events share their second by chance, and show nothing.
        is_listed = len(lists.values) < 0.9 * len(lists.codes)
        return is_listed and (flags.mixed_share(cells, lists) or 0) > 0.2
