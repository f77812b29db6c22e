"""The routes, and their OpenAPI description."""

from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from recsys.serving.http import schemas
from recsys.serving.http.admission import Admission
from recsys.serving.http.metrics import Metrics, MetricsMiddleware
from recsys.serving.http.openapi import ERRORS, describe, list_route
from recsys.serving.http.reloader import Reloader
from recsys.serving.http.schemas import Health, RecommendRequest, SimilarRequest, TrendingRequest
from recsys.serving.http.snapshot import ListResponse

_METRICS: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/plain": {"schema": {"type": "string"}}}},
    401: {"model": schemas.Problem, "description": ERRORS[401]},
}


def create_app(reloader: Reloader, key: str | None, max_pending: int) -> FastAPI:
    app = FastAPIOffline(
        title="recsys",
        version=metadata.version("recsys-tfrs"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    admission, telemetry = Admission(key, max_pending), Metrics(reloader)
    telemetry.pending.set_function(lambda: admission.pending)
    app.add_middleware(MetricsMiddleware, metrics=telemetry)

    def respond(response: ListResponse) -> Response:
        telemetry.count(response)
        return Response(response.body, media_type="application/json")

    @app.post("/v1/recommend", **list_route(RecommendRequest, schemas.RecommendAnswer))
    async def recommend(request: Request) -> Response:
        """A list for each user."""
        return respond(
            await admission.handle(request, RecommendRequest, reloader.snapshot.recommend)
        )

    @app.post("/v1/similar", **list_route(SimilarRequest, schemas.SimilarAnswer))
    async def similar(request: Request) -> Response:
        """Similar items for each item."""
        return respond(await admission.handle(request, SimilarRequest, reloader.snapshot.similar))

    @app.post("/v1/together", **list_route(SimilarRequest, schemas.SimilarAnswer))
    async def together(request: Request) -> Response:
        """What is bought with each item."""
        return respond(await admission.handle(request, SimilarRequest, reloader.snapshot.together))

    @app.post("/v1/trending", **list_route(TrendingRequest, schemas.TrendingAnswer))
    async def trending(request: Request) -> Response:
        """What is chosen now."""
        return respond(await admission.handle(request, TrendingRequest, reloader.snapshot.trending))

    @app.get("/healthz")
    async def health() -> Health:
        """Readiness and the live version. Needs no key."""
        return Health(version=reloader.snapshot.version, stale=reloader.stale)

    @app.get("/metrics", response_class=Response, responses=_METRICS)
    async def metrics(request: Request) -> Response:
        """Metrics for Prometheus."""
        admission.authorize(request)
        return Response(telemetry.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    describe(app, reloader, has_key=key is not None)
    return app
