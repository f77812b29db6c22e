"""Finds audiences. Each is a pass over all users, so a page does not wait for a large one."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from recsys.resources import cores
from recsys.serving.engine.rules import ListOptions
from recsys.serving.engine.service import Service

FEW_USERS = 5_000
"""More than these can take over half a second."""
KEPT, KEPT_SECONDS = 8, 300
"""So many are kept or waited for, each long enough to look at its customers and come back."""


def are_quick(service: Service) -> bool:
    return len(service.bundle.users) <= FEW_USERS


class Audiences:
    """Large ones are made one after another, in the background. Safe to share between threads."""

    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._jobs: dict[tuple[str, str, int], tuple[Future[pa.Table], float]] = {}
        """The latest last, each with when it was last seen unfinished."""

    def find(self, service: Service, item: str, k: int) -> pa.Table | None:
        """None until it is ready: ask again."""
        if are_quick(service):
            return _scored(service, item, k)
        key, now = (service.bundle.manifest.version, item, k), time.monotonic()
        with self._lock:
            job, waited = self._jobs.pop(key, (None, now))
            if job is None or (job.done() and now - waited > KEPT_SECONDS):
                job, waited = self._thread.submit(_scored, service, item, k), now
            is_ready = job.done()
            if not (is_ready and job.exception()):
                self._jobs[key] = job, waited if is_ready else now
            if len(self._jobs) > KEPT:
                self._jobs.pop(next(iter(self._jobs)))[0].cancel()
        if not is_ready:
            return None
        lines = job.result()
        # Somebody may have been erased since.
        return lines.filter(service.requests(lines["user_id"].combine_chunks()).personalized)


def _scored(service: Service, item: str, k: int) -> pa.Table:
    with ThreadPoolExecutor(cores()) as pool:
        return service.audience(pa.array([item], pa.string()), ListOptions(k), pool)
