"""Fits every table that the signatures read."""

from collections.abc import Mapping

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray
from recsys.data.links import link_matrix
from recsys.export.task_design import task_features
from recsys.export.towers import ServingTowers
from recsys.features import FittedFeature
from recsys.features.neighbourhoods import neighbourhood_tables
from recsys.features.shared_terms import term_weights
from recsys.graph.tables import KnownEvents, Table
from recsys.recipe import Recipe, blamed, is_own
from recsys.sources.baskets import basket_counts

LATER = ("vectors", "trained_ids", "content", "term_weights", "new_items", "neighbourhoods")
"""Names that are taken by what is added after the counting."""


def count_tables(known: KnownEvents, recipe: Recipe) -> dict[str, Table]:
    """Those that follow from the events and the items' columns alone."""
    tables: dict[str, Table] = {
        "end": np.array(known.end, np.int64),
        "counts": known.counts.features(),
        "count_sums": known.counts.sums,
        "basket_counts": basket_counts(known),
    }
    sources = {source.name: source for source in (*recipe.cart_sources, *recipe.sources)}
    features = *task_features(known.profile.tasks), *recipe.features
    parts: list[tuple[object, str]] = [
        *((source, "source") for source in sources.values() if source.applies(known.profile)),
        *((feature, "feature") for feature in features if isinstance(feature, FittedFeature)),
    ]
    for part, role in parts:
        with blamed(part, role):
            fitted = dict(part.fit(known))  # type: ignore[attr-defined]
            if taken := fitted.keys() & {*tables, *LATER}:
                raise ValueError(f"it fits a table named {min(taken)!r}, and that name is taken")
            tables |= {n: _checked(n, t) for n, t in fitted.items()} if is_own(part) else fitted
    return tables


def content_tables(content: FloatArray, towers: ServingTowers) -> dict[str, Table]:
    """Those of a model with item features."""
    items = towers.item_tokenizer
    terms = content[:, towers.dim + items.number_width :]
    return {"content": content, "term_weights": term_weights(terms, items.size)}


def vector_tables(
    vectors: FloatArray, is_trained: BoolArray, counted: Mapping[str, Table]
) -> dict[str, Table]:
    """Those that also need the item tower. `trained_ids` has what a tower calls each item."""
    links = link_matrix("covisitation", counted)
    ids = np.append((np.arange(len(vectors)) + 1) * is_trained, 0).astype(np.int32)
    return {"vectors": vectors, "trained_ids": ids, **neighbourhood_tables(vectors, links)}


def _checked(name: str, table: Table) -> Table:
    if isinstance(table, Mapping):
        return {column: np.asarray(_checked(column, values)) for column, values in table.items()}
    values = np.asarray(table)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"its table {name!r} holds {values.dtype}, and must hold numbers")
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    if not (finite := np.isfinite(values)).all():
        raise ValueError(
            f"{(~finite).sum():,} values of {name!r} are not finite, as happens where an item "
            "lacks a column's value. Fill them, as with np.nan_to_num"
        )
    return values
