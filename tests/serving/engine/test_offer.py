"""`--refresh-counts`."""

import io

import pandas as pd
import pytest

import recsys
from recsys.errors import InputError
from tests import logs
from tests.serving import jobs
from tests.serving.http.servers import ask, serving, wait_for

USERS = [f"u{n}" for n in range(300, 400)]


def burst(item="scoop", hours=3):
    """A hundred users read one article, some hours after training ended."""
    start = logs.news().time.max() + pd.Timedelta(hours=hours)
    times = start + pd.to_timedelta(range(100), unit="s")
    return pd.DataFrame({"user_id": [f"u{n}" for n in range(100)], "item_id": item, "time": times})


def firsts(lists):
    return set(lists.to_pandas().query("rank == 1").item_id)


@pytest.fixture(scope="module")
def model(news_run):
    return recsys.load(news_run)


def test_fresh_events_bring_in_an_unseen_item_for_everybody(model):
    assert firsts(model.trending(events=burst(), refresh_counts=True)) == {"scoop"}
    assert firsts(model.recommend([*USERS, "new"], events=burst(), refresh_counts=True)) == {
        "scoop"
    }
    with pytest.warns(UserWarning, match="unknown item"):
        assert model.recommend(USERS, events=burst()) == model.recommend(USERS)


def test_events_that_training_had_count_once(model):
    again = model.trending(50, events=logs.news(), refresh_counts=True).to_pandas()

    pd.testing.assert_frame_equal(again, model.trending(50).to_pandas(), atol=1e-4)


def test_a_stray_time_does_not_age_the_other_events(model):
    stray = burst("stray", hours=300)[:1].assign(user_id="u500")

    found = model.trending(events=pd.concat([burst(), stray]), refresh_counts=True)

    assert found["item_id"][0].as_py() == "scoop"


@pytest.mark.filterwarnings("ignore:Fresh events were ignored")
def test_todays_catalogue_still_decides_what_is_offered(model):
    today = pd.DataFrame({"item_id": ["i1", "listed"]})
    events = pd.concat([burst(), burst("listed")[:5]])

    found = model.trending(events=events, items=today, refresh_counts=True)

    assert found["item_id"].to_pylist() == ["listed", "i1"]


def test_the_flag_and_the_events_need_each_other(model, news_run, tmp_path):
    burst().to_csv(fresh := tmp_path / "fresh.csv", index=False)

    with pytest.raises(InputError, match="none are given"):
        model.trending(refresh_counts=True)
    assert "Add --events" in jobs.recsys("recommend", news_run, "--refresh-counts").err
    assert "add --refresh-counts" in jobs.succeeds("trending", news_run, "--events", fresh).err
    counted = jobs.succeeds("trending", news_run, "--events", fresh, "--refresh-counts")
    assert pd.read_csv(io.StringIO(counted.out)).item_id[0] == "scoop"
    assert "100 used and counted" in counted.err


def test_a_running_server_counts_again_when_the_file_changes(news_run, tmp_path):
    burst().to_csv(fresh := tmp_path / "fresh.csv", index=False)

    with serving(tmp_path / "log", news_run, "--events", fresh, "--refresh-counts") as server:

        def first():
            return ask(server, [{"user_id": "u300"}])["results"][0]["items"][0]["item_id"]

        assert first() == "scoop"
        pd.concat([burst(), burst("sequel", hours=9)]).to_csv(tmp_path / "next", index=False)
        (tmp_path / "next").replace(fresh)
        wait_for(lambda: first() == "sequel")
        assert server.post("/v1/trending", json={}).json()["items"][0]["item_id"] == "sequel"
