"""What `/metrics` tells Prometheus."""

import time
from collections.abc import Callable, Collection

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys.serving.engine.results import by_reason
from recsys.serving.http.live import Live
from recsys.serving.http.responder import ListResponse
from recsys.serving.http.schemas import EventsAnswer

BUCKETS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
"""Seconds: from the list of one user to those of a thousand."""


class Metrics:
    """One server's figures."""

    def __init__(self, live: Live, pending: Callable[[], int]) -> None:
        self._live, self._registry = live, CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self.seconds = Histogram(
            "recsys_request_seconds",
            "Time to answer.",
            ["route"],
            registry=self._registry,
            buckets=BUCKETS,
        )
        self._lists = self._counter("lists", "Lists made.", "kind")
        self._ignored = self._counter("ignored_events", "Recent events left out.", "reason")
        failures = self._counter("reload_failures", "New models or files that were refused.")
        for reloader in live.reloaders:
            reloader.on_failure = failures.inc
        self._events = self._counter("events", "Events that were sent.", "outcome")
        live.on_log_failure = self._counter("log_failures", "Writes to the log that failed.").inc
        self._gauge("pending_requests", "Requests under way or waiting.").set_function(pending)
        events = self._gauge("fresh_events", "Fresh events that the server holds.")
        events.set_function(lambda: len(live.main.responder.inputs.events or ()))
        stale = self._gauge("stale", "1 while a newer model or file cannot be used.")
        stale.set_function(lambda: live.stale)
        self._model = self._gauge("model_info", "Names the live model.", "version")

    def count(self, response: ListResponse) -> None:
        for kind, lists in response.lists.items():
            self._lists.labels(kind).inc(lists)
        for reason, events in by_reason(response.ignored).items():
            # What follows a colon is the caller's text, which would make labels without end.
            self._ignored.labels(reason.partition(":")[0]).inc(events)

    def count_events(self, answer: EventsAnswer) -> None:
        for outcome, events in answer.model_dump(exclude={"unknown"}).items():
            self._events.labels(outcome).inc(events)

    def text(self) -> bytes:
        self._model.clear()
        for reloader in self._live.reloaders:
            self._model.labels(reloader.responder.version).set(1)
        return generate_latest(self._registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"recsys_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"recsys_{name}", meaning, labels, registry=self._registry)


class MetricsMiddleware:
    """Middleware that counts and times every request."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Collection[str]) -> None:
        """Any path but `routes` counts as `other`, so that no client can add labels."""
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = scope["path"] if scope["path"] in self._routes else "other"
        began, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        finally:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
