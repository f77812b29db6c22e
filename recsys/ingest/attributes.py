"""All that is known about items or users, from their table and from the event log."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config import Config
from recsys.data.dataset import Attributes
from recsys.data.requests import positions_in
from recsys.ingest.entity_tables import EntityTable
from recsys.ingest.infer.feature_types import Column, ColumnUse, convert, infer_use
from recsys.ingest.vector_columns import holds_vectors
from recsys.io import names
from recsys.io.parse.text import DictColumn, flags, matches, mostly, sample
from recsys.schema import Feature, FeatureType

_PERSONAL = re.compile("(^|first|last|sur|full)name$|street|address|phone|email$")
_EXPERIMENT = names.word_set("variant variation arm experiment treatment control ab test")


@dataclass(frozen=True)
class EntityAttributes:
    attributes: Attributes
    features: tuple[Feature, ...]
    unused: dict[str, str]
    """The columns that are no features, each with the reason."""
    title: str | None


def collect_attributes(
    role: str,
    active: pa.Array,
    listed: EntityTable | None,
    from_log: dict[str, Column],
    config: Config,
) -> EntityAttributes:
    """`active` are the ids of the events. A column of the table hides its namesake in the log."""
    ids = pc.unique(pa.concat_arrays([active, listed.ids])).sort() if listed else active
    columns = _aligned(listed.columns, listed.ids, ids) if listed else {}
    logged = {n: c for n, c in from_log.items() if not names.find(n, [f"{role}_id", *columns])}
    columns = columns | _aligned(logged, active, ids)
    given = config.data.title if role == "item" else ""
    given = given and names.require(given, columns, "data.title")
    title = title_column({name: each.cells for name, each in columns.items()}, given)
    table, features = {f"{role}_id": ids}, {f"{role}_id": ids}
    uses = {name: _use(e, role, name == title, config) for name, e in columns.items()}
    for name, use in uses.items():
        column = columns[name]
        values = convert(column, use)
        table[name] = DictColumn(values, column.cells.codes).decode()
        if not use.unused:
            features[name] = DictColumn(values, (column.earliest or column.cells).codes).decode()
    in_table = flags(pc.is_in(ids, listed.ids)) if listed else np.zeros(len(ids), bool)
    return EntityAttributes(
        Attributes(pa.table(table), pa.table(features), in_table, tuple(logged)),
        tuple(use.feature for use in uses.values() if not use.unused),
        {name: use.unused for name, use in uses.items() if use.unused},
        title,
    )


def _aligned(columns: dict[str, Column], own: pa.Array, ids: pa.Array) -> dict[str, Column]:
    if not columns or len(own) == len(ids):
        return columns
    rows = positions_in(own, ids)
    return {
        name: replace(c, cells=c.cells.at(rows), earliest=c.earliest and c.earliest.at(rows))
        for name, c in columns.items()
    }


def title_column(cells: dict[str, DictColumn], given: str | None) -> str | None:
    if given is not None:
        return names.find(given, cells)
    worded = [n for n, each in cells.items() if len(each.values) and not holds_vectors(n, each)]
    ranks = {name: names.rank(name, "title") for name in worded}
    if named := {name: rank for name, rank in ranks.items() if rank is not None}:
        return min(named, key=lambda name: named[name])
    unnamed = [name for name in ranks if names.is_unnamed(name)]
    return next((name for name in unnamed if _look_like_titles(cells[name])), None)


def _look_like_titles(cells: DictColumn) -> bool:
    values = sample(cells.values)
    wordy = mostly(matches(values, r"\pL\pL") & ~matches(values, r"\||://"))
    return wordy and len(cells.values) > 0.7 * cells.counts().sum()  # Remakes share their titles.


def _use(column: Column, role: str, is_title: bool, config: Config) -> ColumnUse:
    types = config.features.types
    given: FeatureType | None = types.get(names.find(column.name, types) or "")
    use = infer_use(column, given or ("text" if is_title else None))
    if names.find(column.name, config.features.ignore):
        return replace(use, unused="in features.ignore")
    if given or use.unused:
        return use
    # The models get the earliest cell, since a later one would tell them of later events.
    if column.earliest and 2 * column.earliest.counts().sum() < column.cells.counts().sum():
        return replace(use, unused="empty at the first event of most")
    return replace(use, unused=_why_no_taste(column, use.feature)) if role == "user" else use


def _why_no_taste(column: Column, feature: Feature) -> str | None:
    """Why a column of users says nothing of what they like."""
    key, cells = names.key(column.name), column.cells.sorted()
    values, filled = sample(cells.values), cells.counts().sum()
    own = len(cells.values) / max(filled, 1)
    is_name = mostly(matches(values, r"^\p{Lu}[\pL.'-]*,?( [\pL.'-]+){1,3}$"))
    # Under a telling heading, half may share a name. Otherwise it takes more: cities look alike.
    is_own = own > 0.5 if key.endswith("name") else own > 0.9 and filled >= 10 and is_name
    if is_personal(key) or (is_own and not feature.is_numeric):
        return "names a person"
    return "the arm of an experiment" if is_arm(column.name, cells) else None


def is_personal(name: str) -> bool:
    return _PERSONAL.search(names.key(name)) is not None


def is_arm(name: str, cells: DictColumn) -> bool:
    if len(cells.values) > 20:  # With more, they are variants of a product.
        return False
    return bool(_EXPERIMENT & {*names.words(name)} or matches(cells.values, "(?i)^control$").any())
