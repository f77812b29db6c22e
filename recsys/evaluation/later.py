"""The test of a model on events after its training, which `evaluate` and `update` share."""

import numpy as np

from recsys.data.arrays import BoolArray, LongArray
from recsys.data.extension import NEW
from recsys.data.periods import SplitDataset
from recsys.data.requests import Requests
from recsys.data.sharded_log import joined
from recsys.data.tasks import Objective
from recsys.evaluation.holdout import HeldOutEvents, Holdout
from recsys.evaluation.scenarios import Scenario, holdout_of
from recsys.serving.bundle.manifest import ServingConfig

MOST_USERS = 30_000
"""As `split.max_users` by default. More would hardly narrow the intervals."""


def later_holdout(
    users: Requests,
    is_later: BoolArray,
    known_items: int,
    model: ServingConfig,
    objective: Objective,
    moments: LongArray | None = None,
    most: int = MOST_USERS,
) -> Holdout:
    """One request for each user, which all of that user's later events answer.

    A session is asked at one random point in it. `moments` are the times to which the counts can
    be brought; a request gets the last one before its first answer.
    """
    log, events = users.histories, np.flatnonzero(is_later)
    moment = np.searchsorted([] if moments is None else moments[1:], log.time[events])
    keys = log.time[events] if model.by_session else np.zeros(len(events), np.int8)
    asked = HeldOutEvents(users, events, keys, moment, model.by_session)
    holdout = Holdout.sampled(asked, known_items, objective, most, seed=0)
    return holdout.take(holdout.one_for_each_user())


def update_holdout(data: SplitDataset, model: ServingConfig, scenario: Scenario) -> Holdout:
    """`data` is an update's `ExtendedLog.scored`."""
    if scenario.in_context or scenario.objective.task != "catalogue":
        return holdout_of(data, NEW, scenario)
    active = [
        shard.select(np.isin(shard.log.owner, shard.log.owner[shard.period == NEW]))
        for shard in data.shards
    ]
    users = Requests(joined([each.log for each in active]), data.user_features, data.has_features)
    is_later = np.concatenate([each.period for each in active]) == NEW
    known, objective = data.known[NEW - 1], scenario.objective
    most = data.config.split.max_users
    return later_holdout(users, is_later, known, model, objective, data.moments(NEW), most)
