"""Another system's recommendations: rows of user, item and rank."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys.config.reading import DataConfig
from recsys.errors import InputError
from recsys.ingest.columns import read_id_column
from recsys.ingest.infer.roles import pair_columns
from recsys.ingest.rejections import RowFilter
from recsys.io import names
from recsys.io.files import TableInput, load
from recsys.io.header import Hints
from recsys.io.parse.numbers import parse_numbers
from recsys.io.parse.text import as_text, trimmed
from recsys.messages import listing
from recsys.schema import Schema

_ROLES = ("user", "item")
_WANTED = "Lists need a header with user_id, item_id and rank, where the lowest rank is the best."


class RankedLists(NamedTuple):
    """The columns `user_id`, `item_id` and `rank`, in the order of the file."""

    table: pa.Table
    notices: list[str]


def read_ranked_lists(data: TableInput, schema: Schema) -> RankedLists:
    """A broken row is refused, since leaving it out would lower that system's figures."""
    known = ("rank", *(name for role in _ROLES for name in (f"{role}_id", schema.columns[role])))
    table = load(data, "lists", Hints(DataConfig(), known, roles=_ROLES))
    if not len(table):
        raise InputError(f"{table.name} holds no lists. {_WANTED}")
    RowFilter(table).check(0)
    rank = names.find("rank", list(table.columns)) if table.headed else None
    if rank is None:
        raise InputError(f"{table.name} has the columns {listing(table.columns)}. {_WANTED}")
    columns = {}
    for role, name in pair_columns(table.without(rank), schema).items():
        ids = read_id_column(table, name, schema.id_format(role))
        table.refuse(ids.codes < 0, f"the {role} is missing")
        columns[f"{role}_id"] = ids.decode()
    ranks = parse_numbers(trimmed(as_text(table.columns[rank])).combine_chunks()).values
    table.refuse(~np.isfinite(ranks), "the rank is not a number")
    return RankedLists(pa.table(columns | {"rank": ranks}), table.notices)
