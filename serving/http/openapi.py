"""The description behind `/docs`, with examples that work on the live model as they stand.

Anybody may read it, so an example never names a real user.
"""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from recsys.serving.bundle.manifest import Manifest
from recsys.serving.http import schemas
from recsys.serving.http.reloader import Reloader

INTRODUCTION = """\
Lists of items from one trained model. To try a route, open it, choose an example and press
**Execute**. If there is a button **Authorize**, give it the server's key first.

| For | Ask |
|---|---|
| A home page or a mail | `/v1/recommend` with a `user_id` |
| A visitor who is not signed in | `/v1/recommend` with their `recent_events` |
| Purchases, say, and not clicks | `/v1/recommend` with an `objective` |
| A device or a time of day | `/v1/recommend` with a user's `context` and `time` |
| A cart | `/v1/recommend` with a `cart` |
| A product's page | `/v1/similar` and `/v1/together` |
| What is chosen now | `/v1/trending` |

Ids are those of the event log. An unknown user gets what is trending, with `personalized: false`.
An unknown item gets an empty list, and is named in `unknown_items`. `columns` adds the title, and
other item columns that this server offers. A refusal gives its cause in `detail`.
"""
ERRORS = {
    401: "The server has a key, and the request does not.",
    403: "The server has no key, and the request comes from another site.",
    408: "The body came too slowly.",
    413: f"The body is over {schemas.MAX_BODY_BYTES:,} bytes.",
    422: "The body is not as described, is past a limit, or names what the server does not offer.",
    503: "The server is overloaded, or cannot write events to its log.",
}
_REFERENCE = "#/components/schemas/{model}"
_VISITOR = "example-visitor"
_TIMES = [
    {"type": "string", "format": "date-time", "pattern": "^(19[1-9]|2[01])"},
    {"type": "number", "minimum": 1e8, "maximum": 7e9},
]

Examples = Callable[[list[str]], dict[str, dict[str, Any]]]
"""Gets the ids of up to two popular items, and gives request bodies by their titles."""

EXAMPLES: dict[type[BaseModel], Examples] = {
    schemas.RecommendRequest: lambda items: {
        "A visitor who has just chosen an item": {
            "users": [{"user_id": _VISITOR, "recent_events": [{"item_id": i} for i in items[:1]]}],
            "k": 5,
        },
        "What completes a cart, with reasons": {
            "users": [{"cart": items}],
            "k": 5,
            "explain": True,
        },
        "By id alone: put in one of your users, since an unknown one gets the fallback list": {
            "users": [{"user_id": _VISITOR}],
            "k": 5,
        },
    },
    schemas.SimilarRequest: lambda items: {"A popular item": {"items": items[:1], "k": 5}},
    schemas.TrendingRequest: lambda items: {"The top five": {"k": 5}},
    schemas.EventsRequest: lambda items: {
        "A click, which the log keeps": {
            "events": [{"user_id": _VISITOR, "item_id": i, "event": "click"} for i in items[:1]]
        }
    },
}
"""Every route's request needs an entry."""
_LIST_REQUESTS = [request for request in EXAMPLES if issubclass(request, schemas.ListRequest)]


