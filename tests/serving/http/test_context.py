"""`objective`, and each user's `context`, `time` and `features`."""

import pandas as pd
import pytest

from recsys.ingest.context import context_codes
from recsys.ingest.read import read_events
from tests.serving.http.servers import as_table, ask, in_process, refusal, share
from tests.serving.jobs import assert_same_lists

pytestmark = pytest.mark.filterwarnings("ignore:.* has no column")


@pytest.fixture(scope="module")
def feed(feed_model):
    share(feed_model)
    return feed_model


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    times = pd.date_range("2024-05-21", periods=200, freq="20min")
    table = {"user_id": [f"u{n % 70}" for n in range(200)], "time": times}
    table |= {"item_id": [f"i{n % 9}" for n in range(200)], "event": "purchase"}
    pd.DataFrame(table).to_csv(path := tmp_path_factory.mktemp("fresh") / "events.csv", index=False)
    return path


@pytest.fixture(scope="module")
def server(feed_run, feed, events):
    with in_process(feed_run, "--events", events) as client:
        yield client


def test_each_user_gets_the_list_of_the_python_api(server, feed, events):
    users = [
        {"user_id": "u1", "time": "2024-05-23T09:00:00Z", "context": {"device": "tv"}},
        {"user_id": "u1"},
        {"user_id": "u2", "time": 1716300000},
    ]

    answer = ask(server, users, objective="purchase")

    for user, result in zip(users, answer["results"], strict=True):
        asked = {"context": user.get("context"), "at": user.get("time")}
        wanted = feed.recommend(user["user_id"], events=events, objective="purchase", **asked)
        assert_same_lists(as_table({"results": [result]}), wanted)


def test_recent_events_from_the_time_on_are_not_seen(server):
    user = {"user_id": "u2", "time": "2024-05-22"}
    recent = [{"item_id": "i50", "time": "2024-05-22"}]

    assert ask(server, [user | {"recent_events": recent}]) == ask(server, [user])
    assert "trained on later" in ask(server, [user | {"time": "2024-05-01"}])["notices"][0]


@pytest.mark.parametrize(
    ("user", "more", "said"),
    [
        ({}, {"objective": "purchse"}, "Did you mean 'purchase'"),
        ({"context": {"devcie": "tv"}}, {}, "Did you mean 'device'"),
        ({"time": "noon"}, {}, "users.1.time cannot be 'noon'"),
        ({"features": {"hoem": "x"}}, {}, "no user feature 'hoem'"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(server, user, more, said):
    assert said in refusal(server, users=[{}, user], **more)


def test_the_log_keeps_the_moment_that_a_list_was_for(feed_run, feed, tmp_path):
    user = {
        "user_id": "u1",
        "time": "2024-05-23T09:00:00Z",
        "context": {"device": "phone", "page": "home"},
    }
    with in_process(feed_run, "--log", tmp_path, "--arm", "plain=50=trending") as server:
        answer = ask(server, [user], k=2)

    logged = read_events(tmp_path, schema := feed._bundle.manifest.data)
    assert "no context 'page'" in answer["notices"][0]
    assert logged.time.tolist() == [pd.Timestamp(user["time"]).value // 1000] * 2
    codes = context_codes([{"device": "phone"}], schema)
    assert codes.any() and (logged.details["context"] == codes).all()


def test_a_new_users_features_make_the_list_personal(shop_run, model):
    features = {"age": 34.5, "home": "nowhere"}
    with in_process(shop_run) as server:
        answer = ask(server, [{"user_id": "new", "features": features}, {}])
        refused = refusal(server, users=[{"features": {"age": "old"}}])

    own, other = answer["results"]
    assert own["personalized"] and not other["personalized"] and "should hold numbers" in refused
    assert_same_lists(as_table({"results": [own]}), model.recommend("new", features=features))
