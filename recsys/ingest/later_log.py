"""A log that came after training. It is read batch by batch, in the way that training's was."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from recsys.data.arrays import BoolArray, LongArray
from recsys.data.events import Events, concatenate
from recsys.data.scratch import StoredArrays
from recsys.data.shards import EventShards
from recsys.ingest import rejections as why
from recsys.ingest.columns import NumberReader, read_id_column, read_times
from recsys.ingest.events import some_times
from recsys.ingest.infer.column_choice import clock_column
from recsys.ingest.infer.event_names import PLAIN, usual_weight
from recsys.ingest.infer.roles import later_roles
from recsys.ingest.log_cleaning import CleanedLog
from recsys.ingest.log_parsing import LogLayout, ParsedBatches, gathered_sample
from recsys.ingest.rejections import check_broken, count_reasons
from recsys.ingest.stray_times import in_future
from recsys.io.files import OpenInput
from recsys.io.live_log import is_live_log
from recsys.io.parse.text import DictColumn, encode
from recsys.io.stored_table import StoredTable
from recsys.io.table import LeftOut, RawTable
from recsys.messages import quoted
from recsys.schema import Schema

PART_ROWS = 500_000
"""Of a batch and of a shard. Training's are larger, since a shard is also its sample."""
Part = TypeVar("Part", bound=Sized)


@dataclass(frozen=True)
class LaterLog:
    """Iterating gives the events shard by shard, in the order of their users.

    They wait on the disk, so a caller can `take` those that it wants before it asks for `events`.
    """

    table: StoredTable
    numbers: NumberReader
    schema: Schema
    left_out: Sequence[LeftOut]
    _shards: EventShards
    _rows: Sequence[StoredArrays]
    _is_taken: BoolArray

    @classmethod
    def read(cls, source: OpenInput, schema: Schema, *, new_kinds: bool = False) -> Self:
        """With `new_kinds`, events of unknown names are kept, and join the result's schema."""
        table = StoredTable(source, PART_ROWS)
        head = table.head
        if not table.rows_read:
            shards, numbers = EventShards.of([Events.empty(schema.timed)]), NumberReader(head, None)
            return cls(table, numbers, schema, [], shards, [], np.empty(0, bool))
        check_broken(head.name, head.left_out, table.rows_read, schema.max_broken)
        parsed = _parsed(table, schema)
        if new_kinds:
            schema = _with_new_kinds(schema, parsed.event_names.sort().to_pylist(), head)
        log = _CleanedLaterLog(parsed, schema)
        is_taken = np.ones(log.event_count, bool)
        return cls(table, parsed.numbers, schema, log.left_out, log.shards, log.rows, is_taken)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._is_taken))

    def __iter__(self) -> Iterator[Events]:
        for events, is_taken in self._with_masks(self._shards):
            yield events if is_taken.all() else events.take(is_taken)

    @property
    def notices(self) -> list[str]:
        return self.table.head.notices

    @cached_property
    def events(self) -> Events:
        """In memory at once."""
        rejected, notices = count_reasons(self.left_out), tuple(dict.fromkeys(self.notices))
        return replace(concatenate(list(self)), rejected=rejected, notices=notices)

    def flags(self, test: Callable[[Events], BoolArray]) -> BoolArray:
        """What `test` says of each event."""
        return np.concatenate([test(events) for events in self])

    def take(self, kept: BoolArray) -> Self:
        if kept.all():
            return self
        is_taken = self._is_taken.copy()
        is_taken[self._is_taken] = kept
        return replace(self, _is_taken=is_taken)

    def without(self, events: BoolArray, reason: str) -> Self:
        """These events join the rows that are left out."""
        if not events.any():
            return self
        lines = self.table.locate(np.sort(self._table_rows()[events]), reason)
        return replace(self.take(~events), left_out=[*self.left_out, *lines])

    def cells(self, name: str) -> DictColumn:
        """Each event's cell in a column of the table."""
        rising, places = np.unique(self._table_rows(), return_inverse=True)
        return encode(self.table.take(name, rising)).take(places)

    def _table_rows(self) -> LongArray:
        each = self._with_masks(own["in_log"] for own in self._rows)
        return np.concatenate([rows[is_taken] for rows, is_taken in each])

    def _with_masks(self, parts: Iterable[Part]) -> Iterator[tuple[Part, BoolArray]]:
        start = 0
        for part in parts:
            yield part, self._is_taken[start : start + len(part)]
            start += len(part)


def _parsed(table: StoredTable, schema: Schema) -> ParsedBatches:
    given = tuple(schema.columns[r] for r in ("user", "time", "status") if r in schema.columns)
    sample = gathered_sample(table, given)
    roles, weighting = later_roles(sample, schema)
    table.rename(list(sample.columns))  # A file without a header has got that of training.
    clock, form = clock_column(sample, roles.get("time"), [*roles.values()]), schema.time_format
    # The file's own order of day and month holds in every batch, also in one that leaves it open.
    times = read_times(sample, roles, clock, form, None)
    used = (*roles.values(), clock, *weighting.flags, *weighting.refunds)
    others = [name for name in table.types if name not in used]
    layout = LogLayout(roles, weighting, clock, form, None, others)
    parsed = ParsedBatches(table, layout, NumberReader.thinned(sample, schema.decimal))
    date_order = times.format.date_order if times else None
    del sample, times
    parsed.parse_signals(date_order)
    return parsed


def _with_new_kinds(schema: Schema, keys: list[str], table: RawTable) -> Schema:
    """They get the weight that training would give them."""
    weights = schema.weighting.events
    usual = {key: usual_weight(key) for key in keys if key not in weights}
    new = {key: PLAIN if weight is None else weight for key, weight in usual.items()}
    if new:
        shown = ", ".join(f"{quoted(key)} counts {weight:g}" for key, weight in new.items())
        table.notices.append(
            f"New kinds of event: {shown}. To change that, set data.event_weights and train again."
        )
    weighting = schema.weighting.model_copy(update={"events": weights | new})
    return schema.model_copy(update={"weighting": weighting})


class _CleanedLaterLog(CleanedLog):
    def __init__(self, parsed: ParsedBatches, schema: Schema) -> None:
        table, roles = parsed.table, parsed.layout.roles
        ids = {
            role: read_id_column(table.head, roles[role], schema.id_format(role), spellings)
            for role, spellings in parsed.parse_ids().items()
        }
        if is_live_log(table.types):
            schema = schema.model_copy(update={"first_position": 1})
        super().__init__(parsed, ids, schema, roles, PART_ROWS)

    def _drop_misdated(self, schema: Schema) -> None:
        """An event in the future would stay its user's latest, whatever the user did afterwards.

        Only the run can tell which times are strays, so those stay.
        """

        def future(arrays: StoredArrays) -> BoolArray:
            return in_future(arrays["time"], schema.time_format) & arrays["kept"]

        head, batches = self.table.head, self._parsed.arrays
        if not len(times := np.concatenate([each["time"][future(each)] for each in batches])):
            return
        head.notices.append(
            f"{head.name}: {len(times):,} events lie in the future, at {some_times(times)}. "
            "Those whose user has other events here are left out. Correct their times."
        )
        has_others = np.zeros(len(self._ids["user"].values), bool)
        for arrays in batches:
            has_others[arrays["user"][arrays["kept"] & ~future(arrays)]] = True
        for batch, arrays in self._batches():
            gone = future(arrays) & has_others[arrays["user"]]
            self.left_out += self.table.read(batch).locate(gone, why.FUTURE)
            arrays["kept"] = arrays["kept"] & ~gone
