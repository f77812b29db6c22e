"""Features of impressions: how often an item is chosen when it is seen, and who has ignored it."""

from collections.abc import Mapping
from functools import reduce

from recsys.data.exposure import FADING, HALF_LIVES, MINUTE, Exposure
from recsys.features.base import Features, FittedFeature
from recsys.framework import tf
from recsys.graph.batch import EventBatch, RequestBatch, decay, pair_keys
from recsys.graph.columns import Columns
from recsys.graph.tables import KnownEvents, Table

OLDEST = 4320.0
"""Minutes, or three days. A longer age would only tell how long impressions have been logged."""
FREE_LOOKS = 2.0
"""The ranker learns what so many looks mean, since being shown at all may be a sign of interest.
Further ones divide an item's chance: one that is ignored ten times has a fifth of it."""
IGNORED = "ignored"
"""The logarithm of that divisor. It is taken off the score, and is no input of the network."""


class ClickRates(FittedFeature):
    """An item's impressions, their clicks and the ratio, at the minute of the request."""

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        facts, pairs = known.profile.tasks.impressions, zip(known.shown, known.shards, strict=True)
        if facts is None:
            return {}
        parts = (Exposure.empty().with_events(shown, log, facts).latest() for shown, log in pairs)
        exposure = reduce(Exposure.__add__, parts)
        rates = exposure.click_rates(known.items, facts.click_rate)
        return {"exposure_keys": exposure.keys, "exposure_sums": exposure.sums, "click_rate": rates}

    def __call__(self, batch: RequestBatch, rows: tf.Tensor) -> Features:
        facts, given = batch.profile.tasks.impressions, batch.details
        keys, items = given["exposure_keys"], tf.cast(rows, tf.int64)
        asked = pair_keys(items, given["exposure_minutes"][:, None])
        places = tf.searchsorted(keys, tf.reshape(asked, [-1]), "right") - 1
        places = tf.reshape(places, tf.shape(rows))
        is_shown = (tf.bitwise.right_shift(tf.gather(keys, places), 32) == items) & (rows >= 0)
        passed = tf.cast(tf.where(is_shown, asked - tf.gather(keys, places), 0), tf.float32)
        sums = tf.gather(given["exposure_sums"], tf.where(is_shown, places, 0))
        seen, clicked = tf.split(sums[..., :-1] * tf.exp(passed[..., None] * FADING), 2, -1)
        rates = (clicked + 1) / (seen * (facts.click_rate if facts else 1) + 1)
        ages = {"first_shown": sums[..., -1] + passed, "last_shown": passed}
        return Columns.of(
            Columns([f"shown_{life}" for life in HALF_LIVES], tf.math.log1p(seen)),
            Columns([f"clicks_{life}" for life in HALF_LIVES], tf.math.log1p(clicked)),
            Columns([f"click_rate_{life}" for life in HALF_LIVES], tf.math.log(rates)),
            Columns.of(ages).map(lambda minutes: tf.math.log1p(tf.minimum(minutes, OLDEST))),
        )


def own_impressions(batch: RequestBatch, rows: tf.Tensor) -> Features:
    """How often the user has looked at the candidate in a list, and whether they ever chose it."""
    given, events = batch.details, batch.events
    shown = EventBatch(given["shown_rows"], given["shown_weights"], given["shown_offsets"])
    now = tf.gather(given["exposure_minutes"], shown.owner)
    minutes = tf.cast(tf.maximum(now - given["shown_times"] // MINUTE, 0), tf.float32)
    lives = {f"own_looks_{life}": HALF_LIVES[life] for life in ("minutes", "hours", "months")}
    looks = shown.on(rows, {name: shown.weights * decay(minutes, n) for name, n in lives.items()})
    positive = tf.cast(events.weights > 0, tf.float32)
    chosen = events.on(
        rows, {"own_chosen": positive, "own_chosen_last": positive * decay(events.later, 2)}
    )
    ignored = tf.where(chosen["own_chosen"] > 0, 0.0, looks["own_looks_months"])
    return Columns.of(
        looks.map(lambda sums: tf.minimum(sums, FREE_LOOKS)),
        chosen.map(tf.math.log1p),
        {IGNORED: tf.math.log(tf.maximum(ignored / FREE_LOOKS, 1.0))},
    )
