"""Recognising Keras's and TensorFlow's classes without importing them."""

import functools
import sys

_FRAMEWORKS = {"keras", "tf_keras", "tensorflow"}


def is_a(thing: object, *class_names: str) -> bool:
    """Like `isinstance`, for the framework classes of these names in either Keras."""
    cls: type = type(thing)
    return not _ancestors(cls).isdisjoint(class_names)


def is_keras_3(model: object) -> bool:
    return is_a(model, "KerasSaveable")


def backend_of(model: object) -> str:
    """`tensorflow`, `jax` or `torch`. Only Keras 3 has a choice."""
    return sys.modules["keras"].backend.backend() if is_keras_3(model) else "tensorflow"


@functools.lru_cache(maxsize=1024)
def _ancestors(cls: type) -> frozenset[str]:
    return frozenset(c.__name__ for c in cls.__mro__ if c.__module__.split(".")[0] in _FRAMEWORKS)
