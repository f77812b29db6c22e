"""The way by which fresh events reach a running server. Needs no TensorFlow."""

import io
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa

from recsys.data.events import Events, merge
from recsys.errors import InputError
from recsys.ingest.read import read_events
from recsys.io.files import Files
from recsys.io.live_log import LEARNED_FROM, MARKER
from recsys.schema import Schema
from recsys.serving.http.file_signatures import Signature, Stamp, files_signature
from recsys.serving.live.intake import Intake
from recsys.serving.live.segments import START, Position
from recsys.storage import Location, stamp_of


class EventFeed(Protocol):
    """Events that may be read at any moment, however fast they come."""

    def signature(self) -> Signature:
        """Differs once there is something new to read. It is asked for twice a second."""
        ...

    def read(self, schema: Schema) -> Events:
        """All that should count now. They take the place of those that were read before."""
        ...


@dataclass(frozen=True)
class _Content:
    """What a file held when it was last read."""

    size: int
    checksum: int
    has_grown: bool


class EventFiles:
    """The files of `--events`, which may be appended to while they are read.

    A last line without a line break is whole in a file that was saved at once. In one that has
    been seen to grow it is half-written, and `u1,p1` may yet become `u1,p17`.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._contents: dict[Path, _Content] = {}

    def signature(self) -> Signature:
        return files_signature(self._pattern)

    def read(self, schema: Schema) -> Events:
        try:
            return self._read(schema, all_growing=False)
        except InputError as error:
            # A file that is read for the first time shows its growth only by a broken last line.
            try:
                return self._read(schema, all_growing=True)
            except InputError:
                raise error from None

    def _read(self, schema: Schema, *, all_growing: bool) -> Events:
        contents, notices = {}, []

        def opened(file: Location) -> IO[bytes]:
            if not isinstance(file, Path):
                return file.open("rb")
            data = file.read_bytes()
            has_grown = self._has_grown(file, data)
            contents[file] = _Content(len(data), zlib.crc32(data), has_grown)
            # Text has no zero byte, and packed or binary files have no lines.
            may_be_cut = (has_grown or all_growing) and b"\0" not in data
            if may_be_cut and 0 < (end := data.rfind(b"\n") + 1) < len(data):
                notices.append(f"{file}: the last line waits for its line break.")
                data = data[:end]
            return io.BufferedReader(io.BytesIO(data))

        events = read_events(Files(self._pattern, opened), schema)
        self._contents = contents
        return replace(events, notices=(*events.notices, *notices))

    def _has_grown(self, file: Path, data: bytes) -> bool:
        before = self._contents.get(file)
        if before is None or zlib.crc32(memoryview(data)[: before.size]) != before.checksum:
            return False
        return before.has_grown or len(data) > before.size


@dataclass(frozen=True)
class LoadedEvents(Events):
    position: Position = START
    """Of the log. Its later events are not among these."""


class LoggedEvents:
    """The latest events of `--log`, after those of `files` if there are any."""

    def __init__(self, intake: Intake, files: EventFeed | None) -> None:
        self._intake, self._files = intake, files

    def signature(self) -> Signature:
        erasures = stamp_of(self._intake.log.folder / MARKER)
        own = {MARKER: Stamp(None, (self._intake.position(), erasures))}
        return own | (self._files.signature() if self._files else {})

    def read(self, schema: Schema) -> Events:
        table, position = self._intake.window()
        # Another arm's model, or an earlier one, may have taken in what this one cannot read.
        tolerant = schema.model_copy(update={"max_broken": 1.0})
        # The lists are not loaded, so a click that named one would be a list of its own.
        place, unnamed = LEARNED_FROM.index("request_id"), pa.nulls(len(table), pa.string())
        table = table.select(LEARNED_FROM).set_column(place, "request_id", unnamed)
        logged = read_events(table, tolerant)
        # The reader's notices are about columns, which are not the user's choice here.
        events = replace(self._intake.log.forgotten().removed_from(logged), notices=())
        if self._files:
            events = _joined(self._files.read(schema), events)
        return LoadedEvents(**vars(events), position=position)


def _joined(files: Events, logged: Events) -> Events:
    if files.time is None and len(files):
        logged = replace(logged, time=None)
    both = merge(files, logged) if len(files) and len(logged) else files if len(files) else logged
    rejected = Counter(files.rejected) + Counter(logged.rejected)
    return replace(both, rejected=dict(rejected), notices=files.notices)
