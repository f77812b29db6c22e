"""A run's stored events and an update's new ones, as two periods of one log."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, IntArray, LongArray, find, pair_keys
from recsys.data.dataset import Attributes, Dataset
from recsys.data.events import Events
from recsys.data.histories import Histories
from recsys.data.periods import SplitDataset, has_any_feature, numbered_shards, renumbered
from recsys.data.requests import RawFeatures, positions_in
from recsys.data.row_order import in_no_false_order
from recsys.data.sharded_log import LogShard, ShardedLog
from recsys.data.split import Split
from recsys.data.tasks import Tasks

NEW = 1
"""The period of the new events."""


@dataclass(frozen=True)
class Trained:
    """What the run's model was fitted to."""

    item_ids: pa.Array
    """In the order of its rows."""
    users: Attributes
    end: int | None
    window: int | None
    horizon: int | None
    by_session: bool
    repeats: bool
    tasks: Tasks


@dataclass(frozen=True)
class ExtendedLog:
    learned: SplitDataset
    """Its second period has all the new events, late ones too."""
    scored: SplitDataset
    """Its second period has those after the model's end; all else is as the model knew it.

    So nothing that came with the update helps the old model in its test.
    """


def prepare_update(dataset: Dataset, new: Events, trained: Trained) -> ExtendedLog:
    """The model's items keep their rows, and new ones follow them."""
    schema, item_ids = dataset.schema, dataset.items.table.column(0).combine_chunks()
    user_ids = dataset.users.table.column(0).combine_chunks()
    rows = positions_in(trained.item_ids, item_ids)
    rows[rows < 0] = len(trained.item_ids) + np.arange((rows < 0).sum())
    order, new = np.argsort(rows), new.take(new.weight != 0)
    users = positions_in(user_ids, new.user_ids)[new.user]
    items = rows[positions_in(item_ids, new.item_ids)][new.item]
    numbered = (renumbered(shard, rows, schema.timed) for shard in numbered_shards(dataset))
    shards = ShardedLog(_marked(each, users, items, new.time, trained.end) for each in numbered)
    shards = shards if schema.timed else in_no_false_order(shards)[0]
    sample = shards.sample()
    if trained.end is None:
        split = Split("leave_last_out", sample.period, NEW, None)
    else:
        split = Split("time", sample.period, NEW, trained.window, (trained.end,))
        split = replace(split, horizon=trained.horizon, next_basket=trained.by_session)

    features = RawFeatures.of(dataset.users.features, schema.user_features)
    learned = SplitDataset(
        schema=schema,
        config=dataset.config,
        shards=shards,
        sample=sample.log,
        split=split,
        known=(len(trained.item_ids), len(item_ids)),
        neutral=dataset.summary["events"] - sum(len(shard.period) for shard in shards),
        repeats=trained.repeats,
        items=dataset.items.table.take(order),
        item_features=RawFeatures.of(dataset.items.features.take(order), schema.item_features),
        users=dataset.users.features,
        user_features=features,
        has_features=dataset.users.listed & has_any_feature(features),
        tasks=trained.tasks,
    )
    return ExtendedLog(learned, _for_scoring(learned, trained))


def _marked(
    shard: LogShard, users: IntArray, items: IntArray, times: LongArray | None, end: int | None
) -> LogShard:
    """The shard with the period `NEW` for these events. Their users are in rising order."""
    own = slice(*np.searchsorted(users, [shard.users.start, shard.users.stop]))
    log, users = shard.log, users[own] - shard.first
    if end is None or times is None:
        is_new = log.later_events() < np.bincount(users, minlength=len(log))[log.owner]
    else:
        late = times[own] <= end
        pairs = pair_keys(users, items[own])
        is_new = (log.time > end) | _among(log, pairs[late], times[own][late])
    return replace(shard, period=is_new.astype(np.int8))


def _among(log: Histories, pairs: np.ndarray, times: np.ndarray) -> BoolArray:
    """Which events have one of these pairs of user and item, at its time."""
    found = np.zeros(len(log.item), bool)
    if len(pairs):
        near = np.flatnonzero(find(np.sort(pairs), log.keys())[1])
        held = np.rec.fromarrays([log.keys()[near], log.time[near]])
        found[near] = np.isin(held, np.rec.fromarrays([pairs, times]))
    return found


def _for_scoring(data: SplitDataset, trained: Trained) -> SplitDataset:
    split, end = data.split, trained.end
    if end is not None:
        shards = ShardedLog(s.select((s.period != NEW) | (s.log.time > end)) for s in data.shards)
        sample = shards.sample()
        split = replace(split, period=sample.period)
        data = replace(data, shards=shards, sample=sample.log, split=split)
    if end is not None and split.horizon:
        # The moments of the requests then spread over the new events, however long those go on.
        split = replace(split, window=max(split.horizon, data.end(NEW) - end))
    before = trained.users
    rows = positions_in(before.table.column(0).combine_chunks(), data.users.column(0))
    table = before.features.take(pa.array(rows, mask=rows < 0))
    features = RawFeatures.of(table, data.schema.user_features)
    has_features = np.append(before.listed, False)[rows]
    return replace(data, split=split, user_features=features, has_features=has_features)