def list_route(request: type[BaseModel], response: type[BaseModel]) -> dict[str, Any]:
    """Options of a route. `Admission` reads bodies itself, so FastAPI cannot infer them."""
    content = {"application/json": {"schema": {"$ref": _REFERENCE.format(model=request.__name__)}}}
    return {
        "response_model": response,
        "responses": {
            code: {"model": schemas.Problem, "description": text} for code, text in ERRORS.items()
        },
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def describe(app: FastAPI, reloader: Reloader, *, has_key: bool, has_log: bool) -> None:
    """Add the requests, this server's named rules and its key to what FastAPI has found."""
    spec = app.openapi()
    operations = [each for methods in spec["paths"].values() for each in methods.values()]
    _, found = models_json_schema([(r, "validation") for r in EXAMPLES], ref_template=_REFERENCE)
    rules = reloader.rules
    for request in _LIST_REQUESTS:
        properties = found["$defs"][request.__name__]["properties"]
        for key, names in {
            "filter": rules.filters,
            "boost": rules.boosts,
            "reserve": rules.reserves,
        }.items():
            if key in properties:
                name = {"type": "string", "enum": list(names)}
                given = [name, {"type": "array", "items": name, "maxItems": schemas.MAX_NAMES}]
                properties[key]["anyOf"] = [*(given if names else []), {"type": "null"}]
        known = sorted({name for each in rules.each() for name in each.params})
        _set_keys(properties["params"], known)
    spec["components"]["schemas"] |= found["$defs"]
    if has_key:
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for operation in operations:
            if "401" in operation["responses"]:
                operation["security"] = [{"key": []}]
    by_reference = {_REFERENCE.format(model=r.__name__): make for r, make in EXAMPLES.items()}

    def with_current_examples() -> dict[str, Any]:
        responder = reloader.responder
        for request in _LIST_REQUESTS:
            properties = found["$defs"][request.__name__]["properties"]
            _name_columns(properties, responder.columns.names, [*rules.plain.max_per])
        manifest = responder.bundle.manifest
        _name_what_the_model_takes(found["$defs"], manifest, has_log=has_log)
        items, title = responder.popular_items(2), manifest.data.title
        titled = {"columns": [title]} if title in responder.columns.names else {}
        for path, methods in spec["paths"].items():
            if "requestBody" in (operation := methods.get("post", {})):
                body = operation["requestBody"]["content"]["application/json"]
                examples = by_reference[body["schema"]["$ref"]](items)
                if path == "/v1/recommend":
                    examples |= _examples_of(manifest, items)
                body["examples"] = {
                    name: {"value": each if "events" in each else each | titled}
                    for name, each in examples.items()
                }
        return spec

    app.openapi = with_current_examples  # type: ignore[method-assign]


def _examples_of(manifest: Manifest, items: list[str]) -> dict[str, dict[str, Any]]:
    """For each objective but the run's own."""
    visitor = {"user_id": _VISITOR, "recent_events": [{"item_id": item} for item in items[:1]]}
    return {
        f"For the objective {each.name}": {"users": [visitor], "k": 5, "objective": each.name}
        for each in manifest.serving.tasks.objectives[1:]
    }


def _name_what_the_model_takes(
    models: dict[str, Any], manifest: Manifest, *, has_log: bool
) -> None:
    """Names only: the values of a context or a feature are the log's own."""
    user, data, null = models["User"]["properties"], manifest.data, {"type": "null"}
    names = [each.name for each in manifest.serving.tasks.objectives]
    objective = [{"type": "string", "enum": names}] if names else []
    models["RecommendRequest"]["properties"]["objective"]["anyOf"] = [*objective, null]
    user["time"]["anyOf"] = [*(_TIMES if data.timed else []), null]
    for each in () if has_log else (user, models["Event"]["properties"]):
        _set_keys(each["context"]["anyOf"][0], [column.name for column in data.context])
    features = user["features"]["anyOf"][0]
    _set_keys(features, [feature.name for feature in data.user_features])
    features["properties"] = {
        feature.name: {"type": ["number", "null"]}
        if feature.length is None
        else {"type": ["array", "null"], "items": {"type": "number"}}
        | dict.fromkeys(("minItems", "maxItems"), feature.length)
        for feature in data.user_features
        if feature.is_numeric
    }


def _name_columns(properties: dict[str, Any], public: list[str], limited: list[str]) -> None:
    """`limited` are the columns of the server's own `--max-per`, whose limits can be lowered."""
    _set_keys(properties["max_per"], list(dict.fromkeys([*public, *limited])))
    properties["columns"]["items"] = {"enum": public} if public else {"type": "string"}
    properties["columns"]["maxItems"] = schemas.MAX_NAMES if public else 0


def _set_keys(mapping: dict[str, Any], keys: list[str]) -> None:
    mapping["propertyNames"] = {"enum": keys} if keys else {"type": "string"}
    mapping["maxProperties"] = schemas.MAX_NAMES if keys else 0
