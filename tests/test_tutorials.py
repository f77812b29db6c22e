"""Each tutorial runs as it stands, but on a smaller shop and for fewer epochs.

Those that replace different parts of a recipe share a training that has all those parts.
"""

import ast
import contextlib
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import recsys
from recsys.data.periods import split_dataset
from recsys.data.requests import USER_EMBEDDING
from recsys.data.synthetic import generate_shop
from recsys.framework import tf
from recsys.ingest.read import read_dataset
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.preflight import build_checked
from tests.pipelines.training.runs import main_list_only
from tests.serving.jobs import lists_of

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"
SHOP = generate_shop(users=200, items=80, events=3500)
GONE = "u001"


def brief(config):
    settings = (config or recsys.Config()).model_dump(exclude_unset=True)
    retrieval = {"dim": 16, **settings.get("retrieval", {}), "epochs": 2}
    return recsys.Config(**settings | {"retrieval": retrieval, "ranker": {"epochs": 2}})


def ran(name, folder, **stand_ins):
    """The script's variables. `stand_ins` replace the functions of `recsys`."""
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
        patch.setattr("recsys.data.synthetic.generate_shop", lambda **sizes: SHOP)
        patch.setattr("recsys.pipelines.api._config", brief)
        for function, stand_in in stand_ins.items():
            patch.setattr(recsys, function, stand_in)
        return runpy.run_path(TUTORIALS / f"{name}.py", run_name="__main__")


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """`source_and_feature`, with the towers of ids and the listwise ranker added to its recipe.

    Its update is of a copy of the run from which a user was erased, and has fewer events.
    """
    towers, ranker = (
        runpy.run_path(TUTORIALS / f"{name}.py")["recipe"]
        for name in ("basic_retrieval", "listwise_ranking")
    )

    def with_all(recipe, _=None):
        return replace(recipe, retrieval=towers.retrieval, ranker=ranker.ranker)

    def update(run, events, real=recsys.update, **options):
        found.loaded_before = recsys.load(shutil.copytree(run, found.erased))
        recsys.forget(found.erased, GONE)
        day = events.to_pandas()
        day = day[day.user_id.isin(learned_rows(Path(run)))].head(12).reset_index(drop=True)
        day.loc[:2, "user_id"] = [GONE, "new", "new"]
        found.active = set(day.user_id)
        return real(found.erased, day, **options)

    folder = tmp_path_factory.mktemp("joined")
    found = SimpleNamespace(erased=folder / "erased", updated=folder / "runs/next")
    with mock.patch("recsys.pipelines.api._recipe", with_all):
        names = ran("source_and_feature", folder, update=update)
    found.run = recsys.Run(folder / "runs/own", names["run"].metrics)
    found.train = mock.create_autospec(recsys.train, return_value=found.run)
    return found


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


def test_plain_keras_learns_the_towers_of_ids(joined, tmp_path):
    names = ran("basic_retrieval", tmp_path, train=joined.train)
    model, data = names["model"], names["data"]
    untrained = names["two_towers"](data)

    assert model.evaluate(data.train, verbose=0) < untrained.evaluate(data.train, verbose=0)
    assert set(data.item_ids[names["best"]].flat) <= set(data.item_ids[1:])
    # Unlike the joined training, this one has no item table.
    (events,), options = joined.train.call_args
    build_checked(split_dataset(read_dataset(events)), Context(options["recipe"]))


def learned_rows(run):
    users = pq.read_table(run / "bundle/users.parquet").to_pydict()
    return dict(zip(users["user_id"], np.float32(users[f"feature:{USER_EMBEDDING}"]), strict=True))


def files_holding(row, run):
    return [p.name for p in run.rglob("*") if p.is_file() and row.tobytes() in p.read_bytes()]


def test_a_users_row_is_served_updated_and_erased(joined):
    run, erased, updated = joined.run.directory, joined.erased, joined.updated
    rows, after = learned_rows(run), learned_rows(updated)
    kept, *others = (user for user in rows if user != GONE)
    assert recsys.load(run).user_vectors(kept)["vector"][0].as_py() == pytest.approx(rows[kept])
    assert {*files_holding(rows[GONE], run)} <= {"users.parquet"}

    assert GONE not in learned_rows(erased) and after.keys() == {kept, "new", *others}
    idle = set(others) - joined.active
    assert sum(np.array_equal(after[user], rows[user]) for user in idle) > 0.9 * len(idle) > 150
    assert not files_holding(rows[GONE], erased) and not files_holding(rows[GONE], updated)
    lists = lists_of(joined.loaded_before.recommend([GONE, "stranger", kept], k=3))
    assert lists[GONE] == lists["stranger"] != lists[kept] and len(lists[GONE]) == 3


