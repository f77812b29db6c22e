"""Reads `--events`, and keeps only what a bundle lacks, so that the file may be the whole log."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, pair_keys
from recsys.data.details import POSITION
from recsys.data.events import Events, is_among
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import KEPT_IMPRESSIONS, list_of
from recsys.data.requests import positions_in
from recsys.garbage import trim_allocators
from recsys.ingest.read import TableInput, read_later_log
from recsys.serving.bundle.manifest import Manifest
from recsys.serving.bundle.users import UserFile


@dataclass(frozen=True)
class KnownLog:
    """What a bundle holds of the log that it was trained on."""

    manifest: Manifest
    users: UserFile
    item_ids: pa.Array
    """In the order of the model's rows."""

    def read_new(self, data: TableInput) -> Events:
        """The events that add to it, less those of erased users."""
        log = read_later_log(data, self.manifest.data)
        is_known = log.flags(self._holds)
        events = replace(log.take(~is_known).events, known=int(is_known.sum()))
        if events.known:
            trim_allocators()
        return self.users.forgotten.removed_from(events)

    def _holds(self, events: Events) -> BoolArray:
        asked, end = ~self.users.forgotten.has(events.user_ids), self.manifest.serving.end
        asked = asked[events.user]
        if events.time is not None and end is not None:
            asked &= events.time <= end
        found = np.zeros(len(events), bool)
        if asked.any():
            found[asked] = self._among_stored(events.take(asked))
        return found

    def _among_stored(self, events: Events) -> BoolArray:
        """Histories have no neutral events. One of those adds a user, an item or an impression."""
        stored, is_user = self.users.lookup(events.user_ids)
        is_item = positions_in(self.item_ids, events.item_ids) >= 0
        found, told = is_user[events.user] & is_item[events.item], events.weight != 0
        if stored.shown is not None and POSITION in events.details:
            found &= ~self._adds_impression(events, stored.shown)
        held = self._as_events(stored.histories.without_neutral(), events.user_ids)
        found[told] = is_among(events.take(told), held)
        return found

    def _adds_impression(self, events: Events, stored: Histories) -> BoolArray:
        """As `impressions_of` counts them, and not so old that a request would leave it out."""
        if events.time is None:
            return events.details[POSITION] > 0
        columns = events.user, events.item, events.time, events.weight
        rows = np.flatnonzero(events.details[POSITION])
        shown = Histories.pack(len(stored), *columns, details=events.details).select(rows)
        adds = np.zeros(len(events), bool)
        adds[rows[np.unique(pair_keys(list_of(shown), shown.item), return_index=True)[1]]] = True
        oldest, is_full = np.full(len(stored), NO_TIME), stored.lengths >= KEPT_IMPRESSIONS
        oldest[is_full] = stored.time[stored.offsets[:-1][is_full]]
        given, held = (
            replace(each, weight=np.ones_like(each.weight), details={})
            for each in (events, self._as_events(stored, events.user_ids))
        )
        return adds & (events.time >= oldest[events.user]) & ~is_among(given, held)

    def _as_events(self, log: Histories, user_ids: pa.Array) -> Events:
        time = log.time if self.manifest.data.timed else None
        columns = log.owner, log.item, time, log.weight
        return Events(user_ids, self.item_ids, *columns, rejected={}, details=log.details)
