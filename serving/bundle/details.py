"""The inputs of a ranker beside each event's item, time and weight. Its `Tasks` say which."""

from typing import Any

import numpy as np

from recsys.data.details import CONTEXT, RATING
from recsys.data.histories import NO_TIME, Histories
from recsys.data.impressions import KEPT_IMPRESSIONS
from recsys.data.requests import Requests
from recsys.data.tasks import Tasks, kinds_of


def request_details(requests: Requests, tasks: Tasks) -> dict[str, Any]:
    """By their names in the signatures. What a request does not tell is blank."""
    events, details = requests.histories, dict[str, Any]()
    if tasks.kinds:
        details["kinds"] = kinds_of(events).astype(np.int32)
    if tasks.ratings:
        details["ratings"] = events.details.get(RATING, np.full_like(events.weight, np.nan))
    if tasks.context:
        details["context"] = context_of(requests, tasks)
        details["event_context"] = tasks.tokens(events.details.get(CONTEXT), events.time)
    if tasks.context or tasks.impressions:
        details["request_times"] = times_of(requests)
    if tasks.impressions:
        shown = (requests.shown or Histories.empty(len(requests))).latest(KEPT_IMPRESSIONS)
        details |= {
            "shown_rows": shown.item,
            "shown_times": shown.time,
            "shown_weights": shown.weight,
            "shown_offsets": shown.offsets,
        }
    return details


def context_of(requests: Requests, tasks: Tasks) -> np.ndarray:
    blank = np.zeros((len(requests), len(tasks.context)), np.int32)
    return blank if requests.context is None else requests.context


def times_of(requests: Requests) -> np.ndarray:
    return np.full(len(requests), NO_TIME) if requests.time is None else requests.time
