"""Answers requests that wait at the same time as one, since a call of the model costs as much as
several users do. No request waits for others to arrive."""

import asyncio
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from recsys.resources import cores
from recsys.serving.engine.search import SEARCHED_APART
from recsys.serving.http.schemas import Event, RecommendRequest, User

MOST_USERS = SEARCHED_APART
"""Of one batch. In a larger one, a partitioned index would find slightly different items."""
MOST_BYTES = 2**14
"""Of a body that joins a batch. It is parsed on the event loop, in under a millisecond."""
MOST_THREADS = 4
"""More would only make the batches smaller, and then wait for the interpreter's lock."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
T = TypeVar("T")


def batch_key(request: RecommendRequest) -> Hashable:
    """Equal for requests that differ only in their users. None for one that must stay alone.

    Features and times such as `1/2/2024` are read as a column is, in the light of its other cells.
    """
    users = request.users
    moments: list[User | Event] = [
        *users,
        *(event for user in users for event in user.recent_events),
    ]
    is_ambiguous = any(isinstance(m.time, str) and not _ISO_DATE.match(m.time) for m in moments)
    if is_ambiguous or any(user.features for user in users) or not 0 < len(users) <= MOST_USERS:
        return None
    options = [(name, vars(request)[name]) for name in sorted(request.model_fields_set - {"users"})]
    context = frozenset(name for moment in moments for name in moment.context or ())
    return repr(options), context, any(user.time is not None for user in users)


@dataclass
class _Batch(Generic[T]):
    requests: list[RecommendRequest] = field(default_factory=list)
    users: int = 0
    answers: "asyncio.Future[Sequence[T | Exception]]" = field(init=False)


class Batcher(Generic[T]):
    """A batch is open from its first request until a thread is free for it."""

    def __init__(self, work: Callable[[list[RecommendRequest]], Sequence[T | Exception]]) -> None:
        self._work, self._lock = work, threading.Lock()
        self._pool = ThreadPoolExecutor(min(max(cores(), 2), MOST_THREADS))
        self._open: dict[Hashable, _Batch[T]] = {}

    async def run(self, key: Hashable, request: RecommendRequest) -> T:
        with self._lock:
            batch = self._open.get(key)
            if batch is None or batch.users + len(request.users) > MOST_USERS:
                batch = self._open[key] = _Batch()
                batch.answers = asyncio.wrap_future(self._pool.submit(self._answer, key, batch))
            place = len(batch.requests)
            batch.requests.append(request)
            batch.users += len(request.users)
        # A caller that is cancelled must not cancel the others' answers.
        answer = (await asyncio.shield(batch.answers))[place]
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _answer(self, key: Hashable, batch: _Batch[T]) -> Sequence[T | Exception]:
        with self._lock:
            if self._open.get(key) is batch:
                del self._open[key]
        return self._work(batch.requests)
