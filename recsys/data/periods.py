"""The log as the models see it at each moment, with nothing of what came later."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from recsys.config import Config
from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray, LongArray
from recsys.data.counts import ItemCounts
from recsys.data.dataset import Attributes, Dataset
from recsys.data.details import POSITION
from recsys.data.exposure import Exposure
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import KEPT_IMPRESSIONS, impressions_of, with_attention
from recsys.data.leaks import leaking_item_columns, leaking_user_columns
from recsys.data.repeats import people_repeat
from recsys.data.requests import USER_EMBEDDING, RawFeatures, Requests, positions_in, with_embedding
from recsys.data.row_order import SORTED_NOTICE, in_no_false_order
from recsys.data.scratch import StoredList
from recsys.data.sharded_log import LogShard, ShardedLog, joined
from recsys.data.split import TRAIN, Periods, Split, split_log
from recsys.data.task_choice import choose_tasks
from recsys.data.tasks import Objective, Tasks
from recsys.data.time_scales import DAY, HOUR
from recsys.errors import InputError
from recsys.messages import listing
from recsys.schema import Feature, Schema

USER_GROUPS, MOST_MOMENTS = 4, 32
"""Groups of users take turns at the moments, so that one user's horizons do not overlap."""
WIDE, NARROW, NARROW_FROM = 128, 64, 50_000
"""Wide vectors make better lists; for a large catalogue, they cost too much time and memory."""


