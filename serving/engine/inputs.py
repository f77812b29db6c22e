"""A bundle's manifest with fresh events and today's items, read and checked without TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.data.dataset import Events
from recsys.ingest.read import TableInput, read_items
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.manifest import ITEMS, USERS, Manifest, read_manifest
from recsys.serving.bundle.users import UserFile
from recsys.serving.engine.catalogue_checks import check_successor, column_notices
from recsys.serving.engine.erasures import Erasures
from recsys.serving.engine.fresh_events import NEVER, can_count, shared_since
from recsys.serving.engine.new_events import KnownLog
from recsys.serving.engine.rules import ListOptions, Rules
from recsys.serving.registry.locate import find_bundle, local_copy
from recsys.storage import Location, parse_location

UNKNOWN_ITEM = "unknown item"


@dataclass(frozen=True)
class InputPaths:
    """Where the model and the input files are. Each may be a URL."""

    run: str | Location
    events: str | None = None
    items: str | None = None
    cart: str | None = None
    candidates: str | None = None
    exclude_pairs: str | None = None
    refresh_counts: bool = True
    """Whether the `events` also count towards what is trending."""
    partial_items: bool = False
    """Whether the `items` are meant to lack most of the live ones."""
    requests: str | None = None

    @property
    def files(self) -> dict[str, str]:
        """Those that are given beside the model, by the name of their field."""
        named = vars(self).items()
        return {name: path for name, path in named if name != "run" and isinstance(path, str)}


@dataclass(frozen=True)
class Inputs:
    """What `InputPaths` held when they were read."""

    origin: Location
    """Where the bundle is kept. If that is an object store, `folder` is a local copy."""
    folder: Path
    manifest: Manifest
    trained_ids: pa.Array
    trained_columns: pa.Schema
    """Kept here, since a server outlives its bundle's folder."""
    forgotten: Forgotten
    erasures: Erasures
    events: Events | None = None
    current_items: pa.Table | None = None
    remarks: tuple[str, ...] = ()
    """What the reader said about today's items."""
    refresh_counts: bool = True
    partial_items: bool = False

    @classmethod
    def read(cls, paths: InputPaths) -> Self:
        origin = find_bundle(paths.run)
        folder = local_copy(origin)
        manifest = read_manifest(folder)
        with pq.ParquetFile(folder / ITEMS) as file:
            items = file.read(["item_id"]).column(0).combine_chunks(), file.schema_arrow
        forgotten = Forgotten.read(folder)
        inputs = cls(
            origin,
            folder,
            manifest,
            *items,
            forgotten,
            Erasures(parse_location(paths.run), forgotten),
            refresh_counts=paths.refresh_counts,
            partial_items=paths.partial_items,
        )
        return inputs.with_files(paths.events, paths.items)

    def with_files(self, events: TableInput | None, items: TableInput | None) -> Self:
        """Read these files. For one that is not given, what was read before stays."""
        inputs, schema = self, self.manifest.data
        if events is not None:
            users = UserFile(self.folder / USERS, self.manifest.user_features)
            users.cache_bytes = 0
            known = KnownLog(self.manifest, users, self.trained_ids)
            inputs = replace(inputs, events=known.read_new(events))
        if items is not None:
            remarks: list[str] = []
            current_items = read_items(items, schema, remarks)
            inputs = replace(inputs, current_items=current_items, remarks=tuple(remarks))
        return inputs

    @property
    def counts_events(self) -> bool:
        """Whether there are fresh events that count for everybody."""
        return self.events is not None and self.refresh_counts and can_count(self.manifest)

    @property
    def listed_ids(self) -> pa.Array:
        return (
            self.trained_ids
            if self.current_items is None
            else self.current_items.column(0).combine_chunks()
        )

    def unknown(self, item_ids: pa.Array) -> pa.Array:
        """Whether each id is neither the model's, nor today's, nor brought in by fresh events."""
        known = [self.trained_ids, self.listed_ids]
        if self.counts_events and self.events is not None and self.current_items is None:
            is_shared = shared_since(self.events, self.manifest) < NEVER
            known.append(self.events.item_ids.filter(is_shared))
        return pc.invert(pc.is_in(item_ids, pa.chunked_array(known, pa.string())))

    def check(self, rules: Rules, options: ListOptions | None = None) -> None:
        """Refuse rules that do not fit the item columns."""
        columns = {field.name.lower(): field for field in self.trained_columns}
        if self.current_items is not None:
            columns |= {field.name.lower(): field for field in self.current_items.schema}
        items = pa.schema(columns.values()).empty_table()
        rules.check(items)
        if options is not None:
            options.check(rules, items)

    def check_after(self, before: "Inputs", rules: Sequence[Rules]) -> None:
        """Refuse a catalogue that should not take the place of the one that is being served."""
        if self.current_items is not None and before.current_items is not None:
            tables = self.current_items, before.current_items
            check_successor(*tables, self.manifest.data, rules, self._new_items)

    def notices(self, rules: Sequence[Rules], *, is_timed: bool = False) -> list[str]:
        """A request that `is_timed` also sees its user's events with an unknown item."""
        keeps_all = is_timed and self.current_items is None
        return [*self.remarks, *self._item_notices(rules), *self._event_notices(keeps_all)]

    @property
    def _new_items(self) -> int:
        return pc.is_in(self.listed_ids, self.trained_ids).false_count

    def _item_notices(self, rules: Sequence[Rules]) -> list[str]:
        if self.current_items is None:
            return []
        listed = len(self.current_items)
        kept = listed - self._new_items
        text = (
            f"Today's catalogue lists {listed:,} items: {listed - kept:,} are "
            f"new, and {len(self.trained_ids) - kept:,} of the model's are gone."
        )
        trained = self.trained_columns.names
        return [
            text,
            *column_notices(self.current_items, trained, self.manifest.data, rules, listed - kept),
        ]

    def _event_notices(self, keeps_all: bool) -> list[str]:
        if self.events is None:
            return []
        is_unknown = self.unknown(self.events.item_ids).take(self.events.item)
        unknown = 0 if keeps_all else is_unknown.true_count
        ignored = self.events.rejected | ({UNKNOWN_ITEM: unknown} if unknown else {})
        text = f"Fresh events: {len(self.events) + self.events.known - unknown:,} used"
        if self.counts_events:
            text += " and counted"
        elif self.refresh_counts:
            text += " for their own users (a bundle of format 1 cannot count them for others)"
        return [*self.events.notices, f"{text}, {_told(ignored)}." if ignored else f"{text}."]


def _told(ignored: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in ignored.items())
    return f"{sum(ignored.values()):,} ignored ({reasons})"
