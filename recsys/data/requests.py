"""What the model is told about a batch of users or items."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray
from recsys.data.histories import Histories
from recsys.schema import Feature

LIST_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class RawFeatures:
    """Raw feature values, a row for each user or item, in the order of the schema's features."""

    text: NDArray[np.object_]
    """Categories, lists and texts; `""` where missing."""
    numbers: FloatArray
    """NaN where missing."""

    @classmethod
    def of(cls, table: pa.Table, features: Sequence[Feature]) -> Self:
        """Read the features from a table; a column that it lacks counts as missing cells."""
        worded = [feature for feature in features if feature.type != "number"]
        numeric = [feature for feature in features if feature.type == "number"]
        text = np.full((len(table), len(worded)), "", object)
        numbers = np.full((len(table), len(numeric)), np.nan, np.float32)
        for place, feature in enumerate(worded):
            if feature.name in table.column_names:
                text[:, place] = _as_text(table[feature.name])
        for place, feature in enumerate(numeric):
            if feature.name in table.column_names:
                values = table[feature.name].cast(pa.float64()).to_numpy()
                numbers[:, place] = np.clip(values, -3e38, 3e38)
        return cls(text, numbers)

    def take(self, rows: Indices) -> Self:
        return type(self)(self.text[rows], self.numbers[rows])


@dataclass(frozen=True)
class Requests:
    """A batch of requests for lists. Every field has an entry for each request."""

    histories: Histories
    features: RawFeatures
    has_features: BoolArray
    """Whether the user table gave features for the user."""

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, users: Indices) -> Self:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{n: p.take(users) for n, p in parts.items() if p is not None})


def positions_in(known: pa.Array, ids: pa.Array) -> IntArray:
    """Where each id stands in `known`, or -1."""
    return pc.index_in(ids, value_set=known).fill_null(-1).to_numpy().astype(np.int32)


def _as_text(column: pa.ChunkedArray) -> NDArray[np.object_]:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), LIST_SEPARATOR)
    return column.cast(pa.string()).fill_null("").to_numpy()
