"""A request with a time sees what came before it, and nothing else."""

import numpy as np
import pandas as pd
import pytest

from recsys.errors import InputError
from tests import logs
from tests.serving.jobs import lists_of

pytestmark = pytest.mark.filterwarnings("ignore:<events> has no column", "ignore:Fresh events were")


@pytest.fixture(scope="module")
def model(feed_model):
    return feed_model


@pytest.fixture(scope="module")
def end(model):
    return pd.Timestamp(model._bundle.manifest.serving.end, unit="us")


@pytest.fixture(scope="module")
def step(model):
    return pd.Timedelta(model._bundle.manifest.serving.window // 32, "us")


def later_log(rng, end, step, lists=150):
    """Lists of old and new items. Many events share a time, and some items are rare."""
    items = [*(f"i{n}" for n in range(15)), *(f"new{n}" for n in rng.permutation(90))]
    ticks = np.sort(rng.integers(1, 60, lists)).repeat(4)
    return pd.DataFrame(
        {
            "request_id": np.arange(lists).repeat(4).astype(str),
            "user_id": [f"u{n}" for n in rng.integers(385, 405, lists).repeat(4)],
            "item_id": [items[n] for n in rng.integers(0, 45, 4 * lists) + ticks],
            "time": end + ticks * step / 20,
            "event": rng.choice(["impression", "click", "purchase"], 4 * lists),
            "position": np.tile([1, 2, 3, 4], lists),
            "device": rng.choice(["phone", "tv"], lists).repeat(4),
        }
    )


@pytest.mark.parametrize(("seed", "columns"), [(0, ["item_id"]), (1, [])])
def test_later_events_and_other_requests_change_no_list(model, end, step, seed, columns):
    rng = np.random.default_rng(seed)
    log = later_log(rng, end, step)
    requests = log[["request_id", "user_id", "time", "device", *columns]]

    together = model.recommend(requests=requests, events=log).to_pandas()

    assert together.score.notna().all()
    assert len(together) == (len(requests.drop_duplicates()) if columns else 1500)
    for name in rng.choice(log.request_id, 5):
        own = requests[requests.request_id == name]
        earlier = log[log.time < own.time.iloc[0]]
        alone = model.recommend(requests=own, events=earlier).to_pandas()
        wanted = together[together.request_id == name].reset_index(drop=True)
        pd.testing.assert_frame_equal(alone, wanted, atol=1e-5)


def test_the_order_of_unseen_candidates_does_not_tell_which_is_chosen_next(model, end, step):
    events = pd.DataFrame({"user_id": ["u1", "u2"], "item_id": "b", "time": end + 2 * step})
    asked = {"request_id": "r", "user_id": "u1", "item_id": ["a", "b", "c"], "time": end + step}

    found = model.recommend(requests=pd.DataFrame(asked), events=events)

    assert found["item_id"].to_pylist() == ["a", "b", "c"] and found["score"].null_count == 0


def test_a_user_sees_their_own_events_at_once_and_the_others_in_steps(model, end, step):
    users = [f"reader{n}" for n in range(100)]
    events = pd.DataFrame({"user_id": users, "item_id": "scoop", "time": end + 1.5 * step})

    def at(steps):
        found = model.recommend(["reader0", "nobody"], 99, events=events, at=end + steps * step)
        return found["personalized"][0].as_py(), "scoop" in lists_of(found)["nobody"]

    assert [at(1.5), at(1.6), at(2)] == [(False, False), (True, False), (True, True)]


@pytest.mark.parametrize("refresh", [False, True])
def test_fresh_impressions_reach_the_user_and_count_for_others(model, end, step, refresh):
    times = end + np.arange(1, 41) * step / 50
    events = pd.DataFrame({"user_id": "u1", "item_id": "i1", "time": times, "event": "impression"})
    asked = {"candidates": {"u1": "i1", "u2": "i1"}, "at": end + 0.9 * step}

    before = model.recommend(**asked)["score"].to_numpy()
    after = model.recommend(**asked, events=events, refresh_counts=refresh)["score"].to_numpy()

    assert (after != before).tolist() == [True, refresh]


def test_a_time_within_the_log_cuts_the_history_and_gets_a_notice(model):
    first = logs.feed()[0].query("user_id == 'u1'").time.min()

    with pytest.warns(UserWarning, match="trained on later ones") as notices:
        found = model.recommend("u1", at=first)

    assert len(notices) == 1 and not found["personalized"][0].as_py()


def test_a_time_needs_a_log_with_times(films):
    requests = pd.DataFrame({"request_id": ["r"], "user_id": "u1", "time": "2024-01-01"})
    for asked in {"at": "2024-01-01"}, {"requests": requests}:
        with pytest.raises(InputError, match="log has no times"):
            films.recommend(**asked)
