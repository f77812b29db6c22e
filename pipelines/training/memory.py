"""Gives freed memory back to the system between the stages of a large run."""

import ctypes
import gc

import pyarrow as pa


def release_memory() -> None:
    """Traced functions hold their tables in cycles, and each allocator keeps what it frees."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
