"""The linear models against their definitions, written out with dense matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.features import Ease, ease
from recsys.sources import LinearSequence, sequences
from tests.models.worked_log import known, rank

ITEMS = 25
LOGS = st.lists(st.lists(st.integers(0, ITEMS - 1), unique=True), min_size=1, max_size=6)


def known_of(users):
    return known([[(item, day, 1) for day, item in enumerate(user)] for user in users], ITEMS)


@settings(max_examples=25)
@given(LOGS, st.sampled_from([3, 20]))
def test_the_sequence_weights_are_a_ridge_regression_on_the_diagonal(users, steps):
    moments, squares = np.zeros((ITEMS, ITEMS)), np.zeros(ITEMS)
    for user in users:
        for place, item in enumerate(user):
            history = user[:place][::-1][:steps]
            moments[history, item] += sequences.RECENCY[: len(history)]
            squares[history] += sequences.RECENCY[: len(history)] ** 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequences, "MOST_PAIRS", steps * sum(map(len, users)))
        links = LinearSequence("sequence", 10).links(known_of(users))

    expected = moments / (squares[:, None] + sequences.RIDGE)
    np.testing.assert_allclose(links.toarray(), expected, atol=1e-6)


@settings(max_examples=25)
@given(LOGS)
def test_ease_regresses_each_of_the_most_chosen_items_on_the_others(users):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ease, "MOST_ITEMS", 8)
        tables = Ease().fit(known_of(users))

    chosen = np.array([np.isin(range(ITEMS), user) for user in users], float)
    places, counts = tables["ease_places"], chosen.sum(0)
    head = np.flatnonzero(places)
    assert sorted(counts[head], reverse=True) == sorted(counts[counts > 0], reverse=True)[:8]
    expected = np.zeros((ITEMS, ITEMS))
    for item in head:
        others = head[head != item]
        inputs = chosen[:, others]
        gram = inputs.T @ inputs + ease.RIDGE * np.eye(len(others))
        expected[others, item] = np.linalg.solve(gram, inputs.T @ chosen[:, item])
    weights = tables["ease_weights"].reshape(tables["ease_width"], -1)[np.ix_(places, places)]
    np.testing.assert_allclose(weights, ease.SCALE * expected, atol=1e-3)


def test_a_disliked_item_leads_nowhere(worked_model):
    liked, disliked = (rank(worked_model, [(0, 28, weight)], proposed=[1]) for weight in (1, -1))

    for name in ("sequence", "ease_recent", "ease_history"):
        assert liked.feature(name)[liked.rows == 1] > 0
        assert disliked.feature(name)[disliked.rows == 1] == 0
