"""The catalogue and the users' histories as they stood at any time since training.

No later event may change the list of a request with a time, not even by the row that it gives a new
item. Ties in score go by row, so rows are in order of id. The order of simultaneous events goes by
a hash of their items, so for that the items are numbered in order of their first event.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recsys.data.arrays import IntArray, LongArray
from recsys.data.dataset import Events
from recsys.data.exposure import MINUTE
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import KEPT_IMPRESSIONS, impressions_of, with_attention
from recsys.data.requests import Requests
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine import refresh
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.fresh_events import (
    NEVER,
    FreshEvents,
    can_count,
    event_times,
    shared_since,
)

STEPS_IN_A_WINDOW = 32
"""As many as the moments at which training takes the counts."""
LATEST = -1
"""The step of a request without a time. Any other is a number of the events' distinct times."""


class Timeline:
    """Safe to share between threads."""

    def __init__(
        self,
        bundle: Bundle,
        catalogue: Catalogue,
        events: Events | None = None,
        refresh_counts: bool = True,
        upcoming: pa.Array | None = None,
    ) -> None:
        """With `refresh_counts`, the events also count for everybody, if the bundle can do that.

        They then bring in the items that several users have. The ids in `upcoming` get rows too,
        but are not on offer until that is so.
        """
        manifest, self._bundle, self._config = bundle.manifest, bundle, bundle.model.config
        events = events or Events.empty(manifest.data.timed)
        self._counts = refresh_counts and can_count(manifest)
        since = shared_since(events, manifest).clip(NO_TIME if self._counts else NEVER)
        ids = [events.item_ids.filter(since < NEVER), *([] if upcoming is None else [upcoming])]
        self.catalogue = refresh.with_items(bundle, catalogue, pa.concat_arrays(ids))
        rows = self.catalogue.rows_of(events.item_ids.to_pylist())
        self.fresh = FreshEvents.of(events, rows)
        self._offered_after = np.full(len(self.catalogue), NEVER)
        self._offered_after[rows[rows >= 0]] = since[rows >= 0]
        self._offered_after[: len(catalogue)] = NO_TIME
        self._times = np.unique(event_times(events) if self._counts else np.empty(0, np.int64))
        self._number_by_arrival(len(catalogue))
        is_timed = events.time is not None and self._config.end is not None
        self._take_in(may_overlap=not is_timed and not events.known)

    def steps(self, times: LongArray) -> LongArray:
        """The step of a request at each time. Times that see the same events share one."""
        steps, end = np.where(times == NO_TIME, LATEST, 0), self._config.end
        if end is not None and len(self._times):
            length = max(1, (self._config.window or 0) // STEPS_IN_A_WINDOW)
            later = times[times > end]
            steps[times > end] = np.searchsorted(self._times, later - (later - end) % length)
        return steps

    def at(self, step: int) -> Catalogue:
        """With the counts and the items of the events before that step."""
        times = self._times if step == LATEST else self._times[:step]
        last, catalogue = int(times[-1]) if len(times) else NO_TIME, self.catalogue
        if (is_upcoming := self._offered_after > last).any():
            catalogue = replace(catalogue, is_upcoming=is_upcoming)
        known = self._told.select((self._told.time <= last) & ~is_upcoming[self._told.item])
        if len(times) and len(known.item):
            counts = refresh.recounted(self._bundle, self._stored, known, len(catalogue))
            catalogue = replace(catalogue, counts=counts)
        if (exposure := self._exposure) is None:
            return catalogue
        now = refresh.latest_time(times, self._bundle.manifest)
        if step != LATEST:
            exposure = exposure.at(now)
        elif now > (self._config.end or 0):
            # An entry is dated by the end of its minute. Without new ones, none fades.
            exposure = exposure.at(min(now + MINUTE, exposure.now * MINUTE))
        return replace(catalogue, exposure=exposure)

    def extended(
        self, requests: Requests, ids: pa.Array, recent: Histories | None, end: int | None
    ) -> Requests:
        """With each user's fresh and `recent` events, and none from their request's time on."""
        times = np.full(len(ids), NO_TIME) if requests.time is None else requests.time
        more = [self.fresh.take(ids)] if len(self.fresh.user_ids) else []
        more = [self._seen(each, times) for each in more + ([] if recent is None else [recent])]
        if not more and requests.time is None:
            return requests
        histories = self._joined(requests.histories, more, end).before(times)
        if requests.shown is None or (facts := self._config.tasks.impressions) is None:
            return replace(requests, histories=histories)
        more = [with_attention(impressions_of(each), facts) for each in more]
        shown = self._joined(requests.shown, more, end).before(times)
        return replace(requests, histories=histories, shown=shown.latest(KEPT_IMPRESSIONS))

    def _seen(self, events: Histories, times: LongArray) -> Histories:
        """A request without a time gets what it would without the upcoming rows."""
        own = times[events.owner]
        is_known = self._offered_after[events.item] < NEVER
        return events.select(np.where(own == NO_TIME, is_known, events.time < own))

    def _joined(self, stored: Histories, more: list[Histories], end: int | None) -> Histories:
        for events in more:
            stored = stored.extended(_renumbered(events, self._arrival), end)
        return _renumbered(stored, self._by_arrival)

    def _number_by_arrival(self, first_new: int) -> None:
        events, first = self.fresh.histories, np.full(len(self.catalogue), NEVER)
        np.minimum.at(first, events.item, events.time)
        first[:first_new] = NO_TIME
        self._by_arrival = np.argsort(first, kind="stable").astype(np.int32)
        self._arrival = np.argsort(self._by_arrival, kind="stable").astype(np.int32)

    def _take_in(self, *, may_overlap: bool) -> None:
        """Keep what the counts of every step are made from.

        Events `may_overlap` the stored ones if they have no times, and none was left out yet.
        """
        users, facts = self.fresh.user_ids, self._config.tasks.impressions
        self._stored = Histories.empty(len(users))
        if len(users) and (self._counts or may_overlap):
            self._stored = self._bundle.users.lookup(users)[0].histories
            self.fresh = self.fresh.without(self._stored) if may_overlap else self.fresh
        events = self.fresh.histories.take(np.arange(len(users)))
        self._told = events.without_neutral()
        if self._config.end is not None:
            self._stored = refresh.with_same_items(self._stored, self._told)
        self._exposure = None
        if facts and self._counts:
            self._exposure = refresh.exposure_after(self._bundle, events, facts)


def _renumbered(events: Histories, numbers: IntArray) -> Histories:
    return replace(events, item=numbers[events.item])
