"""Makes the parts of a plan in this process, on all of its cores."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import Indices
from recsys.resources import cores
from recsys.serving.batch.parts import PartFolder
from recsys.serving.batch.plan import Plan
from recsys.serving.batch.stats import JobStats
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.engine.fixed_lists import FixedLists
from recsys.serving.engine.raw_requests import RawRequests
from recsys.serving.engine.results import Recommendations

if TYPE_CHECKING:
    from recsys.serving.engine.service import Service
    from recsys.serving.engine.service_cache import ServiceCache

T = TypeVar("T")
Advance = Callable[[int], None]
"""Is told how many more lists are done."""


class LocalRunner:
    """Loads TensorFlow and the model only when there is a part to make."""

    def __init__(self, plan: Plan, threads: int | None = None) -> None:
        self.plan, self._threads = plan, threads or cores()
        self._batches = ThreadPoolExecutor(self._threads)
        """Shared by the parts, so that a job of one part uses the cores too."""
        self._streamed: list[Forgotten] = []
        """For each part that `stream` gave, who was erased by then."""
        others = {source for source in plan.arms.values() if isinstance(source, Plan)} - {plan}
        self._runners = {plan: self} | {other: LocalRunner(other) for other in others}
        """For the models of all arms."""

    @cached_property
    def services(self) -> "ServiceCache":
        from recsys.serving.bundle.load import open_bundle
        from recsys.serving.engine.refresh import catalogue_of
        from recsys.serving.engine.service_cache import ServiceCache

        inputs, file = self.plan.inputs, self.plan.file
        is_trending = self.plan.spec.command == "trending"
        bundle = open_bundle(inputs.folder, inputs.manifest, counts_only=is_trending)
        if file is None:
            # Users come in order of id, so no history is needed twice.
            bundle.users.cache_bytes = 0
        return ServiceCache(
            bundle,
            catalogue_of(bundle, inputs.current_items, partial=inputs.partial_items),
            inputs.events,
            inputs.erasures,
            refresh_counts=inputs.refresh_counts,
            candidates=None if file is None else file.items.scored,
        )

    @property
    def service(self) -> "Service":
        return self.services.get(self.plan.rules, math.inf)

    def make(self, number: int) -> tuple[pa.Table, JobStats]:
        plan, ids = self.plan, self.plan.ids(number)
        if plan.spec.is_for_known_users:
            ids = ids.filter(~self._erased().has(ids))
        if plan.spec.command != "recommend":
            table = self._of_items(ids)
        elif plan.arms:
            table = self._lists_by_arm(number, ids)
        else:
            table = self._lists(plan.requests(number, ids))
        return table, JobStats.of(table, len(ids), plan.k)

    def _erased(self) -> Forgotten:
        return self.plan.inputs.erasures.current()

    def _lists(self, requests: RawRequests) -> pa.Table:
        return requests.table(self._recommend(requests))

    def _lists_by_arm(self, number: int, ids: pa.Array) -> pa.Table:
        plan, experiment = self.plan, self.plan.spec.experiment
        arms = [experiment.arm_of(user).name for user in ids.to_pylist()] if experiment else []
        names, requests = np.array(arms, object), plan.requests(number, ids)
        places, parts = [np.flatnonzero(names == arm.name) for arm in plan.arms], []
        for source, own in zip(plan.arms.values(), places, strict=True):
            if isinstance(source, Plan):
                # Each model has its own codes for a context.
                asked = source.requests(number, ids).take(own)
                parts.append(self._runners[source]._recommend(asked))
            else:
                parts.append(self._recommend(requests.take(own), source))
        found = Recommendations.joined(parts, places)
        return requests.table(found).append_column(
            "arm", pa.array(names[found.request], pa.string())
        )

    def _recommend(self, requests: RawRequests, fixed: FixedLists | None = None) -> Recommendations:
        """With `fixed`, those lists take the place of the model's."""
        plan = self.plan

        def make(step: int, places: Indices) -> Recommendations:
            service, own = self.services.get(plan.rules, math.inf, step), requests.take(places)
            ids, asked = own.user_ids, (plan.options, own.items)
            if fixed is None:
                return service.recommend_for(ids, *asked, context=own.context, pool=self._batches)
            gone = plan.inputs.forgotten.has(ids) | self._erased().has(ids)
            return fixed.recommend(service, pc.if_else(gone, "", ids), *asked)

        return self.services.by_step(requests.context.times(len(requests)), make)

    def _of_items(self, ids: pa.Array) -> pa.Table:
        service, options, command = self.service, self.plan.options, self.plan.spec.command
        if command == "similar" or command == "together":
            return service.related(command, ids, options, self._batches).for_items(ids)
        if command == "trending":
            return service.trending(options).lines
        return service.audience(ids, options, self._batches)

    def write(self, parts: PartFolder, number: int) -> JobStats:
        table, stats = self.make(number)
        parts.write(number, table, stats)
        return stats

    def stream(self) -> Generator[tuple[pa.Table, JobStats], None, None]:
        """All parts, in order. None has a user who was erased while it waited for its turn."""
        numbers, self._streamed = range(self.plan.parts), []
        made = self._in_order(lambda n: (self._erased(), self.make(n)), numbers)
        with closing(made) as parts:
            for number, (erased, part) in enumerate(parts):
                while self.plan.concerns(number, (now := self._erased()) - erased):
                    erased, part = now, self.make(number)
                self._streamed.append(now)
                yield part

    def is_outdated(self) -> bool:
        """Whether somebody has been erased since `stream` gave their list."""
        erased = self.plan.inputs.erasures.check()
        return any(self.plan.concerns(n, erased - then) for n, then in enumerate(self._streamed))

    def fill(self, parts: PartFolder, numbers: list[int], advance: Advance) -> None:
        for stats in self._in_order(lambda number: self.write(parts, number), numbers):
            advance(stats.asked)

    def _in_order(
        self, work: Callable[[int], T], numbers: Iterable[int]
    ) -> Generator[T, None, None]:
        """Only a few parts are under way or waiting at any time, which bounds memory."""
        _ = [runner.services for runner in self._runners.values()]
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
