"""What the ranker learns from. Needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class RankingExamples:
    """The candidates of the requests for which at least one is relevant.

    They are most of a run's memory, so they lie in flat arrays, a request after another.
    """

    requests: np.ndarray
    """Each request's place in its holdout."""
    lengths: LongArray
    heads: IntArray
    """The place of each request's objective among the ranker's."""
    centres: FloatArray
    scales: FloatArray
    """Both `[requests, features]`. Without them, float16 could not hold features of any scale."""
    rows: IntArray
    packed: np.ndarray
    """`[candidates, features]` as float16: each feature less its centre, over its scale."""
    scorers: np.ndarray
    """`[candidates, scorers]`: the scores of retrieval and of each baseline."""
    gains: np.ndarray
    """What each candidate should score: `GroundTruth.targets`."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            *(np.concatenate([getattr(p, name) for p in parts]) for name in cls.__match_args__)
        )

    @staticmethod
    def picked(parts: Sequence["Lists"], places: Indices) -> "RankingExamples":
        """Those at these places of the joined `parts`, without the memory that joining takes."""
        edges = offsets_of(np.array([len(part) for part in parts]))
        owners = np.searchsorted(edges, places, "right") - 1
        return RankingExamples.joined(
            [parts[n].take(places[owners == n] - edges[n]) for n in np.unique(owners)]
        )

    def __len__(self) -> int:
        return len(self.requests)

    @cached_property
    def starts(self) -> LongArray:
        return offsets_of(self.lengths)[:-1]

    def take(self, which: BoolArray | Indices) -> Self:
        kept = ranges(self.starts[which], self.lengths[which])
        flat = (values[kept] for values in (self.rows, self.packed, self.scorers, self.gains))
        each: list[Any] = [self.requests, self.lengths, self.heads, self.centres, self.scales]
        return type(self)(*(values[which] for values in each), *flat)

    def without_features(self) -> Self:
        """All that a loss needs, in a twentieth of the memory."""
        return replace(self, packed=self.packed[:, :0], scorers=self.scorers[:, :0])

    def feature(self, column: int) -> FloatArray:
        """Each candidate's value, as it was."""
        centres, scales = (v[:, column].repeat(self.lengths) for v in (self.centres, self.scales))
        return self.packed[:, column] * scales + centres

    def padded(self, values: np.ndarray, padding: Any = 0) -> np.ndarray:
        """`[requests, longest]`, from a value for each candidate."""
        filled = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        table = np.full(filled.shape, padding, values.dtype)
        table[filled] = values
        return table


@dataclass(frozen=True)
class Subset:
    """Some of the examples, to pick batches from. A copy would double a run's memory."""

    examples: RankingExamples
    places: Indices

    def __len__(self) -> int:
        return len(self.places)

    def take(self, which: Indices) -> RankingExamples:
        return self.examples.take(self.places[which])


Lists = RankingExamples | Subset
