"""Groups a log's events into baskets: its orders or sessions, or events that are close in time."""

import numpy as np

from recsys.data.arrays import IntArray, LongArray, pair_keys, run_starts
from recsys.data.histories import Histories

SESSION_GAP = 30 * 60 * 1_000_000
"""Without a basket column, a pause of more microseconds than this starts a new basket."""
UNTIMED_EVENTS = 10
"""Without times either, this many events in a row are a basket."""
STRONG_WEIGHTS = (3.0, 2.0)
"""Those of a checkout or purchase, and of adding to a cart."""


def basket_events(log: Histories, timed: bool, least_weight: float) -> tuple[LongArray, IntArray]:
    """The position in `log` of each basket's events, one for each item, and its basket's number."""
    events = np.flatnonzero((log.weight > 0) & (log.weight >= least_weight))
    if log.basket is not None:
        events = events[log.basket[events] >= 0]
        keys = pair_keys(log.owner[events], log.basket[events])
        baskets = np.unique(keys, return_inverse=True)[1]
    else:
        kept = log.select(events)
        place = np.arange(len(events)) - kept.offsets[kept.owner]
        pause = np.diff(kept.time, prepend=0) > SESSION_GAP
        baskets = np.cumsum((place == 0) | (pause if timed else place % UNTIMED_EVENTS == 0)) - 1
    keys = pair_keys(baskets, log.item[events])
    order = np.argsort(keys, kind="stable")
    first = order[run_starts(keys[order])]
    return events[first], baskets[first].astype(np.int32)


def baskets_of(log: Histories, timed: bool, least_weight: float) -> Histories:
    """A history for each basket, with its distinct items."""
    events, baskets = basket_events(log, timed, least_weight)
    columns = log.item[events], log.time[events], log.weight[events]
    return Histories.pack(int(baskets.max(initial=-1)) + 1, baskets, *columns)


def least_basket_weight(log: Histories, timed: bool) -> float:
    """The weight from which events count towards baskets.

    What people view together are alternatives, and what they buy together are complements. So
    only the strongest events count, if their baskets of several items hold an event for each item.
    """
    items = np.count_nonzero(np.bincount(log.item))
    for least in STRONG_WEIGHTS:
        sizes = baskets_of(log, timed, least).lengths
        if sizes[sizes > 1].sum() >= items:
            return least
    return 0.0
