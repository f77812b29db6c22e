"""What is known of the items at one moment: arrays that are fitted in NumPy and read in a graph."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray
from recsys.data.baskets import baskets_of
from recsys.data.counts import ItemCounts
from recsys.data.histories import Histories
from recsys.data.scratch import StoredList
from recsys.data.tasks import Tasks
from recsys.data.time_scales import half_lives
from recsys.framework import tf
from recsys.graph.columns import Columns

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
    tasks: Tasks = field(default_factory=Tasks)
    by_last_events: bool = False
    """Whether each user's last events were held out, and not the log's last days."""


@dataclass(frozen=True)
class KnownEvents:
    """All that a table may be fitted on: the log up to the time `end`."""

    shards: StoredList[Histories]
    """Each has all the events of some users. A large log's are read one at a time."""
    catalogue: pa.Table
    """Every column of the items that are known by then. An item's row is its number."""
    end: int
    profile: DataProfile
    shown: Iterable[Histories] = ()
    """For each shard its users' impressions, if the model learns from such."""

    @property
    def items(self) -> int:
        return len(self.catalogue)

    def column(self, name: str) -> NDArray[Any]:
        """Each item's value. A missing number is NaN."""
        if name not in self.catalogue.column_names:
            raise KeyError(f"the items have no column {name!r}, only {self.catalogue.column_names}")
        return self.catalogue[name].to_numpy()

    def total(
        self,
        weigh: Callable[[Histories], NDArray[Any]] | None = None,
        shards: StoredList[Histories] | None = None,
    ) -> NDArray[np.float64]:
        """For each item, the sum of `weigh` over its events, or their number."""
        total = np.zeros(self.items)
        for log in shards or self.shards:
            total += np.bincount(log.item, weigh(log) if weigh else None, self.items)
        return total

    @cached_property
    def counts(self) -> ItemCounts:
        scales = self.end, self.profile.window, self.profile.half_lives
        pairs = zip(self.shards, self._is_latest, strict=True)
        parts = (ItemCounts.of(log, self.items, *scales, latest) for log, latest in pairs)
        return reduce(ItemCounts.__add__, parts)

    @cached_property
    def baskets(self) -> StoredList[Histories]:
        """For each shard, a history for each of its baskets."""
        timed, least = self.profile.window is not None, self.profile.basket_weight
        return StoredList(baskets_of(log, timed, least) for log in self.shards)

    @cached_property
    def chosen(self) -> StoredList[Histories]:
        """For each shard, one event for each pair of a user and an item that they like."""
        pairs = zip(self.shards, self._is_latest, strict=True)
        return StoredList(log.select(latest & (log.weight > 0)) for log, latest in pairs)

    @cached_property
    def _is_latest(self) -> StoredList[BoolArray]:
        """Whether an event is its user's last word on its item."""
        return StoredList(log.last_of_each_item() for log in self.shards)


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
        changed._given = {**self._given, **tables}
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
