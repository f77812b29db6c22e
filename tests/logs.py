"""Small generated logs."""

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.data.arrays import offsets_of
from recsys.data.histories import Histories
from recsys.data.ranking_examples import RankingExamples
from recsys.data.scratch import ScratchFile

SHOP = {"users": 800, "items": 300, "events": 16_000}
"""The size of the shared run's shop."""


def films(users=500, items=150, seed=0):
    """No times, features or repeats. Each user walks forward through a ring of films."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        steps = rng.choice([1, 1, 2, 3], rng.integers(4, 16))
        rows += [(f"u{user}", f"f{n % items:03d}") for n in rng.integers(items) + steps.cumsum()]
    return pa.table(dict(zip(("user_id", "item_id"), zip(*rows, strict=True), strict=True)))


def histories(users):
    """Pack a list of `(item, time, weight)` for each user."""
    events = [event for user in users for event in user]
    columns = (
        np.array([event[n] for event in events], dtype)
        for n, dtype in enumerate((np.int32, np.int64, np.float32))
    )
    return Histories(offsets_of([len(user) for user in users]), *columns)


def examples(rows, gains, features):
    """Lists of equal length, whose `features` are their scorers too."""
    (lists, length), width = rows.shape, features.shape[1]
    lengths, scaling = np.full(lists, length), (np.zeros((lists, width)), np.ones((lists, width)))
    stored = ScratchFile().put_runs(features, lengths)
    each = np.arange(lists), lengths, np.zeros(lists, np.int32), *scaling, stored, stored
    return RankingExamples(*each, rows.ravel(), gains.ravel())


START = np.datetime64("2024-03-01T00:00:00", "s")


def _timed(users, items, seconds):
    times = START + np.asarray(seconds).astype("timedelta64[s]")
    table = {"user_id": np.char.add("u", np.asarray(users).astype(str)), "time": times}
    table["item_id"] = np.char.add("i", np.asarray(items).astype(str))
    return pd.DataFrame(table).sort_values("time", kind="stable", ignore_index=True)


def news(events=12_000, life_hours=2, seed=0):
    """Eight days in which an article comes out every 20 minutes, and soon fades."""
    rng = np.random.default_rng(seed)
    appeal = rng.lognormal(size=8 * 72)
    items = rng.choice(len(appeal), events, p=appeal / appeal.sum())
    seconds = 1200 * items + rng.exponential(3600 * life_hours, events)
    kept = seconds < 8 * 86_400
    return _timed(rng.integers(600, size=events)[kept], items[kept], seconds[kept])


def sessions(count=1500, items=100, seed=0):
    """Nobody returns. Each session walks forward through a ring, a step a minute."""
    rng = np.random.default_rng(seed)
    users, steps = np.divmod(np.arange(4 * count), 4)
    walked = rng.integers(items, size=(count, 1)) + rng.choice([1, 1, 2], (count, 4)).cumsum(1)
    return _timed(users, walked.ravel() % items, 460 * users + 60 * steps)


def noise(events=8000, items=200, seed=0, users=500):
    rng = np.random.default_rng(seed)
    return _timed(*rng.integers(0, [users, items, 8 * 86_400], (events, 3)).T)


def feed(users=400, lists=5000, seed=0):
    """Lists of five over 80 days, with clicks and purchases. Also the 60 items, with the truth.

    The `poor` items are shown most and on top, where people look, and are seldom chosen when seen.
    An item is chosen six times as often on the device that it `suits`. `browser` is noise.
    """
    rng, numbers = np.random.default_rng(seed), np.arange(60)
    poor, suits, price = numbers % 3 == 0, np.array(["phone", "tv"])[numbers % 2], 5.0 + numbers
    shown = np.argsort(rng.gumbel(size=(lists, 60)) + 1.2 * poor, 1)[:, -5:]
    order = np.argsort(rng.normal(size=shown.shape) - 1.5 * poor[shown], 1)
    item, request = np.take_along_axis(shown, order, 1).ravel(), np.arange(lists).repeat(5)
    position, device = np.tile(np.arange(1, 6), lists), rng.choice(["phone", "tv"], lists)[request]
    rows = _timed(rng.integers(users, size=lists)[request], item, 1380 * request).assign(
        event="impression",
        request_id=np.char.add("r", request.astype(str)),
        position=position,
        device=device,
        browser=rng.choice(["a", "b", "c"], lists)[request],
    )
    appeal = np.where(poor[item], 0.3, 0.9) * np.where(suits[item] == device, 1, 1 / 6)
    clicks = rows[rng.random(len(rows)) < appeal / position]
    clicks = clicks.assign(event="click", time=clicks.time + pd.Timedelta(seconds=9))
    bought = clicks[rng.random(len(clicks)) < 0.4]
    bought = bought.assign(event="purchase", time=bought.time + pd.Timedelta(minutes=2))
    items = {"item_id": np.char.add("i", numbers.astype(str)), "price": price}
    events = pd.concat([rows, clicks, bought]).sort_values("time", kind="stable", ignore_index=True)
    return events, pd.DataFrame(items).assign(poor=poor, suits=suits)
