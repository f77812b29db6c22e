"""Keeps Python's garbage collector from searching objects that are made to last."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For importing TensorFlow, and for tracing, saving or loading a graph.

    These make objects by the million and next to no garbage, and the collector would spend a fifth
    of their time on going through them again and again.
    """
    if not gc.isenabled():
        yield
        return
    gc.collect(1)
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation unsearched, unless the program froze its own.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.enable()
