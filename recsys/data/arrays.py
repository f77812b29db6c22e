"""Names for NumPy arrays, and operations on sorted ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int32]
LongArray = NDArray[np.int64]
FloatArray = NDArray[np.float32]
BoolArray = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]


def offsets_of(lengths: Indices) -> LongArray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Indices, lengths: Indices) -> LongArray:
    """
    >>> ranges(np.array([7, 2]), np.array([2, 3]))
    array([7, 8, 2, 3, 4])
    """
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def pair_keys(users: Indices, items: Indices) -> LongArray:
    """One sortable number for a user and an item."""
    return (users.astype(np.int64) << 32) + items


def scrambled(keys: LongArray) -> LongArray:
    """A hash of 32 bits, by which to shuffle. Its factors are those of SplitMix64."""
    mixed = keys.astype(np.uint64)
    for prime in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(prime)
        mixed ^= mixed >> np.uint64(29)
    return (mixed >> np.uint64(32)).astype(np.int64)


def run_starts(values: NDArray[Any]) -> BoolArray:
    """Whether each value differs from the one before it."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def find(sorted_keys: Indices, keys: Indices) -> tuple[Indices, BoolArray]:
    """Where each key is, and whether it is there at all."""
    if not len(sorted_keys):
        return np.zeros(keys.shape, np.int64), np.zeros(keys.shape, bool)
    places = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return places, sorted_keys[places] == keys