@dataclass(frozen=True)
class SplitDataset:
    """Items are in the order of the period that first knows them, so each period's are a prefix."""

    schema: Schema
    config: Config
    shards: ShardedLog
    sample: Histories
    """The users whom held-out requests come from: `shards.sample()`, so all of a single shard."""
    split: Split
    """Its `period` is that of the sample's events."""
    known: tuple[int, ...]
    """How many items are known by the end of each period."""
    neutral: int
    """How many events of weight 0 were left out."""
    repeats: bool
    items: pa.Table
    item_features: RawFeatures
    users: pa.Table
    user_features: RawFeatures
    has_features: BoolArray
    leaks: tuple[str, ...] = ()
    """The columns that seem to have been computed from the held-out events."""
    user_embedding: int = 0
    """How many last numbers of each user a model has learned."""
    tasks: Tasks = field(default_factory=Tasks)
    _exposures: dict[int, Exposure] = field(default_factory=dict, init=False)

    @property
    def objectives(self) -> tuple[Objective, ...]:
        """The first is the run's own."""
        return self.tasks.objectives or (self.tasks.own(self.repeats),)

    @cached_property
    def sample_shown(self) -> Histories | None:
        """The impressions of the sample's users, if the log has any."""
        if self.shards[0].shown is None:
            return None
        shown = self.shards.sample().shown
        facts = self.tasks.impressions
        return with_attention(shown, facts) if facts and shown else shown

    def shown_until(self, period: int) -> Iterator[Histories]:
        """Each shard's impressions, if the model learns from such."""
        if facts := self.tasks.impressions:
            for shard in self.shards:
                shown = shard.shown or Histories.empty(len(shard.log))
                yield with_attention(shown.select(shown.time <= self.end(period)), facts)

    def exposure_in(self, period: int, before: Exposure) -> Exposure:
        """That of the period `before`, with an entry for every minute of this one."""
        if period not in self._exposures and self.tasks.impressions:
            start = self.end(period - 1)
            self._exposures.clear()
            shown, log = (
                joined([each.select(each.time > start) for each in logs])
                for logs in (self.shown_until(period), self.shards.until(period))
            )
            self._exposures[period] = before.with_events(shown, log, self.tasks.impressions)
        return self._exposures[period]

    @property
    def leak_notice(self) -> str | None:
        notice = (
            f"The column {listing(self.leaks)} predicts the held-out events far better than "
            "earlier ones. It was probably computed from them, which flatters the figures. Leave "
            "it out with features.ignore, or export it as it stood before those events."
        )
        return notice if self.leaks else None

    @property
    def last(self) -> int:
        return self.split.last

    @cached_property
    def sizes(self) -> LongArray:
        """How many events each period has."""
        periods = max(self.last + 1, 3)
        return np.sum([np.bincount(shard.period, minlength=periods) for shard in self.shards], 0)

    @cached_property
    def _ends(self) -> LongArray:
        ends = np.full(self.last + 1, NO_TIME)
        for shard in self.shards:
            np.maximum.at(ends, shard.period, shard.log.time)
        return np.maximum.accumulate(ends)

    def with_config(self, config: Config) -> Self:
        """With other settings of the models. Those of reading and splitting must be the same."""
        return replace(self, config=_resolved(config, self.split, self.known[TRAIN]))

    def with_users(self, embedding: FloatArray | None) -> Self:
        """With what a model has learned of each user as a last feature, if it learns any such."""
        if embedding is None:
            return self
        column = pa.FixedSizeListArray.from_arrays(embedding.ravel(), embedding.shape[1])
        users, own = self.users, self.user_features.numbers
        if self.user_embedding:
            users, own = users.drop_columns(USER_EMBEDDING), own[:, : -self.user_embedding]
        return replace(
            self,
            users=users.append_column(USER_EMBEDDING, column),
            user_features=replace(self.user_features, numbers=np.hstack([own, embedding])),
            user_embedding=embedding.shape[1],
        )

    @property
    def request_features(self) -> tuple[Feature, ...]:
        """Those of `user_features`."""
        return with_embedding(self.schema.user_features, self.user_embedding)

    def sample_until(self, period: int) -> Histories:
        return LogShard(0, self.sample, self.split.period).until(period).log

    def end(self, period: int) -> int:
        """The last moment of a period."""
        cuts = self.split.cuts
        return cuts[period] if period < len(cuts) else int(self._ends[period])

    def moments(self, period: int) -> LongArray:
        """The times at which a held-out period's requests are made.

        The first is the end of the period before, and the only one if the horizon is the window.
        """
        split, start = self.split, self.end(period - 1)
        if not (split.cuts and split.window and split.horizon) or split.window < 2 * split.horizon:
            return np.array([start])
        count = min(USER_GROUPS * (split.window // split.horizon), MOST_MOMENTS)
        return start + np.arange(count) * (split.window // count)

    def counts_at(self, counts: ItemCounts, period: int, moment: int) -> ItemCounts:
        """Bring the `counts` of the period before up to a moment of this one, as serving would."""

        def change(shard: LogShard) -> tuple[Histories, Histories]:
            log, periods = shard.log, shard.period
            is_active = np.zeros(len(log), bool)
            is_active[log.owner[(periods == period) & (log.time <= moment)]] = True
            after = is_active[log.owner] & (log.time <= moment)
            return log.select(after & (periods < period)), log.select(after)

        return counts.advanced(StoredList(map(change, self.shards)), self.known[period], moment)

    def requests(self, users: Indices, period: int) -> Requests:
        """For users of the sample."""
        histories = self.sample_until(period).take(users)
        features, has_features = self.user_features.take(users), self.has_features[users]
        shown = self.shown_by(users, np.full(len(users), self.end(period)))
        return Requests(histories, features, has_features, shown=shown)

    def shown_by(self, users: Indices, times: LongArray) -> Histories | None:
        """These users' latest impressions up to their times, if the model reads such."""
        shown = self.sample_shown if self.tasks.impressions else None
        return shown and shown.latest_before(users, times + 1, KEPT_IMPRESSIONS)

    def active(self, period: int, most: int) -> Indices:
        """A seeded sample of the users who have events by the end of a period."""
        users = np.flatnonzero(self.sample_until(period).lengths)
        return np.random.default_rng(self.config.seed).permutation(users)[:most]

    def describe_split(self) -> dict[str, Any]:
        split = self.split
        windows = len(split.validation)
        parts = np.split(self.sizes, [1, 1 + windows])
        return {
            "method": split.method,
            "window_days": split.window / DAY if split.cuts and split.window else None,
            "horizon_hours": split.horizon / HOUR if split.horizon else None,
            "requests": "next_basket" if split.next_basket else "horizon",
            "validation_windows": windows,
            "validation_from": _iso(split.cuts[0]) if split.cuts else None,
            "test_from": _iso(split.cuts[-1]) if split.method == "time" else None,
            "events": {
                name: int(part.sum())
                for name, part in zip(("train", "validation", "test"), parts, strict=True)
            }
            | ({"neutral": self.neutral} if self.neutral else {}),
        }


def split_dataset(dataset: Dataset) -> SplitDataset:
    config, schema = dataset.config, dataset.schema
    shards = ShardedLog(numbered_shards(dataset))
    if not any((shard.log.weight > 0).any() for shard in shards):
        raise InputError(
            "No event is positive feedback: all are dislikes, low ratings or weigh 0. "
            "Check data.event_weights and data.value."
        )
    shards, was_sorted = (shards, False) if schema.timed else in_no_false_order(shards)
    log = shards.sample().log
    split = split_log(log, schema.timed, config.split, config.seed)
    split = replace(split, notice=SORTED_NOTICE) if was_sorted else split
    shards = ShardedLog(replace(each, period=_periods(each, log, split)) for each in shards)
    met = [shards.items_met(period, len(dataset.items.table)) for period in range(split.last)]
    shown = [shards.items_shown(cut, len(met[0])) for cut in split.cuts]
    since = np.sum(np.logical_or(met, shown) if shown else met, 0)
    first_period = np.where(dataset.items.listed, TRAIN, split.last - since)
    items = _known_early(dataset.items, met[TRAIN])
    users = _known_early(dataset.users, shards.users_met(TRAIN))
    order = np.argsort(first_period, kind="stable")
    rows = np.argsort(order).astype(np.int32)
    shards = ShardedLog(renumbered(shard, rows, schema.timed) for shard in shards)
    log, trained = shards.sample().log, split.period == TRAIN
    user_features = RawFeatures.of(users, schema.user_features)
    item_features = RawFeatures.of(items.take(order), schema.item_features)
    known = tuple(np.cumsum(np.bincount(first_period, minlength=split.last + 1)).tolist())
    held_out = split.period == split.last
    leaks = leaking_user_columns(log, held_out, user_features, schema.user_features)
    leaks += leaking_item_columns(log, held_out, known[-2], item_features, schema.item_features)
    data = SplitDataset(
        schema=schema,
        config=_resolved(config, split, known[TRAIN]),
        shards=shards,
        sample=log,
        split=split,
        known=known,
        neutral=dataset.summary["events"] - sum(len(shard.period) for shard in shards),
        repeats=people_repeat(log.select(trained), None if split.is_by_session else split.window),
        items=dataset.items.table.take(order),
        item_features=item_features,
        users=users,
        user_features=user_features,
        has_features=dataset.users.listed & has_any_feature(user_features),
        leaks=tuple(leaks),
    )
    return replace(data, tasks=choose_tasks(data))


def _known_early(attributes: Attributes, trained: BoolArray) -> pa.Table:
    """The features, less what only held-out events tell about a row of the item or user table.

    Such a row is known from the start, and its having a value would give those events away.
    """
    features, late = attributes.features, attributes.listed & ~trained
    for place, name in enumerate(features.column_names):
        if name in attributes.from_log and late.any():
            kept = features[name].take(pa.array(np.arange(len(late)), mask=late))
            features = features.set_column(place, name, kept)
    return features


def has_any_feature(features: RawFeatures) -> BoolArray:
    return (features.text != "").any(1) | ~np.isnan(features.numbers).all(1)


def numbered_shards(dataset: Dataset) -> Iterator[LogShard]:
    """Ids become rows of the dataset's tables. Neutral events are left out; all else is `TRAIN`."""
    tables = dataset.users.table, dataset.items.table
    user_ids, item_ids = (table.column(0).combine_chunks() for table in tables)
    first = 0
    for number, events in enumerate(dataset.shards, 1):
        end = len(user_ids) if number == len(dataset.shards.files) else first
        if len(events) and end < len(user_ids):
            end = bisect_right(user_ids, events.user_ids[-1].as_py(), key=lambda id: id.as_py())
        users = positions_in(user_ids[first:end], events.user_ids)[events.user]
        items = positions_in(item_ids, events.item_ids)[events.item]
        time = np.zeros(len(events), np.int64) if events.time is None else events.time
        columns = items, time, events.weight, events.basket, events.details
        log = Histories.pack(end - first, users, *columns)
        shown = impressions_of(log) if POSITION in log.details else None
        log = (log if events.time is None else log.in_time_order()).without_neutral()
        yield LogShard(first, log, np.full(len(log.item), TRAIN, np.int8), shown)
        first = end


def renumbered(shard: LogShard, rows: IntArray, timed: bool) -> LogShard:
    """Baskets are shuffled by the items' new rows, on which later periods have no effect."""
    log = replace(shard.log, item=rows[shard.log.item])
    shown = shard.shown and replace(shard.shown, item=rows[shard.shown.item])
    return replace(shard, log=log.in_time_order() if timed else log, shown=shown)


def _periods(shard: LogShard, sample: Histories, split: Split) -> Periods:
    """Without a split by time, only the sample's users have events held out."""
    if split.cuts:
        return np.searchsorted(split.cuts, shard.log.time).astype(np.int8)
    periods, users = shard.period.copy(), shard.users
    is_sampled = (sample.lengths[users] > 0)[shard.log.owner]
    periods[is_sampled] = split.period[sample.offsets[users.start] : sample.offsets[users.stop]]
    return periods


def _resolved(config: Config, split: Split, items: int) -> Config:
    days = split.window / DAY if split.cuts and split.window else config.split.days
    dim = config.retrieval.dim or (WIDE if items < NARROW_FROM else NARROW)
    horizon = split.horizon / HOUR if split.horizon else None
    used = {
        "method": split.method,
        "days": days,
        "horizon_hours": horizon if split.cuts else config.split.horizon_hours,
    }
    sections = {
        "split": config.split.model_copy(update=used),
        "retrieval": config.retrieval.model_copy(update={"dim": dim}),
    }
    return config.model_copy(update=sections)


def _iso(microseconds: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    return moment.isoformat(timespec="seconds")
