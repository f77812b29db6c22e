"""Features of the moment: what everybody, and what this user, chooses at moments like it."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag

from recsys.data.context_gain import PRIOR_EVENTS
from recsys.data.details import CONTEXT
from recsys.data.exposure import MINUTE
from recsys.data.histories import NO_TIME
from recsys.data.time_scales import DAYS_IN_A_WINDOW
from recsys.features.base import Features, FittedFeature, stacked
from recsys.framework import tf
from recsys.graph.batch import RequestBatch, decay
from recsys.graph.columns import Columns
from recsys.graph.tables import KnownEvents, Table

MOST_CELLS = 20_000_000
"""Of the table of lifts. In a larger catalogue, only the items with most users have a line."""
LONGEST_PAUSE = 20_160
"""Minutes: two weeks. No request of training comes much later than its user's last event."""


class ContextLift(FittedFeature):
    """For each context, the logarithm of how much likelier than usual the item is chosen in it."""

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        tasks, users = known.profile.tasks, known.counts.sums["users"][:-1]
        tokens = int(tasks.first_tokens[-1])
        counted = np.argsort(-users, kind="stable")[: MOST_CELLS // tokens]
        lines = np.zeros(known.items, np.int32)
        lines[counted] = np.arange(len(counted)) + 1
        counts = np.zeros((len(counted) + 1, tokens), np.float32)
        for log in (log.select(log.weight > 0) for log in known.shards):
            cells = lines[log.item, None], tasks.tokens(log.details.get(CONTEXT), log.time)
            np.add.at(counts, cells, 1)
        counts[0], lifts = 0, []
        for context, part in zip(
            tasks.context, np.hsplit(counts, tasks.first_tokens[1:-1]), strict=True
        ):
            alike, events = part @ context.likeness(), part[:, 1:].sum(1, keepdims=True)
            usual = (alike.sum(0) + 1e-3) / (events.sum() + 1e-3)
            lifts.append(np.log((alike / usual + PRIOR_EVENTS) / (events + PRIOR_EVENTS)))
        table = np.hstack(lifts).astype(np.float32)
        table[:, 0] = 0
        return {"context_lines": lines, "context_lifts": table}

    def __call__(self, batch: RequestBatch, rows: tf.Tensor) -> Features:
        table, lines = batch.tables["context_lifts"], batch.lookup("context_lines", rows)
        cells = lines[..., None] * table.shape[1] + batch.details["context"][:, None]
        names = [f"lift_in_{context.name}" for context in batch.profile.tasks.context]
        return Columns(names, tf.gather(tf.reshape(table, [-1]), cells))


def own_context(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """The user's events, each counted by how much its moment was like this one."""
    events, contexts, asked = batch.events, batch.profile.tasks.context, batch.details["context"]
    likeness = block_diag(*(context.likeness() for context in contexts))
    now = tf.gather(asked, events.owner)
    alike = tf.gather(likeness.ravel(), now * len(likeness) + batch.details["event_context"])
    alike *= tf.cast(events.weights > 0, tf.float32)[:, None]
    in_all = tf.reduce_prod(tf.where(now > 0, alike, 1.0), 1) * tf.reduce_max(tf.sign(alike), 1)
    slow, fast = (decay(batch.ages, days / DAYS_IN_A_WINDOW) for days in (90, 14))
    own = {f"own_in_{c.name}": alike[:, n] * slow for n, c in enumerate(contexts)}
    own |= {"own_in_context": in_all * slow, "own_in_context_lately": in_all * fast}
    told = {f"has_{c.name}": asked[:, n, None] > 0 for n, c in enumerate(contexts)}
    return Columns.of(
        # An event at a moment that is only somewhat alike still says much.
        events.on(rows, own).map(lambda sums: tf.math.log1p(10 * sums)),
        batch.near("vectors", rows, {"near_in_context": events.shares(in_all, 1)}),
        stacked(told, rows),
    )


def pause(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """Whether the request continues a visit: the minutes since the user's last event."""
    asked, last = batch.details["request_times"], batch.events.last(batch.times, 1, 0)[:, 0]
    minutes = tf.where(asked == NO_TIME, LONGEST_PAUSE, tf.cast((asked - last) // MINUTE, tf.int32))
    minutes = tf.cast(tf.clip_by_value(minutes, 0, LONGEST_PAUSE), tf.float32)
    return {"pause": tf.math.log1p(minutes)[:, None]}
