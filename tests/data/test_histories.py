from hypothesis import given
from hypothesis import strategies as st

from tests.logs import histories

EVENTS = st.tuples(st.integers(0, 4), st.integers(0, 3), st.sampled_from([-1, 0, 1, 4]))


def listed(log):
    return list(zip(log.owner, log.item, log.time, log.weight, strict=True))


@given(st.lists(st.lists(EVENTS, max_size=12), min_size=1, max_size=3))
def test_the_last_feedback_ignores_neutral_events_and_a_return_wins_its_moment(users):
    last = histories(users).in_time_order().last_feedback()

    expected = {}
    for user, events in enumerate(users):
        for item, _, weight in sorted(events, key=lambda event: (event[1], event[2] < 0)):
            expected |= {(user, item): weight > 0} if weight else {}
    assert {(user, item): weight > 0 for user, item, _, weight in listed(last)} == expected


@given(st.lists(EVENTS, max_size=8), st.sampled_from([None, 2]))
def test_fresh_neutral_events_change_nothing(fresh, end):
    old = histories([[(0, 0, 1), (1, 1, -1)]])

    with_neutral = old.extended(histories([fresh]), end)
    without = old.extended(histories([[event for event in fresh if event[2]]]), end)

    assert listed(with_neutral) == listed(without)
