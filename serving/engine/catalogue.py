"""The items on offer: those of the bundle, or today's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray
from recsys.data.counts import ItemCounts
from recsys.data.exposure import Exposure
from recsys.data.item_values import log_values
from recsys.data.requests import RawFeatures, Requests, positions_in
from recsys.data.tasks import Objective
from recsys.errors import InputError
from recsys.schema import Feature, Weighting
from recsys.serving.bundle.details import times_of
from recsys.serving.bundle.framework import tf
from recsys.serving.bundle.model import Model
from recsys.serving.engine.catalogue_checks import blanked_columns
from recsys.serving.engine.rules import find_column

ENCODED_AT_ONCE = 50_000
"""Bounds the memory of the new items' tokens."""


@dataclass(frozen=True)
class Catalogue:
    """The model's items in the model's order, followed by the new ones."""

    model: Model
    table: pa.Table
    listed: BoolArray
    encoded: Callable[[], Any]
    """Gives `new_items`, which are made when they are first needed."""
    is_current: bool = False
    """Whether the user has said which items are on offer today."""
    counts: ItemCounts | None = None
    """For every row, if they are newer than the model's."""
    blanked: tuple[str, ...] = ()
    """The columns that most items had a value in, and that are empty today."""
    weighting: Weighting = field(default_factory=Weighting)
    """What the weights of events stand for."""
    is_partitioned: bool = False
    """Whether the index may miss items, and so finds others when it is asked for more."""
    exposure: Exposure | None = None
    """The items' impressions and clicks, if they are newer than the model's."""
    is_upcoming: BoolArray | None = None
    """Rows that are not out yet at this moment: only a request's own candidates can hold them."""

    @classmethod
    def of(cls, model: Model, items: pa.Table) -> Self:
        no_new_items = cache(lambda: tf.constant(model.tables["new_items"]))
        return cls(model, items, np.ones(len(items), bool), no_new_items)

    @property
    def new_items(self) -> Any:
        """A tensor of what `encode_items` makes of the new items."""
        return self.encoded()

    def replaced(self, current_items: pa.Table, features: Sequence[Feature]) -> Self:
        """Offer today's items. A column that today's table lacks keeps its trained values."""
        trained = self.table.slice(0, self.known)
        places = positions_in(
            current_items.column(0).combine_chunks(), trained.column(0).combine_chunks()
        )
        is_new = np.ones(len(current_items), bool)
        is_new[places[places >= 0]] = False
        new = current_items.filter(is_new)
        places = np.concatenate([places, np.flatnonzero(is_new)])
        current = current_items.take(pa.array(places, mask=places < 0))

        def padded(name: str) -> pa.ChunkedArray:
            return pa.chunked_array([*trained[name].chunks, pa.nulls(len(new), trained[name].type)])

        columns = {"item_id": pa.chunked_array(trained.column(0).chunks + new.column(0).chunks)}
        columns |= {name: current[name] for name in current.column_names[1:]}
        taken = {name.lower() for name in columns}
        columns |= {
            name: padded(name) for name in trained.column_names if name.lower() not in taken
        }
        model = self.model
        encoded = cache(lambda: _encoded(model, model.tables["new_items"], new, features))
        today = replace(self, table=pa.table(columns), listed=places >= 0, encoded=encoded)
        return replace(today, is_current=True, blanked=blanked_columns(current_items, trained))

    def extended(self, ids: pa.Array, features: Sequence[Feature]) -> Self:
        """Also offer new items of which only the `ids` are known."""
        new = pa.table({"item_id": ids})
        table = pa.concat_tables([self.table, new], promote_options="default")
        listed = np.pad(self.listed, (0, len(ids)), constant_values=True)
        encoded = cache(lambda: _encoded(self.model, self.new_items, new, features))
        return replace(self, table=table, listed=listed, encoded=encoded, counts=None)

    @property
    def end(self) -> int | None:
        """The time of the latest event that is counted; None in a log without times."""
        end = self.model.config.end
        return end if end is None or self.counts is None else self.counts.end

    @cached_property
    def moment(self) -> dict[str, Any]:
        """The `counts` and `now` of a request. A model of format 1 takes neither."""
        if "counts" not in self.model.tables:
            return {}
        table = self.model.tables["counts"]
        if self.counts is not None:
            table = np.stack(list(self.counts.features().values()), 1)
        return {"counts": tf.constant(table), "now": tf.constant(self.end or 0, tf.int64)}

    def inputs_for(self, requests: Requests) -> dict[str, Any]:
        """What the ranker is told of the items as they stand at these requests' moments."""
        if not self.model.config.tasks.impressions:
            return self.moment
        minutes = (self.exposure or self.model.exposure).minutes(times_of(requests))
        return self.moment | self._exposure_tensors | {"exposure_minutes": minutes}

    @cached_property
    def _exposure_tensors(self) -> dict[str, Any]:
        exposure = self.exposure or self.model.exposure
        return {
            "exposure_keys": tf.constant(exposure.keys),
            "exposure_sums": tf.constant(exposure.sums),
        }

    def log_values(self, objective: Objective) -> FloatArray | None:
        """The logarithm of each row's value, if the objective has one. An item's is today's."""
        if objective.value is None:
            return None
        if objective.value_in == "items":
            column = find_column(self.table, objective.value)
            if not pa.types.is_floating(column.type) and not pa.types.is_integer(column.type):
                raise InputError(
                    f"The item column {objective.value!r}, which the lists are for, holds more "
                    "than numbers. Correct its cells."
                )
            return log_values(column.cast(pa.float64()).to_numpy())
        trained = self.model.counted["values"][:, 0]
        return trained[np.minimum(np.arange(len(self)), self.known)]

    def __len__(self) -> int:
        return len(self.table)

    @property
    def known(self) -> int:
        """How many rows are the model's own."""
        return len(self.model.counted["trending"])

    @cached_property
    def ids(self) -> pa.Array:
        return self.table.column(0).combine_chunks()

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.ids.to_pylist())}

    def rows_of(self, ids: Sequence[str]) -> IntArray:
        """Each id's row, or -1."""
        return np.array([self._rows.get(item, -1) for item in ids], np.int32)

    def vectors(self, rows: Indices) -> FloatArray:
        known = self.model.tables["vectors"]
        vectors = known[np.minimum(rows, len(known) - 1)]
        is_new = rows >= len(known)
        if is_new.any():
            new = np.asarray(memoryview(self.new_items))
            vectors[is_new] = new[rows[is_new] - len(known), : known.shape[1]]
        return vectors

    def order(self, source: str) -> Indices:
        """All rows by their falling `item_scores`. Every set of rules starts from this."""
        if source not in self._orders:
            self._orders[source] = np.argsort(-self.item_scores(source), kind="stable")
        return self._orders[source]

    @cached_property
    def _orders(self) -> dict[str, Indices]:
        return {}

    def item_scores(self, source: str) -> FloatArray:
        """Every row's score by a global source such as `trending`; 0 for uncounted items."""
        if self.counts is not None and source in (scores := self.counts.item_scores):
            return scores[source]
        tables = self.model.counted if source in self.model.counted else self.model.tables
        return np.pad(tables[source], (0, len(self) - self.known))


def _encoded(model: Model, before: Any, new: pa.Table, features: Sequence[Feature]) -> Any:
    parts = [
        model.encode_items(RawFeatures.of(new.slice(start, ENCODED_AT_ONCE), features))
        for start in range(0, len(new), ENCODED_AT_ONCE)
    ]
    return tf.concat([before, *parts], 0)
