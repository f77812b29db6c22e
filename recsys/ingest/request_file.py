"""A file of requests: who asks, when, in which context, and perhaps among which items."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, IntArray, LongArray, offsets_of, pair_keys
from recsys.data.histories import NO_TIME
from recsys.errors import InputError
from recsys.ingest.columns import read_id_column, read_times
from recsys.ingest.context import Codes, context_sources, read_context
from recsys.ingest.infer.column_choice import choose_column, clock_column
from recsys.ingest.infer.roles import Roles, adopt_header
from recsys.ingest.read import later_hints
from recsys.ingest.rejections import RowFilter
from recsys.io import names
from recsys.io.files import TableInput, load
from recsys.io.parse.ids import RUINED
from recsys.io.parse.text import DictColumn, encode, is_filled, matches
from recsys.io.spreadsheet import without_guards
from recsys.io.table import RawTable
from recsys.messages import listing, quoted
from recsys.schema import Schema

_ROLES = ("request", "user", "time", "item")


@dataclass(frozen=True)
class RequestFile:
    """One entry for each request, in the order of their first rows."""

    request_ids: pa.Array
    user_ids: pa.Array
    """Null for a visitor without an id."""
    times: LongArray | None
    """`NO_TIME` where a request has none. None without a column."""
    context: Codes
    """`[requests, len(schema.context)]`"""
    item_ids: pa.Array | None
    """The distinct candidates of all requests. None without a column."""
    candidates: IntArray
    """Positions in `item_ids`: request by request, each item once, in the order of the rows."""
    offsets: LongArray
    """Where each request's `candidates` begin, and then their number."""
    notices: list[str]

    def __len__(self) -> int:
        return len(self.request_ids)


def read_requests(data: TableInput, schema: Schema) -> RequestFile:
    """A broken row is refused. One filled cell speaks for all the rows of its request."""
    table = load(data, "requests", later_hints(schema, ("user", "item")))
    RowFilter(table).check(0)
    roles = _roles(table, schema)
    requests = encode(table.columns[roles["request"]]).map(without_guards)
    table.refuse(requests.codes < 0, "the request id is missing")
    users = _ids(table, roles, "user", schema)
    users = DictColumn(users.values, _shared(table, requests, users.codes, -1, "user"))
    times = _times(table, roles, schema)
    times = None if times is None else _shared(table, requests, times, NO_TIME, "time")
    context = np.zeros((len(requests.values), len(schema.context)), np.int16)
    for place, codes in enumerate(read_context(table, schema).T):
        context[:, place] = _shared(table, requests, codes, 0, quoted(schema.context[place].name))
    items = _ids(table, roles, "item", schema) if "item" in roles else None
    rows = _candidate_rows(requests, items) if items else np.empty(0, int)
    return RequestFile(
        request_ids=requests.values,
        user_ids=users.decode(),
        times=times,
        context=context,
        item_ids=items.values if items else None,
        candidates=items.codes[rows] if items else np.empty(0, np.int32),
        offsets=offsets_of(requests.take(rows).counts()),
        notices=list(dict.fromkeys(table.notices)),
    )


def _roles(table: RawTable, schema: Schema) -> Roles:
    """By the names of the training log, or else by the usual ones."""
    adopt_header(table, schema.header)
    roles: Roles = {}
    free = [c for c in table.columns if c not in context_sources(schema, table.columns)]
    for role in _ROLES if table.headed else ():
        wanted = [schema.columns.get(role, ""), f"{role}_id"][:: -1 if role == "request" else 1]
        found = next(filter(None, (names.find(name, free) for name in wanted)), None)
        # A column that training saw and gave no such role has none here, but for the request's.
        new = [c for c in free if role == "request" or not names.find(c, schema.header)]
        if column := found or choose_column(table, role, new):
            roles[role] = column
            free.remove(column)
    for role in (role for role in _ROLES[:2] if role not in roles):
        raise InputError(
            f"{table.name} has no column '{role}_id'. Requests need a header with request_id and "
            f"user_id, and may have a time, context and item_id. It has: "
            f"{listing(table.columns) or 'nothing'}."
        )
    if unused := [c for c in free if not names.find(c, schema.header)]:
        table.notices.append(f"{table.name}: the columns {listing(unused)} are not used.")
    return roles


def _ids(table: RawTable, roles: Roles, role: str, schema: Schema) -> DictColumn:
    ids = read_id_column(table, roles[role], schema.id_format(role))
    ruined = ids.spread(matches(ids.values, RUINED), False)
    table.refuse(ruined, f"a spreadsheet has ruined the {role}'s id")
    return ids


def _times(table: RawTable, roles: Roles, schema: Schema) -> LongArray | None:
    clock = clock_column(table, roles.get("time"), [*roles.values()])
    if not (times := read_times(table, roles, clock, schema.time_format, None)):
        return None
    if (lacking := times.values == NO_TIME).any():
        unreadable = lacking & is_filled(table.columns[roles["time"]])
        table.refuse(unreadable, "the time cannot be read, as 2024-01-31 09:30:00 can")
    return times.values


def _shared(
    table: RawTable, requests: DictColumn, cells: np.ndarray, blank: int, what: str
) -> np.ndarray:
    """Each request's cell."""
    filled: BoolArray = cells != blank
    rows = np.flatnonzero(filled)
    found, firsts = np.unique(requests.codes[rows], return_index=True)
    own = np.full(len(requests.values), blank, cells.dtype)
    own[found] = cells[rows[firsts]]
    if (differs := filled & (cells != own[requests.codes])).any():
        request = quoted(requests.values[int(requests.codes[differs.argmax()])])
        table.refuse(differs, f"the request {request} has another {what} in an earlier row")
    return own


def _candidate_rows(requests: DictColumn, items: DictColumn) -> np.ndarray:
    rows = np.flatnonzero(items.codes >= 0)
    firsts = np.unique(pair_keys(requests.codes[rows], items.codes[rows]), return_index=True)[1]
    rows = rows[np.sort(firsts)]
    return rows[np.argsort(requests.codes[rows], kind="stable")]
