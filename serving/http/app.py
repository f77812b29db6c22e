"""The routes, and their OpenAPI description."""

from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from recsys.serving.http import schemas
from recsys.serving.http.admission import Admission
from recsys.serving.http.metrics import Metrics, MetricsMiddleware
from recsys.serving.http.reloader import Reloader
from recsys.serving.http.schemas import Health, RecommendRequest, SimilarRequest
from recsys.serving.http.snapshot import ListResponse

_SCHEMAS = "#/components/schemas/{model}"
_ERRORS = {
    401: "The server has a key, and the request does not.",
    408: "The body came too slowly.",
    413: f"The body is over {schemas.MAX_BODY_BYTES:,} bytes.",
    422: "The body is not as described, is past a limit, or names an unknown filter.",
    503: "The server is overloaded.",
}
_METRICS: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/plain": {"schema": {"type": "string"}}}},
    401: {"model": schemas.Problem, "description": _ERRORS[401]},
}


def create_app(reloader: Reloader, key: str | None, max_pending: int) -> FastAPI:
    app = FastAPIOffline(
        title="recsys",
        version=metadata.version("recsys-tfrs"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    filters = [name for name in reloader.filters if name is not None]
    admission, telemetry = Admission(key, max_pending, filters), Metrics(reloader)
    telemetry.pending.set_function(lambda: admission.pending)
    app.add_middleware(MetricsMiddleware, metrics=telemetry)

    def respond(response: ListResponse) -> Response:
        telemetry.count(response)
        return Response(response.body, media_type="application/json")

    @app.post("/v1/recommend", **_openapi_of(RecommendRequest, schemas.RecommendAnswer))
    async def recommend(request: Request) -> Response:
        """A list for each user."""
        return respond(
            await admission.handle(request, RecommendRequest, reloader.snapshot.recommend)
        )

    @app.post("/v1/similar", **_openapi_of(SimilarRequest, schemas.SimilarAnswer))
    async def similar(request: Request) -> Response:
        """Related items for each item."""
        return respond(await admission.handle(request, SimilarRequest, reloader.snapshot.similar))

    @app.get("/healthz")
    async def health() -> Health:
        """Readiness and the live version. Needs no key."""
        return Health(version=reloader.snapshot.version, stale=reloader.stale)

    @app.get("/metrics", response_class=Response, responses=_METRICS)
    async def metrics(request: Request) -> Response:
        """Metrics for Prometheus."""
        admission.authorize(request)
        return Response(telemetry.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    _complete_openapi(app.openapi(), filters, has_key=key is not None)
    return app


def _openapi_of(request: type[BaseModel], response: type[BaseModel]) -> dict[str, Any]:
    """`Admission` reads bodies itself, after checking their size, so FastAPI cannot infer this."""
    content = {"application/json": {"schema": {"$ref": _SCHEMAS.format(model=request.__name__)}}}
    return {
        "response_model": response,
        "responses": {
            code: {"model": schemas.Problem, "description": text} for code, text in _ERRORS.items()
        },
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _complete_openapi(spec: dict[str, Any], filters: list[str], *, has_key: bool) -> None:
    """Add the requests, this server's filters and its key to the description that FastAPI keeps."""
    requests = RecommendRequest, SimilarRequest
    _, found = models_json_schema([(r, "validation") for r in requests], ref_template=_SCHEMAS)
    for request in requests:
        found["$defs"][request.__name__]["properties"]["filter"]["enum"] = [*filters, None]
    spec["components"]["schemas"] |= found["$defs"]
    if has_key:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for methods in spec["paths"].values():
            for operation in methods.values():
                if "401" in operation["responses"]:
                    operation["security"] = [{"key": []}]
