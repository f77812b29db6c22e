"""Keeps the server on the newest model and files that work."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from recsys.errors import RecsysError
from recsys.garbage import release_memory
from recsys.resources import cores
from recsys.serving.bundle.load import open_bundle
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.http.file_signatures import Signatures, Tick, signatures_of
from recsys.serving.http.named_rules import NamedRules
from recsys.serving.http.snapshot import Snapshot
from recsys.storage import ObjectPath, parse_place

POLL_EVERY, RETRY_EVERY = 0.5, 60.0
"""Seconds between polls of the files, and between tries of files that failed."""
POLL_BUCKETS_EVERY = 2.0
"""In an object store, every request is paid for."""

log = logging.getLogger(__name__)


class Reloader:
    """`snapshot` is what answers now. Its successor is built and warmed up beside it."""

    def __init__(
        self,
        paths: InputPaths,
        signatures: Signatures,
        inputs: Inputs,
        rules: NamedRules,
    ) -> None:
        """`signatures` were taken before `inputs` were read, so that no change can be missed."""
        self.rules, self.stale = rules, False
        self.on_failure: Callable[[], None] = lambda: None
        self._paths, self._pool = paths, ThreadPoolExecutor(cores())
        self._loaded, self._seen = dict(signatures), signatures
        self._failed: tuple[Signatures, float] = ({}, 0.0)
        """The signatures of the paths that last failed, and when to try them again."""
        self.snapshot = Snapshot(
            inputs, open_bundle(inputs.folder, inputs.manifest), rules, self._pool
        )
        self.snapshot.warm_up()

    @contextmanager
    def polling(self) -> Iterator[None]:
        stop = threading.Event()
        places = map(parse_place, [self._paths.run, *self._paths.files.values()])
        is_remote = any(isinstance(place, ObjectPath) for place in places)

        def poll_until_stopped() -> None:
            while not stop.wait(POLL_BUCKETS_EVERY if is_remote else POLL_EVERY):
                self.poll()

        thread = threading.Thread(target=poll_until_stopped, name="recsys-reload")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def poll(self) -> None:
        """Load what has changed, once it has stayed the same for two polls."""
        before, self._seen = self._seen, signatures_of(self._paths)
        signatures = self._seen
        changed = {name for name in signatures if signatures[name] != self._loaded[name]}
        ready = {name for name in changed if signatures[name] == before[name]}
        if not changed:
            self.stale = False
        wanted = {name: signatures[name] for name in ready}
        if not ready or (wanted == self._failed[0] and time.monotonic() < self._failed[1]):
            return
        # A bad stock file must not hold back a rollback, nor a bad model today's stock.
        failed = not self._reload(ready, signatures)
        if failed and len(ready) > 1:
            failed = sum(self._reload({name}, signatures) for name in sorted(ready)) < len(ready)
        self.stale = failed
        if failed:
            left = {name: wanted[name] for name in wanted if wanted[name] != self._loaded[name]}
            self._failed = left, time.monotonic() + RETRY_EVERY
        release_memory()

    def _reload(self, names: set[str], signatures: Signatures) -> bool:
        """Switch to the new state of these paths. False if they cannot be used."""
        try:
            snapshot = self._next_snapshot(names, signatures)
            now = signatures_of(self._paths)
            files = [name for name in names if not isinstance(now[name], Tick)]
            if any(now[name] != signatures[name] for name in files):
                return True  # It changed while it was read, and a later poll will find it again.
            snapshot.warm_up()
            notices = snapshot.inputs.notices(self.rules.each())
        except Exception as error:
            self.on_failure()
            log.warning(
                "Still serving version %s as before, since the new %s cannot be used: %s",
                self.snapshot.version,
                " and ".join(sorted(names)),
                error,
                exc_info=not isinstance(error, RecsysError | OSError),
            )
            return False
        self.snapshot = snapshot
        self._loaded |= {name: signatures[name] for name in names}
        news = f"Serving version {snapshot.version}, with the new {' and '.join(sorted(names))}."
        log.warning("%s", " ".join([news, *notices]))
        return True

    def _next_snapshot(self, names: set[str], signatures: Signatures) -> Snapshot:
        paths, inputs, bundle = self._paths, self.snapshot.inputs, self.snapshot.bundle
        if "model" in names:
            inputs = replace(
                Inputs.read(InputPaths(paths.run)),
                events=inputs.events,
                current_items=inputs.current_items,
                refresh_counts=inputs.refresh_counts,
            )
            bundle = open_bundle(inputs.folder, inputs.manifest)
            # A new model may read the same files differently.
            names = names | {name for name in signatures if signatures[name] == self._loaded[name]}
        events = paths.events if "events" in names else None
        items = paths.items if "items" in names else None
        inputs = inputs.with_files(events, items)
        if items is not None and signatures["items"] != self._loaded["items"]:
            inputs.check_after(self.snapshot.inputs, self.rules.each())
        for each in self.rules.each():
            inputs.check(each)
        return Snapshot(inputs, bundle, self.rules, self._pool)
