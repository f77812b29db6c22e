"""Named tensors that stay stacked, since one op on all is much faster than one op on each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from recsys.errors import InputError
from recsys.framework import tf


class Columns(Mapping[str, tf.Tensor]):
    """Reads like a dict of tensors of one shape. They lie along the last axis of `stacked`."""

    def __init__(self, names: Sequence[str], stacked: tf.Tensor) -> None:
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two features or signals are named {min(repeated)!r}. Rename one.")
        self.names = tuple(names)
        self.stacked = stacked
        stacked.set_shape([*stacked.shape[:-1], len(names)])

    @classmethod
    def of(cls, *parts: Mapping[str, tf.Tensor]) -> Self:
        """Join dicts and other `Columns`, in order."""
        blocks = [
            part.stacked if isinstance(part, Columns) else tf.stack(list(part.values()), -1)
            for part in parts
            if part
        ]
        return cls([name for part in parts for name in part], tf.concat(blocks, -1))

    @classmethod
    def numbered(cls, pattern: str, stacked: tf.Tensor) -> Self:
        """Name the columns by their position, as in `item_number_{}`."""
        return cls([pattern.format(n) for n in range(stacked.shape[-1])], stacked)

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Self:
        """Apply a function that leaves the last axis in place."""
        return type(self)(self.names, function(self.stacked))

    def combine(self, sums: Mapping[str, Mapping[str, float]]) -> Self:
        """New columns, each a weighted sum of these."""
        matrix = np.zeros((len(self), len(sums)), np.float32)
        for column, weights in enumerate(sums.values()):
            matrix[[self.names.index(name) for name in weights], column] = list(weights.values())
        # One product is faster than one for each user.
        flat = tf.reshape(self.stacked, [-1, len(self)]) @ matrix
        shape = tf.concat([tf.shape(self.stacked)[:-1], [len(sums)]], 0)
        return type(self)(list(sums), tf.reshape(flat, shape))

    def select(self, *names: str) -> Self:
        places = [self.names.index(name) for name in names]
        return type(self)(names, tf.gather(self.stacked, places, axis=self.stacked.shape.rank - 1))

    def __getitem__(self, name: str) -> tf.Tensor:
        if name not in self.names:
            raise KeyError(name)
        return self.stacked[..., self.names.index(name)]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
