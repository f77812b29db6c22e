"""The routes, and their OpenAPI description."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp

from recsys.errors import InputError
from recsys.serving.http import schemas
from recsys.serving.http.access import Access
from recsys.serving.http.admission import Admission
from recsys.serving.http.batching import MOST_BYTES, Batcher, batch_key
from recsys.serving.http.live import Live, LogUnwritable
from recsys.serving.http.metrics import Metrics, MetricsMiddleware
from recsys.serving.http.openapi import ERRORS, INTRODUCTION, describe, list_route
from recsys.serving.http.responder import ListResponse
from recsys.serving.http.schemas import (
    EventsRequest,
    Health,
    ListRequest,
    RecommendRequest,
    SimilarRequest,
    TrendingRequest,
)
from recsys.serving.http.workers import Workers, parsed

_METRICS: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/plain": {"schema": {"type": "string"}}}},
    401: {"model": schemas.Problem, "description": ERRORS[401]},
}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except LogUnwritable as error:
        raise HTTPException(503, str(error), {"Retry-After": "10"}) from None


def create_app(live: Live, access: Access, max_pending: int) -> ASGIApp:
    app = FastAPIOffline(
        title="recsys",
        description=INTRODUCTION,
        version=metadata.version("recsys-tfrs"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    admission = Admission(app, access, max_pending)
    # Events wait for the disk in threads of their own, so that a slow one holds up no list.
    workers, writers = Workers(), Workers()
    telemetry = Metrics(live, lambda: admission.pending)
    batcher = Batcher(live.recommend_batch)

    async def respond(coming: Awaitable[ListResponse]) -> Response:
        with _refusing():
            answer = await coming
        telemetry.count(answer)
        return Response(answer.body, media_type="application/json")

    async def of_users(body: bytearray) -> ListResponse:
        if len(body) <= MOST_BYTES and (key := batch_key(asked := parsed(body, RecommendRequest))):
            return await batcher.run(key, asked)
        return await workers.run(live.recommend, RecommendRequest, body)

    def of_items(route: str, kind: type[ListRequest], request: Request) -> Awaitable[ListResponse]:
        return workers.run(partial(live.of_items, route), kind, request.state.body)

    @app.post("/v1/recommend", **list_route(RecommendRequest, schemas.RecommendAnswer))
    async def recommend(request: Request) -> Response:
        """A list for each user."""
        return await respond(of_users(request.state.body))

    @app.post("/v1/similar", **list_route(SimilarRequest, schemas.SimilarAnswer))
    async def similar(request: Request) -> Response:
        """Similar items for each item."""
        return await respond(of_items("similar", SimilarRequest, request))

    @app.post("/v1/together", **list_route(SimilarRequest, schemas.SimilarAnswer))
    async def together(request: Request) -> Response:
        """What is bought with each item."""
        return await respond(of_items("together", SimilarRequest, request))

    @app.post("/v1/trending", **list_route(TrendingRequest, schemas.TrendingAnswer))
    async def trending(request: Request) -> Response:
        """What is chosen now."""
        return await respond(of_items("trending", TrendingRequest, request))

    # Without a log the route only says how to get one.
    @app.post(
        "/v1/events",
        include_in_schema=live.intake is not None,
        **list_route(EventsRequest, schemas.EventsAnswer),
    )
    async def events(request: Request) -> Response:
        """Keep what users did. It shapes their next lists."""
        with _refusing():
            answer = await writers.run(live.take_events, EventsRequest, request.state.body)
        telemetry.count_events(answer)
        return Response(answer.model_dump_json(), media_type="application/json")

    @app.get("/healthz")
    async def health() -> Health:
        """Readiness and the live version. Needs no key."""
        return Health(version=live.main.responder.version, stale=live.stale)

    @app.get("/metrics", response_class=Response, responses=_METRICS)
    async def metrics() -> Response:
        """Metrics for Prometheus."""
        return Response(telemetry.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    describe(app, live.main, has_key=access.key is not None, has_log=live.intake is not None)
    return MetricsMiddleware(admission, telemetry, app.openapi()["paths"])
