"""A run's stored events and an update's new ones, as two periods of one log."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, find, pair_keys
from recsys.data.dataset import Attributes, Dataset
from recsys.data.events import Events
from recsys.data.histories import Histories
from recsys.data.periods import SplitDataset, described, histories_of
from recsys.data.requests import RawFeatures, positions_in
from recsys.data.split import Split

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


@dataclass(frozen=True)
class ExtendedLog:
    learned: SplitDataset
    """Its second period has all the new events, late ones too."""
    scored: SplitDataset
    """Its second period has those after the model's end, and users are as the model knew them.

    So nothing that came with the update helps the old model in its test.
    """


def prepare_update(dataset: Dataset, new: Events, trained: Trained) -> ExtendedLog:
    """The model's items keep their rows, and new ones follow them."""
    schema, item_ids = dataset.schema, dataset.items.table.column(0).combine_chunks()
    user_ids = dataset.users.table.column(0).combine_chunks()
    rows = positions_in(trained.item_ids, item_ids)
    rows[rows < 0] = len(trained.item_ids) + np.arange((rows < 0).sum())
    every, order = histories_of(dataset), np.argsort(rows)
    log = every.without_neutral()
    log = replace(log, item=rows[log.item])
    log = log.in_time_order() if schema.timed else log

    new = new.take(new.weight != 0)
    users = positions_in(user_ids, new.user_ids)[new.user]
    if trained.end is None or new.time is None:
        is_new = is_later = log.later_events() < np.bincount(users, minlength=len(log))[log.owner]
        split = Split("leave_last_out", is_new.astype(np.int8), NEW, None)
    else:
        is_later, late = log.time > trained.end, new.time <= trained.end
        pairs = pair_keys(users, rows[positions_in(item_ids, new.item_ids)][new.item])
        is_new = is_later | _among(log, pairs[late], new.time[late])
        split = Split(
            "time",
            is_new.astype(np.int8),
            NEW,
            trained.window,
            (trained.end,),
            horizon=trained.horizon,
            next_basket=trained.by_session,
        )

    features = RawFeatures.of(dataset.users.features, schema.user_features)
    learned = SplitDataset(
        schema=schema,
        config=dataset.config,
        log=log,
        split=split,
        known=(len(trained.item_ids), len(item_ids)),
        neutral=int((every.weight == 0).sum()),
        repeats=trained.repeats,
        items=dataset.items.table.take(order),
        item_features=RawFeatures.of(dataset.items.features.take(order), schema.item_features),
        users=dataset.users.features,
        user_features=features,
        has_features=dataset.users.listed & described(features),
    )
    return ExtendedLog(learned, _for_scoring(learned, is_later, trained))


def _among(log: Histories, pairs: np.ndarray, times: np.ndarray) -> BoolArray:
    """Which events have one of these pairs of user and item, at its time."""
    found = np.zeros(len(log.item), bool)
    if len(pairs):
        near = np.flatnonzero(find(np.sort(pairs), log.keys())[1])
        held = np.rec.fromarrays([log.keys()[near], log.time[near]])
        found[near] = np.isin(held, np.rec.fromarrays([pairs, times]))
    return found


def _for_scoring(data: SplitDataset, is_later: BoolArray, trained: Trained) -> SplitDataset:
    split = replace(data.split, period=is_later.astype(np.int8))
    if trained.end is not None and split.horizon:
        # The moments of the requests then spread over the new events, however long those go on.
        split = replace(split, window=max(split.horizon, data.end(NEW) - trained.end))
    before = trained.users
    rows = positions_in(before.table.column(0).combine_chunks(), data.users.column(0))
    table = before.features.take(pa.array(rows, mask=rows < 0))
    features = RawFeatures.of(table, data.schema.user_features)
    has_features = np.append(before.listed, False)[rows]
    return replace(data, split=split, user_features=features, has_features=has_features)
