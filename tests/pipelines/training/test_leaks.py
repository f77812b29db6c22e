"""Nothing of the test window reaches the model that it judges, so noise earns no verdict."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from recsys.pipelines.training.windows import discount_leaks
from tests import logs
from tests.pipelines.training.runs import judged, main_list_only, metrics_of, ndcg

SETTINGS = {"split": {"days": 1, "horizon_hours": 12}}
USERS = pd.DataFrame({"user_id": [f"u{n}" for n in range(1250)]})
USERS["segment"] = [f"s{n % 20}" for n in range(1250)]
ITEMS = pd.DataFrame({"item_id": [f"i{n}" for n in range(200)], "price": np.arange(200) % 17 + 0.5})


def labelled_noise():
    events = logs.noise(20_000, users=len(USERS))
    return events.assign(label="thing " + events.item_id.str[-1])


@pytest.fixture(scope="module")
def noise():
    return judged(labelled_noise(), SETTINGS, items=ITEMS, users=USERS)


@pytest.fixture(scope="module")
def changed():
    """The same log until its last day, which has new users and items, and follows the segments."""
    events, rng = labelled_noise(), np.random.default_rng(0)
    late = events.time > events.time.max() - pd.Timedelta(days=1)
    events.loc[late, "item_id"] = "i" + (events.user_id[late].str[1:].astype(int) % 20).astype(str)
    events.loc[late, "label"] = "other " + events.item_id[late].str[-1]
    events.loc[late & (rng.random(len(late)) < 0.1), "item_id"] = "a new item"
    events.loc[late & (rng.random(len(late)) < 0.1), "user_id"] = "a newcomer"
    return judged(events, SETTINGS, items=ITEMS, users=USERS)


def test_a_random_log_scores_at_chance_at_every_moment(noise):
    # Ten places among the about 187 items that a user has not seen. Each kind of CPU draws other
    # lists, so the margin is three standard errors: a 95% interval would fail on one in twenty.
    assert noise.evaluation["users"] > 900
    recall = noise.evaluation["systems"]["final"]["recall@10"]["value"]
    assert recall == pytest.approx(10 / 187, abs=0.021)
    assert noise.evaluation["verdict"] != "better"


@main_list_only()
def test_without_times_noise_is_not_called_better():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.integers(0, [1000, 400], (8000, 2)), columns=["user_id", "item_id"])

    assert judged(noise).evaluation["verdict"] != "better"


def test_changing_the_test_events_leaves_the_tested_model_unchanged(noise, changed):
    def weights(tested):
        found = tested.snapshot().all_weights
        # The first is the blend, which gives way to a baseline that wins the test.
        return found | {"rank": found["rank"][1:]}

    first, second = weights(noise), weights(changed)

    assert {"rank", "counts", "vectors", "content", "query_tower"} <= set(first)
    for ours, theirs in zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert noise.main.served["validation"] == changed.main.served["validation"]
    assert ndcg(noise.evaluation, "final") != ndcg(changed.evaluation, "final")


def test_every_verdict_names_a_column_that_gives_the_test_away(noise, changed):
    def texts(tested):
        return [each["verdict_text"] for each in (tested.evaluation, *tested.placements.values())]

    assert all("'segment'" in text for text in texts(changed))
    assert not any("'segment'" in text for text in texts(noise))


def test_a_lead_beside_a_leaking_column_is_no_lead(films_run):
    result = metrics_of(films_run)
    assert result["verdict"] == "better"

    discount_leaks(result, SimpleNamespace(leak_notice="The column 'segment' leaks."))

    assert result["verdict"] == "unclear" and "'segment'" in result["verdict_text"]
