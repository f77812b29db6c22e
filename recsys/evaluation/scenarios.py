"""The ways in which the main ranker is asked, and the held-out requests of each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, Indices, LongArray, pair_keys, run_starts
from recsys.data.details import AMOUNT, CONTEXT, RATING
from recsys.data.histories import Histories
from recsys.data.impressions import KEPT_IMPRESSIONS, clicks, latest_before, list_of
from recsys.data.periods import SplitDataset
from recsys.data.requests import ItemLists, Requests
from recsys.data.tasks import Objective, RatingScale, Tasks
from recsys.data.time_scales import DAY
from recsys.evaluation.ground_truth import Clicks, GroundTruth, Ratings
from recsys.evaluation.holdout import MOST_EVENTS, Holdout

SIDE_SHARE = 1 / 3
"""Of `split.max_users`: the requests of a scenario that is not the run's own."""
STALE_SHARE = 0.5
"""Of the requests in context: those that come without fresh events, as in a nightly job."""
NO_CONTEXT_SHARE = 0.15
"""Of the shown lists. They teach the ranker what to do when a request tells none."""
RATED_AT_ONCE = 20
"""A request is for so many next ratings, since a prediction is seldom for the very next."""
CONVERSION_DELAY = DAY
"""An event of an objective's kind is credited to a list if its item was clicked so long before."""


@dataclass(frozen=True)
class Scenario:
    """An objective, asked with or without the context of the moment."""

    objective: Objective
    in_context: bool = False

    def key(self, tasks: Tasks) -> str:
        """In a bundle's `served`."""
        return tasks.served_as(self.objective, self.in_context)


def scenarios_of(data: SplitDataset) -> list[Scenario]:
    """The first is the run's own. A shown list always has its context."""
    found = [Scenario(objective) for objective in data.objectives]
    of_catalogue = (each for each in data.objectives if each.task == "catalogue")
    return found + [Scenario(each, True) for each in of_catalogue if data.tasks.context]


def holdout_of(data: SplitDataset, period: int, scenario: Scenario) -> Holdout:
    objective, most = scenario.objective, data.config.split.max_users
    if scenario != scenarios_of(data)[0]:
        most = round(most * SIDE_SHARE) + 1
    if objective.task == "catalogue" and not scenario.in_context:
        return Holdout.of(data, period, objective=objective, most=most)
    held = HeldOutLog.of(data, period, most)
    if objective.task == "rating" and data.tasks.ratings:
        return held.ratings(data.tasks.ratings)
    if objective.task == "shown":
        return held.shown_lists(objective, 0 if period == data.last else NO_CONTEXT_SHARE)
    return held.moments_in_context(objective)


