"""Why an item is in a list: which source ranks it highest, and which event led to it."""

from typing import get_args

import numpy as np

from recsys.data.arrays import BoolArray, IntArray, find, pair_keys, ranges, run_starts
from recsys.data.histories import Histories
from recsys.plan import PlannedSource, Reason
from recsys.serving.bundle.model import Ranked
from recsys.serving.engine.batch import Batch
from recsys.serving.engine.search import values_at
from recsys.serving.engine.selection import Selection

REASONS: tuple[Reason, ...] = get_args(Reason)
MIXTURES = ("ranker", "blend", "next_item")
"""What may be served that draws on several sources."""
COMPARED_EVENTS = 20
NOT_PROPOSED = 10**6
"""Added to an item's rank in a source that knows it, but did not propose it."""
TRENDING_FROM = 0.5
"""A trending score is `log(1 + recent users)` with a tiny tie-break."""


def explain(batch: Batch, selection: Selection) -> tuple[IntArray, IntArray]:
    """For each place, the reason's position in `REASONS`, and the row of its item or -1."""
    rows, events = selection.rows, batch.requests.histories
    reasons = np.full(rows.shape, REASONS.index("popular"), np.int32)
    causes = np.full_like(rows, -1)

    def tell(where: BoolArray, reason: Reason, cause: IntArray | int = -1) -> None:
        reasons[where] = REASONS.index(reason)
        causes[where] = cause[where] if isinstance(cause, np.ndarray) else cause

    if batch.placement is not None:
        placed_by = _placing_sources(batch, selection)
        for place in np.unique(placed_by[(placed_by >= 0) & (rows >= 0)]):
            source = batch.plan.sources[place]
            tell(placed_by == place, source.reason, _cause(batch, source, rows))
    elif batch.queries is not None:
        tell(rows >= 0, "similar_to", _nearest_event(batch, rows))
    elif batch.searches.model.config.end is not None:
        tell(batch.searches.by_score("trending").scores[rows] > TRENDING_FROM, "trending")
    if batch.placement is not None and batch.served in (*MIXTURES, "buy_again"):
        last = events.last_feedback()
        own = np.sort(last.keys()[last.weight > 0])
        tell(find(own, pair_keys(batch.users[:, None], rows))[1], "bought_before", rows)
    if selection.reserved is not None:
        tell(selection.reserved, "reserved")
    return reasons, causes


def _placing_sources(batch: Batch, selection: Selection) -> IntArray:
    """For each place, the position in the plan of the source that explains it, or -1."""
    pools = [pool.ranked for pool in selection.pools if pool.ranked is not None]
    sources = np.hstack([_best_source(batch, ranked) for ranked in pools])
    return values_at(np.hstack([ranked.rows for ranked in pools]), sources, selection.rows)


def _best_source(batch: Batch, ranked: Ranked) -> IntArray:
    """Of the sources that proposed a candidate, the one in whose order it comes first."""
    ranks = np.full((*ranked.rows.shape, len(ranked.plan.sources)), np.inf)
    is_simple = batch.served not in MIXTURES
    for place, source in enumerate(ranked.plan.sources):
        is_served = batch.served in (source.name, source.signal)
        # A baseline orders by its own signal, and then by popularity.
        counts = is_served or not is_simple or source.kind == "global"
        if not counts or source.reason == "bought_before":
            continue
        if source.signal in ranked.plan.features:
            values = ranked.feature(source.signal)
        else:
            values = batch.searches.by_score(source.name).scores[ranked.rows]
        values = np.where(ranked.rows >= 0, values, -np.inf)
        rank = np.argsort(np.argsort(-values, axis=1), axis=1)
        rank += NOT_PROPOSED * ~ranked.proposed_by(source.name)
        knows = (values > 0) | (source.kind == "nearest")
        if source.kind == "new":
            knows = ranked.proposed_by(source.name)
        ranks[..., place] = np.where(knows, -1 if is_served else rank, np.inf)
    return np.where(np.isfinite(ranks).any(2), ranks.argmin(2), -1).astype(np.int32)


def _cause(batch: Batch, source: PlannedSource, rows: IntArray) -> IntArray | int:
    if source.linked_events:
        return _strongest_link(batch, source, rows)
    return _nearest_event(batch, rows) if source.kind in ("nearest", "new") else -1


def _positive(batch: Batch, latest: int) -> Histories:
    events = batch.requests.histories.latest(latest)
    return events.select(events.weight > 0)


def _nearest_event(batch: Batch, rows: IntArray) -> IntArray:
    """The one of the latest items whose vector is nearest to each listed item's."""
    events, vectors = _positive(batch, COMPARED_EVENTS), batch.searches.catalogue.vectors
    latest = np.full((len(rows), COMPARED_EVENTS), -1, np.int32)
    latest[events.owner, events.later_events()] = events.item
    cosines = vectors(rows) @ vectors(latest).transpose(0, 2, 1)
    return np.take_along_axis(latest, np.where(latest[:, None] >= 0, cosines, -2).argmax(2), 1)


def _strongest_link(batch: Batch, source: PlannedSource, rows: IntArray) -> IntArray:
    """The item of the request that has the strongest link to each listed item."""
    links, events = batch.searches.model.links(source.name), _positive(batch, source.linked_events)
    events = events.select(events.item < links.shape[0])
    lengths = links.indptr[events.item + 1] - links.indptr[events.item]
    entries = ranges(links.indptr[events.item], lengths)
    event = np.repeat(np.arange(len(lengths)), lengths)
    keys = pair_keys(events.owner[event], links.indices[entries])
    listed = pair_keys(batch.users[:, None], rows)
    kept = np.flatnonzero(find(np.sort(listed, axis=None), keys)[1])
    kept = kept[np.lexsort((-links.data[entries[kept]], keys[kept]))]
    kept = kept[run_starts(keys[kept])]
    places, found = find(keys[kept], listed)
    return np.append(events.item[event[kept]], np.int32(-1))[np.where(found, places, -1)]
