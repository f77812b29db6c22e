"""Why an item is in a list: what lifted it for this user, and which event led to it."""

from dataclasses import replace
from typing import get_args

import numpy as np

from recsys.data.arrays import BoolArray, FloatArray, IntArray, find, pair_keys, ranges, run_starts
from recsys.data.histories import Histories
from recsys.plan import PlannedSource
from recsys.serving.bundle.model import Ranked
from recsys.serving.engine.purchases import means_bought, own_items
from recsys.serving.engine.request_group import RequestGroup
from recsys.serving.engine.results import Reason
from recsys.serving.engine.search import values_at
from recsys.serving.engine.selection import Selection

REASONS: tuple[Reason, ...] = get_args(Reason)
MIXTURES = ("ranker", "blend", "next_item")
"""What may be served that draws on several sources."""
OF_OWN_ITEMS = ("buy_again", "again_", "pending_", "latest_", "own_")
"""How the names begin of the rivals that put the user's own items first."""
COMPARED_EVENTS = 20
"""`similar_to` names one of so many latest items, which are those that the user remembers."""
LIFT = np.log(1.25)
"""Scores are logits. What makes an item a quarter more likely to be chosen has lifted it."""
RIDGE = 0.01
"""Of each count's variance. It steadies the fit of scores to counts, which are much alike."""
TRENDING_FROM = 0.5
"""A trending score is `log(1 + recent users)` with a tiny tie-break."""


def explain(group: RequestGroup, selection: Selection) -> tuple[IntArray, IntArray]:
    """For each place, the reason's position in `REASONS`, and the row of its item or -1."""
    rows, events = selection.rows, group.requests.histories
    reasons = np.full(rows.shape, REASONS.index("popular"), np.int32)
    causes = np.full_like(rows, -1)

    def tell(where: BoolArray, reason: Reason, cause: IntArray | int = -1) -> None:
        reasons[where] = REASONS.index(reason)
        causes[where] = cause[where] if isinstance(cause, np.ndarray) else cause

    lifts = np.zeros(rows.shape, np.float32)
    if group.placement is not None:
        placed_by, lifts = _placing_sources(group, selection)
        for place in np.unique(placed_by[(placed_by >= 0) & (rows >= 0)]):
            source = group.plan.sources[place]
            tell(placed_by == place, source.reason, _cause(group, source, rows))
    elif group.queries is not None:
        tell(rows >= 0, "similar_to", _nearest_event(group, rows))
    elif group.searches.model.config.end is not None and group.served == "trending":
        tell(group.searches.by_score("trending").scores[rows] > TRENDING_FROM, "trending")
    if group.placement is not None and group.served.startswith((*MIXTURES, *OF_OWN_ITEMS)):
        weighting = group.searches.catalogue.weighting
        listed = pair_keys(group.users[:, None], rows)
        last = events.last_feedback()
        tell(np.isin(listed, last.keys()[last.weight > 0]), "viewed_before", rows)
        # In a log of impressions, an event without a kind is a click.
        is_click = group.searches.model.config.tasks.impressions and not weighting.events
        if means_bought(weighting) and not is_click:
            tell(np.isin(listed, own_items(events, weighting).keys()), "bought_before", rows)
    if (boost := factors(group).get("boost")) is not None and group.searches.qualifying:
        usual = np.median(boost[group.searches.allowed])
        tell(boost[rows] - usual > np.maximum(lifts, LIFT), "boosted")
    if selection.reserved is not None:
        tell(selection.reserved, "reserved")
    return reasons, causes


def factors(group: RequestGroup) -> dict[str, FloatArray]:
    """What the objective's `value` and the caller's `boost` add to each row's score, if any."""
    both = group.searches.log_boost
    if both is None:
        return {}
    values = group.searches.catalogue.log_values(group.objective) if group.objective else None
    if values is None:
        return {"boost": both}
    return {"value": values} | ({"boost": both - values} if (both != values).any() else {})


def _placing_sources(group: RequestGroup, selection: Selection) -> tuple[IntArray, FloatArray]:
    """For each place, the position in the plan of the source that explains it, or -1; and how far
    its score is above what its counts would give it."""
    pools = [pool.ranked for pool in selection.pools if pool.ranked is not None]
    # A request's own candidates may be too few, or too much alike, to compare with.
    usual = pools[0] if group.given is None else replace(group, given=None).candidates(0).ranked
    lifts = [personal_lift(group, ranked, usual or ranked) for ranked in pools]
    sources = [_best_source(group, *pair) for pair in zip(pools, lifts, strict=True)]
    rows = np.hstack([ranked.rows for ranked in pools])
    return (
        values_at(rows, np.hstack(sources), selection.rows),
        values_at(rows, np.hstack(lifts), selection.rows),
    )


