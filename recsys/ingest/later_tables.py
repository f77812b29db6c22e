"""Reads the tables of an update, as training read its own, and joins them to what a run has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recsys.config.reading import Unlisted
from recsys.data.arrays import BoolArray
from recsys.data.dataset import Dataset
from recsys.data.events import Events
from recsys.data.requests import positions_in
from recsys.data.totals import EventTotals
from recsys.errors import InputError
from recsys.garbage import trim_allocators
from recsys.ingest import rejections as why
from recsys.ingest import summary
from recsys.ingest.entity_tables import EntityTable
from recsys.ingest.events import some_times
from recsys.ingest.hidden import hide_unlisted
from recsys.ingest.later_attributes import extend_attributes
from recsys.ingest.later_log import LaterLog
from recsys.ingest.not_products import ignoring_new_non_products
from recsys.ingest.read import TableInput, read_later_log, read_table
from recsys.ingest.stray_times import in_future, strays_beside
from recsys.io.parse.text import DictColumn
from recsys.io.table import LeftOut
from recsys.messages import quoted


@dataclass(frozen=True)
class Stored:
    """What a run knows, and whom it must not come to know."""

    dataset: Dataset
    end: int | None
    """The time of its last event."""
    digests: Sequence[str]
    """Of the events that its latest updates were given."""
    is_forgotten: Callable[[pa.Array], BoolArray]


@dataclass(frozen=True)
class Extension:
    dataset: Dataset
    """The stored events and attributes, and the new ones."""
    new: Events
    known: int
    """How many of the given events the run had already."""
    digest: str
    """Of the given events."""
    left_out: list[LeftOut]
    forgotten_events: int
    """They are not in `left_out`, where their lines would point them out."""
    forgotten_ids: set[str]
    """Those that were met in the files, whose notices may quote them."""


def read_extension(
    stored: Stored,
    events: TableInput,
    inputs: Mapping[str, TableInput],
    unlisted: Unlisted | None = None,
) -> Extension:
    """`inputs` are the item and the user table by role, where they are given.

    `unlisted` stands in for the run's `data.unlisted_items`, this once.
    """
    log = read_later_log(events, stored.dataset.schema, new_kinds=True)
    old, notices, name = stored.dataset, log.notices, log.table.head.name
    if log.schema.timed and next(iter(log)).time is None:
        raise InputError(
            f"{name} has no times, unlike the log that the run was trained "
            f"on. Add the column {quoted(log.schema.columns['time'])}."
        )
    given, forgotten_ids = _without_forgotten(log, stored)
    lost, is_known = len(log) - len(given), old.shards.has(given)
    log = _without_strays(given.take(~is_known), stored, overlaps=bool(is_known.any()))

    tables: dict[str, EntityTable] = {}
    listed: dict[str, pa.Table] = {}
    for role, data in inputs.items():
        tables[role], listed[role] = read_table(data, log.schema, role)
        notices += tables[role].row_filter.table.notices
    if "user" in listed:
        gone = stored.is_forgotten(listed["user"].column(0))
        forgotten_ids |= set(listed["user"].column(0).filter(gone).to_pylist())
        listed["user"] = listed["user"].filter(~gone)
    titles = _titles(old, log, listed.get("item"))
    settings = ignoring_new_non_products(titles, old, notices)
    fees = settings.ignore_items[len(old.config.data.ignore_items) :]
    log = _ignoring(fees, log, tables, listed)

    schema, known = log.schema, int(is_known.sum())
    digest = EventTotals.of(each.take(~_is_of(fees, each)) for each in given).digest
    if not schema.timed and digest in stored.digests:
        log, known = log.take(np.zeros(len(log), bool)), known + len(log)
    trim_allocators()
    shards = old.shards.extended(log.events)
    items, users = (
        extend_attributes(before, role, log, listed.get(role), stored.end)
        for role, before in (("item", old.items), ("user", old.users))
    )

    rejected = why.count_reasons(log.left_out)
    report = summary.ReadReport(log.table.rows_read, rejected, (*dict.fromkeys(notices),))
    unused = old.summary["unused_columns"]
    figures = summary.summarize(report, EventTotals.of(shards), schema, unused, tables)
    if not figures["successes"]:
        raise InputError(f"Neither the run nor {name} has positive feedback. Give some.")
    settings = settings.model_copy(update={"event_weights": schema.weighting.events})
    dataset = Dataset(
        shards=shards,
        items=items,
        users=users,
        schema=schema,
        config=old.config.model_copy(update={"data": settings}),
        summary=old.summary | figures,
        fingerprint=summary.fingerprint(figures["digest"], items, users),
    )
    if "item" in tables:
        dataset = hide_unlisted(dataset, tables["item"].ids, unlisted or settings.unlisted_items)
    left_out = [*log.left_out, *(r for each in tables.values() for r in each.row_filter.left_out)]
    return Extension(dataset, log.events, known, digest, left_out, lost, forgotten_ids)


def _without_forgotten(log: LaterLog, stored: Stored) -> tuple[LaterLog, set[str]]:
    """Also gives the ids that were met."""
    ids = set[str]()

    def is_kept(events: Events) -> BoolArray:
        gone = stored.is_forgotten(events.user_ids)
        ids.update(events.user_ids.filter(gone).to_pylist())
        return ~gone[events.user]

    return log.take(log.flags(is_kept)), ids


def _is_of(item_ids: tuple[str, ...], events: Events) -> BoolArray:
    return DictColumn(events.item_ids, events.item).is_in(item_ids)


def _titles(old: Dataset, log: LaterLog, listed: pa.Table | None) -> pa.Table:
    """The ids of the stored and the new items, and their titles if the run has any."""
    wanted = ["item_id", *filter(None, [old.schema.title])]
    narrow = replace(
        old.items,
        table=old.items.table.select(wanted),
        features=old.items.features.select([0]),
        from_log=tuple(name for name in old.items.from_log if name in wanted),
    )
    if listed is not None:
        listed = listed.select([name for name in wanted if name in listed.column_names])
    return extend_attributes(narrow, "item", log, listed, None).table


def _ignoring(
    fees: tuple[str, ...],
    log: LaterLog,
    tables: dict[str, EntityTable],
    listed: dict[str, pa.Table],
) -> LaterLog:
    """Leave these items out of the log, of the item table, and of every later file."""
    if not fees:
        return log
    if own := tables.get("item"):
        own.row_filter.drop(own.row_ids.is_in(fees), why.IGNORED)
        kept = positions_in(pa.array(fees), own.ids) < 0
        tables["item"], listed["item"] = (
            replace(own, ids=own.ids.filter(kept)),
            listed["item"].filter(kept),
        )
    form = log.schema.item_ids.model_copy(update={"ignored": log.schema.item_ids.ignored + fees})
    log = log.without(_is_of(fees, log.events), why.IGNORED)
    return replace(log, schema=log.schema.model_copy(update={"item_ids": form}))


def _without_strays(log: LaterLog, stored: Stored, *, overlaps: bool) -> LaterLog:
    """One event far ahead would make all others look old, in this update and in every later one.

    A file that `overlaps` the run's log does not begin after a pause, whatever its new events do.
    """
    times, so_far = log.events.time, stored.dataset.summary
    if times is None or stored.end is None:
        return log
    stray = in_future(times, log.schema.time_format)
    earlier = np.full(int(overlaps), stored.end)
    # Neutral events can fill a gap, but the models do not see them.
    for judged in (True, log.events.weight != 0):
        rest = judged & ~stray
        stray[rest] = strays_beside(np.append(earlier, times[rest]), so_far)[len(earlier) :]
    if stray.any():
        log.notices.append(
            f"{stray.sum():,} rows are dated {some_times(times[stray])}, far from the rest of the "
            "log, and are left out. If their times are right, give them again with later events."
        )
    return log.without(stray, why.STRAY)
