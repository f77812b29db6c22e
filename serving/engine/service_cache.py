"""Keeps a service for each set of rules, and each step in time, that is in use."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from recsys.data.arrays import Indices, LongArray
from recsys.data.dataset import Events
from recsys.data.histories import NO_TIME
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.erasures import Erasures
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.results import Recommendations
from recsys.serving.engine.rules import ItemRules, Rules
from recsys.serving.engine.service import Service
from recsys.serving.engine.timeline import LATEST, Timeline

KEPT_SERVICES = 32
"""Each holds a few arrays as long as the catalogue, and callers choose the `params`."""
SQL_SECONDS = 1.0
"""How long the result of a rule's SQL is reused. It may depend on the clock."""


class ServiceCache:
    """The services of one bundle, catalogue and set of fresh events."""

    def __init__(
        self,
        bundle: Bundle,
        catalogue: Catalogue,
        events: Events | None = None,
        erasures: Erasures | None = None,
        *,
        refresh_counts: bool = True,
        candidates: pa.Array | None = None,
    ) -> None:
        """`candidates` get rows even if nothing else knows them, so that they can be scored."""
        self._bundle, self._erasures = bundle, erasures
        self._lock, self._building = threading.Lock(), threading.Lock()
        self._kept: dict[tuple[str, int], tuple[float, Service]] = {}
        self.was_timed = False
        """Whether it has been asked for a time."""

        def timeline(is_timed: bool) -> Timeline:
            """Requests with a time need rows for items that no other caller may learn of."""
            ids = [candidates, events.item_ids if events and is_timed else None]
            upcoming = pa.chunked_array([each for each in ids if each is not None], pa.string())
            return Timeline(bundle, catalogue, events, refresh_counts, upcoming.combine_chunks())

        self.timeline = timeline = lru_cache(timeline)
        self._catalogue = lru_cache(KEPT_SERVICES)(lambda step: timeline(step != LATEST).at(step))

    @property
    def catalogue(self) -> Catalogue:
        """After all the events."""
        return self._at(LATEST)[1]

    def get(self, rules: Rules, max_age: float = 0, step: int = LATEST) -> Service:
        """SQL may ask the clock, so it is run again once its result is `max_age` seconds old."""
        if rules.seen != "auto":
            return self.get(replace(rules, seen="auto"), max_age, step).with_seen(rules.seen)
        key, now = (repr(rules), step), time.monotonic()
        evaluated, service = self._kept.get(key, (now, None))
        if service is None or (rules.expressions and now - evaluated >= max_age):
            timeline, catalogue = self._at(step)
            items = ItemRules.of(catalogue.table, catalogue.listed, rules, catalogue.is_upcoming)
            if service is None or not items.equals(service.pipeline.items):
                pipeline = RecommendationPipeline(catalogue, rules, items)
                service = Service(self._bundle, pipeline, timeline, self._erasures)
            evaluated = now
        with self._lock:
            self._kept.pop(key, None)
            self._kept[key] = evaluated, service
            if len(self._kept) > KEPT_SERVICES:
                del self._kept[next(iter(self._kept))]
        return service

    def steps(self, times: LongArray) -> LongArray:
        """The `step` of a request at each time."""
        if (times == NO_TIME).all():
            return np.full(len(times), LATEST)
        with self._building:
            self.was_timed = True
            return self.timeline(True).steps(times)

    def by_step(
        self, times: LongArray, make: Callable[[int, Indices], Recommendations]
    ) -> Recommendations:
        """Lists at these times. `make` gets each step, and the places of its requests."""
        steps = self.steps(times)
        distinct = np.unique(steps).tolist() or [LATEST]
        places = [np.flatnonzero(steps == step) for step in distinct]
        return Recommendations.joined(list(map(make, distinct, places)), places)

    def _at(self, step: int) -> tuple[Timeline, Catalogue]:
        with self._building:
            return self.timeline(step != LATEST), self._catalogue(step)
