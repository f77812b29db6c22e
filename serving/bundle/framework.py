"""TensorFlow for serving, which needs no Keras. It is imported when it is first used."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from recsys.garbage import collection_paused

KERAS_3_PART = "keras.src.optimizers"
"""TensorFlow imports it if it can. With it come Keras 3, Matplotlib and much of SciPy."""


@contextmanager
def _keras_3_left_out() -> Iterator[None]:
    """Saves a third of the import's time. The program can still import Keras afterwards."""
    if "keras" in sys.modules or "tensorflow" in sys.modules:
        yield
        return
    sys.modules[KERAS_3_PART] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[KERAS_3_PART]


def import_tensorflow() -> Any:
    with collection_paused(), _keras_3_left_out():
        import tensorflow
    return tensorflow


class _LazyTensorFlow:
    """Spares `trending`, which runs no model, the seconds of the import."""

    def __getattr__(self, name: str) -> Any:
        # Tools such as doctest look for private names in every object.
        if name.startswith("_") and name != "__internal__":
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(import_tensorflow(), name))


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _LazyTensorFlow()

__all__ = ["import_tensorflow", "tf"]
