"""Which column says who, what and when."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.reading import DataConfig
from recsys.data.details import POSITION
from recsys.errors import InputError
from recsys.ingest.context import PACKED, context_sources, find_context
from recsys.ingest.infer import column_choice
from recsys.ingest.infer.event_values import kind_by_name
from recsys.ingest.infer.flags import check_unused_flags, event_flags
from recsys.ingest.infer.id_checks import checked_column, row_keys
from recsys.io import names
from recsys.io.header import SHAPE
from recsys.io.live_log import is_live_log
from recsys.io.parse.numbers import as_digits, parse_numbers
from recsys.io.parse.text import (
    as_text,
    encode,
    has_cells,
    is_filled,
    sample,
    share,
    trimmed,
)
from recsys.io.parse.times import look_like_times
from recsys.io.table import RawTable
from recsys.messages import listing, quoted
from recsys.schema import Schema, Weighting

ROLES = ("user", "item", "time", "event", "value", "status", "basket")
Roles = dict[str, str]
Flags = tuple[str, ...]
"""The columns that name the events where no event column does."""
_WITHOUT = {
    "time": "its events come after all others, in the order of their rows",
    "event": "its rows are plain events, and none is a return by its name",
    "value": "no rating or quantity counts",
    "status": "every order counts as it was placed",
    "position": "all that was shown counts as on top",
    "amount": "its events have no amount",
}


def infer_roles(table: RawTable, config: DataConfig) -> tuple[Roles, Flags]:
    given = {role: getattr(config, role) for role in ROLES}
    lacks, columns = f"{table.name} has no", list(table.columns)
    roles = {r: names.require(n, columns, f"data.{r}", lacks) for r, n in given.items() if n}
    if len(set(roles.values())) < len(roles):
        pairs = listing(f"data.{role}={column}" for role, column in roles.items())
        raise InputError(f"The settings {pairs} give one column two roles. Name one for each.")
    named = filter(None, [config.request, config.position, *(config.context or ())])
    reserved = {names.find(name, columns) for name in named} - {*roles.values()}
    wanted = [role for role in ROLES if given[role] is None]
    roles = _complete(table.without(*reserved), roles, wanted)
    for role in (role for role in ("user", "item") if not given[role]):
        roles[role] = checked_column(table, roles, role)
    is_rated = kind_by_name(roles.get("value", "")) == "rating"
    if given["event"] is not None or is_rated:
        return roles, ()
    fixed = [column for role, column in roles.items() if given[role] or role in ROLES[:3]]
    flags = event_flags(table, [c for c in columns if c not in (*fixed, *reserved)], roles)
    if flags and "event" in roles and len(encode(table.columns[roles["event"]]).values) > 1:
        flags = ()
    if not flags and given["value"] is None:
        check_unused_flags(table, roles)
    replaced = (*flags, roles.get("event")) if flags else ()
    return {role: column for role, column in roles.items() if column not in replaced}, flags


def later_roles(table: RawTable, schema: Schema) -> tuple[Roles, Weighting]:
    """The roles, flags and refunds of a later file, whose columns may be named otherwise.

    It may also bring an event, status or quantity column that training did not have.
    """
    adopt_header(table, schema.header)
    columns = list(table.columns)
    found = {role: names.find(name, columns) for role, name in schema.columns.items()}
    roles = {role: name for role, name in found.items() if name and table.headed}
    flags, refunds = (
        tuple(filter(None, (names.find(name, columns) for name in trained)))
        for trained in (schema.weighting.flags, schema.weighting.refunds)
    )
    roles |= _complete(table, roles, [r for r in ROLES[:3] if r in found and r not in roles])
    # A column that training saw and did not use stays unused. A server's log has its own columns,
    # and without its `event`, all that was shown would pass for chosen.
    is_users_own = table.headed and not is_live_log(columns)
    seen = [*schema.header, *schema.columns.values()] if is_users_own else []
    taken = [*roles.values(), *context_sources(schema, columns)]
    new = [c for c in columns if not names.find(c, seen) and c not in taken]
    for role in (*ROLES[3:], *(column_choice.LIST_ROLES if POSITION in schema.details else ())):
        if role not in roles and (column := _stand_in(table, role, new, schema)):
            roles[role] = column
            new.remove(column)
    if schema.value_is_amount and "amount" not in roles and is_live_log(columns):
        roles["amount"], new = "value", [c for c in new if c != "value"]
    table.notices += _lacking(table, roles, schema, new)
    refunds = tuple(dict.fromkeys(refunds + column_choice.refund_columns(table, roles)))
    return roles, Weighting(flags=() if "event" in roles else flags, refunds=refunds)


def _stand_in(table: RawTable, role: str, new: list[str], schema: Schema) -> str | None:
    column = column_choice.choose_column(table, role, new) if table.headed else None
    if not column and (role == "event" or (role in schema.columns and not table.headed)):
        column = _guess(table, role, new)
        if column:
            table.notices.append(f"{table.name}: the {role} is read from {quoted(column)}.")
    if column and role == "value":
        trained = schema.weighting.value_kind
        named = kind_by_name(column)
        return column if (named or trained) == (trained or "quantity") else None
    return column


def _lacking(table: RawTable, roles: Roles, schema: Schema, new: list[str]) -> list[str]:
    """Notices for what training used and this file does not give, and the other way round."""
    notices = []
    for role, effect in _WITHOUT.items():
        if role in schema.columns and role not in roles:
            name = quoted(schema.columns[role])
            notices.append(f"{table.name} has no column {name}, so {effect}.")
        elif role in schema.columns and not has_cells(table.columns[roles[role]]):
            notices.append(f"{table.name}, column {quoted(roles[role])} is empty, so {effect}.")
    lacking = [name for name in schema.weighting.flags if not names.find(name, table.columns)]
    if lacking and "event" not in roles:
        notices.append(f"{table.name} has no column {listing(lacking)}, so no row is that event.")
    lacking = [each.name for each in schema.context if not find_context(each.name, table.columns)]
    if lacking and PACKED not in table.columns:
        notices.append(
            f"{table.name} has no column {listing(lacking)}, so that context is unknown."
        )
    if new := [c for c in new if has_cells(table.columns[c])]:
        notices.append(f"{table.name}: training had no column {listing(new)}, so it is not used.")
    return notices


def find_namesakes(table: RawTable) -> list[tuple[str, str]]:
    """Nested columns such as `view.item_id` and `order.items.item_id` that never overlap."""
    pairs, firsts = [], dict[str, str]()
    for name in sorted(table.columns, key=len):
        last, columns = name.rpartition(".")[2], table.columns
        if any(names.rank(last, role) is not None for role in ("item", "value")):
            first = firsts.setdefault(names.key(last), name)
            if (
                last != name != first
                and not (is_filled(columns[first]) & is_filled(columns[name])).any()
            ):
                pairs.append((first, name))
                table = merge_namesakes(table, pairs[-1:])
    return pairs


def merge_namesakes(table: RawTable, pairs: list[tuple[str, str]]) -> RawTable:
    """The first column of each pair takes in the second."""
    columns = dict(table.columns)
    for first, name in pairs:
        columns[first] = pc.coalesce(trimmed(as_text(columns[first])), as_text(columns.pop(name)))
    return replace(table, columns=columns)


def pair_columns(table: RawTable, schema: Schema) -> Roles:
    """The user's and the item's column in a later file that is no log."""
    adopt_header(table, schema.header)
    columns, roles = list(table.columns), {}
    for role in ("user", "item") if table.headed else ():
        if name := names.find(schema.columns[role], columns) or names.find(f"{role}_id", columns):
            roles[role] = name
    return _complete(table, roles, [role for role in ("user", "item") if role not in roles])


def adopt_header(table: RawTable, header: tuple[str, ...]) -> None:
    """Give a file without a header the names from training, if it has as many columns."""
    if not table.headed and len(header) == len(table.columns):
        table.rename(list(header))
        if header[0] != names.unnamed(1):
            table.notices.append(
                f"{table.name} has no header, so its columns are read as {listing(header)}."
            )


def _complete(table: RawTable, roles: Roles, wanted: list[str]) -> Roles:
    for role in wanted if table.headed else ():
        free = [column for column in table.columns if column not in roles.values()]
        if column := column_choice.choose_column(table, role, free):
            roles[role] = column
    _by_content(table, roles, [role for role in wanted if role not in roles])
    for role in ("user", "item"):
        if role not in roles:
            raise InputError(
                f"{table.name}: none of the columns {listing(table.columns)} is known as the "
                f"{role}. Set data.{role} to the one that is, or data.header=false if the first "
                f"row is data. {SHAPE}"
            )
    _check_files(table, roles)
    return {role: roles[role] for role in ROLES if role in roles}


def _check_files(table: RawTable, roles: Roles) -> None:
    for file, absent in table.lacking.items():
        if lacking := [
            column for r, column in roles.items() if r in ROLES[:3] and column in absent
        ]:
            raise InputError(
                f"{file} has no column {listing(lacking)}, unlike the files beside it. "
                "Add it, or use a glob that matches only the event files."
            )
        if lacking := [c for r, c in roles.items() if r in ROLES[:-1] and c in absent]:
            table.notices.append(
                f"{file} has no column {listing(lacking)}, so its rows are plain events."
            )


def _by_content(table: RawTable, roles: Roles, wanted: list[str]) -> None:
    """Without a header, the ids come first; dates and event names show what they are."""
    guessed: Roles = {}
    keys = row_keys(table) if wanted and not table.headed else []
    for role in ("time", "user", "item", "event", "value") if not table.headed else ("time",):
        taken = [*roles.values(), *(keys if role != "time" else ())]
        free = [column for column in table.columns if column not in taken]
        if role in wanted and (column := _guess(table, role, free)):
            roles[role] = guessed[role] = column
    if guessed:
        reason = "by its dates" if table.headed else "by position and content, without a header"
        table.notices.append(
            f"{table.name}: found {reason}: "
            + ", ".join(f"the {role} in {quoted(column)}" for role, column in guessed.items())
            + f". If that is wrong, set {', '.join(f'data.{role}' for role in guessed)}."
        )


def _guess(table: RawTable, role: str, free: list[str]) -> str | None:
    if role in ("user", "item"):
        return free[0] if free else None
    cells = {column: sample(table.columns[column], 200) for column in free}
    if role == "event":
        return next((c for c in free if column_choice.look_like_events(cells[c])), None)
    if role == "value":
        narrow = len(table.columns) <= 4  # User, item, time and this one.
        return next((column for column in free if _look_like_values(cells[column], narrow)), None)
    if role != "time":
        return None
    dated = [column for column in free if look_like_times(cells[column], numeric=False)]
    if table.headed:
        dated = [column for column in dated if not names.dates_something_else(column)]
        return dated[0] if len(dated) == 1 else None
    later = [column for column in list(table.columns)[2:] if column in free]
    return next(iter(dated or [c for c in reversed(later) if look_like_times(cells[c])]), None)


def _look_like_values(cells: pa.Array, narrow: bool) -> bool:
    """In a wide table, only what could be ratings: other numbers may well be categories."""
    if not column_choice.look_like_numbers(cells):
        return False
    values = parse_numbers(as_digits(cells)).values
    signs = np.isin(values, (-1, 0, 1)).all() and values.any()
    # Ratings are mostly above 0, and hardly ever above 10.
    return bool(signs or share(values > 0) > 0.5) and (narrow or share(abs(values) > 10) < 0.01)
