"""Whether people come back to items, which decides if a list may hold their own."""

import numpy as np

from recsys.data.arrays import run_starts
from recsys.data.histories import Histories

REPEAT_SHARE = 0.05
"""With fewer repeats than this, a list gains more by leaving out what a user has had."""


def people_repeat(log: Histories, window: int | None) -> bool:
    """Whether users who come back also come back to items.

    Steps of one visit, such as a view and then a purchase, are not a repeat. Without a `window`,
    as in a log of sessions, every step is a visit.
    """
    log = log.select(log.weight > 0)
    moment = log.time if window else np.arange(len(log.item))
    pause = window // 14 if window else 0
    returned = moment - moment[log.offsets[log.owner]] > pause
    keys = log.keys()
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    first = moment[order][starts][np.cumsum(starts) - 1]
    return bool((moment[order] - first > pause).sum() > REPEAT_SHARE * returned.sum())
