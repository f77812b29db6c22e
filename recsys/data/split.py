"""Divides a log into training, validation and test periods."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from recsys.config.training import SplitConfig
from recsys.data.arrays import LongArray, run_starts
from recsys.data.histories import Histories
from recsys.errors import InputError

TRAIN = 0
DAY = 86_400_000_000
DAYS_IN_A_WINDOW = 14
"""Half-lives are named for the usual window, and scale with the real one."""
USUAL_WINDOW = DAYS_IN_A_WINDOW * DAY
EVENTS_IN_A_WINDOW = 10
"""Without times, an event's age is the number of events that its user had after it."""
ONE_VISIT = 1 / 28
"""In windows: events this close belong to one visit."""
ENOUGH_USERS = 1000
WIDEST_SHARE = 0.25
"""Widening stops before the held-out windows would take more than this share of the events."""
MOST_WINDOWS, WANTED_USERS, HELD_SHARE = 5, 15_000, 0.4
"""Validation windows are added while they hold few users and a small share of earlier events."""
BASKETS_PER_WINDOW = 10
"""Without a split by time, a user gives one more validation window for so many baskets."""

Periods = NDArray[np.int8]


@dataclass(frozen=True)
class Split:
    """The period of each event: `TRAIN`, the validation windows, and then the test window.

    No basket is ever divided between two periods.
    """

    method: Literal["time", "leave_last_out", "none"]
    period: Periods
    last: int
    """The last period, which is a validation window if the method is `none`."""
    window: int | None
    """Microseconds in a window, the unit of every time decay. None in a log without times."""
    cuts: tuple[int, ...] = ()
    """The last moment before each held-out window, if the split is by time."""
    notice: str | None = None

    @property
    def validation(self) -> range:
        return range(TRAIN + 1, self.last + (self.method == "none"))


def split_log(log: Histories, timed: bool, config: SplitConfig, seed: int) -> Split:
    """Split by time where that leaves users to judge by, and by each user's last events if not."""
    if config.method == "time" and not timed:
        raise InputError(
            "split.method is 'time', but the log has no time column. "
            "Name one with data.time, or set split.method=leave_last_out."
        )
    held = 1 if config.method == "none" else 2
    window, notice = None, None
    if timed:
        window = max(1, round(config.days * DAY)) if config.days else _window(log, held)
    if window is not None and config.method != "leave_last_out":
        cuts = tuple(int(log.time.max()) - window * n for n in range(held, 0, -1))
        asked = config.method == "time" or config.days is not None
        if asked and log.time.min() > cuts[0]:
            raise InputError(
                f"Windows of {window / DAY:g} days leave no events to train on. "
                "Lower split.days, or set split.method=leave_last_out."
            )
        if asked or _returning_users(log, cuts[0], window):
            cuts = (*_earlier_cuts(log, cuts[0], window), *cuts)
            period = np.searchsorted(cuts, log.time).astype(np.int8)
            return Split(config.method or "time", period, len(cuts), window, cuts)
        notice = (
            "No user has events both before and in the validation window, so each user's "
            "last events are held out instead of the last days."
        )
    period, last = _last_baskets(log, timed, held, config.max_users, seed)
    if timed and not period.any():
        notice = "Nothing can be held out, since hardly any user has events at two different times."
    return Split("none" if held == 1 else "leave_last_out", period, last, window, notice=notice)


def _window(log: Histories, held: int) -> int:
    """Two weeks, unless that takes too much of the log or holds too few users."""
    end = int(log.time.max())

    def share(window: int) -> float:
        return float(np.mean(log.time > end - held * window))

    window = max(1, min(USUAL_WINDOW, (end - int(log.time.min())) // 8))
    while window > 1 and share(window) > 2 * WIDEST_SHARE:
        window //= 2
    enough = min(ENOUGH_USERS, len(log) // 4)
    while (
        _returning_users(log, end - held * window, window) < enough
        and share(2 * window) <= WIDEST_SHARE
    ):
        window *= 2
    return window


def _earlier_cuts(log: Histories, cut: int, window: int) -> list[int]:
    """From a single window, a ranker would learn which items happened to do well in it."""
    cuts: list[int] = []
    users, before_test = _returning_users(log, cut, window), np.sum(log.time <= cut + window)
    while len(cuts) + 1 < MOST_WINDOWS and users < WANTED_USERS:
        cut -= window
        more = _returning_users(log, cut, window)
        if not more or np.sum(log.time <= cut) < (1 - HELD_SHARE) * before_test:
            break
        cuts, users = [cut, *cuts], users + more
    return cuts


def _returning_users(log: Histories, cut: int, window: int) -> int:
    inside = log.owner[(log.time > cut) & (log.time <= cut + window)]
    users = inside[run_starts(inside)]
    return int((log.time[log.offsets[users]] <= cut).sum())


def _last_baskets(
    log: Histories, timed: bool, held: int, most: int, seed: int
) -> tuple[Periods, int]:
    """Hold out the last baskets of at most `most` users; everybody keeps one to train on.

    Returns each event's period, and the last period.
    """
    starts = run_starts(log.owner) | (run_starts(log.time) if timed else True)
    basket: LongArray = np.cumsum(starts)
    later = basket[log.offsets[1:][log.owner] - 1] - basket
    baskets = np.bincount(log.owner[starts], minlength=len(log))
    draw = np.random.default_rng(seed).random((2, len(log)))

    # A user with two baskets has one to spare: a draw gives it to training, validation or test.
    first_period = np.where(baskets > 2, held, np.array([0, 0, 1, held])[(draw[0] * 4).astype(int)])
    first_period[baskets < 2] = TRAIN
    chosen = np.flatnonzero(first_period)
    first_period[chosen[np.argsort(draw[1, chosen])[most:]]] = TRAIN
    spare = np.where(first_period, baskets // BASKETS_PER_WINDOW, 0)
    added = _added_windows(spare[first_period > TRAIN])
    given = np.minimum(first_period + np.minimum(spare, added), baskets - 1)
    period = np.where(later < given[log.owner], first_period[log.owner] + added - later, TRAIN)
    return period.astype(np.int8), held + added


def _added_windows(spare: LongArray) -> int:
    """Few users teach a ranker little, so they give more baskets while most have some to spare."""
    added, users = 0, len(spare)
    while added + 1 < MOST_WINDOWS and users < WANTED_USERS:
        more = int((spare > added).sum())
        if 2 * more <= len(spare):
            break
        added, users = added + 1, users + more
    return added
