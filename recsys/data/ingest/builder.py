"""The steps from the user's three tables to a dataset."""

from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config import Config
from recsys.data.dataset import Dataset, Events
from recsys.data.ingest import summary
from recsys.data.ingest.attributes import Described, describe
from recsys.data.ingest.columns import (
    id_format,
    read_id_column,
    take_ids,
    take_times,
    take_user_and_item,
)
from recsys.data.ingest.entity_tables import Listing, check_filled, id_column, make_listing
from recsys.data.ingest.events import Log, arrange, infer_weighting, sift, take_signals
from recsys.data.ingest.formats.files import TableInput, load
from recsys.data.ingest.formats.header import SHAPE, Hints
from recsys.data.ingest.formats.table import LeftOut
from recsys.data.ingest.infer import names
from recsys.data.ingest.infer.event_columns import take_extras
from recsys.data.ingest.infer.roles import ROLES, infer_roles
from recsys.data.ingest.parse.text import Coded, listing, matches, quoted, share
from recsys.data.ingest.rejections import Sieve
from recsys.errors import InputError
from recsys.schema import Schema


class Assembly:
    """One reading. `schema` grows as it learns, and `sieves` also outlive a refusal."""

    def __init__(self, events: TableInput, tables: dict[str, TableInput], config: Config) -> None:
        data = config.data
        self.config, self.sources = config, tables
        given = tuple(name for name in (data.user, data.item) if name)
        self.table = load(events, "events", Hints(data, given, data.header))
        if not self.table.rows_read:
            what = "has a header but no rows" if self.table.columns else "is empty"
            raise InputError(f"{self.table.name} {what}. {SHAPE}")
        self.sieves = [Sieve(self.table)]
        self.listings: dict[str, Listing] = {}
        self.schema = Schema(
            columns={},
            header=tuple(self.table.columns),
            encoding=data.encoding,
            decimal=data.decimal,
            max_broken=data.max_broken,
        )

    def left_out(self) -> list[LeftOut]:
        return [rows for sieve in self.sieves for rows in sieve.left_out]

    def dataset(self) -> Dataset:
        self.sieves[0].check(self.schema.max_broken)
        self._learn(columns=infer_roles(self.table, self.config.data))
        events, rows = self._events()
        self._check_enough(events)
        extras, unused = take_extras(self.table, events, rows, self.config)
        items, users = (
            describe(role, ids, self.listings.get(role), extras[role], self.config)
            for role, ids in (("item", events.item_ids), ("user", events.user_ids))
        )
        self._check_settings([items, users])
        self._learn(title=items.title, item_features=items.features, user_features=users.features)
        events = replace(events, notices=self._notices(events))
        figures = self._summary(events, items, users, unused)
        return Dataset(
            events=events,
            items=items.attributes,
            users=users.attributes,
            schema=self.schema,
            config=self._resolved(items, users),
            summary=figures,
            fingerprint=summary.fingerprint(figures["digest"], items.attributes, users.attributes),
        )

    def _learn(self, **fields: Any) -> None:
        self.schema = self.schema.model_copy(update=fields)

    def _events(self) -> tuple[Events, NDArray[np.uint32]]:
        table, roles, data = self.table, self.schema.columns, self.config.data
        times = None
        if "time" in roles:
            read = take_times(table, roles, None, data.date_order)
            times = read.values
            self._learn(time_format=read.format)
        signals = take_signals(table, roles, data.decimal)
        self._learn(weighting=infer_weighting(table, roles, signals, data))
        written = take_user_and_item(table, roles)
        users, items = (self._ids(role, written.pop(role)) for role in ("user", "item"))
        log = Log(users, items, times, signals)
        weight = sift(log, self.schema.weighting, self.sieves[0])
        self.sieves[0].check(data.max_broken)
        return arrange(log, weight, self.sieves[0])

    def _ids(self, role: str, ids: Coded) -> Coded:
        """The events' ids in this role. Reads the role's table too, as both share one format."""
        name, data = self.schema.columns[role], self.config.data
        if role not in self.sources:
            form = id_format([ids], data.missing_ids)
            self._learn(**{f"{role}_ids": form})
            return read_id_column(self.table, name, ids, form)
        hints = Hints(data.model_copy(update={"separator": None}), (name,), roles=(role,))
        table = load(self.sources[role], f"{role}s", hints)
        check_filled(table, role)
        header, column = tuple(table.columns), id_column(table, role, [name], ids.values)
        listed = take_ids(table, column)
        form = id_format([ids, listed], data.missing_ids)
        form = form.model_copy(update={"table_column": column, "table_header": header})
        self._learn(**{f"{role}_ids": form})
        self.listings[role] = make_listing(table, listed, column, role, self.schema)
        self.sieves.append(self.listings[role].sieve)
        return read_id_column(self.table, name, ids, form)

    def _check_enough(self, events: Events) -> None:
        name = self.table.name
        if len(events.item_ids) < 2:
            reasons = ", ".join(f"{count:,} ({why})" for why, count in events.rejected.items())
            raise InputError(
                f"{name} has too little data: {len(events):,} usable events on "
                f"{len(events.item_ids)} items, and at least 2 items are needed. "
                + (f"Rows left out: {reasons}. " if reasons else "")
                + f"Check the roles ({_roles_text(self.schema)}), or export more events."
            )
        if len(events) == len(events.user_ids) >= 5 and self._holds_histories(events):
            raise InputError(f"{name} seems to have one line per user, with all items. {SHAPE}")
        if not (events.weight > 0).any():
            raise InputError(
                f"{name}: no event counts as a success, so there is nothing to learn "
                f"({_roles_text(self.schema)}). Set data.event_weights or data.rating_scale, "
                'or data.value="" to ignore the values.'
            )

    def _holds_histories(self, events: Events) -> bool:
        """Whether each user's only row lists several items, in one cell or in many."""
        if share(matches(events.item_ids, r"^\S*\d\S*?([ ,;|] ?[^\s,;|]*\d[^\s,;|]*)+$")) > 0.6:
            return True
        return not self.table.headed and not self.schema.timed and len(self.schema.header) > 3

    def _check_settings(self, described: list[Described]) -> None:
        known = [name for d in described for name in d.attributes.table.column_names[1:]]
        features = self.config.features
        for setting, given, columns in (
            ("features.types", features.types, known),
            ("features.ignore", features.ignore, [*known, *self.schema.header]),
        ):
            for name in given:
                if not names.find(name, columns):
                    near = get_close_matches(name, columns, 1)
                    raise InputError(
                        f"{setting} names {quoted(name)}, which no item or user has. "
                        + (
                            f"Did you mean {quoted(near[0])}?"
                            if near
                            else f"Their columns are: {listing(known) or 'none'}."
                        )
                    )

    def _notices(self, events: Events) -> tuple[str, ...]:
        notices = [notice for sieve in self.sieves for notice in sieve.table.notices]
        if not self.schema.timed and self.config.data.time is None:
            notices.append(
                "No time column was found, so each user's rows are taken to be in the order of "
                "events. If there is one, set data.time."
            )
        if self.schema.time_format.counter:
            notices.append(
                f"The numbers in {quoted(self.schema.columns['time'])} are no dates. They give "
                "the order of events, and are taken as seconds."
            )
        for role, listed in self.listings.items():
            active = events.item_ids if role == "item" else events.user_ids
            notices += summary.coverage_notices(role, active, listed)
        return tuple(dict.fromkeys([*notices, *summary.event_notices(events)]))

    def _summary(
        self, events: Events, items: Described, users: Described, unused: list[str]
    ) -> dict[str, Any]:
        weighting = self.schema.weighting
        return {
            "rows_read": self.table.rows_read,
            **summary.event_figures(events),
            "columns": self.schema.columns,
            "title": items.title,
            "event_weights": weighting.events,
            "value_kind": weighting.value_kind,
            "rating_scale": weighting.rating_scale and list(weighting.rating_scale),
            "item_features": {feature.name: feature.type for feature in items.features},
            "user_features": {feature.name: feature.type for feature in users.features},
            "unused_columns": dict.fromkeys(unused, "describes neither the item nor the user")
            | users.unused
            | items.unused,
            "tables": {
                f"{role}s": {
                    "rows_read": listed.sieve.table.rows_read,
                    "kept": len(listed.ids),
                    "rejected": listed.sieve.counts(),
                }
                for role, listed in self.listings.items()
            },
            "notices": list(events.notices),
        }

    def _resolved(self, items: Described, users: Described) -> Config:
        schema, types = self.schema, {}
        for own, other in ((items, users), (users, items)):
            # One name in both tables can have only one entry, so it keeps none unless both agree.
            theirs = other.attributes.table.column_names
            for feature in own.features:
                if feature in other.features or not names.find(feature.name, theirs):
                    types[feature.name] = feature.type
        data = {role: schema.columns.get(role, "") for role in ROLES} | {
            "title": schema.title or "",
            "event_weights": schema.weighting.events,
            "value_kind": schema.weighting.value_kind,
            "rating_scale": schema.weighting.rating_scale,
            "date_order": schema.time_format.date_order or self.config.data.date_order,
        }
        features = {"types": self.config.features.types | types}
        return self.config.model_copy(
            update={
                "data": self.config.data.model_copy(update=data),
                "features": self.config.features.model_copy(update=features),
            }
        )


def _roles_text(schema: Schema) -> str:
    return ", ".join(f"{role}: {quoted(name)}" for role, name in schema.columns.items())
