"""Understands a log: how it is written from a sample, and then its cells batch by batch."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.reading import DataConfig
from recsys.data.arrays import LongArray
from recsys.data.histories import NO_TIME
from recsys.data.requests import positions_in
from recsys.data.scratch import ScratchFile, StoredArrays
from recsys.ingest.columns import NumberReader, encode_ids, read_times
from recsys.ingest.continuation import find_shared_cells
from recsys.ingest.infer.column_choice import clock_column, refund_columns
from recsys.ingest.infer.roles import (
    Roles,
    find_namesakes,
    infer_roles,
    merge_namesakes,
)
from recsys.ingest.signals import Signals, read_signals
from recsys.io.parse.text import DictColumn, encode_exactly
from recsys.io.parse.times import Times
from recsys.io.stored_table import StoredTable
from recsys.io.table import RawTable
from recsys.messages import quoted
from recsys.schema import DateOrder, TimeFormat, Weighting

WEIGHTING_ROWS = 2_000_000
"""About so many rows show what a log's values mean, and are sorted in a moment."""
ROWS_OF_EACH_KIND = 100  # So that the sample also shows the values of a rare kind of event.


@dataclass(frozen=True)
class LogLayout:
    """What a sample shows of a log's columns."""

    roles: Roles
    weighting: Weighting
    """So far only its flags and its columns of refunds."""
    clock: str | None
    time_format: TimeFormat
    untimed: str | None
    """Why the log has no times."""
    others: list[str]
    """The columns without a role."""


def infer_layout(table: StoredTable, config: DataConfig) -> tuple[LogLayout, RawTable]:
    """The layout and the sample."""
    named = filter(None, (config.user, config.time, config.event, config.status))
    sample = gathered_sample(table, tuple(named))
    roles, flags = infer_roles(sample, config)
    clock = clock_column(sample, roles.get("time"), [*roles.values()])
    refunds = refund_columns(sample, roles)
    others = [n for n in table.types if n not in (*roles.values(), clock, *flags, *refunds)]
    times = read_times(sample, roles, clock, None, config.date_order)
    untimed = None if times else "No time column was found"
    if times and config.time is None and _is_one_moment(times):
        untimed, times = f"All rows have the same time in {quoted(roles.pop('time'))}", None
    weighting, form = (
        Weighting(flags=flags, refunds=refunds),
        times.format if times else TimeFormat(),
    )
    return LogLayout(roles, weighting, clock, form, untimed, others), sample


def gathered_sample(table: StoredTable, named: tuple[str, ...]) -> RawTable:
    """Gather the cells that the log spreads over rows or columns. Those `named` have a role."""
    sample = table.sample(table.types)
    if pairs := find_namesakes(sample):
        table.rewrite({n for pair in pairs for n in pair}, lambda t: merge_namesakes(t, pairs))
        sample = merge_namesakes(sample, pairs)
    if shared := find_shared_cells(sample, named):
        table.rewrite(shared.reads, shared.fill)
        sample = shared.fill(sample)
    return sample


def _is_one_moment(times: Times) -> bool:
    """Whether a log of 100 rows, too many for one order, has one time, such as its export's."""
    known = times.values[times.values != NO_TIME]
    return len(known) >= 100 and known.min() == known.max()


@dataclass(frozen=True)
class CountedIds(DictColumn):
    """A log's ids with one code for each spelling, and not for each row."""

    rows: LongArray
    """How many rows have each spelling."""

    def counts(self) -> LongArray:
        return np.bincount(self.codes + 1, self.rows, len(self.values) + 1)[1:].astype(np.int64)