def personal_lift(group: RequestGroup, ranked: Ranked, usual: Ranked) -> FloatArray:
    """Each score, less its least-squares fit to the item's counts among the `usual` candidates.

    Counts are the same for everybody, so the rest is what is known of this user.
    """
    counts = np.asarray(group.searches.catalogue.moment["counts"])
    shares = (usual.rows >= 0)[..., None] / (usual.rows >= 0).sum(1).clip(1)[:, None, None]

    def with_scores(pool: Ranked) -> FloatArray:
        scores = np.where(pool.rows >= 0, group.served_scores(pool), 0)
        return np.dstack([counts[np.minimum(pool.rows, len(counts) - 1)], scores])

    known = with_scores(usual)
    mean = (shares * known).sum(1, keepdims=True)
    covariance = (shares * (known - mean)).mT @ (known - mean)
    gram, identity = covariance[:, :-1, :-1], np.eye(counts.shape[1])
    slopes = np.linalg.solve(gram + identity * (RIDGE * gram + 1e-9), covariance[:, :-1, -1:])
    centred = with_scores(ranked) - mean
    return (centred[..., -1] - (centred[..., :-1] @ slopes)[..., 0]).astype(np.float32)


def _best_source(group: RequestGroup, ranked: Ranked, lifts: FloatArray) -> IntArray:
    """The source in whose order a candidate comes first: a personal one if it was lifted."""
    ranks = np.full((*ranked.rows.shape, len(ranked.plan.sources)), np.inf)
    is_simple = group.served not in MIXTURES
    for place, source in enumerate(ranked.plan.sources):
        is_served = group.served in (source.name, source.signal)
        # A baseline orders by its own signal, and then by popularity.
        counts = is_served or not is_simple or source.kind == "global"
        counts &= source.is_shared or source.name == group.searches.fallback
        if not counts or source.reason == "bought_before" or source.kind == "new":
            continue
        values = np.where(ranked.rows >= 0, signal_of(group, source, ranked), -np.inf)
        rank = np.argsort(np.argsort(-values, axis=1), axis=1)
        rank += ranked.rows.shape[1] * ((lifts > LIFT) == (source.kind == "global"))
        knows = (values > 0) | (source.kind == "nearest")
        ranks[..., place] = np.where(knows, -1 if is_served else rank, np.inf)
    return np.where(np.isfinite(ranks).any(2), ranks.argmin(2), -1).astype(np.int32)


def signal_of(group: RequestGroup, source: PlannedSource, ranked: Ranked) -> FloatArray:
    """What the source orders these candidates by."""
    # An objective's own source may share its name with a feature, as `click_rate` does.
    if source.is_shared and source.signal in ranked.plan.features:
        return ranked.feature(source.signal)
    return group.searches.by_score(source.name).scores[ranked.rows]


def _cause(group: RequestGroup, source: PlannedSource, rows: IntArray) -> IntArray | int:
    if source.linked_events:
        return _strongest_link(group, source, rows)
    return _nearest_event(group, rows) if source.kind == "nearest" else -1


def _positive(group: RequestGroup, latest: int) -> Histories:
    events = group.requests.histories.latest(latest)
    return events.select(events.weight > 0)


def _nearest_event(group: RequestGroup, rows: IntArray) -> IntArray:
    """The one of the latest items whose vector is nearest to each listed item's."""
    events, vectors = _positive(group, COMPARED_EVENTS), group.searches.catalogue.vectors
    latest = np.full((len(rows), COMPARED_EVENTS), -1, np.int32)
    latest[events.owner, events.later_events()] = events.item
    cosines = vectors(rows) @ vectors(latest).transpose(0, 2, 1)
    return np.take_along_axis(latest, np.where(latest[:, None] >= 0, cosines, -2).argmax(2), 1)


def _strongest_link(group: RequestGroup, source: PlannedSource, rows: IntArray) -> IntArray:
    """The item of the request that has the strongest link to each listed item."""
    links, events = group.searches.model.links(source.name), _positive(group, source.linked_events)
    events = events.select(events.item < links.shape[0])
    lengths = links.indptr[events.item + 1] - links.indptr[events.item]
    entries = ranges(links.indptr[events.item], lengths)
    event = np.repeat(np.arange(len(lengths)), lengths)
    keys = pair_keys(events.owner[event], links.indices[entries])
    listed = pair_keys(group.users[:, None], rows)
    kept = np.flatnonzero(find(np.sort(listed, axis=None), keys)[1])
    kept = kept[np.lexsort((-links.data[entries[kept]], keys[kept]))]
    kept = kept[run_starts(keys[kept])]
    places, found = find(keys[kept], listed)
    return np.append(events.item[event[kept]], np.int32(-1))[np.where(found, places, -1)]
