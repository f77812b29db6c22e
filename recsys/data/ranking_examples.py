"""What the ranker learns from. Needs no TensorFlow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from recsys.data.arrays import (
    BoolArray,
    FloatArray,
    Indices,
    IntArray,
    LongArray,
    offsets_of,
    ranges,
)
from recsys.data.scratch import StoredRuns


@dataclass(frozen=True)
class RankingExamples:
    """The candidates of the requests for which at least one is relevant, a request after another.

    Their features would be most of a run's memory, so they stay on the disk until they are read.
    """

    requests: np.ndarray
    """Each request's place in its holdout."""
    lengths: LongArray
    heads: IntArray
    """The place of each request's objective among the ranker's."""
    centres: FloatArray
    scales: FloatArray
    """Both `[requests, features]`. Without them, float16 could not hold features of any scale."""
    packed: StoredRuns
    """`[candidates, features]` as float16: each feature less its centre, over its scale."""
    scorers: StoredRuns
    """`[candidates, scorers]`: the scores of retrieval and of each baseline."""
    rows: IntArray
    gains: np.ndarray
    """What each candidate should score: `GroundTruth.targets`."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def join(values: list[Any]) -> Any:
            is_stored = isinstance(values[0], StoredRuns)
            return StoredRuns.joined(values) if is_stored else np.concatenate(values)

        return cls(*(join([getattr(p, name) for p in parts]) for name in cls.__match_args__))

    def __len__(self) -> int:
        return len(self.requests)

    @cached_property
    def starts(self) -> LongArray:
        return offsets_of(self.lengths)[:-1]

    def take(self, which: BoolArray | Indices) -> Self:
        kept = ranges(self.starts[which], self.lengths[which])
        each: list[Any] = [getattr(self, name)[which] for name in self.__match_args__[:-2]]
        return type(self)(*each, *(values[kept] for values in (self.rows, self.gains)))

    def sample(self, most: int) -> Self:
        return self.take(np.arange(0, len(self), len(self) // most + 1))

    def batches(self, size: int) -> Iterator[Self]:
        return map(self.take, np.split(np.arange(len(self)), range(size, len(self), size)))

    def feature(self, column: int) -> FloatArray:
        """Each candidate's value, as it was."""
        centres, scales = (v[:, column].repeat(self.lengths) for v in (self.centres, self.scales))
        return self.packed.read()[:, column] * scales + centres

    def padded(self, values: np.ndarray, padding: Any = 0) -> np.ndarray:
        """`[requests, longest]`, from a value for each candidate."""
        filled = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        table = np.full(filled.shape, padding, values.dtype)
        table[filled] = values
        return table