class ParsedBatches:
    """The parsed cells of a log, on the disk: named arrays for each of the table's batches."""

    def __init__(self, table: StoredTable, layout: LogLayout, numbers: NumberReader) -> None:
        self.table, self.layout, self.numbers = table, layout, numbers
        scratch = ScratchFile()
        self.arrays = [StoredArrays(scratch) for _ in table.batches]
        self.event_names = self._statuses = pa.array([], pa.string())

    def parse_signals(self, date_order: DateOrder | None) -> None:
        """Parse times and signals."""
        layout, roles = self.layout, self.layout.roles
        unread = (*layout.others, *(roles.get(role) for role in ("user", "item", "basket")))
        names = [name for name in self.table.types if name not in unread]
        for batch, arrays in zip(self.table.batches, self.arrays, strict=True):
            table = self.table.read(batch, names)
            if times := read_times(table, roles, layout.clock, layout.time_format, date_order):
                arrays["time"] = times.values
            signals = read_signals(table, roles, layout.weighting, self.numbers)
            self.event_names, arrays["name"] = _recoded(self.event_names, signals.names)
            if signals.statuses is not None:
                self._statuses, arrays["status"] = _recoded(self._statuses, signals.statuses)
            if signals.values is not None:
                arrays["value"] = signals.values

    def sample_signals(self) -> Signals:
        """It has every kind of event."""
        step, some = -(-len(self.table) // WEIGHTING_ROWS), []
        for arrays in self.arrays:
            signal_arrays = {n: arrays[n] for n in ("name", "status", "value") if n in arrays}
            rows = _representatives(signal_arrays, step) if step > 1 else slice(None)
            some.append({name: values[rows] for name, values in signal_arrays.items()})
        return self.signals({name: np.concatenate([s[name] for s in some]) for name in some[0]})

    def signals(self, arrays: Mapping[str, np.ndarray]) -> Signals:
        statuses = DictColumn(self._statuses, arrays["status"]) if "status" in arrays else None
        names = DictColumn(self.event_names, arrays["name"]).sorted()
        return Signals(names, arrays.get("value"), statuses, bool(self.layout.weighting.flags))

    def parse_ids(self) -> dict[str, CountedIds]:
        """Both at once: coding ids is the slowest step of a large log, and Arrow frees the GIL."""
        with ThreadPoolExecutor(2) as pool:
            return dict(zip(("user", "item"), pool.map(self._ids, ("user", "item")), strict=True))

    def _ids(self, role: str) -> CountedIds:
        """Each row gets the number of its spelling, or -1 if it has none."""
        name = self.layout.roles[role]
        spellings, counts = pa.array([], self.table.types[name]), np.zeros(1, np.int64)
        waiting = list(zip(self.table.batches, self.arrays, strict=True))
        while waiting:
            # The known ids are hashed again each time, so the more there are, the more rows follow.
            count = 1 + len(spellings) * len(self.arrays) // max(len(self.table), 1)
            group, waiting = waiting[:count], waiting[count:]
            chunks = [c for batch, _ in group for c in self.table.column(batch, name).chunks]
            coded = encode_exactly(pa.chunked_array([spellings, *chunks]))
            codes, spellings = coded.codes[len(spellings) :], coded.values
            counts = np.pad(counts, (0, len(spellings) + 1 - len(counts)))
            counts += np.bincount(codes + 1, minlength=len(counts))
            for batch, arrays in group:
                arrays[role], codes = np.split(codes, [len(self.table.rows_of(batch))])
        head = replace(self.table.head, columns={name: pa.chunked_array([spellings])})
        ids = encode_ids(head, name)
        return CountedIds(ids.values, ids.codes, counts[1:])


def _recoded(known: pa.Array, cells: DictColumn) -> tuple[pa.Array, np.ndarray]:
    """The known values followed by the new ones, and the cells' places among them."""
    known = pc.unique(pa.concat_arrays([known, cells.values]))
    return known, cells.spread(positions_in(known, cells.values), -1)


def _representatives(arrays: dict[str, np.ndarray], step: int) -> np.ndarray:
    """One row in `step` at random, and the first few of each event name and status."""
    chosen = np.random.default_rng(0).random(len(arrays["name"])) * step < 1
    for codes in (arrays[name] for name in ("name", "status") if name in arrays):
        counts = np.bincount(codes + 1)
        for code in np.flatnonzero((counts > 0) & (counts < step * ROWS_OF_EACH_KIND)) - 1:
            chosen[np.flatnonzero(codes == code)[:ROWS_OF_EACH_KIND]] = True
    return chosen
