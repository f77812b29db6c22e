"""Keeps the server on the newest model, catalogue and events that work."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from recsys.errors import RecsysError
from recsys.garbage import release_memory
from recsys.resources import cores
from recsys.serving.bundle.load import open_bundle
from recsys.serving.engine.inputs import Inputs
from recsys.serving.engine.refresh import catalogue_of
from recsys.serving.http.file_signatures import is_whole
from recsys.serving.http.named_rules import NamedRules
from recsys.serving.http.responder import Responder
from recsys.serving.http.watched import Signatures, Watched
from recsys.storage import ObjectPath, parse_place

POLL_EVERY, POLL_BUCKETS_EVERY = 0.5, 2.0
"""Seconds. In an object store, every request is paid for."""
RETRY_EVERY = 60.0
"""Seconds between tries of what has failed and not changed: the cause may have been an outage."""
PATIENCE = 2
"""Polls for which a change may wait for its files to rest. A busy log never does."""
OVERDUE = 20
"""Polls after which a change that still waits makes the server stale."""
TELL_EVENTS_EVERY = 60.0
"""Seconds between lines of the log about events, which may be new at every poll."""

log = logging.getLogger(__name__)


class Reloader:
    """`responder` answers now. Its successor is built and warmed up beside it."""

    def __init__(
        self, watched: Watched, signatures: Signatures, inputs: Inputs, rules: NamedRules
    ) -> None:
        """`signatures` were taken before `inputs` were read, so that no change can be missed."""
        self.rules, self.stale = rules, False
        self.on_failure: Callable[[], None] = lambda: None
        self._watched, self._pool = watched, ThreadPoolExecutor(cores())
        self._loaded, self._seen = dict(signatures), signatures
        self._waited: dict[str, int] = {}
        """For each input that has changed, the polls since."""
        self._failed: Signatures = {}
        self._retry_at = self._quiet_until = 0.0
        self.responder = self._responder(inputs, set(signatures))

    @contextmanager
    def polling(self, also: Callable[[], None] | None = None) -> Iterator[None]:
        stop, paths = threading.Event(), self._watched.paths
        places = map(parse_place, [paths.run, *paths.files.values()])
        is_remote = any(isinstance(place, ObjectPath) for place in places)

        def poll_until_stopped() -> None:
            took = 0.0
            # Resting for as long as the last poll took leaves requests time beside a large log.
            while not stop.wait(max(POLL_BUCKETS_EVERY if is_remote else POLL_EVERY, took)):
                began = time.thread_time()
                self.poll()
                if also:
                    also()
                took = time.thread_time() - began

        thread = threading.Thread(target=poll_until_stopped, name="recsys-reload")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def poll(self) -> None:
        """Load what has changed and can be read. What fails holds back nothing else."""
        self.responder.inputs.erasures.check()  # Or a request would wait for a bucket.
        before, self._seen = self._seen, self._watched.signatures()
        changed = [name for name in self._seen if self._seen[name] != self._loaded.get(name)]
        self._waited = {name: self._waited.get(name, 0) + 1 for name in changed}
        self._failed = {name: self._failed[name] for name in changed if name in self._failed}
        ready = {name for name in changed if self._is_ready(name, before)}
        due = {name for name in ready if self._seen[name] != self._failed.get(name)}
        if self._failed and time.monotonic() >= self._retry_at:
            due, self._retry_at = ready, time.monotonic() + RETRY_EVERY
        if due - {"events"}:
            # A model and a catalogue may work only together, or one of them may not work at all.
            names = ready - {"events"}
            if not self._reload(names) and len(names) > 1:
                for name in sorted(names):
                    self._reload({name})
            release_memory()
        if "events" in due:
            self._reload({"events"})
        self.stale = bool(self._failed) or any(n >= OVERDUE for n in self._waited.values())

    def _is_ready(self, name: str, before: Signatures) -> bool:
        then, now = before[name], self._seen[name]
        if self._waited[name] == OVERDUE and name not in self._failed:
            log.warning("The new %s cannot be used while it is still being written.", name)
        if self._waited[name] > PATIENCE:
            return name == "events" or is_whole(then, now)
        return now == then

    def _reload(self, names: set[str]) -> bool:
        """Switch to the new state of these inputs. False if they cannot be used."""
        try:
            responder = self._responder(self._read(names), names)
            if names != {"events"} and not self._stayed_whole(names):
                return True  # A later poll will find it again.
            self._tell_switch(names, responder)
        except Exception as error:
            self._tell_failure(names, error)
            if not self._failed:
                self._retry_at = time.monotonic() + RETRY_EVERY
            self._failed |= {name: self._seen[name] for name in names}
            self.on_failure()
            return False
        self.responder = responder
        for name in names:
            self._loaded[name] = self._seen[name]
            self._failed.pop(name, None)
            del self._waited[name]
        if "model" in names and "events" in self._seen:
            # The new model may read the same events differently.
            self._loaded.pop("events", None)
            self._failed.pop("events", None)
        return True

    def _read(self, names: set[str]) -> Inputs:
        before = self.responder.inputs
        # A new model may read the same catalogue differently.
        again = {"items"} if "model" in names and "items" not in self._waited else set()
        inputs = self._watched.read(names | again, before)
        if "items" in names:
            inputs.check_after(before, self.rules.each())
        if names != {"events"}:
            self.rules.check(inputs)
        return inputs

    def _responder(self, inputs: Inputs, names: set[str]) -> Responder:
        """Builds only what depends on the inputs of these names."""
        is_new = "model" in names
        bundle = open_bundle(inputs.folder, inputs.manifest) if is_new else self.responder.bundle
        if names == {"events"}:
            catalogue = self.responder.catalogue
        else:
            catalogue = catalogue_of(bundle, inputs.current_items, partial=inputs.partial_items)
        responder = Responder(inputs, bundle, catalogue, self.rules, self._pool)
        is_timed = not is_new and self.responder.services.was_timed
        responder.warm_up(stored_users=is_new, timed=is_timed)
        return responder

    def _stayed_whole(self, names: set[str]) -> bool:
        now = self._watched.signatures()
        return all(is_whole(self._seen[name], now[name]) for name in names)

    def _tell_switch(self, names: set[str], responder: Responder) -> None:
        if self._is_news(names, turned="events" in self._failed):
            news = f"Serving version {responder.version}, with the new {_joined(names)}."
            log.warning("%s", " ".join([news, *responder.inputs.notices(self.rules.each())]))

    def _tell_failure(self, names: set[str], error: Exception) -> None:
        if self._is_news(names, turned="events" not in self._failed):
            log.warning(
                "Still serving version %s as before, since the new %s cannot be used: %s",
                self.responder.version,
                _joined(names),
                error,
                exc_info=not isinstance(error, RecsysError | OSError),
            )

    def _is_news(self, names: set[str], *, turned: bool) -> bool:
        """`turned` says whether events have just begun or ceased to fail."""
        if names != {"events"}:
            return True
        if is_news := turned or time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + TELL_EVENTS_EVERY
        return is_news


def _joined(names: set[str]) -> str:
    return " and ".join(sorted(names))
