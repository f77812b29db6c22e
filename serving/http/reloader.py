"""Keeps the server on the newest model and files that work."""

import gc
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from recsys.errors import RecsysError
from recsys.serving.batch.local import cores
from recsys.serving.bundle.load import open_bundle
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.engine.rules import Rules
from recsys.serving.http.snapshot import Edition
from recsys.serving.http.watching import Marks, marks_of

LOOK_EVERY, RETRY_EVERY = 0.5, 60.0
"""Seconds between looks at the files, and between tries of files that failed."""

log = logging.getLogger(__name__)


class Live:
    """`edition` is what answers now. Its successor is built and warmed up beside it."""

    def __init__(
        self, sources: InputPaths, marks: Marks, inputs: Inputs, filters: Mapping[str | None, Rules]
    ) -> None:
        """`marks` were taken before `inputs` were read, so that no change can be missed."""
        self.filters, self.failures, self.stale = filters, 0, False
        self._sources, self._pool = sources, ThreadPoolExecutor(cores())
        self._loaded, self._seen = dict(marks), marks
        self._failed: tuple[Marks, float] = ({}, 0.0)
        """The marks of the sources that last failed, and when to try them again."""
        self.edition = Edition(
            inputs, open_bundle(inputs.folder, inputs.manifest), filters, self._pool
        )
        self.edition.warm_up()

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = threading.Event()

        def follow() -> None:
            while not stop.wait(LOOK_EVERY):
                self.look()

        thread = threading.Thread(target=follow, name="recsys-follow")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def look(self) -> None:
        """Load what has changed, once it has stayed the same for two looks."""
        before, self._seen = self._seen, marks_of(self._sources)
        marks = self._seen
        changed = {name for name in marks if marks[name] != self._loaded[name]}
        ready = {name for name in changed if marks[name] == before[name]}
        if not changed:
            self.stale = False
        wanted = {name: marks[name] for name in ready}
        if not ready or (wanted == self._failed[0] and time.monotonic() < self._failed[1]):
            return
        # A bad stock file must not hold back a rollback, nor a bad model today's stock.
        failed = not self._tried(ready, marks)
        if failed and len(ready) > 1:
            failed = sum(self._tried({name}, marks) for name in sorted(ready)) < len(ready)
        self.stale = failed
        if failed:
            left = {name: mark for name, mark in wanted.items() if mark != self._loaded[name]}
            self._failed = left, time.monotonic() + RETRY_EVERY
        # TensorFlow's objects form cycles, which would keep the old model in memory.
        gc.collect()

    def _tried(self, names: set[str], marks: Marks) -> bool:
        """Switch to the new state of these sources. False if they cannot be used."""
        try:
            edition = self._successor(names, marks)
            now = marks_of(self._sources)
            if any(now[name] != marks[name] for name in names):
                return True  # It changed while it was read, and a later look will find it again.
            edition.warm_up()
            notices = edition.inputs.notices()
        except Exception as error:
            self.failures += 1
            log.warning(
                "Still serving version %s as before, since the new %s cannot be used: %s",
                self.edition.version,
                " and ".join(sorted(names)),
                error,
                exc_info=not isinstance(error, RecsysError | OSError),
            )
            return False
        self.edition = edition
        self._loaded |= {name: marks[name] for name in names}
        news = f"Serving version {edition.version}, with the new {' and '.join(sorted(names))}."
        log.warning("%s", " ".join([news, *notices]))
        return True

    def _successor(self, names: set[str], marks: Marks) -> Edition:
        sources, inputs, bundle = self._sources, self.edition.inputs, self.edition.bundle
        if "model" in names:
            inputs = replace(
                Inputs.read(InputPaths(sources.run)),
                events=inputs.events,
                current_items=inputs.current_items,
            )
            bundle = open_bundle(inputs.folder, inputs.manifest)
            # A new model may read the same files differently.
            names = names | {name for name in marks if marks[name] == self._loaded[name]}
        events = sources.events if "events" in names else None
        items = sources.items if "items" in names else None
        return Edition(inputs.with_files(events, items), bundle, self.filters, self._pool)
