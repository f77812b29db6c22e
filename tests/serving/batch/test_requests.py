"""`recommend --requests`, `--objective`, `--context` and `--at`, beside the Python API."""

import re

import pandas as pd
import pyarrow.parquet as pq
import pytest

from recsys.errors import InputError
from recsys.serving.batch import plan
from tests.serving.jobs import assert_same_lists, copy_of, recsys, succeeds

REQUESTS = """\
request_id,user_id,time,device,item_id
late,u1,2024-05-23 20:00,phone,i1
late,u1,2024-05-23 20:00,phone,unheard of
early,u1,2024-05-21 08:00,tv,i2
visitor,,2024-05-22 12:00,watch,i3
late,u1,2024-05-23 20:00,phone,i2
"""


@pytest.fixture
def model(feed_model):
    return feed_model


@pytest.fixture
def requests(tmp_path):
    (path := tmp_path / "requests.csv").write_text(REQUESTS)
    return path


def scores(table):
    return dict(zip(table["item_id"].to_pylist(), table["score"].to_pylist(), strict=True))


def test_each_request_has_its_rows_ranked_at_its_own_moment(feed_run, model, requests):
    out = requests.with_name("lists.parquet")

    result = succeeds("recommend", feed_run, "--requests", requests, "--out", out)

    found = pq.read_table(out)
    assert found.column_names[:3] == ["request_id", "user_id", "item_id"]
    assert found["request_id"].to_pylist() == ["late"] * 3 + ["early", "visitor"]
    assert found["score"].null_count == 0 and "5 rows for 3 requests" in result.err
    assert found == model.recommend(requests=requests)
    moment = {"at": "2024-05-21 08:00", "context": {"device": "tv"}}
    alone = model.recommend(candidates={"u1": "i2"}, seen="keep", **moment)
    assert scores(found[3:4]) == pytest.approx(scores(alone), abs=1e-5)


def test_parts_resume_only_with_the_same_requests(feed_run, requests, monkeypatch):
    monkeypatch.setattr(plan, "SORTED_FROM", 2)
    out = requests.with_name("lists")
    job = "recommend", feed_run, "--requests", requests, "--out", out, "--part-size", 2
    succeeds(*job)
    whole = pq.read_table(out)
    (out / "part-000001.parquet").unlink()

    succeeds(*job)

    assert pq.read_table(out) == whole
    assert whole["request_id"].unique().to_pylist() == ["early", "visitor", "late"]
    assert "--at" in recsys(*job, "--at", "2024-05-25").err
    requests.write_text(requests.read_text().replace("i3", "i4"))
    assert "(--requests)" in recsys(*job).err


def test_arms_and_the_terminal_keep_requests_apart(feed_run, requests):
    job = "recommend", feed_run, "--requests", requests, "--arm", "plain=50=trending"

    shown = succeeds(*job, terminal=True).out

    assert re.findall(r"Request [\w ,()]+", shown) == [
        "Request late, user u1",
        "Request early, user u1",
        "Request visitor, user  (not personalised)",
    ]


def test_options_act_as_in_python(feed_run, model, tmp_path):
    options = "--objective", "Purchase", "--context", "device=phone", "--at", "2024-05-22"

    succeeds("recommend", feed_run, "--user", "u1", *options, "--out", tmp_path / "l.parquet")

    asked = {"objective": "purchase", "context": {"device": "phone"}, "at": "2024-05-22"}
    assert_same_lists(pq.read_table(tmp_path / "l.parquet"), model.recommend("u1", **asked))
    assert model.recommend("u1", objective="purchase") != model.recommend("u1")


def test_an_unknown_context_value_counts_as_missing(model):
    with pytest.warns(UserWarning, match="does not know the device 'watch'"):
        assert model.recommend("u1", context={"device": "watch"}) == model.recommend("u1")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--objective", "purchse"], "Did you mean 'purchase'"),
        (["--context", "devcie=tv"], "Did you mean 'device'"),
        (["--context", "hour=9"], "comes from a request's time"),
        (["--context", "phone"], "--context device=phone"),
        (["--context", "device=a", "--context", "device=b"], "two values"),
        (["--at", "noon"], "--at cannot be 'noon'"),
        (["--requests", "r.csv", "--user", "u1"], "Leave out --user"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(feed_run, options, said):
    result = recsys("recommend", feed_run, *options)

    assert result.status == 2 and said in " ".join(result.err.split())


def test_a_run_of_an_earlier_release_asks_for_a_new_training(feed_run, tmp_path):
    old = copy_of(feed_run, tmp_path / "old", lambda _, content: content["behaviour"].pop("tasks"))

    for options in ("--objective", "purchase"), ("--context", "device=tv"):
        assert "earlier release" in recsys("recommend", old, *options).err


def test_features_stand_for_those_of_the_user_table(shop_model, shop):
    model = shop_model
    users = pd.read_csv(shop / "users.csv").set_index("user_id", drop=False)
    own, other = (users.loc[user, ["age", "home"]].to_dict() for user in ("u001", "u002"))

    assert model.recommend("u001", features=own) == model.recommend("u001")
    assert model.recommend("u001", features=other) != model.recommend("u001")
    new = model.recommend(["new", "nobody"], 1, features={"new": own})
    assert new["personalized"].to_pylist() == [True, False]
    table = users.loc[["u001"]].assign(user_id="new").reset_index(drop=True)
    assert_same_lists(model.recommend(k=1, features=table), new[:1])
    with pytest.raises(InputError, match="no user feature 'hoem'"):
        model.recommend("new", features={"hoem": "x"})
