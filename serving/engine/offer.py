"""Joins a bundle with what came after its training: today's items and fresh events."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recsys.data.dataset import Events
from recsys.data.ingest.hidden import hidden_items
from recsys.data.ingest.stray_times import in_future, ordinary_range
from recsys.schema import TimeFormat
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.fresh_events import FreshEvents, chosen_item_ids


def catalogue_of(bundle: Bundle, current_items: pa.Table | None = None) -> Catalogue:
    """The bundle's own items, or today's as `read_items` gives them, less the hidden ones."""
    catalogue = Catalogue.of(bundle.model, bundle.items)
    if current_items is not None:
        catalogue = catalogue.replaced(current_items, bundle.manifest.data.item_features)
    return _without_hidden(catalogue, bundle)


def with_events(
    bundle: Bundle, catalogue: Catalogue, events: Events | None, refresh_counts: bool
) -> tuple[Catalogue, FreshEvents | None]:
    """With `refresh_counts`, the events also count for everybody.

    They then bring in the unknown items that somebody chose, unless today's items are given.
    """
    bundle.manifest.require("--refresh-counts" if refresh_counts else None)
    if events is None:
        return catalogue, None
    if refresh_counts and not catalogue.is_current:
        ids = chosen_item_ids(events)
        ids = ids.filter(catalogue.rows_of(ids.to_pylist()) < 0)
        catalogue = catalogue.extended(ids, bundle.manifest.data.item_features)
        catalogue = _without_hidden(catalogue, bundle)
    fresh = FreshEvents.of(events, catalogue.rows_of(events.item_ids.to_pylist()))
    return _recounted(catalogue, bundle, fresh) if refresh_counts else catalogue, fresh


def _without_hidden(catalogue: Catalogue, bundle: Bundle) -> Catalogue:
    hidden = hidden_items(catalogue.table, bundle.manifest.data)
    return replace(catalogue, listed=catalogue.listed & ~hidden)


def _recounted(catalogue: Catalogue, bundle: Bundle, fresh: FreshEvents) -> Catalogue:
    """Each user's history is counted again, so an event that training had does not count twice."""
    end, counts = bundle.manifest.behaviour.end, bundle.model.counts
    before = bundle.users.lookup(fresh.user_ids)[0].histories
    after = before.extended(fresh.take(fresh.user_ids), end)
    now = counts.end if end is None else _latest(after.time, end, bundle.manifest.data.time_format)
    return replace(catalogue, counts=counts.updated(before, after, len(catalogue), now))


def _latest(times: np.ndarray, end: int, form: TimeFormat) -> int:
    """The time of the last event but for strays, one of which would make all others look old."""
    times = np.sort(times[(times > end) & ~in_future(times, form)])
    return ordinary_range(times[: len(times) - len(times) // 500])[1] if len(times) else end