@dataclass(frozen=True)
class HeldOutLog:
    """Users with all their events and impressions until the end of a held-out period."""

    users: Requests
    is_held: BoolArray
    """Which events are of that period."""
    moments: LongArray
    """The times to which the counts can be brought. The first is the period's start."""
    known: int
    """How many items the model has."""
    tasks: Tasks
    most: int
    seed: int = 0

    @classmethod
    def of(cls, data: SplitDataset, period: int, most: int) -> Self:
        shown, periods = data.sample_shown if data.tasks.impressions else None, data.split.period
        shown = shown and shown.select(shown.time <= data.end(period))
        users = Requests(data.sample_until(period), data.user_features, data.has_features)
        is_held, known = periods[periods <= period] == period, data.known[period - 1]
        moments, seed = data.moments(period), data.config.seed
        return cls(replace(users, shown=shown), is_held, moments, known, data.tasks, most, seed)

    def moments_in_context(self, objective: Objective) -> Holdout:
        """A request just before each basket, in its context, which that basket answers."""
        log, rng = self.users.histories, np.random.default_rng(self.seed)
        starts = np.flatnonzero(self._basket_starts())
        sizes = np.diff(starts, append=len(log.item))
        is_asked = np.add.reduceat(objective.counts(log) & self.is_held, starts) > 0
        order = self._sampled(log.owner[starts], is_asked)
        starts, sizes, users = starts[order], sizes[order], log.owner[starts[order]]
        earlier = log.offsets[users] + np.bincount(log.owner, ~self.is_held, len(log))[users]
        is_stale = (rng.random(len(users)) < STALE_SHARE) & (earlier > log.offsets[users])
        ends = np.where(is_stale, earlier.astype(np.int64), starts)
        moments = np.where(is_stale, 0, self._moment_of(log.time[starts]))
        requests = self._requests(users, ends, moments > 0)
        requests = self._at(requests, log.slices(starts, np.ones_like(starts)), users, moments)
        truth = GroundTruth.of(log.slices(starts, sizes), requests.histories, objective)
        return Holdout(requests, truth, users, moments).take(np.flatnonzero(truth.relevant.lengths))

    def shown_lists(self, objective: Objective, without_context: float = 0) -> Holdout:
        """Each list of which something was chosen and something passed over, at its time."""
        log, shown = self.users.histories, self.users.shown or Histories.empty(len(self.users))
        worth, lists = self._worth(shown, objective), list_of(shown)
        chosen, sizes = (np.bincount(lists, each, len(lists)) for each in (~np.isnan(worth), None))
        is_asked = (chosen > 0) & (chosen < sizes) & (shown.time > self.moments[0])
        firsts = self._sampled(shown.owner, is_asked)
        users, times, places = shown.owner[firsts], shown.time[firsts], np.full(len(lists), -1)
        places[firsts] = np.arange(len(firsts))
        rows = np.flatnonzero(places[lists] >= 0)
        rows = rows[np.argsort(pair_keys(places[lists[rows]], shown.item[rows]))]
        columns = shown.item[rows], shown.time[rows], 1 / shown.weight[rows]
        every = Histories.pack(
            len(firsts), places[lists[rows]], *columns, details={AMOUNT: worth[rows]}
        )
        moments, heads = self._moment_of(times), shown.slices(firsts, np.ones_like(firsts))
        requests = self._requests(users, log.first_from(users, times), np.ones(len(users), bool))
        requests = self._at(requests, heads, users)
        if requests.context is not None:
            is_told = np.random.default_rng(self.seed).random(len(users)) >= without_context
            requests = replace(requests, context=requests.context * is_told[:, None])
        requests = replace(requests, candidates=_as_lists(every))
        return Holdout(
            requests, Clicks.weighed(every.select(~np.isnan(worth[rows]))), users, moments
        )

    def ratings(self, scale: RatingScale) -> Holdout:
        """A request before every few ratings of a user, which are its candidates."""
        log = self.users.histories
        ratings = log.details.get(RATING, np.full_like(log.weight, np.nan))
        rated = np.flatnonzero(self.is_held & np.isfinite(ratings) & (log.item < self.known))
        baskets = np.flatnonzero(starts := self._basket_starts())[np.cumsum(starts) - 1][rated]
        is_first = run_starts(log.owner[rated])
        turns = (baskets - baskets[is_first][np.cumsum(is_first) - 1]) // RATED_AT_ONCE
        firsts = np.flatnonzero(is_first | run_starts(turns))
        sizes, users = np.diff(firsts, append=len(rated)), log.owner[rated[firsts]]
        order = self._sampled(users, np.ones(len(users), bool))
        standard = ((ratings - scale.mean) / scale.spread).astype(np.float32)
        told = replace(log, weight=standard, details={}).select(rated)
        told = told.slices(firsts[order], sizes[order])
        told = told.select(told.last_of_each_item())
        told, never = told.select(np.argsort(told.keys())), np.zeros(len(order), bool)
        requests = self._requests(users[order], baskets[firsts[order]], never)
        requests = replace(requests, candidates=_as_lists(told))
        return Holdout(requests, Ratings(told, scale), users[order], never.astype(np.int8))

    def _worth(self, shown: Histories, objective: Objective) -> np.ndarray:
        """For each impression the amount of the success that it led to, or 0; NaN without one."""
        log, facts = self.users.histories, self.tasks.impressions
        chosen, events = clicks(shown, log, facts.click_delay if facts else 0)
        if objective.kind:
            events = np.flatnonzero(objective.counts(log))
            click = latest_before(shown.select(chosen), log.select(events))
            chosen, events = chosen[click[click >= 0]], events[click >= 0]
            in_time = log.time[events] - shown.time[chosen] <= CONVERSION_DELAY
            chosen, events = chosen[in_time], events[in_time]
        worth = np.full(len(shown.item), np.nan, np.float32)
        worth[chosen] = np.nan_to_num(log.details.get(AMOUNT, log.weight * 0)[events])
        return worth

    def _basket_starts(self) -> BoolArray:
        """In a log without times, every event is a basket."""
        log = self.users.histories
        return run_starts(log.owner) | run_starts(log.time) | (not log.time.any())

    def _moment_of(self, times: LongArray) -> Indices:
        return (np.searchsorted(self.moments, times) - 1).clip(0)

    def _sampled(self, users: Indices, is_asked: BoolArray) -> Indices:
        """Some of those that are asked, in a random order: one of each user, and then more."""
        order = np.random.default_rng(self.seed).permutation(np.flatnonzero(is_asked))
        is_further = np.ones(len(order), bool)
        is_further[np.unique(users[order], return_index=True)[1]] = False
        order = order[np.argsort(is_further, kind="stable")][: self.most]
        events = self.users.histories.lengths[users[order]] * np.sort(is_further)[: self.most]
        return order[np.cumsum(events) <= MOST_EVENTS]

    def _requests(self, users: Indices, ends: LongArray, has_new_items: BoolArray) -> Requests:
        """With each user's events before its end."""
        log, everybody = self.users.histories, self.users
        before = log.slices(log.offsets[users], ends - log.offsets[users])
        before = before.select((before.item < self.known) | has_new_items[before.owner])
        return Requests(before, everybody.features.take(users), everybody.has_features[users])

    def _at(
        self, requests: Requests, events: Histories, users: Indices, moments: Indices | None = None
    ) -> Requests:
        """At the time and in the context of an event for each, with the impressions until then."""
        context = self.tasks.tokens(events.details.get(CONTEXT), events.time)
        shown = self.users.shown
        if shown is not None:
            times = events.time if moments is None else self.moments[moments] + 1
            shown = shown.latest_before(users, times, KEPT_IMPRESSIONS)
        return replace(requests, time=events.time, context=context, shown=shown)


def _as_lists(log: Histories) -> ItemLists:
    """Each history's items must be distinct and sorted."""
    return ItemLists(log.offsets, log.item, np.ones(len(log), bool))
