"""The steps from the user's three tables to a dataset."""

from typing import Any

from recsys.config import Config
from recsys.config.reading import DataConfig
from recsys.data.dataset import Dataset
from recsys.data.totals import EventTotals
from recsys.errors import InputError
from recsys.ingest import summary
from recsys.ingest.attributes import EntityAttributes, collect_attributes
from recsys.ingest.columns import NumberReader, encode_ids, id_format, read_id_column
from recsys.ingest.context import context_sources
from recsys.ingest.entity_tables import EntityTable, id_column, make_entity_table
from recsys.ingest.hidden import hidden_columns, hidden_items, hide_unlisted
from recsys.ingest.infer.column_choice import LIST_ROLES
from recsys.ingest.infer.detail_columns import with_details
from recsys.ingest.infer.event_columns import log_attributes
from recsys.ingest.infer.event_values import kind_by_name
from recsys.ingest.infer.roles import ROLES
from recsys.ingest.log_cleaning import CleanedLog
from recsys.ingest.log_parsing import ParsedBatches, infer_layout
from recsys.ingest.not_products import ignoring_non_products, likely_not_products
from recsys.ingest.objective import resolved_objective
from recsys.ingest.rejections import check_broken, count_reasons
from recsys.ingest.signals import infer_weighting
from recsys.ingest.stray_times import horizon
from recsys.io import names
from recsys.io.files import TableInput, load, open_input
from recsys.io.header import SHAPE, Hints
from recsys.io.parse.ids import guest_ids
from recsys.io.parse.text import DictColumn, matches, share
from recsys.io.stored_table import StoredTable
from recsys.io.table import LeftOut, RawTable
from recsys.messages import listing, quoted
from recsys.schema import IdFormat, Schema

EntityTables = dict[str, EntityTable]
"""The item and the user table by role, where they are given."""


def build_dataset(
    data: TableInput, inputs: dict[str, TableInput], config: Config
) -> tuple[Dataset, list[LeftOut]]:
    """The dataset and the rows left out. `inputs` are the item and the user table, by role."""
    parsed, ids, schema, tables = _parse_log(data, inputs, config)
    log, table = CleanedLog(parsed, ids, schema, schema.columns), parsed.table.head
    del ids
    events, rejected = EventTotals.of(log.shards), count_reasons(log.left_out)
    _check_enough(table, events, rejected, schema)
    # An amount such as the price may describe the item too.
    used = [*map(schema.columns.get, LIST_ROLES), *context_sources(schema, schema.header)]
    others = [name for name in parsed.layout.others if name not in used]
    from_log, unused = log_attributes(log, events, others, config)
    unused.pop(schema.columns.get("amount", ""), None)
    items, users = (
        collect_attributes(role, ids, tables.get(role), from_log[role], config)
        for role, ids in (("item", events.item_ids), ("user", events.user_ids))
    )
    schema = _completed(schema, events, config, items, users)
    if hidden := hidden_items(items.attributes.table, schema).sum():
        table.notices.append(
            f"{hidden:,} items are hidden by {listing(schema.hidden)}. The models learn from their "
            "events, but no list holds them. Set data.hidden=[] to offer them."
        )
    suspects = likely_not_products(items, config.data, table.notices)
    notices = dict.fromkeys([*table.notices, *summary.notices(events, schema, tables)])
    report = summary.ReadReport(log.table.rows_read, rejected, tuple(notices))
    unused |= users.unused | items.unused
    figures = summary.summarize(report, events, schema, unused, tables)
    figures["likely_not_products"] = suspects
    dataset = Dataset(
        shards=log.shards,
        items=items.attributes,
        users=users.attributes,
        schema=schema,
        config=_resolved(config, schema, items, users),
        summary=figures,
        fingerprint=summary.fingerprint(figures["digest"], items.attributes, users.attributes),
    )
    if "item" in tables:
        dataset = hide_unlisted(dataset, tables["item"].ids, config.data.unlisted_items)
    return dataset, log.left_out + [r for each in tables.values() for r in each.row_filter.left_out]


