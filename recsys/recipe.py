"""The models, sources and features of a run."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from recsys.errors import InputError, RecsysError
from recsys.features import DEFAULT_FEATURES, item_novelty, item_popularity, tower_similarity
from recsys.features.base import FeatureFunction
from recsys.framework import tf, tf_keras
from recsys.models import (
    DataSpec,
    RankerSpec,
    RankingModel,
    TwoTowerModel,
    default_ranker,
    default_retrieval,
)
from recsys.sources import DEFAULT_CART_SOURCES, DEFAULT_SOURCES, CandidateSource

MOST_SOURCES = 22
"""Each is a bit of an int32, and the objectives add up to nine."""
NEEDED = {
    "sources": ("retrieval", "trending", "popular", "covisitation", "transitions", "repeats"),
    "cart_sources": ("retrieval", "trending", "popular", "covisitation", "shared_baskets"),
    "features": tuple(f.__name__ for f in (tower_similarity, item_popularity, item_novelty)),
}
"""The baselines are made of these, and without baselines there is no verdict."""
BASELINE_BUDGET = 10
"""Such a source must propose the whole list of its baseline, or the verdict would be unfair."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a run is made of. Give the same one to `train` and to `update`.

    Args:
        retrieval: Makes a new `TwoTowerModel` each time that it is called.
        ranker: Makes a new `RankingModel`. Compile either model to choose its optimiser.
        sources: Propose the candidates of the main list.
        features: Describe a candidate to the ranker, beside the signals of the sources.
        cart_sources: Propose the candidates for carts and for `together`.
    """

    retrieval: Callable[[DataSpec], TwoTowerModel] = default_retrieval
    ranker: Callable[[RankerSpec], RankingModel] = default_ranker
    sources: Sequence[CandidateSource] = DEFAULT_SOURCES
    features: Sequence[FeatureFunction] = DEFAULT_FEATURES
    cart_sources: Sequence[CandidateSource] = DEFAULT_CART_SOURCES

    def __post_init__(self) -> None:
        for field, model in (("retrieval", "TwoTowerModel"), ("ranker", "RankingModel")):
            if not callable(make := getattr(self, field)) or isinstance(make, tf.Module):
                raise InputError(
                    f"Recipe.{field} must be a function that makes a new {model} from the sizes "
                    f"that it is given, not a {type(make).__name__}."
                )
        for field, needed in NEEDED.items():
            _check_parts(field, getattr(self, field), needed)
        by_name = {source.name: source for source in self.sources}
        for source in self.cart_sources:
            if type(by_name.get(source.name, source)) is not type(source):
                raise InputError(f"Two different sources are named {source.name!r}. Rename one.")

    def with_history_encoder(self, encoder: Callable[[], Any]) -> Self:
        """The default towers, with the layer that `encoder` makes reading the history."""
        if self.retrieval is not default_retrieval:
            raise InputError("Give history_encoder or a recipe with its own retrieval, not both.")

        def layer() -> Any:
            made = encoder() if callable(encoder) and not isinstance(encoder, tf.Module) else None
            if not isinstance(made, tf_keras.layers.Layer):
                raise InputError(
                    "history_encoder must be a function without arguments that makes a new "
                    "tf_keras layer, such as `lambda: tf_keras.layers.GRU(64)`. Keras 3 layers do "
                    "not work here."
                )
            return made

        def history_encoder(data: DataSpec) -> TwoTowerModel:
            return default_retrieval(data, layer)

        return replace(self, retrieval=history_encoder)


def is_own(part: object) -> bool:
    """Whether a part of a recipe is not one of the default recipe's."""
    defaults = (*DEFAULT_SOURCES, *DEFAULT_CART_SOURCES, *DEFAULT_FEATURES)
    return part not in (default_retrieval, default_ranker, *defaults)


def name_of(part: object) -> str:
    return getattr(part, "name", None) or getattr(part, "__name__", type(part).__name__)


@contextmanager
def blamed(part: object, role: str) -> Iterator[None]:
    """A fault in a part of the user's own becomes an error that names it, as `role`."""
    try:
        yield
    except (RecsysError, OSError, MemoryError, tf.errors.ResourceExhaustedError):
        raise
    except Exception as error:
        if not is_own(part):
            raise
        raise InputError(
            f"The {role} {name_of(part)!r} cannot be used: {_cause(error)}."
        ) from error


def made(make: Callable[[Any], Any], spec: DataSpec | RankerSpec, kind: type) -> Any:
    """A new model, which starts alike each time."""
    if is_own(make):
        tf_keras.utils.set_random_seed(spec.config.seed)
    with blamed(make, "recipe's function"):
        if not isinstance(model := make(spec), kind):
            raise TypeError(f"it returned a {type(model).__name__}, not a {kind.__name__}")
    return model


def load_recipe(address: str) -> Recipe:
    """`MODULE:NAME`, where the module is importable from the current folder, or a `.py` file."""
    module, _, name = address.rpartition(":")
    if not module or not name:
        raise InputError(f"--recipe {address} is not MODULE:NAME, as in my_models:recipe.")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = str(Path(module).resolve().parent), Path(module).stem
    sys.path.insert(0, folder)
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"--recipe {address}: there is no module {error.name!r} in {folder} or installed."
        ) from None
    if not isinstance(recipe := getattr(found, name, None), Recipe):
        recipes = [key for key, value in vars(found).items() if isinstance(value, Recipe)]
        remedy = f"Did you mean {recipes[0]!r}?" if recipes else f"Add {name} = recsys.Recipe(...)."
        raise InputError(f"--recipe {address}: {module} has no Recipe named {name!r}. {remedy}")
    return recipe


def _check_parts(field: str, parts: Sequence[Any], needed: Sequence[str]) -> None:
    are_sources, remedy = field != "features", f"Write {field}=[*DEFAULT_{field.upper()}, ...]."
    if not isinstance(parts, list | tuple):
        raise InputError(f"Recipe.{field} must be a list. {remedy}")
    for part in parts:
        fits = isinstance(part, CandidateSource) if are_sources else callable(part)
        if not fits or isinstance(part, type):
            kind = "an instance of a source" if are_sources else "a function or a FittedFeature"
            raise InputError(f"Recipe.{field} holds {part!r}, which is not {kind}.")
    names = [name_of(part) for part in parts]
    if missing := [name for name in needed if name not in names]:
        raise InputError(f"Recipe.{field} lacks {missing[0]!r}, which a baseline needs. {remedy}")
    if are_sources and (repeated := [name for name in names if names.count(name) > 1]):
        raise InputError(f"Recipe.{field} has two sources named {repeated[0]!r}. Rename one.")
    for source in parts if are_sources else ():
        if source.budget < (least := BASELINE_BUDGET if source.name in needed else 1):
            raise InputError(f"The source {source.name!r} needs a budget of {least} or more.")
    if are_sources and len(parts) > MOST_SOURCES:
        raise InputError(
            f"Recipe.{field} has {len(parts)} sources, and {MOST_SOURCES} is the most."
        )


def _cause(error: Exception) -> str:
    """Keras puts the path through the layers first, and the arguments of each last."""
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    lines = [line.strip() for line in text.split("Call arguments")[0].splitlines() if line.strip()]
    cause = lines[-1].rstrip(".") if lines else ""
    if not cause.count(" "):  # As a `KeyError`, which has only the key.
        cause = f"{type(error).__name__} {cause!r}"
    layer = text.partition("when calling layer ")[2].split(" ")[0].strip()
    return f"{cause} (in its layer {layer})" if layer else cause
