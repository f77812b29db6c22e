"""Which column says who, what and when."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.reading import DataConfig
from recsys.data.ingest.formats.header import SHAPE
from recsys.data.ingest.formats.table import RawTable
from recsys.data.ingest.infer import names
from recsys.data.ingest.infer.event_weights import event_key, kind_by_name, usual_weight
from recsys.data.ingest.parse.numbers import as_digits, parse_numbers
from recsys.data.ingest.parse.text import as_text, encode, matches, sample, share
from recsys.data.ingest.parse.times import look_like_clocks, look_like_times
from recsys.errors import InputError
from recsys.messages import listing, quoted, suggest_column
from recsys.schema import Schema

ROLES = ("user", "item", "time", "event", "value", "basket")
Roles = dict[str, str]


def infer_roles(table: RawTable, config: DataConfig) -> Roles:
    given = {role: getattr(config, role) for role in ROLES}
    roles = {r: named_column(table, name, f"data.{r}") for r, name in given.items() if name}
    if len(set(roles.values())) < len(roles):
        pairs = listing(f"data.{role}={column}" for role, column in roles.items())
        raise InputError(f"The settings {pairs} give one column two roles. Name one for each.")
    return _complete(table, roles, [role for role in ROLES if given[role] is None])


def later_roles(table: RawTable, schema: Schema) -> Roles:
    """The roles of training, in a file whose columns may be named or ordered otherwise."""
    adopt_header(table, schema.header)
    columns = list(table.columns)
    found = {role: names.find(name, columns) for role, name in schema.columns.items()}
    roles = {role: name for role, name in found.items() if name and table.headed}
    roles = _complete(table, roles, [r for r in schema.columns if r not in roles])
    if "value" in roles and not found["value"]:
        trained = schema.weighting.value_kind
        if (kind_by_name(roles["value"]) or trained) != trained:
            del roles["value"]
    return roles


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


def named_column(table: RawTable, name: str, setting: str) -> str:
    columns = list(table.columns)
    if found := names.find(name, columns):
        return found
    raise InputError(
        f"{table.name} has no column {quoted(name)}, which {setting} names. "
        + suggest_column(name, columns)
    )


def clock_column(table: RawTable, roles: Roles) -> str | None:
    """The column with the time of day, where the time column has only the date."""
    dates = sample(table.columns[roles["time"]], 50) if "time" in roles else None
    if dates is None or pc.any(pc.match_substring_regex(dates, r"[1-9]\d?:|:0?[1-9]")).as_py():
        return None
    clocks = [
        name
        for name, column in table.columns.items()
        if name not in roles.values()
        and (not table.headed or names.rank(name, "time") is not None)
        and look_like_clocks(sample(column, 50))
    ]
    return clocks[0] if len(clocks) == 1 else None


def best_named(table: RawTable, role: str, columns: list[str]) -> str | None:
    """The column whose name fits best. Two that fit equally and differ are the user's choice."""
    ranks = {c: rank for c in columns if (rank := names.rank(c, role)) is not None}
    ranks = {c: rank for c, rank in ranks.items() if _fits(table, c, role)}
    filled = {c: rank for c, rank in ranks.items() if _has_cells(table.columns[c])}
    ranks = filled or (ranks if role in ("user", "item") else {})
    best = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    if any(not as_text(table.columns[c]).equals(as_text(table.columns[best[0]])) for c in best[1:]):
        raise InputError(
            f"{table.name}: the columns {listing(best)} fit equally as the {role}. "
            f"Set data.{role} to one of them, as in --set {quoted(f'data.{role}={best[0]}')}."
        )
    return best[0] if best else None


def basket_column(table: RawTable, columns: list[str]) -> str | None:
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


def _complete(table: RawTable, roles: Roles, wanted: list[str]) -> Roles:
    for role in wanted if table.headed else ():
        free = [column for column in table.columns if column not in roles.values()]
        if (
            column := basket_column(table, free)
            if role == "basket"
            else best_named(table, role, free)
        ):
            roles[role] = column
            _mention_rivals(table, role, column, free)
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
    for origin in table.origins:
        lacking = [roles[r] for r in ROLES[:3] if r in roles and roles[r] not in origin.columns]
        if lacking:
            raise InputError(
                f"{origin.file} has no column {listing(lacking)}, unlike the files beside it. "
                "Add it, or use a glob that matches only the event files."
            )
        if lacking := [c for r, c in roles.items() if r != "basket" and c not in origin.columns]:
            table.notices.append(
                f"{origin.file} has no column {listing(lacking)}, so its rows are plain events."
            )


def _mention_rivals(table: RawTable, role: str, column: str, free: list[str]) -> None:
    if role in ("user", "item"):
        rivals = [c for c in free if c != column and (names.rank(c, role) or 0) in range(1, 6)]
        if rivals:
            table.notices.append(
                f"The {role} is read from {quoted(column)}, not from {listing(rivals)}. "
                f"Set data.{role} to change that."
            )


def _by_content(table: RawTable, roles: Roles, wanted: list[str]) -> None:
    """Without a header, the ids come first; dates and event names show what they are."""
    guessed = {}
    for role in ("time", "user", "item", "event", "value") if not table.headed else ("time",):
        free = [column for column in table.columns if column not in roles.values()]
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
        return next((column for column in free if _look_like_events(cells[column])), None)
    if role == "value":
        narrow = len(table.columns) <= 4
        return next((column for column in free if _look_like_values(cells[column], narrow)), None)
    dated = [column for column in free if look_like_times(cells[column], numeric=False)]
    if table.headed:
        dated = [column for column in dated if not names.dates_something_else(column)]
        return dated[0] if len(dated) == 1 else None
    later = [column for column in list(table.columns)[2:] if column in free]
    return next(iter(dated or [c for c in reversed(later) if look_like_times(cells[c])]), None)


def _fits(table: RawTable, column: str, role: str) -> bool:
    """Whether the cells bear out a name that could also mean something else."""
    if role in ("user", "item", "title"):
        return True
    cells, rank = sample(table.columns[column], 200), names.rank(column, role)
    if role == "time":
        doubtful = names.is_loose(column, role) or names.key(column) in ("day", "when", "created")
        if names.key(column) == "time" and any(names.key(c) == "date" for c in table.columns):
            doubtful = True
        return look_like_times(cells) if doubtful else not look_like_clocks(cells)
    if role == "event":
        return rank == 0 or _look_like_events(cells)
    return rank == 0 or not len(cells) or _look_like_numbers(cells)


def _has_cells(column: pa.ChunkedArray) -> bool:
    return len(sample(column, 50)) > 0 or bool(pc.any(pc.not_equal(as_text(column), "")).as_py())


def _look_like_events(cells: pa.Array) -> bool:
    known = [usual_weight(event_key(cell)) is not None for cell in cells.to_pylist()]
    return len(pc.unique(cells)) <= 30 and share(np.array(known)) > 0.5


def _look_like_values(cells: pa.Array, narrow: bool) -> bool:
    """In a wide table, only what could be ratings: other numbers may well be categories."""
    if not _look_like_numbers(cells):
        return False
    values = parse_numbers(as_digits(cells)).values
    signs = np.isin(values, (-1, 0, 1)).all() and values.any()
    return bool(signs or share(values > 0) > 0.5) and (narrow or share(abs(values) > 10) < 0.01)


def _look_like_numbers(cells: pa.Array) -> bool:
    return share(~parse_numbers(as_digits(cells)).unreadable) > 0.8
