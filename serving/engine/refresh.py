"""Joins a bundle with what came after its training: today's items, and fresh events' counts."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recsys.data.arrays import LongArray, find
from recsys.data.counts import ItemCounts
from recsys.data.exposure import MINUTE, Exposure
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import impressions_of, with_attention
from recsys.data.requests import positions_in
from recsys.data.tasks import Impressions
from recsys.ingest.hidden import check_coverage, check_markers, hidden_items
from recsys.ingest.stray_times import in_future, ordinary_range, strays_beside
from recsys.serving.bundle.load import Bundle
from recsys.serving.bundle.manifest import Manifest
from recsys.serving.engine.catalogue import Catalogue

_PARTIAL = "To offer only these items, add --partial-items (in Python, partial_items=True)."


def catalogue_of(
    bundle: Bundle, current_items: pa.Table | None = None, *, partial: bool = False
) -> Catalogue:
    """The bundle's own items, or today's as `read_items` gives them, less the hidden ones.

    Today's may lack most of the live items only if they are meant to be `partial`.
    """
    schema = bundle.manifest.data
    trained = replace(
        Catalogue.of(bundle.model, bundle.items),
        weighting=schema.weighting,
        is_partitioned=bundle.manifest.index.partitioned,
    )
    trained = _without_hidden(trained, bundle)
    if current_items is None:
        return trained
    check_markers(current_items, bundle.items, schema)
    current = trained.replaced(current_items, schema.item_features)
    if not partial:
        users = np.expm1(trained.item_scores("trending")) * trained.listed
        check_coverage(trained.ids, users, current.listed[: len(trained)], _PARTIAL)
    return _without_hidden(current, bundle)


def with_items(bundle: Bundle, catalogue: Catalogue, ids: pa.Array) -> Catalogue:
    """Also with those that it lacks, in order of id, unless today's items are given."""
    schema, ids = bundle.manifest.data, ids.unique().sort()
    is_ignored = positions_in(pa.array(schema.item_ids.ignored, pa.string()), ids) >= 0
    ids = ids.filter((catalogue.rows_of(ids.to_pylist()) < 0) & ~is_ignored)
    if catalogue.is_current or not len(ids):
        return catalogue
    return _without_hidden(catalogue.extended(ids, schema.item_features), bundle)


def _without_hidden(catalogue: Catalogue, bundle: Bundle) -> Catalogue:
    hidden = hidden_items(catalogue.table, bundle.manifest.data)
    return replace(catalogue, listed=catalogue.listed & ~hidden)


def recounted(bundle: Bundle, stored: Histories, fresh: Histories, items: int) -> ItemCounts:
    """Each user's history is counted again, so an event that training had does not count twice."""
    end, counts = bundle.model.config.end, bundle.model.counts
    if end is None:
        return counts.updated(stored, stored.extended(fresh, end), items, counts.end)
    stored = with_same_items(stored, fresh)
    grown = stored.extended(fresh, end)
    return counts.advanced([(stored, grown)], items, latest_time(grown.time, bundle.manifest))


def with_same_items(stored: Histories, fresh: Histories) -> Histories:
    """In a log with times, `fresh` changes what only these stored events count for."""
    return stored.select(find(np.sort(fresh.keys()), stored.keys())[1])


def exposure_after(bundle: Bundle, fresh: Histories, facts: Impressions) -> Exposure:
    """The model's, and what the events after its end add."""
    trained = bundle.model.exposure
    end = max(bundle.model.config.end or 0, (trained.start - 1) * MINUTE)
    later = fresh.select((fresh.time > end) | (fresh.time == NO_TIME))
    # Every request sees the model's last minute, so no later event may be dated in it.
    later = replace(later, time=later.time.clip(max(trained.start * MINUTE, end)))
    return trained.with_events(with_attention(impressions_of(later), facts), later, facts)


def latest_time(times: LongArray, manifest: Manifest) -> int:
    """The time of the last event but for strays, one of which would make all others look old."""
    if (end := manifest.serving.end) is None:
        return 0
    times = times[(times > end) & ~in_future(times, manifest.data.time_format)]
    times = np.sort(times[~strays_beside(times, manifest.metrics["data"])])
    return ordinary_range(times[: len(times) - len(times) // 500])[1] if len(times) else end
