"""When Python searches for garbage, and when the system gets freed memory back."""

import ctypes
import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

LARGE_FROM = 2_000_000
"""Events from which collecting cycles after each stage of a run is worth its time."""


@contextmanager
def collection_paused() -> Iterator[None]:
    """For importing TensorFlow, and for tracing, saving or loading a graph.

    These make objects by the million and next to no garbage, and the collector would spend a fifth
    of their time on going through them again and again. It loses count of them and may
    never search them by itself, so whatever drops a model must be followed by `release_memory`.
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


def release_memory(events: float = math.inf) -> None:
    """TensorFlow's objects hold their tables in cycles, which only the collector frees."""
    if events > LARGE_FROM:
        gc.collect()
    trim_allocators()


def trim_allocators() -> None:
    """Give freed memory back to the system, which Arrow's allocator and malloc would keep."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
