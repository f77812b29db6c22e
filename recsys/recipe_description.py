"""Describes a recipe's own parts, so that a later command can tell another recipe from it.

A run stores the description and never the code. Comments, formatting and the names of variables do
not count, and neither do the sizes that the data gives.
"""

import dis
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from recsys.config import Config
from recsys.data.tasks import ANY
from recsys.framework import tf, tf_keras
from recsys.models import DataSpec, RankerSpec, RankingModel, TwoTowerModel
from recsys.recipe import Recipe, is_own, made, name_of

LIBRARIES = ("recsys", "tf_keras", "tensorflow", "tensorflow_recommenders", "numpy", "scipy")
"""Their code is known by its name, so that upgrading it strands no run."""
DEEPEST = 3
"""How far objects within objects are followed, as from a layer to its task's loss."""

Entries = Iterator[tuple[str, str]]


def describe(recipe: Recipe, config: Config) -> dict[str, str]:
    """Empty for the default recipe."""
    found: dict[str, str] = {}
    if is_own(recipe.retrieval):
        # Any sizes will do, as long as they are the same each time.
        spec = DataSpec(2, 2, 2, 2, 1, 0, 0, True, config.retrieval.dim or 2, config)
        model = made(recipe.retrieval, spec, TwoTowerModel)
        found |= _model("retrieval", model, ("query_tower", "item_tower", "task"))
    if is_own(recipe.ranker):
        columns = RankerSpec(("retrieval",), {ANY: "retrieval"}, tf_keras.regularizers.L2(), config)
        ranker = made(recipe.ranker, columns, RankingModel)
        found |= _model("ranker", ranker, ("network", "task", "rating_task"))
    return found | _sources_and_features(recipe)


@lru_cache(maxsize=8)
def _sources_and_features(recipe: Recipe) -> dict[str, str]:
    """As they were before their first use, since `fit` may leave attributes behind."""
    return {
        key: value
        for field in ("sources", "cart_sources", "features")
        for part in filter(is_own, getattr(recipe, field))
        for key, value in _entries(f"{field}.{name_of(part)}", part, DEEPEST)
    }


def _model(name: str, model: Any, parts: tuple[str, ...]) -> Entries:
    yield name, "a model of your own"
    yield f"{name}.code", _code_of(type(model))
    for part in parts:
        yield from _entries(f"{name}.{part}", getattr(model, part), DEEPEST)
    if model.optimizer is not None:
        yield f"{name}.optimizer", type(model.optimizer).__name__
        for key, value in model.optimizer.get_config().items():
            yield f"{name}.optimizer.{key}", str(value)


def _entries(path: str, value: Any, depth: int) -> Entries:
    if isinstance(value, partial):
        value = value.func, *value.args, *value.keywords.values()
    if _is_plain(value):
        # Keras numbers its layers by what else the process has built.
        yield path, re.sub(r"_\d+'", "'", repr(value))
    elif isinstance(value, FunctionType):
        yield path, "a function" if _is_users(value) else value.__name__
        yield f"{path}.code", _code_of(value)
    elif isinstance(value, list | tuple) and depth:
        for place, each in enumerate(value):
            yield from _entries(f"{path}.{place}", each, depth)
    elif hasattr(value, "__dict__") and depth and not isinstance(value, tf.Variable | tf.Tensor):
        yield path, type(value).__name__
        yield f"{path}.code", _code_of(type(value))
        is_layer = isinstance(value, tf_keras.layers.Layer)
        attributes = {k: v for k, v in vars(value).items() if k not in _keras_attributes()}
        if isinstance(value, tf_keras.Sequential | tf_keras.Model) and not _is_users(type(value)):
            attributes = {"layers": value.layers}
        for key, each in attributes.items():
            yield from _entries(f"{path}.{key.lstrip('_')}", each, depth - (not is_layer))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _is_users(code: Any) -> bool:
    return (code.__module__ or "").partition(".")[0] not in (*LIBRARIES, "builtins", "abc")


@cache
def _keras_attributes() -> set[str]:
    """The bookkeeping that every layer has."""
    return {*vars(tf_keras.layers.Layer()), *vars(tf_keras.Model()), "_auto_get_config"}


def _code_of(owner: type | FunctionType) -> str:
    """A hash of what the user's own function or methods do."""
    functions: list[Any] = [owner]
    if isinstance(owner, type):
        functions = [f for kind in owner.__mro__ if _is_users(kind) for f in vars(kind).values()]
    seen: set[CodeType] = set()
    steps = [step for f in functions for step in _steps(f, seen) if not callable(step)]
    return hashlib.sha256(repr(steps).encode()).hexdigest()[:12]


def _steps(value: Any, seen: set[CodeType]) -> Iterator[Any]:
    """The constants, attributes and operators of a function, and of those of yours that it uses."""
    value = getattr(value, "__wrapped__", value)
    if not isinstance(value, FunctionType) or not _is_users(value) or value.__code__ in seen:
        return
    if value.__name__.startswith("__") and value.__name__ != "__call__":
        return  # What a constructor does shows in the attributes.
    seen.add(value.__code__)
    names = dict(value.__globals__)
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):
            names[name] = cell.cell_contents
    codes = [value.__code__]
    for step in (step for code in codes for step in dis.get_instructions(code)):
        if isinstance(step.argval, CodeType):
            codes.append(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            used = names.get(step.argval)
            yield from [used] if _is_plain(used) else _steps(used, seen)
        elif step.opname in (
            "LOAD_ATTR",
            "LOAD_METHOD",
            "LOAD_CONST",
            "RETURN_CONST",
            "COMPARE_OP",
        ):
            yield from [step.argval] if _is_plain(step.argval) else []
        elif step.opname in ("BINARY_OP", "UNARY_NEGATIVE"):
            yield step.argrepr
