"""Without times, the order of a user's rows is that of the events, unless the file was sorted."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from recsys.data.arrays import BoolArray, pair_keys, run_starts, scrambled
from recsys.data.sharded_log import LogShard, ShardedLog
from recsys.data.tasks import kinds_of

LEAST_SUCCESSORS = 5
"""Of an item, in the mean. Lessons or episodes also come in one order, but have one or two."""
SORTED_NOTICE = (
    "The log has no times, and all users' rows follow one order of the items, as in a file that "
    "was sorted by item. That is no order of time, so each user's events of a kind are taken as a "
    "set. If you have their times, add them."
)


def in_no_false_order(shards: ShardedLog) -> tuple[ShardedLog, bool]:
    """For a log without times. Also tells whether it was sorted by item, and so is shuffled now.

    A model would learn that order, and the held-out last rows would all be from its end.
    """
    is_sorted = _is_sorted_by_item(shards.sample())
    return ShardedLog(map(_shuffled, shards)) if is_sorted else shards, is_sorted


def _is_sorted_by_item(shard: LogShard) -> bool:
    """By any key, such as an earlier id: no chain of items that follow each other ever closes."""
    items, steps = shard.log.item, np.flatnonzero(~_run_starts(shard))
    size = int(items.max(initial=0)) + 1
    follows = sparse.csr_matrix(
        (np.ones(len(steps)), (items[steps - 1], items[steps])), (size, size)
    )
    if not follows.nnz or follows.nnz < LEAST_SUCCESSORS * np.count_nonzero(
        np.diff(follows.indptr)
    ):
        return False
    return bool(sparse.csgraph.connected_components(follows, connection="strong")[0] == size)


def _run_starts(shard: LogShard) -> BoolArray:
    return run_starts(shard.log.owner) | run_starts(kinds_of(shard.log)) | run_starts(shard.period)


def _shuffled(shard: LogShard) -> LogShard:
    """Each kind in another way, or the last cart would give the last purchase away."""
    log = shard.log
    pairs = scrambled(pair_keys(shard.first + log.owner, log.item))
    places = scrambled(pair_keys(kinds_of(log), pairs))
    return replace(shard, log=log.select(np.lexsort((places, np.cumsum(_run_starts(shard))))))