def test_the_bare_model_takes_a_users_row_or_none(joined):
    run = joined.run.directory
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


def test_an_update_without_the_recipe_is_refused(joined, tmp_path):
    with pytest.raises(recsys.InputError, match="another recipe: none was given now"):
        recsys.update(joined.run, SHOP.events, out=tmp_path / "updated", quiet=True)


@pytest.fixture(scope="module")
def for_revenue(tmp_path_factory):
    """`sequential_retrieval`, on the log and with the ranker of `several_objectives`."""
    script, found = runpy.run_path(TUTORIALS / "several_objectives.py"), SimpleNamespace()

    def train(events, config, recipe, real=recsys.train, **options):
        found.config = recsys.Config(objective={"event": "purchase", "value": "price"})
        config = recsys.Config(retrieval=config.retrieval, objective=found.config.objective)
        recipe = replace(recipe, ranker=script["recipe"].ranker)
        return real(script["with_reviews"](events), config=config, recipe=recipe, **options)

    found.folder = tmp_path_factory.mktemp("revenue")
    with main_list_only():
        metrics = ran("sequential_retrieval", found.folder, train=train)["run"].metrics
    found.run = recsys.Run(found.folder / "runs/sequential", metrics)
    return found


def test_a_sequential_tower_trains_with_one_run_of_epochs_in_its_csv_log(for_revenue):
    curve = [p for p in for_revenue.run.metrics["curves"]["retrieval"] if p["phase"] == "train"]
    logged = pd.read_csv(for_revenue.folder / "epochs.csv")
    assert logged["loss"].tolist() == pytest.approx([point["loss"] for point in curve])
    assert logged["val_ndcg@10"].tolist() == pytest.approx([point["ndcg@10"] for point in curve])
    assert np.isfinite(logged["val_loss"]).all() and curve[-1]["loss"] < curve[0]["loss"]


def test_a_ranker_learns_by_a_loss_of_ones_own(joined, tmp_path):
    names = ran("listwise_ranking", tmp_path, train=joined.train)

    assert joined.train.call_args.kwargs["recipe"] is names["recipe"]
    metrics = names["run"].metrics
    first, *_, last = metrics["curves"]["ranker"]
    assert last["loss"] < first["loss"]
    assert metrics["served"]["validation"]["ranker"] > metrics["served"]["validation"]["popular"]


def test_a_source_and_features_hold_through_train_and_update(joined):
    plan = recsys.load(joined.updated)._bundle.manifest.serving.plans["rank"]

    assert joined.run.metrics["candidate_recall_by_source"]["same_brand"] > 0
    assert {"price_step", "is_dearer", "revenue", "same_brand"} <= set(plan.features)


def test_the_safe_callback_logs_what_the_stock_one_cannot(tmp_path, capsys):
    names = ran("safe_logging", tmp_path)

    assert "The stock callback ends the training" in capsys.readouterr().out
    assert names["history"].epoch == [0, 1]
    assert [skip.place.partition("/")[0] for skip in names["board"].skipped] == [
        "user_model",
        "item_model",
    ]
    assert b"vocabulary_size" in b"".join(
        p.read_bytes() for p in tmp_path.glob("logs/safe/*/events*")
    )


def test_several_objectives_have_their_verdicts_and_lists_for_revenue_are_dearer(
    for_revenue, tmp_path
):
    train = mock.create_autospec(recsys.train, return_value=for_revenue.run)
    names = ran("several_objectives", tmp_path, train=train)
    assert train.call_args.kwargs["config"] == for_revenue.config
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


@main_list_only()
def test_lists_follow_the_hour_and_the_weather_and_leave_open_what_is_unknown(tmp_path):
    names = ran("context", tmp_path)
    metrics = names["run"].metrics

    assert [each["name"] for each in metrics["tasks"]["context"]] == ["weather", "hour"]
    assert metrics["in_context"]["any"]["systems"]["final"]["hit_rate@10"]["value"] > 0.8
    assert all("hot breakfast" in item for item in names["wet_morning"]["item_id"].to_pylist())
    assert all("dinner" in item for item in names["evening"]["item_id"].to_pylist())
