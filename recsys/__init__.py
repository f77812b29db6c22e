"""From an event log to recommendations.

    run = recsys.train("events.csv", out="runs/a")
    lists = recsys.load(run).recommend(["u1", "u2"], k=10)

Importing this package loads nothing heavy and changes nothing in your program.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recsys.config import Config
    from recsys.errors import InputError, RecsysError
    from recsys.pipelines.api import compare, evaluate, forget, inspect, load, train, update
    from recsys.pipelines.run import Run
    from recsys.serving.recommender import Recommender

__all__ = [
    "Config",
    "InputError",
    "Recommender",
    "RecsysError",
    "Run",
    "compare",
    "evaluate",
    "forget",
    "inspect",
    "load",
    "train",
    "update",
]

_HOMES = {
    "Config": "config",
    "InputError": "errors",
    "Recommender": "serving.recommender",
    "RecsysError": "errors",
    "Run": "pipelines.run",
    "compare": "pipelines.api",
    "evaluate": "pipelines.api",
    "forget": "pipelines.api",
    "inspect": "pipelines.api",
    "load": "pipelines.api",
    "train": "pipelines.api",
    "update": "pipelines.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recsys' has no attribute {name!r}")
    return getattr(import_module(f"recsys.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
