import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.counts import ItemCounts
from recsys.data.time_scales import half_lives
from tests.logs import histories

EVENTS = st.tuples(st.integers(0, 5), st.integers(0, 40), st.sampled_from([1, 3, -1]))
LOGS = st.lists(st.lists(EVENTS, max_size=8), min_size=1, max_size=6).map(histories)


@given(LOGS, st.integers(0, 40), st.sampled_from([14, None]))
def test_updated_counts_are_those_of_the_whole_log(log, cut, window):
    log, lives = log.in_time_order(), half_lives()
    early = log.select(log.time <= cut)
    active = np.flatnonzero(log.lengths > early.lengths)
    first = ItemCounts.of(early, int(early.item.max(initial=0)) + 1, cut, window, lives)

    updated = first.updated(early.take(active), log.take(active), 6, 40)

    for name, values in ItemCounts.of(log, 6, 40, window, lives).features().items():
        assert updated.features()[name] == pytest.approx(values, abs=1e-4), name
