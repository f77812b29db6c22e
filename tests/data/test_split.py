import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.config.training import SplitConfig
from recsys.data.arrays import run_starts
from recsys.data.histories import NO_TIME, Histories
from recsys.data.periods import people_repeat
from recsys.data.split import TRAIN, split_log
from recsys.data.time_scales import DAY
from recsys.errors import InputError
from tests.logs import histories

EVENTS = st.tuples(st.integers(0, 5), st.integers(0, 60).map(lambda day: day * DAY), st.just(1))
LOGS = st.lists(st.lists(EVENTS, max_size=12), min_size=1, max_size=12).filter(any).map(histories)


@given(LOGS, st.sampled_from([None, "leave_last_out", "none"]))
def test_periods_rise_with_time_and_never_divide_a_basket(log, method):
    log = log.in_time_order()
    split = split_log(log, True, SplitConfig(method=method), seed=0)

    same_user, steps = ~run_starts(log.owner)[1:], np.diff(split.period)
    assert (steps[same_user] >= 0).all()
    assert (steps[same_user & (np.diff(log.time) == 0)] == 0).all()
    assert split.period.min() == TRAIN
    assert split.period.max() <= split.last
    for period, cut in enumerate(split.cuts):
        assert ((log.time <= cut) == (split.period <= period)).all()


def test_without_times_the_last_two_events_of_a_bounded_sample_are_held_out():
    log = histories([[(item, 0, 1) for item in range(5)]] * 20)
    split = split_log(log, False, SplitConfig(max_users=7), seed=0)

    patterns = [tuple(row) for row in split.period.reshape(20, 5)]
    assert split.method == "leave_last_out"
    assert patterns.count((0, 0, 0, 1, 2)) == 7
    assert patterns.count((0, 0, 0, 0, 0)) == 13


def test_few_users_with_long_histories_give_more_validation_windows():
    lengths = [25, 25, 25, 12, 5]
    log = histories([[(item, 0, 1) for item in range(length)] for length in lengths])
    split = split_log(log, False, SplitConfig(), seed=0)

    ends = [periods[-5:].tolist() for periods in np.split(split.period, log.offsets[1:-1])]
    assert (split.validation, split.last) == (range(1, 4), 4)
    assert ends == [[0, 1, 2, 3, 4]] * 3 + [[0, 0, 2, 3, 4], [0, 0, 0, 3, 4]]


def test_a_long_history_gives_each_validation_window_several_events_and_the_test_one():
    log = histories([[(item, 0, 1) for item in range(60)]] * 3)
    split = split_log(log, False, SplitConfig(), seed=0)

    assert np.bincount(split.period[:60]).tolist() == [44, 3, 3, 3, 3, 3, 1]


def test_a_horizon_needs_times_and_fits_in_the_window():
    log = histories([[(n, n * DAY, 1) for n in range(400)]] * 3)

    split = split_log(log, True, SplitConfig(horizon_hours=24 * 30), seed=0)
    assert split.horizon == split.window == 30 * DAY
    with pytest.raises(InputError, match=r"split\.horizon_hours .* no time column"):
        split_log(log, False, SplitConfig(horizon_hours=1), seed=0)
    with pytest.raises(ValueError, match="longer than days"):
        SplitConfig(days=1, horizon_hours=25)


def test_a_log_that_cannot_be_split_by_time_says_why():
    baskets = [[(n, user * DAY, 1) for n in range(5)] for user in range(50)]
    visits = [[(n, user + n, 1) for n in range(5)] for user in range(10)] + baskets
    first, second = (split_log(histories(u), True, SplitConfig(), 0) for u in (visits, baskets))

    assert (first.method, first.period.any()) == ("leave_last_out", True)
    assert "last events are held out" in first.notice
    assert "Nothing can be held out" in second.notice


@pytest.mark.parametrize(
    ("timed", "settings", "remedy"),
    [(False, {"method": "time"}, "data.time"), (True, {"days": 50}, "Lower split.days")],
)
def test_an_impossible_split_names_its_remedy(timed, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        split_log(histories([[(0, 0, 1), (1, DAY, 1)]]), timed, SplitConfig(**settings), 0)


@given(st.lists(EVENTS, min_size=1, max_size=20), st.data())
def test_fresh_events_join_in_any_order_and_only_once(events, data):
    cut = data.draw(st.integers(0, len(events)))
    fresh = data.draw(st.permutations(events[cut:] + events[:2]))
    joined = histories([events[:cut]]).in_time_order().extended(histories([fresh]), end=0)

    whole = histories([events]).in_time_order()
    assert len(whole.item) == len(set(events))
    assert joined.item.tolist() == whole.item.tolist()


def test_fresh_events_without_a_time_come_last_in_their_order():
    fresh = histories([[(9, NO_TIME, 1), (3, NO_TIME, 1), (9, NO_TIME, 1)], []])
    joined = histories([[(1, 5, 1)], [(2, 7, 1)]]).extended(fresh, end=7)

    assert isinstance(joined, Histories)
    assert joined.item.tolist() == [1, 9, 3, 9, 2]


@pytest.mark.parametrize(("gap", "expected"), [(60_000_000, False), (5 * DAY, True)])
def test_steps_of_one_visit_are_not_repeats(gap, expected):
    log = histories([[(0, 0, 1), (0, gap, 4), (1, 9 * DAY, 1)]] * 5)

    assert people_repeat(log, 14 * DAY) is expected
