"""Lists that were shown: which were chosen, what their positions did, and the counts by minute."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.details import POSITION, REQUEST
from recsys.data.exposure import FADING, HALF_LIVES, MINUTE, Exposure
from recsys.data.impressions import clicks, fit_impressions, impressions_of, list_of
from recsys.data.tasks import Impressions
from tests.logs import histories

FACTS = Impressions(attention=(1,), click_rate=0.1, click_delay=5 * MINUTE)
EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 200 * MINUTE), st.booleans()))


def with_details(log, **details):
    return replace(log, details={name: np.array(values) for name, values in details.items()})


def test_a_list_is_a_requests_rows_or_else_those_of_one_time_and_holds_an_item_once():
    rows = [(1, 10, 0), (2, 10, 0), (3, 11, 0), (1, 12, 1), (1, 20, 0), (2, 20, 0), (4, 30, 1)]
    told = {POSITION: [1, 2, 3, 1, 1, 2, 0], REQUEST: [7, 7, 7, 7, 0, 0, 0]}

    shown = impressions_of(with_details(histories([rows]), **told))

    assert shown.item.tolist() == [1, 2, 3, 1, 2] and list_of(shown).tolist() == [0, 0, 0, 3, 3]


def test_a_click_answers_its_users_last_impression_of_the_item_if_that_was_just_before():
    shown = histories([[(1, 0, 1), (1, 50, 1), (2, 50, 1), (3, 50, 1)], [(4, 0, 1)]])
    log = histories([[(3, 49, 1), (1, 55, 1), (1, 56, 1), (4, 57, 1), (2, 99, 1)], [(4, 1, -1)]])

    assert [each.tolist() for each in clicks(shown, log, 10)] == [[1], [1]]
    named = with_details(log, **{POSITION: [0, 0, 0, 0, 1, 0]})
    assert [each.tolist() for each in clicks(shown, named, 10)] == [[1, 2], [1, 4]]


def test_attention_is_told_from_the_appeal_of_what_is_usually_on_top():
    rng, appeal = np.random.default_rng(0), np.array([0.2, 0.2, 0.8, 0.8])
    items = np.argsort(rng.normal(size=(20_000, 4)) + 3 * appeal, 1).ravel()
    positions = np.tile([1, 2, 3, 4], 20_000)
    chosen = rng.random(len(items)) < appeal[items] / positions
    shown = with_details(histories([[(item, 0, 1) for item in items]]), **{POSITION: positions})

    facts = fit_impressions([(shown, chosen)], 4, 0)

    assert chosen[positions == 4].mean() > 0.5 * chosen[positions == 1].mean()
    assert facts.attention == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4], rel=0.1)


def exposure_of(events, before=None):
    events = sorted(events, key=lambda event: event[1])
    shown = histories([[(item, time, 1)] for item, time, _ in events])
    log = histories([[(item, time, 1)] * is_clicked for item, time, is_clicked in events])
    return (before or Exposure.empty()).with_events(shown, log, FACTS)


def sums_at(exposure, item, time):
    (minute,) = exposure.minutes(np.array([time]))
    place = np.searchsorted(exposure.keys, (item << 32) + minute, "right") - 1
    if exposure.keys[place] >> 32 != item:
        return np.zeros(len(FADING))
    return exposure.sums[place, :-1] * np.exp(FADING * (minute - exposure.keys[place] % 2**32))


@given(EVENTS, st.integers(0, 3), st.integers(0, 210 * MINUTE))
def test_counts_at_a_time_are_those_of_the_whole_minutes_before_it(events, item, time):
    ages = np.array([time // MINUTE - at // MINUTE - 1 for _, at, _ in events])
    counted = np.array([event[0] == item for event in events]) * (ages >= 0)
    faded = [counted * 0.5 ** (ages.clip(0) / life) for life in HALF_LIVES.values()]
    clicked = [each @ [event[2] for event in events] for each in faded]

    found = sums_at(exposure_of(events), item, time)

    assert found == pytest.approx([*map(np.sum, faded), *clicked], rel=1e-4, abs=1e-6)
    earlier = [event for event in events if event[1] < time]
    assert np.array_equal(found, sums_at(exposure_of(earlier), item, time))


@given(EVENTS, st.integers(0, 200))
def test_counts_go_on_from_stored_ones_and_add_up_over_shards(events, minute):
    early, late = (
        [e for e in events if (e[1] < minute * MINUTE) == side] for side in (True, False)
    )
    whole = exposure_of(events).latest()

    continued = exposure_of(late, exposure_of(early).latest()).latest()
    added = exposure_of(events[::2]).latest() + exposure_of(events[1::2])

    for found in (continued, added):
        assert np.array_equal(found.keys, whole.keys)
        assert found.sums == pytest.approx(whole.sums, rel=1e-4, abs=1e-6)
