"""What the ranker learns from. Needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, Indices, IntArray


@dataclass(frozen=True)
class RankingExamples:
    """The candidates of the requests for which at least one is relevant."""

    users: np.ndarray
    """Each request's place in its holdout."""
    rows: IntArray
    features: np.ndarray
    """`[users, candidates, features]`, as float16 to halve the memory."""
    scorers: np.ndarray
    """`[users, candidates, scorers]`: the scores of retrieval and of each baseline."""
    gains: np.ndarray
    """Each candidate's gain over its user's ideal DCG, so that users count as they do in NDCG."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        width = max(part.rows.shape[1] for part in parts)
        columns = {"users": np.concatenate([part.users for part in parts])}
        for name in ("rows", "features", "scorers", "gains"):
            first = getattr(parts[0], name)
            shape = (len(columns["users"]), width, *first.shape[2:])
            columns[name], start = np.full(shape, -(name == "rows"), first.dtype), 0
            for part in parts:
                columns[name][start : start + len(part), : part.rows.shape[1]] = getattr(part, name)
                start += len(part)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, which: BoolArray | Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))
