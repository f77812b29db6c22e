"""Reading the user's tables: for training, and later ones in the way that training read its own."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from recsys.config import Config
from recsys.config.reading import DataConfig
from recsys.data.dataset import Dataset, Events
from recsys.ingest.builder import build_dataset
from recsys.ingest.columns import cleaned, read_id_column
from recsys.ingest.entity_tables import EntityTable, id_column, make_entity_table
from recsys.ingest.hidden import IN_TABLE
from recsys.ingest.infer.column_choice import LIST_ROLES
from recsys.ingest.infer.feature_types import Column, ColumnUse, convert, infer_use
from recsys.ingest.infer.roles import (
    ROLES,
    adopt_header,
    pair_columns,
)
from recsys.ingest.later_log import LaterLog
from recsys.ingest.rejections import IGNORED, RowFilter, write_rejected
from recsys.io import names
from recsys.io.files import TableInput as TableInput
from recsys.io.files import load, open_input
from recsys.io.header import Hints
from recsys.io.parse.text import DictColumn, encode
from recsys.io.table import RawTable
from recsys.messages import listing
from recsys.schema import Feature, Schema

_LIST_COLUMNS = ("score", "rank", "personalized", "reason", "reason_item_id")
"""What the lists that we write hold besides their pairs."""


def read_dataset(
    events: TableInput,
    items: TableInput | None = None,
    users: TableInput | None = None,
    config: Config | None = None,
    rejected: Path | None = None,
) -> Dataset:
    """Read and clean everything that training needs. `rejected` gets the rows left out."""
    tables = {role: s for role, s in (("item", items), ("user", users)) if s is not None}
    dataset, left_out = build_dataset(events, tables, config or Config())
    if rejected is not None:
        write_rejected(rejected, left_out)
    pa.default_memory_pool().release_unused()
    return dataset


def read_events(data: TableInput, schema: Schema) -> Events:
    """Later events. There may be none, and they need no columns but the user and the item."""
    return read_later_log(data, schema).events


def read_later_log(data: TableInput, schema: Schema, *, new_kinds: bool = False) -> LaterLog:
    """With `new_kinds`, events of unknown names are kept, and join the result's schema."""
    source = open_input(data, "events", later_hints(schema, ("user", "item")))
    return LaterLog.read(source, schema, new_kinds=new_kinds)


def read_items(data: TableInput, schema: Schema, notices: list[str] | None = None) -> pa.Table:
    """Today's catalogue, like `Attributes.table`. What the user should know joins `notices`."""
    listed, table = read_table(data, schema, "item")
    if notices is not None:
        notices += listed.row_filter.table.notices
    return table


def read_table(data: TableInput, schema: Schema, role: str) -> tuple[EntityTable, pa.Table]:
    """A later item or user table: as it was read, and with the names and types of training."""
    hints, header = later_hints(schema, (role,)), schema.id_format(role).table_header
    table = load(data, f"{role}s", hints)
    adopt_header(table, header)
    name = id_column(table, role, _id_names(schema, role), None)
    form = schema.id_format(role).model_copy(update={"table_column": name})
    listed = make_entity_table(table, read_id_column(table, name, form), role, form, hints.config)
    title = filter(None, [schema.title] if role == "item" else [])
    trained = [*_features(schema, role), *title, *header]
    columns = {f"{role}_id": listed.ids}
    for name, column in listed.columns.items():
        known = names.find(name, trained)
        name = known if known and known not in (*listed.columns, *columns) else name
        columns[name] = converted(column, name, schema, role)
    if role == "item" and IN_TABLE in schema.hidden:
        columns[IN_TABLE] = pa.repeat(True, len(listed.ids))
    return listed, pa.table(columns)


def converted(column: Column, name: str, schema: Schema, role: str) -> pa.Array:
    """The cells in the type of the feature `name` or, if there is none, in one that suits SQL."""
    feature = _features(schema, role).get(name)
    use = ColumnUse(feature) if feature else infer_use(column, None)
    values = convert(column, replace(use, unused=None if feature else use.unused or "came later"))
    return DictColumn(values, column.cells.codes).decode()


def _features(schema: Schema, role: str) -> dict[str, Feature]:
    features = schema.item_features if role == "item" else schema.user_features
    return {feature.name: feature for feature in features}


def read_ids(data: TableInput, schema: Schema, role: str) -> pa.Array:
    """The distinct ids of a list or of a table's `user` or `item` column, in their order."""
    table = load(data, f"{role} ids", later_hints(schema, (role,), id_list=True))
    if not table.rows_read:
        return pa.array([], pa.string())
    RowFilter(table).check(0)
    adopt_header(table, schema.id_format(role).table_header)
    return distinct_ids(table, id_column(table, role, _id_names(schema, role), None), role, schema)


def distinct_ids(table: RawTable, column: str, role: str, schema: Schema) -> pa.Array:
    """In their order. One that a spreadsheet has ruined is refused."""
    ids, row_filter = read_id_column(table, column, schema.id_format(role)), RowFilter(table)
    row_filter.drop_without_id(ids, role)
    row_filter.check(0)
    return pc.unique(ids.decode().drop_null())


def read_pairs(
    data: TableInput, schema: Schema, notices: list[str] | None = None
) -> tuple[pa.Array, pa.Array]:
    """The user and the item of each row, in their order. What else there is joins `notices`."""
    table = load(data, "pairs", later_hints(schema, ("user", "item")))
    if not table.rows_read:
        return pa.array([], pa.string()), pa.array([], pa.string())
    (row_filter := RowFilter(table)).check(0)
    columns = pair_columns(table, schema)
    users, items = (read_id_column(table, columns[r], schema.id_format(r)) for r in ROLES[:2])
    row_filter.drop_without_id(users, "user")
    row_filter.drop_without_id(items, "item")
    row_filter.check(0)
    row_filter.drop(items.is_in(schema.item_ids.ignored), IGNORED)
    others = [c for c in table.columns if c not in (*columns.values(), *_LIST_COLUMNS)]
    if notices is not None:
        notices += [*table.notices, *row_filter.notices()]
        notices += [f"{table.name}: the columns {listing(others)} are not used."] if others else []
    return users.take(row_filter.kept).decode(), items.take(row_filter.kept).decode()


def normalize_ids(ids: pa.Array, schema: Schema, role: str) -> pa.Array:
    """Ids from a caller as a file's would be read: trimmed text, null where there is none."""
    return cleaned(encode(ids), schema.id_format(role)).decode()


def _id_names(schema: Schema, role: str) -> list[str]:
    return [*filter(None, [schema.id_format(role).table_column]), schema.columns[role]]


def later_hints(schema: Schema, roles: tuple[str, ...], *, id_list: bool = False) -> Hints:
    known = tuple(name for role in roles for name in _id_names(schema, role))
    config = DataConfig(
        encoding=schema.encoding, decimal=schema.decimal, max_broken=schema.max_broken
    )
    # A cell of JSON text is opened where training's was.
    named = {role: schema.columns.get(role) for role in (*ROLES[2:], *LIST_ROLES)}
    config = config.model_copy(update=named | {"context": [each.name for each in schema.context]})
    return Hints(config, known, roles=roles, separator=schema.separator, id_list=id_list)
