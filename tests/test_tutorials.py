"""Each tutorial runs as it stands, but on a smaller shop and for fewer epochs."""

import ast
import contextlib
import runpy
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import recsys
from recsys.data.requests import USER_EMBEDDING
from recsys.data.synthetic import generate_shop
from recsys.framework import tf
from tests.serving.jobs import lists_of

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"
SHOP = generate_shop(users=200, items=80, events=3500)


def brief(config):
    settings = (config or recsys.Config()).model_dump(exclude_unset=True)
    retrieval = {"dim": 16, **settings.get("retrieval", {}), "epochs": 2}
    return recsys.Config(**settings | {"retrieval": retrieval, "ranker": {"epochs": 3}})


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    @cache
    def run(name):
        folder = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
            patch.setattr("recsys.data.synthetic.generate_shop", lambda **sizes: SHOP)
            patch.setattr("recsys.pipelines.api._config", brief)
            return folder, runpy.run_path(TUTORIALS / f"{name}.py", run_name="__main__")

    return run


@pytest.mark.parametrize("path", sorted(TUTORIALS.glob("*.py")), ids=lambda path: path.stem)
def test_a_tutorial_uses_only_public_names_and_is_in_the_index(path):
    public = {"recsys": recsys.__all__} | {
        f"recsys.{name}": getattr(recsys, name).__all__
        for name in ("models", "sources", "features", "callbacks")
    }
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("recsys"):
            assert {each.name for each in node.names} <= set(public[node.module])
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "recsys":
            assert node.attr in public["recsys"]
    assert f"({path.name})" in (TUTORIALS / "README.md").read_text()


def test_plain_keras_learns_the_towers_of_ids(ran):
    _, names = ran("basic_retrieval")
    model, data = names["model"], names["data"]
    untrained = names["two_towers"](data)

    assert model.evaluate(data.train, verbose=0) < untrained.evaluate(data.train, verbose=0)
    assert set(data.item_ids[names["best"]].flat) <= set(data.item_ids[1:])


@pytest.fixture
def id_run(ran, tmp_path):
    folder, names = ran("basic_retrieval")
    return shutil.copytree(folder / "runs/basic", tmp_path / "run"), names["recipe"]


def learned_rows(run):
    users = pq.read_table(run / "bundle/users.parquet").to_pydict()
    return dict(zip(users["user_id"], np.float32(users[f"feature:{USER_EMBEDDING}"]), strict=True))


def files_holding(row, run):
    return [p.name for p in run.rglob("*") if p.is_file() and row.tobytes() in p.read_bytes()]


def test_a_users_row_is_served_updated_and_erased(id_run, tmp_path):
    run, recipe = id_run
    rows = learned_rows(run)
    gone, kept, *others = rows
    model = recsys.load(run)
    assert model.user_vectors(kept)["vector"][0].as_py() == pytest.approx(rows[kept])
    assert {*files_holding(rows[gone], run)} <= {"users.parquet"}

    recsys.forget(run, gone)
    day = pd.DataFrame({"user_id": [gone, "new", "new"], "item_id": ["p01", "p02", "p03"]})
    day = day.assign(event="view", timestamp="2025-07-01 12:00")
    updated = recsys.update(run, day, out=tmp_path / "updated", recipe=recipe, quiet=True)

    after = learned_rows(updated.directory)
    assert gone not in learned_rows(run) and after.keys() == {kept, "new", *others}
    assert sum(np.array_equal(after[user], rows[user]) for user in others) > 0.9 * len(others)
    assert not files_holding(rows[gone], run) and not files_holding(rows[gone], updated.directory)
    lists = lists_of(model.recommend([gone, "stranger", kept], k=3))
    assert lists[gone] == lists["stranger"] != lists[kept] and len(lists[gone]) == 3


