"""Records that span several rows, where only the first holds the cells that all of them share."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.data.ingest.formats.table import RawTable
from recsys.data.ingest.infer import names
from recsys.data.ingest.infer.column_choice import is_order_name, is_status_name
from recsys.data.ingest.parse.text import DictColumn, encode, is_filled, sample
from recsys.messages import listing, quoted

_PRODUCT_KEY = re.compile(r"handle|slug|(parent|group|itemgroup|style|model|product)(id|sku|code)?")
_OF_THE_VARIANT = names.word_set("variant variation image sku barcode value price cost stock")


def share_order_cells(table: RawTable, given: tuple[str, ...]) -> RawTable:
    """Give every line of an order its user, time, event and status, also under `given` names."""

    def has_role(column: str, *roles: str) -> bool:
        return any(names.rank(column, role) is not None for role in roles)

    wanted = [
        name
        for name in table.columns
        if has_role(name, "user", "time", "event")
        or is_status_name(name)
        or names.find(name, [*given])
    ]
    gappy = [
        name for name in wanted if not has_role(name, "item") and _has_gaps(table.columns[name])
    ]
    if not gappy or not table.headed:
        return table
    orders = [
        c for c in table.columns if names.rank(c, "basket") in (0, 1) or is_order_name(table, c)
    ]
    key = (orders or list(table.columns))[0]
    if not orders and (key in wanted or has_role(key, "item")):
        return table
    # Where cells were merged in a spreadsheet, later lines lack the order's number too.
    groups = encode(table.columns[key])
    if orders and (groups.codes < 0).any() and len(wanted) > 1:
        starts = np.any(
            [is_filled(table.columns[c]) for c in (key, *wanted) if not has_role(c, "item")], axis=0
        )
        groups = groups.take(np.maximum.accumulate(np.where(starts, np.arange(len(table)), 0)))
        gappy.append(key)
    return _shared(table, key, groups, gappy, first_only=not orders)


def share_product_cells(table: RawTable, id_column: str) -> RawTable:
    """Give every variant of a product the cells that only the product's first row has."""
    titles = [c for c in table.columns if names.rank(c, "title") is not None]
    if not any(_has_gaps(table.columns[title]) for title in titles):
        return table
    others = [c for c in table.columns if c != id_column and c not in titles]
    for key in [c for c in others if _PRODUCT_KEY.fullmatch(names.key(c))] + others[:1]:
        groups = encode(table.columns[key])
        if any(_givers(groups, encode(table.columns[t]), True) is not None for t in titles):
            shared = [c for c in (*titles, *others) if not _OF_THE_VARIANT & {*names.words(c)}]
            return _shared(table, key, groups, shared, first_only=True)
    return table


def _has_gaps(column: pa.ChunkedArray) -> bool:
    return len(sample(column, 5000)) < min(5000, len(column))


def _shared(
    table: RawTable, key: str, groups: DictColumn, candidates: list[str], *, first_only: bool
) -> RawTable:
    givers = {c: _givers(groups, encode(table.columns[c]), first_only) for c in candidates}
    filled = {c: table.columns[c].take(rows) for c, rows in givers.items() if rows is not None}
    if filled:
        table.notices.append(
            f"{table.name}: rows with the same {quoted(key)} share their {listing(filled)}."
        )
    return replace(table, columns=table.columns | filled)


def _givers(groups: DictColumn, cells: DictColumn, first_only: bool) -> NDArray[np.intp] | None:
    """For each row the row whose cell it takes, or None if the groups do not share this column.

    They share it if none has two values in it. Where the key may be no key, `first_only` asks
    for more: most groups have a value, and none has it below its first row.
    """
    rows, grouped, filled = np.arange(len(cells.codes)), groups.codes >= 0, cells.codes >= 0
    first = np.full(len(groups.values), len(rows))
    candidates = grouped if first_only else grouped & filled
    np.minimum.at(first, groups.codes[candidates], rows[candidates])
    givers = groups.spread(first, len(rows))
    given = np.append(cells.codes, -1)[givers]
    takers = ~filled & (given >= 0)
    if first_only:
        fits = not (grouped & filled & (givers != rows)).any() and len(first) > 1
        fits = fits and 2 * takers.sum() > (grouped & ~filled & (givers != rows)).sum()
    else:
        fits = (given != cells.codes)[grouped & filled].sum() <= 0.01 * filled.sum()
    return np.where(takers, givers, rows) if fits and takers.any() else None
