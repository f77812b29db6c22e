"""Makes the parts of a plan in this process, on all of its cores."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from recsys.resources import cores
from recsys.serving.batch.parts import PartFolder
from recsys.serving.batch.plan import Plan
from recsys.serving.batch.stats import JobStats

if TYPE_CHECKING:
    from recsys.serving.engine.service import Service

T = TypeVar("T")
Advance = Callable[[int], None]
"""Is told how many more lists are done."""


class LocalRunner:
    """Loads TensorFlow and the model only when there is a part to make."""

    def __init__(self, plan: Plan, threads: int | None = None) -> None:
        self.plan, self._threads = plan, threads or cores()

    @cached_property
    def service(self) -> "Service":
        from recsys.serving.bundle.load import open_bundle
        from recsys.serving.engine.offer import catalogue_of, with_events
        from recsys.serving.engine.pipeline import RecommendationPipeline
        from recsys.serving.engine.service import Service

        inputs = self.plan.inputs
        bundle = open_bundle(inputs.folder, inputs.manifest)
        # Users come in order of id, so no history is needed twice.
        bundle.users.cache_bytes = 0
        catalogue = catalogue_of(bundle, inputs.current_items)
        catalogue, fresh = with_events(bundle, catalogue, inputs.events, inputs.refresh_counts)
        return Service(bundle, RecommendationPipeline(catalogue, self.plan.spec.rules), fresh)

    def make(self, number: int) -> tuple[pa.Table, JobStats]:
        ids = self.plan.ids(number)
        table = self._lists(ids)
        return table, JobStats.of(table, len(ids), self.plan.spec.k)

    def _lists(self, ids: pa.Array) -> pa.Table:
        service, options, command = self.service, self.plan.options, self.plan.spec.command
        if command == "recommend":
            found = service.recommend(service.requests(ids), options, self.plan.pairs.take(ids))
            return found.for_users(ids)
        if command == "trending":
            return service.trending(options).lines
        if command == "audience":
            with ThreadPoolExecutor(self._threads) as pool:
                return service.audience(ids, options, pool)
        return service.related(command, ids, options).for_items(ids)

    def write(self, parts: PartFolder, number: int) -> JobStats:
        table, stats = self.make(number)
        parts.write(number, table, stats)
        return stats

    def stream(self) -> Generator[tuple[pa.Table, JobStats], None, None]:
        """All parts, in order."""
        return self._in_order(self.make, range(self.plan.parts))

    def fill(self, parts: PartFolder, numbers: list[int], advance: Advance) -> None:
        for stats in self._in_order(lambda number: self.write(parts, number), numbers):
            advance(stats.asked)

    def _in_order(
        self, work: Callable[[int], T], numbers: Iterable[int]
    ) -> Generator[T, None, None]:
        """Only a few parts are under way or waiting at any time, which bounds memory."""
        _ = self.service
        started: deque[Future[T]] = deque()
        pool = ThreadPoolExecutor(self._threads)
        try:
            for number in numbers:
                started.append(pool.submit(work, number))
                if len(started) > 2 * self._threads:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
