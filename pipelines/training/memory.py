"""Gives freed memory back to the system between the stages of a run."""

import ctypes
import gc

import pyarrow as pa

LARGE_FROM = 2_000_000
"""Events from which collecting cycles is worth its time."""


def release_memory(events: int) -> None:
    """Traced functions hold their tables in cycles, and each allocator keeps what it frees."""
    if events > LARGE_FROM:
        gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
