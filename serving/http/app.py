"""The routes, and their OpenAPI description."""

from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from recsys.serving.http import schemas
from recsys.serving.http.admission import Door
from recsys.serving.http.metrics import Measuring, Metrics
from recsys.serving.http.reloader import Live
from recsys.serving.http.schemas import Health, RecommendRequest, SimilarRequest
from recsys.serving.http.snapshot import Answer

_SCHEMAS = "#/components/schemas/{model}"
_REFUSALS = {
    401: "The server has a key, and the request does not.",
    408: "The body came too slowly.",
    413: f"The body is over {schemas.MAX_BODY_BYTES:,} bytes.",
    422: "The body is not as described, is past a limit, or names an unknown filter.",
    503: "The server is overloaded.",
}
_METRICS: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/plain": {"schema": {"type": "string"}}}},
    401: {"model": schemas.Problem, "description": _REFUSALS[401]},
}


def create_app(live: Live, key: str | None, max_pending: int) -> FastAPI:
    app = FastAPIOffline(
        title="recsys",
        version=metadata.version("recsys-tfrs"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    filters = [name for name in live.filters if name is not None]
    door, figures = Door(key, max_pending, filters), Metrics(live)
    figures.pending.set_function(lambda: door.pending)
    app.add_middleware(Measuring, metrics=figures)

    def sent(answer: Answer) -> Response:
        figures.count(answer)
        return Response(answer.body, media_type="application/json")

    @app.post("/v1/recommend", **_described(RecommendRequest, schemas.RecommendAnswer))
    async def recommend(request: Request) -> Response:
        """A list for each user."""
        return sent(await door.answer(request, RecommendRequest, live.edition.recommend))

    @app.post("/v1/similar", **_described(SimilarRequest, schemas.SimilarAnswer))
    async def similar(request: Request) -> Response:
        """Related items for each item."""
        return sent(await door.answer(request, SimilarRequest, live.edition.similar))

    @app.get("/healthz")
    async def health() -> Health:
        """Readiness and the live version. Needs no key."""
        return Health(version=live.edition.version, stale=live.stale)

    @app.get("/metrics", response_class=Response, responses=_METRICS)
    async def metrics(request: Request) -> Response:
        """Metrics for Prometheus."""
        door.authorize(request)
        return Response(figures.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    _complete(app.openapi(), filters, has_key=key is not None)
    return app


def _described(request: type[BaseModel], answer: type[BaseModel]) -> dict[str, Any]:
    """The door reads bodies itself, after checking their size, so FastAPI cannot infer this."""
    content = {"application/json": {"schema": {"$ref": _SCHEMAS.format(model=request.__name__)}}}
    return {
        "response_model": answer,
        "responses": {
            code: {"model": schemas.Problem, "description": text}
            for code, text in _REFUSALS.items()
        },
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _complete(spec: dict[str, Any], filters: list[str], *, has_key: bool) -> None:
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
