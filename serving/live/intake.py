"""Takes events into the log, and follows those of all servers. Needs no TensorFlow."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from recsys.errors import InputError
from recsys.io.live_log import first_of_each_id, parse_lines
from recsys.serving.live.log import LiveLog, Row, as_lines
from recsys.serving.live.segments import START, Position
from recsys.storage import sync

WINDOW_BYTES = 64 * 2**20
"""Of the latest events, about 350,000, which shape lists. Loading them takes a second or two."""
KNOWN_IDS = 350_000
"""A retry is known among at least so many of the latest ids. Readers leave out a later one."""
PENDING = 50_000
"""At least so many of the latest events wait to be loaded: ten seconds at 5,000 a second."""
MAX_KINDS = 100
"""Of event. More are free text, and would make a log that training refuses."""


class Pending(NamedTuple):
    """An event that a model may not have loaded yet."""

    position: Position
    item_id: str
    micros: int
    event: str | None
    value: float | None
    context: str | None


@dataclass(frozen=True)
class Receipt:
    accepted: int
    duplicates: int
    forgotten: int


class _Latest:
    """A dictionary that drops its older half once the newer one has `most` entries."""

    def __init__(self, most: int) -> None:
        self.new: dict[Any, Any] = {}
        self.old: dict[Any, Any] = {}
        self._most, self._count = most, 0

    def make_room(self, entries: int) -> None:
        if self._count >= self._most:
            self.old, self.new, self._count = self.new, {}, 0
        self._count += entries


class Intake:
    """A server learns of its own events as it does of the others': by reading on in the log."""

    def __init__(self, log: LiveLog) -> None:
        self.log, self._segments, self._position = log, log.events, START
        self._ids, self._pending = _Latest(KNOWN_IDS), _Latest(PENDING)
        self._kinds: set[str | None] = set()
        self._lock = threading.Lock()
        """Of `_pending`. The log's lock guards the rest."""
        self.position()

    def add(self, rows: list[Row]) -> Receipt:
        """When this returns, the events are on the disk."""
        with self._segments.locked():
            end, kept = self._read_on(), self.log.without_forgotten(rows)
            if len(self._kinds | {row["event"] for row in kept}) > max(MAX_KINDS, len(self._kinds)):
                raise InputError(
                    f"event: a log may have {MAX_KINDS} kinds of event. Send names such as `click` "
                    "and `purchase`, and put the details into `context`."
                )
            if new := self._unknown(kept):
                end = self._segments.append(as_lines(new), end)
                self._read_on()
        # Also for a retry, whose first try may not have got this far.
        if end.offset:
            sync(self._segments.path(end.number))
        return Receipt(len(new), len(kept) - len(new), len(rows) - len(kept))

    def position(self) -> Position:
        """The end of all that any server has acknowledged."""
        if self._segments.end() != self._position:
            with suppress(OSError), self._segments.locked():  # Lists go on without the disk.
                self._read_on()
        return self._position

    def window(self) -> tuple[pa.Table, Position]:
        """The latest events, and where they end."""
        end = self.position()
        events = parse_lines(self._segments.read(START, end, WINDOW_BYTES))
        return events.filter(first_of_each_id(events)), end

    def pending(self, user_id: str, loaded: Position) -> list[Pending]:
        """A user's events after `loaded`, up to the last call of `position`."""
        with self._lock:
            events = [*self._pending.old.get(user_id, ()), *self._pending.new.get(user_id, ())]
        return [event for event in events if event.position > loaded]

    def _unknown(self, rows: list[Row]) -> list[Row]:
        first: dict[int, Row] = {}
        for row in rows:
            first.setdefault(hash(row["event_id"]), row)
        ids = self._ids
        return [row for key, row in first.items() if key not in ids.new and key not in ids.old]

    def _read_on(self) -> Position:
        if (end := self._segments.mended_end()) != self._position:
            # The end moves back if somebody deletes the last file.
            start = self._position if end > self._position else START
            self._remember(parse_lines(self._segments.read(start, end, WINDOW_BYTES)), end)
            self._position = end
        return end

    def _remember(self, events: pa.Table, end: Position) -> None:
        self._ids.make_room(len(events))
        # Hashes, so that long ids take no more memory than short ones.
        self._ids.new.update(dict.fromkeys(map(hash, events["event_id"].to_pylist())))
        self._kinds.update(pc.unique(events["event"]).to_pylist())
        events = events.slice(max(0, len(events) - PENDING))
        names = "user_id", "item_id", "timestamp", "event", "value", "context"
        columns = [events[name] for name in names]
        columns[2] = columns[2].cast(pa.int64())
        with self._lock:
            self._pending.make_room(len(events))
            for user, *cells in zip(*(column.to_pylist() for column in columns), strict=True):
                self._pending.new.setdefault(user, []).append(Pending(end, *cells))
