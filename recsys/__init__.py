"""From an event log to recommendations.

    run = recsys.train("events.csv", out="runs/a")
    lists = recsys.load(run).recommend(["u1", "u2"], k=10)

Importing this package loads nothing heavy.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recsys.config import Config
    from recsys.data.synthetic import generate_shop
    from recsys.errors import InputError, RecsysError
    from recsys.pipelines.api import (
        compare,
        evaluate,
        experiment,
        explore,
        export_model,
        forget,
        inspect,
        load,
        prepare,
        train,
        tune,
        update,
    )
    from recsys.pipelines.run import Run
    from recsys.recipe import Recipe
    from recsys.serving.recommender import Recommender

__all__ = [
    "Config",
    "InputError",
    "Recipe",
    "Recommender",
    "RecsysError",
    "Run",
    "compare",
    "evaluate",
    "experiment",
    "explore",
    "export_model",
    "forget",
    "generate_shop",
    "inspect",
    "load",
    "prepare",
    "train",
    "tune",
    "update",
]

_HOMES = {
    "Config": "config",
    "InputError": "errors",
    "Recipe": "recipe",
    "Recommender": "serving.recommender",
    "RecsysError": "errors",
    "Run": "pipelines.run",
    "compare": "pipelines.api",
    "evaluate": "pipelines.api",
    "experiment": "pipelines.api",
    "explore": "pipelines.api",
    "export_model": "pipelines.api",
    "forget": "pipelines.api",
    "generate_shop": "data.synthetic",
    "inspect": "pipelines.api",
    "load": "pipelines.api",
    "prepare": "pipelines.api",
    "train": "pipelines.api",
    "tune": "pipelines.api",
    "update": "pipelines.api",
}
_PACKAGES = ("callbacks", "features", "models", "sources")


class _Keras2ForRecommenders:
    """Selects Keras 2 once a program imports TensorFlow Recommenders, which fails without it.

    Selecting it at once would change `tf.keras` for those who use only the callbacks.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "tensorflow_recommenders":
            os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")


sys.meta_path.insert(0, _Keras2ForRecommenders)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"recsys.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'recsys' has no attribute {name!r}")
    return getattr(import_module(f"recsys.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