def _parse_log(
    data: TableInput, inputs: dict[str, TableInput], settings: Config
) -> tuple[ParsedBatches, dict[str, DictColumn], Schema, EntityTables]:
    """Infer how the log is written and parse it. Also gives the id for each spelling, by role."""
    config = settings.data
    given = tuple(name for name in (config.user, config.item) if name)
    stored = StoredTable(open_input(data, "events", Hints(config, given, config.header)))
    table, header = stored.head, tuple(stored.types)
    if not stored.rows_read:
        what = "has a header but no rows" if header else "is empty"
        raise InputError(f"{table.name} {what}. {SHAPE}")
    check_broken(table.name, table.left_out, stored.rows_read, config.max_broken)
    layout, sample = infer_layout(stored, config)
    parsed = ParsedBatches(stored, layout, NumberReader.thinned(sample, config.decimal))
    parsed.parse_signals(config.date_order or layout.time_format.date_order)
    roles, signals = layout.roles, parsed.sample_signals()
    config = _with_amounts_unrated(settings, roles.get("value"))
    weighting = infer_weighting(table, roles, layout.weighting, signals, config)
    schema = Schema(
        columns=roles,
        header=header,
        time_format=layout.time_format,
        weighting=weighting,
        encoding=config.encoding,
        separator=config.separator,
        decimal=config.decimal,
        max_broken=config.max_broken,
    )
    schema = with_details(schema, sample, layout.others, signals, settings)
    is_sold = weighting.value_kind != "rating"  # Nobody rates postage.
    if is_sold:
        config = ignoring_non_products(sample, roles["item"], layout.others, config)
    del sample, signals
    ids: dict[str, DictColumn] = {**parsed.parse_ids()}
    forms: dict[str, IdFormat] = {}
    tables: EntityTables = {}
    for role in ("user", "item"):
        own, listed = None, None
        if role in inputs:
            unforced = config.model_copy(update={"separator": None})
            hints = Hints(unforced, (roles[role],), roles=(role,), separator=config.separator)
            own = load(inputs[role], f"{role}s", hints)
            column = id_column(own, role, [roles[role]], ids[role].values)
            listed = encode_ids(own, column)
            if role == "item" and is_sold:
                config = ignoring_non_products(own, column, [*own.columns], config)
        form = id_format(role, ids[role], listed, config)
        if own is not None:
            place = {"table_column": column, "table_header": tuple(own.columns)}
            form = form.model_copy(update=place)
            listed = read_id_column(own, column, form, listed)
            tables[role] = make_entity_table(own, listed, role, form, config)
        forms[role] = _with_guests_missing(form, role, ids[role], table, config)
        ids[role] = read_id_column(table, roles[role], forms[role], ids[role])
    if layout.untimed and config.time is None:
        table.notices.append(
            f"{layout.untimed}, so each user's rows are taken to be in the order of events. "
            "If there is a column of times, set data.time."
        )
    known = [ids["item"].values, *([tables["item"].row_ids.values] if "item" in tables else [])]
    if unmatched := [
        i for i in forms["item"].ignored if all(k.index(i).as_py() < 0 for k in known)
    ]:
        table.notices.append(f"data.ignore_items names {listing(unmatched)}, which no row has.")
    schema = schema.model_copy(update={"user_ids": forms["user"], "item_ids": forms["item"]})
    return parsed, ids, schema, tables


def _with_amounts_unrated(config: Config, value: str | None) -> DataConfig:
    """If the value column holds the objective's money, a sale of 5 among 10s is no poor rating."""
    data = config.data
    is_money = (
        value and names.find(value, [config.objective.value or ""]) and not kind_by_name(value)
    )
    if is_money and not (data.value_kind or data.rating_scale):
        return data.model_copy(update={"value_kind": "quantity"})
    return data