def test_the_bare_model_takes_a_users_row_or_none(id_run):
    run, _ = id_run
    user = pq.read_table(run / "bundle/users.parquet").slice(0, 1).to_pylist()[0]
    ids = pq.read_table(run / "bundle/items.parquet")["item_id"].take(user["items"]).to_pylist()
    model = recsys.load(run)
    bare = model._bundle.model._owner.signatures

    found = bare["recommend_events"](
        history=tf.constant([ids]),
        times=tf.constant([user["times"]], tf.int64),
        weights=tf.constant([user["weights"]]),
        user_text=tf.zeros([1, 0], tf.string),
        user_numbers=tf.constant([user[f"feature:{USER_EMBEDDING}"]]),
        k=tf.constant(5),
    )

    ours = model.recommend(user["user_id"], k=5)["item_id"].to_pylist()
    assert [each.decode() for each in found["item_ids"].numpy()[0]] == ours
    assert np.isfinite(bare["serving_default"](history=tf.constant([ids]))["scores"]).all()


def test_an_update_without_the_recipe_is_refused(id_run, tmp_path):
    with pytest.raises(recsys.InputError, match="another recipe: none was given now"):
        recsys.update(id_run[0], SHOP.events, out=tmp_path / "updated", quiet=True)


def test_a_sequential_tower_trains_with_one_run_of_epochs_in_its_csv_log(ran):
    folder, names = ran("sequential_retrieval")

    curve = [p for p in names["run"].metrics["curves"]["retrieval"] if p["phase"] == "train"]
    logged = pd.read_csv(folder / "epochs.csv")
    assert logged["loss"].tolist() == pytest.approx([point["loss"] for point in curve])
    assert logged["val_ndcg@10"].tolist() == pytest.approx([point["ndcg@10"] for point in curve])
    assert np.isfinite(logged["val_loss"]).all() and curve[-1]["loss"] < curve[0]["loss"]


def test_a_ranker_learns_by_a_loss_of_ones_own(ran):
    metrics = ran("listwise_ranking")[1]["run"].metrics

    first, *_, last = metrics["curves"]["ranker"]
    assert last["loss"] < first["loss"]
    assert metrics["served"]["validation"]["ranker"] > metrics["served"]["validation"]["popular"]


def test_a_source_and_features_hold_through_train_and_update(ran):
    folder, names = ran("source_and_feature")
    plan = recsys.load(folder / "runs/next")._bundle.manifest.serving.plans["rank"]

    assert names["run"].metrics["candidate_recall_by_source"]["same_brand"] > 0
    assert {"price_step", "is_dearer", "revenue", "same_brand"} <= set(plan.features)


def test_the_safe_callback_logs_what_the_stock_one_cannot(ran, capsys):
    folder, names = ran("safe_logging")

    assert "The stock callback ends the training" in capsys.readouterr().out
    assert names["history"].epoch == [0, 1]
    assert [skip.place.partition("/")[0] for skip in names["board"].skipped] == [
        "user_model",
        "item_model",
    ]
    assert b"vocabulary_size" in b"".join(
        p.read_bytes() for p in folder.glob("logs/safe/*/events*")
    )


def test_several_objectives_have_their_verdicts_and_lists_for_revenue_are_dearer(ran):
    _, names = ran("several_objectives")
    metrics, model = names["run"].metrics, names["model"]
    rmse = {
        n: each["rmse"]["value"] for n, each in metrics["objectives"]["rating"]["systems"].items()
    }

    def mean(column, objective):
        return np.mean(model.recommend(objective=objective, columns="price")[column])

    assert next(iter(metrics["objectives"])) == "purchase"
    assert metrics["comparison"]["metric"] == "value@10"
    assert metrics["systems"]["final"]["value@10"]["value"] > 1
    assert mean("price", "purchase") > 1.2 * mean("price", "any")
    assert (
        rmse["final"] < metrics["tasks"]["ratings"]["spread"] and 3.5 < mean("score", "rating") <= 5
    )


def test_lists_follow_the_hour_and_the_weather_and_leave_open_what_is_unknown(ran):
    _, names = ran("context")
    metrics = names["run"].metrics

    assert [each["name"] for each in metrics["tasks"]["context"]] == ["weather", "hour"]
    assert metrics["in_context"]["any"]["systems"]["final"]["hit_rate@10"]["value"] > 0.8
    assert all("hot breakfast" in item for item in names["wet_morning"]["item_id"].to_pylist())
    assert all("dinner" in item for item in names["evening"]["item_id"].to_pylist())
