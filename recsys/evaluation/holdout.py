"""Requests at moments: what was known of a user just then, and what they went on to choose."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, Indices, LongArray, find, offsets_of, run_starts
from recsys.data.periods import SplitDataset
from recsys.data.requests import Requests
from recsys.data.tasks import Objective
from recsys.evaluation.ground_truth import GroundTruth

MOST_EVENTS = 5_000_000
"""In the histories of a holdout's second and later requests of a user, which repeat events."""


@dataclass(frozen=True)
class Holdout:
    """Requests in a random order, each with at least one relevant item."""

    requests: Requests
    truth: GroundTruth
    users: Indices
    """Whose request it is. A user may have several."""
    moments: Indices
    """The request's place in `SplitDataset.moments`, which decides the counts that it sees."""

    @classmethod
    def plain(cls, requests: Requests, truth: GroundTruth) -> Self:
        """Each request is another user's, and comes at the model's own last time."""
        return cls(requests, truth, np.arange(len(requests)), np.zeros(len(requests), np.int8))

    @classmethod
    def of(
        cls,
        data: SplitDataset,
        period: int,
        *,
        refreshed: bool = True,
        objective: Objective | None = None,
        most: int | None = None,
    ) -> Self:
        """The requests of a held-out period, by default for any positive event.

        Unless `refreshed`, all see its first moment.
        """
        log, split = data.sample, data.split
        moments = data.moments(period)[: None if refreshed else 1]
        events = np.flatnonzero(split.period == period)
        moment = (np.searchsorted(moments, log.time[events]) - 1).clip(0)
        if split.window and split.horizon and not split.next_basket:
            turns = max(1, round(split.horizon * len(moments) / split.window))
            moment -= (moment - np.cumsum(run_starts(log.owner[events]))) % turns
            within = (moment >= 0) & (log.time[events] - moments[moment] <= split.horizon)
            events, moment = events[within], moment[within]
        keys = log.time[events] if split.is_by_session else moment
        everybody = Requests(log, data.user_features, data.has_features)
        asked = HeldOutEvents(everybody, events, keys, moment, split.is_by_session)
        objective, config = objective or Objective(repeats=data.repeats), data.config
        most = most or config.split.max_users
        found = cls.sampled(asked, data.known[period - 1], objective, most, config.seed)
        shown = data.shown_by(found.users, moments[found.moments])
        return replace(found, requests=replace(found.requests, shown=shown))

    @classmethod
    def sampled(
        cls, asked: "HeldOutEvents", known: int, objective: Objective, most: int, seed: int
    ) -> Self:
        """At most `most` requests, of as many users as there are. The model has `known` items."""
        log, events = asked.users.histories, asked.events
        firsts = np.flatnonzero(run_starts(log.owner[events]) | run_starts(asked.keys))
        starts, sizes = events[firsts], np.diff(firsts, append=len(events))
        users = log.owner[starts]
        lengths = starts - log.offsets[users]
        is_asked = (lengths > 0) | asked.users.has_features[users]
        if objective.kind:
            # A session's next event is seldom a purchase, so all the rest of it answers.
            if asked.is_by_session:
                sizes = np.searchsorted(log.owner[events], users, "right") - firsts
            successes = offsets_of(objective.counts(log)[events].astype(np.int8))
            is_asked &= successes[firsts + sizes] > successes[firsts]
        order = np.flatnonzero(is_asked)
        order = np.random.default_rng(seed).permutation(order)
        is_first = _is_first(users[order])
        further = order[~is_first]
        further = further[np.cumsum(lengths[further]) <= MOST_EVENTS]
        # Some will turn out to have nothing relevant.
        order = np.concatenate([order[is_first], further])[: 2 * most]

        users, moments = users[order], asked.moments[firsts[order]]
        before = log.slices(log.offsets[users], lengths[order])
        # Only refreshed counts bring in the items that the model does not know.
        before = before.select((before.item < known) | (moments > 0)[before.owner])
        truth = GroundTruth.of(log.slices(starts[order], sizes[order]), before, objective)
        requests = Requests(
            before, asked.users.features.take(users), asked.users.has_features[users]
        )
        usable = requests.personalized & (truth.relevant.lengths > 0)
        return cls(requests, truth, users, moments).take(np.flatnonzero(usable)[:most])

    def __len__(self) -> int:
        return len(self.requests)

    def take(self, which: Indices) -> Self:
        parts = self.requests.take(which), self.truth.take(which)
        return type(self)(*parts, self.users[which], self.moments[which])

    def head(self, most: int) -> Self:
        return self if len(self) <= most else self.take(np.arange(most))

    def one_for_each_user(self) -> Indices:
        """The places of requests that are independent of each other, as an interval needs."""
        return np.flatnonzero(_is_first(self.users))

    def only_new(self) -> Self:
        """Only the relevant items that are new to their user, and the requests that have any."""
        truth = self.truth.only(~find(np.sort(self.requests.histories.keys()), self.truth.keys)[1])
        return replace(self, truth=truth).take(np.flatnonzero(truth.relevant.lengths))


@dataclass(frozen=True)
class HeldOutEvents:
    """Held-out events. Those of one user and key answer one request, made just before them."""

    users: Requests
    """With their whole histories."""
    events: LongArray
    """Rising positions in those histories."""
    keys: Indices
    moments: Indices
    is_by_session: bool = False


def _is_first(values: Indices) -> BoolArray:
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first
