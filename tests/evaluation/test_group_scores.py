import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from recsys.evaluation.group_scores import group_scores, mean_score, paired_difference


def ids(users):
    return pa.array([f"u{user}" for user in users])


def width(interval):
    return interval["high"] - interval["low"]


def test_the_interval_is_that_of_a_paired_test_on_single_users():
    rng, users, ratios = np.random.default_rng(0), ids(range(1000)), []
    for _ in range(30):
        theirs = rng.random(1000)
        ours = theirs + rng.normal(0.002, 0.02, 1000)

        found = paired_difference(group_scores(users, ours), group_scores(users, theirs))

        assert found["value"] == pytest.approx((ours - theirs).mean(), abs=1e-6)
        ratios.append(width(found) / np.ptp(stats.ttest_rel(ours, theirs).confidence_interval()))
    assert np.mean(ratios) == pytest.approx(1.02, abs=0.04)


def test_a_users_further_requests_are_no_further_evidence():
    users, (ours, theirs) = np.arange(500), np.random.default_rng(0).random((2, 500))

    once, often = (
        paired_difference(
            *(group_scores(ids(users.repeat(n)), each.repeat(n)) for each in (ours, theirs))
        )
        for n in (1, 9)
    )

    assert often == pytest.approx(once, abs=1e-6)


@pytest.mark.parametrize("users", [0, 20])
def test_few_users_give_no_bounds(users):
    ours, theirs = (group_scores(ids(range(users)), np.full(users, each)) for each in (1.0, 0.0))

    assert mean_score(ours) == bool(users)
    assert paired_difference(ours, theirs) == {"value": bool(users), "low": None, "high": None}
