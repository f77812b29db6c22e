"""TensorFlow for serving, which needs no Keras."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from recsys.garbage import collection_paused

KERAS_3_PART = "keras.src.optimizers"
"""TensorFlow imports it if it can. With it come Keras 3, Matplotlib and much of SciPy."""


@contextmanager
def _keras_3_left_out() -> Iterator[None]:
    """Saves a third of the import's time. The program can still import Keras afterwards."""
    if "keras" in sys.modules:
        yield
        return
    sys.modules[KERAS_3_PART] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[KERAS_3_PART]


with collection_paused(), _keras_3_left_out():
    import tensorflow as tf

__all__ = ["tf"]
