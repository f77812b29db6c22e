"""Held-out requests at a moment, and the figures of shown lists and of ratings."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recsys
from recsys.data.details import AMOUNT, KIND
from recsys.data.periods import split_dataset
from recsys.data.tasks import Objective, RatingScale
from recsys.evaluation.ground_truth import AUC, Clicks, GroundTruth, Ratings
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.objectives import objective_result
from recsys.evaluation.scenarios import HeldOutLog
from recsys.evaluation.scoring import ScoredHoldout
from recsys.ingest.read import read_dataset
from tests import logs
from tests.logs import histories


@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_no_request_sees_an_event_of_its_time_or_later_and_a_list_sees_all_before(seed):
    events = logs.feed(users=60, lists=1500, seed=seed)[0]
    events["rating"] = np.where(events.event == "purchase", 3 + events.index % 3, np.nan)
    data = split_dataset(read_dataset(events, config=recsys.Config(seed=seed)))
    held, objective = HeldOutLog.of(data, data.last, 1000), data.objectives[0]
    lists, moments = held.shown_lists(objective), held.moments_in_context(objective)
    ratings = held.ratings(RatingScale(low=1, high=5, mean=4, spread=1))

    assert min(map(len, (lists, moments, ratings))) > 10
    for holdout in (lists, moments, ratings):
        requests, answers = holdout.requests, holdout.truth.relevant
        times = np.minimum.reduceat(answers.time, answers.offsets[:-1])
        assert requests.time is None or np.array_equal(requests.time, times)
        assert (data.moments(data.last)[holdout.moments] < times).all()
        for seen in filter(None, (requests.histories, requests.shown)):
            assert (seen.time < times[seen.owner]).all()
    earlier = data.sample.take(lists.users).before(lists.requests.time)
    assert np.array_equal(lists.requests.histories.item, earlier.item)
    assert (lists.requests.candidates.lengths == 5).all()


def test_what_was_carted_is_an_answer_for_purchases_and_what_was_bought_is_not():
    def log(rows, kinds, **details):
        details = {name: np.array(each) for name, each in ({KIND: kinds} | details).items()}
        return replace(histories([rows]), details=details)

    before = log([(1, 0, 2), (2, 0, 4)], [1, 2])
    rows = [(1, 1, 4), (2, 1, 4), (3, 1, 2), (1, 2, 4), (4, 2, 4)]
    later = log(rows, [2, 2, 1, 2, 2], **{AMOUNT: [10, 99, 99, 5, np.nan]})

    truth = GroundTruth.of(later, before, Objective(name="buy", kind=2, seen_kinds=(2,)))

    assert truth.relevant.item.tolist() == [1, 4]
    assert truth.earned(np.array([[4, 3, 2, 1, -1]]), np.log([1, 1, 1, 1, 7])) == pytest.approx(22)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=2, max_size=9))
def test_auc_is_the_share_of_pairs_in_the_right_order(rows):
    scores, chosen = map(np.array, zip(*rows, (1, True), (2, False), strict=True))
    truth = Clicks.weighed(histories([[(item, 0, 1) for item in np.flatnonzero(chosen)]]))
    pairs = [(a > b) + (a == b) / 2 for a in scores[chosen] for b in scores[~chosen]]

    found = truth.figures(np.array([[*range(len(scores)), -1]]), np.array([[*scores, 9.0]]))

    assert found[AUC] == pytest.approx(np.mean(pairs))


def test_guessing_what_was_on_top_gains_nothing():
    """Both items are as good, and the second is looked at a quarter as often."""
    truth = Clicks.weighed(histories([[(0, 0, 1)]] * 4 + [[(1, 0, 4)]]))

    found = truth.figures(np.tile([0, 1], (5, 1)), np.tile([1.0, 0], (5, 1)))

    assert found[AUC].mean() == pytest.approx(0.5)


def test_ratings_are_judged_by_the_rmse_over_all_of_them():
    rng, counts = np.random.default_rng(0), np.arange(1, 61)
    truth = Ratings(
        histories([[(n, 0, 0) for n in range(count)] for count in counts]),
        RatingScale(low=1, high=5, mean=3, spread=1),
    )
    rows = np.where(np.arange(60) < counts[:, None], np.arange(60), -1)
    errors = {"final": rng.normal(0, 0.3, rows.shape), "biases": rng.normal(0, 0.5, rows.shape)}
    figures = {name: truth.figures(rows, 3 + each) for name, each in errors.items()}
    holdout = Holdout(None, truth, np.arange(60), np.zeros(60))

    result = objective_result(ScoredHoldout({}, None, {}, None, figures), holdout, None, {})

    for name, each in errors.items():
        found = result["systems"][name]["rmse"]
        assert found["value"] == pytest.approx(np.sqrt(np.mean(each[rows >= 0] ** 2)), rel=1e-3)
        assert 0 < found["high"] - found["low"] < 0.05
    assert result["verdict"] == "better" and result["comparison"]["difference"]["high"] < 0