def _with_guests_missing(
    form: IdFormat, role: str, ids: DictColumn, table: RawTable, config: DataConfig
) -> IdFormat:
    """The id that stands for all guests is no id. A setting that names it may also hit an item."""
    if role == "user" and config.missing_ids is None:
        if guests := [guest for guest in guest_ids(ids) if guest not in form.missing]:
            table.notices.append(
                f"The user {listing(guests)} has far more rows than any other, and is taken for "
                "all guests: those rows are left out. Set data.missing_ids=[] to keep them."
            )
        return form.model_copy(update={"missing": (*form.missing, *guests)})
    lost = [word for word in form.missing if ids.is_in((word, f"{word}.0")).any()]
    if lost and role == "item" and config.missing_ids:
        table.notices.append(
            f"data.missing_ids holds for items too, so the events of the item {listing(lost)} are "
            "left out. If that is a real item, list it in the item table."
        )
    return form


def _completed(
    schema: Schema, events: EventTotals, config: Config, *entities: EntityAttributes
) -> Schema:
    """The schema with what only the cleaned tables show. `entities` are the items and the users."""
    (items, users), ahead = entities, events.span is not None and events.span[1] > horizon()
    known = [name for each in entities for name in each.attributes.table.column_names[1:]]
    for name in config.features.types:
        names.require(name, known, "features.types", "Items and users have no")
    for name in config.features.ignore:
        names.require(name, [*known, *schema.header], "features.ignore", "The tables have no")
    own = items.attributes.table.drop_columns(list(items.attributes.from_log))
    fields = {
        "title": items.title,
        "hidden": hidden_columns(own, config.data),
        "item_features": items.features,
        "user_features": users.features,
        "time_format": schema.time_format.model_copy(update={"ahead": ahead}),
    }
    return schema.model_copy(update=fields)


def _check_enough(
    table: RawTable, events: EventTotals, rejected: dict[str, int], schema: Schema
) -> None:
    roles = ", ".join(f"{role}: {quoted(name)}" for role, name in schema.columns.items())
    if len(events.item_ids) < 2:
        reasons = ", ".join(f"{count:,} ({why})" for why, count in rejected.items())
        raise InputError(
            f"{table.name} has too little data: {len(events):,} usable events on "
            f"{len(events.item_ids)} items, and at least 2 items are needed. "
            + (f"Rows left out: {reasons}. " if reasons else "")
            + f"Check the roles ({roles}), or export more events."
        )
    if len(events) == len(events.user_ids) >= 5:  # Fewer may be a first try by hand.
        in_one_cell = matches(events.item_ids, r"^\S*\d\S*?([ ,;|] ?[^\s,;|]*\d[^\s,;|]*)+$")
        in_many = not table.headed and not schema.timed and len(schema.header) > 3
        if in_many or share(in_one_cell) > 0.6:  # Some users have only one item.
            raise InputError(
                f"{table.name} seems to have one line per user, with all items. {SHAPE}"
            )
    if not events.successes:
        raise InputError(
            f"{table.name}: no event counts as positive feedback, so there is nothing to learn "
            f"({roles}). Set data.event_weights or data.rating_scale, "
            'or data.value="" to ignore the values.'
        )


def _resolved(
    config: Config, schema: Schema, items: EntityAttributes, users: EntityAttributes
) -> Config:
    """The settings with all that was inferred, so that they repeat this read."""
    types = dict(config.features.types)
    for own, other in ((items, users), (users, items)):
        # One name in both tables can have only one entry, so it keeps none unless both agree.
        theirs = other.attributes.table.column_names
        for feature in own.features:
            if feature in other.features or not names.find(feature.name, theirs):
                types[feature.name] = feature.type
    data: dict[str, Any] = {r: schema.columns.get(r, "") for r in (*ROLES, *LIST_ROLES)} | {
        "context": tuple(column.name for column in schema.context),
        "event": None if schema.weighting.flags else schema.columns.get("event", ""),
        "title": schema.title or "",
        "hidden": schema.hidden,
        "ignore_items": schema.item_ids.ignored,
        "event_weights": schema.weighting.events,
        "value_kind": schema.weighting.value_kind,
        "rating_scale": schema.weighting.rating_scale,
        "date_order": schema.time_format.date_order or config.data.date_order,
    }
    return config.model_copy(
        update={
            "data": config.data.model_copy(update=data),
            "features": config.features.model_copy(update={"types": types}),
            "objective": resolved_objective(config.objective, schema, items.attributes.table),
        }
    )
