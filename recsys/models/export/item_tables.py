"""Fits every table that the signatures read."""

from collections.abc import Mapping

import numpy as np

from recsys.data.arrays import FloatArray
from recsys.data.links import link_matrix
from recsys.models.candidates.baskets import basket_counts
from recsys.models.candidates.registry import CART_SOURCES, SOURCES
from recsys.models.export.signatures import Architecture
from recsys.models.ranking.neighbourhoods import neighbourhood_tables
from recsys.models.ranking.shared_terms import term_weights
from recsys.models.tables import KnownEvents, Table


def count_tables(known: KnownEvents) -> dict[str, Table]:
    """Those that follow from the events alone."""
    tables: dict[str, Table] = {
        "end": np.array(known.end, np.int64),
        "counts": known.counts.features(),
        "count_sums": known.counts.sums,
        "basket_counts": basket_counts(known),
    }
    for source in {source.name: source for source in SOURCES + CART_SOURCES}.values():
        fitted = source.fit(known) if source.applies(known.profile) else {}
        if taken := tables.keys() & fitted.keys():
            raise ValueError(f"The source {source.name} fits a table that exists: {min(taken)}")
        tables |= fitted
    return tables


def content_tables(content: FloatArray, architecture: Architecture) -> dict[str, Table]:
    """Those of a model with item features."""
    items = architecture.item_tokenizer
    terms = content[:, architecture.towers.dim + items.number_width :]
    return {"content": content, "term_weights": term_weights(terms, items.size)}


def vector_tables(vectors: FloatArray, counted: Mapping[str, Table]) -> dict[str, Table]:
    """Those that also need the item tower."""
    links = link_matrix("covisitation", counted)
    return {"vectors": vectors, **neighbourhood_tables(vectors, links)}
