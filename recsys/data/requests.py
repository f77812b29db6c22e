"""What the model is told about a batch of users or items."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.arrays import (
    BoolArray,
    FloatArray,
    Indices,
    IntArray,
    LongArray,
    offsets_of,
    pair_keys,
    ranges,
)
from recsys.data.histories import Histories
from recsys.schema import Feature

LIST_SEPARATOR = "\x1f"
"""ASCII's unit separator, which no value holds."""
USER_EMBEDDING = "recsys:embedding"
"""The feature that holds a user's rows of the query tower's embeddings."""


@dataclass(frozen=True)
class RawFeatures:
    """Raw feature values, a row for each user or item, in the order of the schema's features."""

    text: NDArray[np.object_]
    """Categories, lists and texts; `""` where missing."""
    numbers: FloatArray
    """Numbers, and after them the components of each vector; NaN where missing."""

    @classmethod
    def of(cls, table: pa.Table, features: Sequence[Feature]) -> Self:
        """Read the features from a table; a column that it lacks counts as missing cells."""
        worded = [feature for feature in features if not feature.is_numeric]
        spans = number_columns(features)
        width = sum(span.stop - span.start for span in spans.values())
        text = np.full((len(table), len(worded)), "", object)
        numbers = np.full((len(table), width), np.nan, np.float32)
        for place, feature in enumerate(worded):
            if feature.name in table.column_names:
                text[:, place] = _as_text(table[feature.name])
        for feature, span in spans.items():
            if feature.name in table.column_names:
                column = table[feature.name]
                filled = column.is_valid().to_numpy()
                numbers[filled, span] = _as_numbers(column.drop_null(), feature)
        return cls(text, numbers)

    def take(self, rows: Indices) -> Self:
        return type(self)(self.text[rows], self.numbers[rows])

    def blank(self) -> Self:
        return type(self)(np.full_like(self.text, ""), np.full_like(self.numbers, np.nan))


@dataclass(frozen=True)
class ItemLists:
    """Distinct item rows for each request, such as its cart."""

    offsets: LongArray
    rows: IntArray
    given: BoolArray
    """Whether the request has such a list at all, even an empty one."""

    @classmethod
    def of(cls, requests: Indices, rows: IntArray, given: BoolArray) -> Self:
        """From pairs in any order. Rows are sorted, and those below 0 are left out."""
        keys = np.unique(pair_keys(requests, rows)[rows >= 0])
        lengths = np.bincount(keys >> 32, minlength=len(given))
        return cls(offsets_of(lengths), keys.astype(np.int32), given)

    @property
    def lengths(self) -> LongArray:
        return np.diff(self.offsets)

    def keys(self) -> LongArray:
        return pair_keys(np.repeat(np.arange(len(self.given)), self.lengths), self.rows)

    def take(self, requests: Indices) -> Self:
        lengths = self.lengths[requests]
        rows = self.rows[ranges(self.offsets[requests], lengths)]
        return type(self)(offsets_of(lengths), rows, self.given[requests])

    def padded(self) -> IntArray:
        """`[requests, longest]`, padded with -1."""
        filled = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        rows = np.full(filled.shape, -1, np.int32)
        rows[filled] = self.rows
        return rows


@dataclass(frozen=True)
class Requests:
    """A batch of requests for lists. Every field has an entry for each request."""

    histories: Histories
    features: RawFeatures
    has_features: BoolArray
    """Whether the user table gave features for the user."""
    cart: ItemLists | None = None
    candidates: ItemLists | None = None
    """Where given, the list holds no other items."""
    exclude: ItemLists | None = None
    time: LongArray | None = None
    """When it is asked, or `NO_TIME`. The histories hold nothing from then on."""
    context: IntArray | None = None
    """As `Tasks.tokens` gives it."""
    shown: Histories | None = None
    """The user's impressions, each weighing its attention, if the model learned from such."""

    @classmethod
    def anonymous(cls, cart: ItemLists, features: Sequence[Feature]) -> Self:
        """Requests of which only the cart is known."""
        count = len(cart.given)
        blank = RawFeatures.of(pa.table([pa.nulls(count)], [""]), features)
        return cls(Histories.empty(count), blank, np.zeros(count, bool), cart)

    @property
    def has_cart(self) -> BoolArray:
        return np.zeros(len(self), bool) if self.cart is None else self.cart.lengths > 0

    @property
    def personalized(self) -> BoolArray:
        has_events = self.histories.lengths > 0
        if self.shown is not None:
            has_events |= self.shown.lengths > 0
        return has_events | self.has_features | self.has_cart

    @property
    def has_context(self) -> BoolArray:
        return np.zeros(len(self), bool) if self.context is None else self.context.sum(1) > 0

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, users: Indices) -> Self:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {
            name: part[users] if isinstance(part, np.ndarray) else part.take(users)
            for name, part in parts.items()
            if part is not None
        }
        return replace(self, **taken)


def with_embedding(features: tuple[Feature, ...], length: int) -> tuple[Feature, ...]:
    """A user's features, and then the rows that a query tower has learned for the id, if any."""
    if not length:
        return features
    return *features, Feature(name=USER_EMBEDDING, type="vector", length=length)


def number_columns(features: Sequence[Feature]) -> dict[Feature, slice]:
    """Where each number and each vector stands in `RawFeatures.numbers`."""
    numeric = [each for kind in ("number", "vector") for each in features if each.type == kind]
    ends = np.cumsum([0, *(feature.length or 1 for feature in numeric)]).tolist()
    return {feature: slice(ends[n], ends[n + 1]) for n, feature in enumerate(numeric)}


def positions_in(known: pa.Array, ids: pa.Array) -> IntArray:
    """Where each id stands in `known`, or -1."""
    return pc.index_in(ids, value_set=known).fill_null(-1).to_numpy().astype(np.int32)


def _as_numbers(filled: pa.ChunkedArray, feature: Feature) -> FloatArray:
    if feature.type == "vector" and len(filled):
        return pc.list_flatten(filled).to_numpy().reshape(len(filled), feature.length)
    values = filled.cast(pa.float64()).to_numpy() if len(filled) else np.empty(0)
    return np.clip(values, -3e38, 3e38).astype(np.float32)[:, None]


def _as_text(column: pa.ChunkedArray) -> NDArray[np.object_]:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), LIST_SEPARATOR)
    return column.cast(pa.string()).fill_null("").to_numpy()
