"""What is known of the items at one moment: arrays that are fitted in NumPy and read in a graph."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray, FloatArray
from recsys.data.baskets import baskets_of
from recsys.data.counts import ItemCounts
from recsys.data.histories import Histories
from recsys.data.time_scales import ages_of, half_lives
from recsys.models.columns import Columns
from recsys.models.framework import tf

Table = NDArray[Any] | Mapping[str, NDArray[Any]]
"""An array, or named columns with a row for each item and a last one for every new item."""


@dataclass(frozen=True)
class DataProfile:
    """What kind of log it is, which decides the sources and baselines that apply."""

    window: int | None
    """Microseconds in a window, the unit of every time decay. None in a log without times."""
    repeats: bool
    """Whether people come back to items."""
    basket_weight: float = 0
    """The weight from which a positive event counts towards a basket."""
    half_lives: Mapping[str, float] = field(default_factory=half_lives)
    """Of the decayed counts, in windows."""
    next_basket: bool = False
    """Whether requests ask for a user's next basket, as in a log of sessions."""


@dataclass(frozen=True)
class KnownEvents:
    """All that a table may be fitted on: the log up to the time `end`."""

    log: Histories
    items: int
    end: int
    profile: DataProfile

    @cached_property
    def ages(self) -> FloatArray:
        """Each event's age in windows."""
        return ages_of(self.log, self.end, self.profile.window)

    @cached_property
    def counts(self) -> ItemCounts:
        scales = self.profile.window, self.profile.half_lives
        return ItemCounts.of(self.log, self.items, self.end, *scales, self.is_latest)

    @cached_property
    def baskets(self) -> Histories:
        return baskets_of(self.log, self.profile.window is not None, self.profile.basket_weight)

    @cached_property
    def is_latest(self) -> BoolArray:
        """Whether an event is its user's last word on its item."""
        return self.log.last_of_each_item()

    @cached_property
    def is_chosen(self) -> BoolArray:
        """One event for each pair of a user and an item that they like."""
        return self.is_latest & (self.log.weight > 0)


def as_tensor(table: Table) -> tf.Tensor:
    return tf.constant(np.stack(list(table.values()), 1) if isinstance(table, Mapping) else table)


class Tables:
    """Variables for tables like these, with any number of rows."""

    def __init__(self, like: Mapping[str, Table]) -> None:
        self._columns = {name: list(t) for name, t in like.items() if isinstance(t, Mapping)}
        self.variables = {name: _resizable(table) for name, table in like.items()}
        self._given: Mapping[str, tf.Tensor] = {}

    def replaced(self, **tables: tf.Tensor) -> Self:
        """With these tensors in place of the variables of their names."""
        changed = copy.copy(self)
        changed._given = tables
        return changed

    def __getitem__(self, name: str) -> tf.Tensor:
        if name in self._given:
            return self._given[name]
        # Gathering from the variable itself would make every later read copy it.
        return self.variables[name].read_value()

    def rows(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        """Rows of a table whose last row stands for new items and for padding."""
        values = self[name]
        last = tf.shape(values)[0] - 1
        return tf.gather(values, tf.where(rows < 0, last, tf.minimum(rows, last)))

    def columns(self, name: str, rows: tf.Tensor | None = None) -> Columns:
        """A table of named columns, for these rows or for all of the model's items."""
        values = self[name][:-1] if rows is None else self.rows(name, rows)
        return Columns(self._columns[name], values)


def _resizable(table: Table) -> tf.Variable:
    if not isinstance(table, Mapping) and not table.ndim:
        return tf.Variable(table, trainable=False)
    head = {n: c[:0] for n, c in table.items()} if isinstance(table, Mapping) else table[:0]
    empty = as_tensor(head)
    return tf.Variable(empty, trainable=False, shape=[None, *empty.shape[1:]])
