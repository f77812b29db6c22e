"""Whole runs, in this process."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras

import recsys
from recsys.config import load_config
from recsys.pipelines.training import snapshot
from recsys.serving.bundle import index
from recsys.serving.bundle.manifest import read_manifest
from tests import logs
from tests.pipelines.training.runs import (
    final_lists,
    judged,
    main_list_only,
    metrics_of,
    ndcg,
    train,
)


def test_a_run_holds_its_files_and_beats_the_baselines(shop_run, films_run):
    shop, films = metrics_of(shop_run), metrics_of(films_run)

    names = {"config.toml", "metrics.json", "report.html", "rejected.csv", "logs", "bundle"}
    names.add("training_state")
    assert {path.name for path in shop_run.iterdir()} - {".lock", "run.json"} == names
    baselines = ("popular", "trending", "item_knn", "buy_again")
    assert set(shop["systems"]) - set(films["systems"]) == {"trending", "buy_again"}
    assert ndcg(shop, "final") > max(ndcg(shop, name) for name in baselines)
    assert films["verdict"] == "better"
    assert (shop["index"]["kind"], shop["index"]["recall"]) == ("scann", 1)
    assert load_config(shop_run / "config.toml").split.method == "time"


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Films enough for a partitioned index, with a flop that most users saw, and no test window."""
    events = logs.films(1500, 600).to_pandas().assign(rating=lambda log: 4 + log.index % 2)
    flop = events.groupby("user_id").nth(2)[:1200].assign(item_id="flop", rating=1)
    events = pd.concat([events, flop]).sort_index(kind="stable")
    settings = {"retrieval": {"epochs": 3}, "split": {"method": "none"}}
    with pytest.MonkeyPatch.context() as patch, main_list_only():
        patch.setattr(index, "PARTITIONED_FROM", 500)
        patch.setattr(snapshot, "INDEX_QUERIES", 300)
        run = train(events, tmp_path_factory.mktemp("rated") / "run", settings)
    return run, recsys.load(run)


def test_a_partitioned_index_serves_from_fewer_candidates_if_that_costs_nothing(rated):
    run, model = rated

    manifest = read_manifest(run.directory / "bundle")
    assert manifest.index.partitioned
    assert manifest.serving.plans["rank"].sources[0].budget in (20, 30)
    found, exact = (model.recommend(exact=exact).to_pandas() for exact in (False, True))
    assert len(found) == 15_000
    assert len(found.merge(exact, on=["user_id", "item_id"])) > 0.9 * len(found)


def test_an_item_that_everybody_rates_low_is_not_recommended_for_its_popularity(rated):
    lists = rated[1].recommend([*(f"u{n}" for n in range(1500)), "stranger"])

    assert "flop" not in lists["item_id"].to_pylist()


def test_without_a_test_window_there_is_no_verdict(rated):
    assert (rated[0].metrics["window"], rated[0].metrics["verdict"]) == ("validation", "unclear")


def test_ten_lines_in_ten_seconds_give_lists():
    """`test_training_commands.py` has the same lines without times."""
    events = pd.DataFrame({"user": list("aaabbbccdd"), "item": list("xyxyzyxzzy")})

    tested = judged(events.assign(time=1_700_000_000 + np.arange(10)))

    assert tested.evaluation["verdict"] == "unclear"
    assert "Too few users" in tested.evaluation["verdict_text"]
    assert [*map(set, final_lists(tested, seen="keep").values())] == [set("xyz")] * 4


def test_evaluate_scores_later_events_as_an_outsider_would(shop, shop_run, films_run):
    watched = logs.films().to_pandas().groupby("user_id").item_id.last()
    following = [f"f{(int(item[1:]) + 1) % 150:03d}" for item in watched]
    later = pd.DataFrame({"user_id": watched.index, "item_id": following})
    later.loc[:49, "item_id"] = "never seen"

    result = recsys.evaluate(films_run, later, quiet=True)

    hits = recsys.load(films_run).recommend().to_pandas().merge(later)
    assert ndcg(result, "final") == pytest.approx((1 / np.log2(hits["rank"] + 1)).sum() / 500)
    popular = logs.films().to_pandas().item_id.value_counts().sort_index()
    popular = popular.sort_values(ascending=False, kind="stable").index
    seen = logs.films().to_pandas().groupby("user_id").item_id.agg(set)
    found = [i in [p for p in popular if p not in seen[u]][:10] for u, i in later.to_numpy()]
    assert result["systems"]["popular"]["hit_rate@10"]["value"] == pytest.approx(np.mean(found))
    with pytest.raises(recsys.InputError, match="no events after"):
        recsys.evaluate(shop_run, shop / "events.csv", quiet=True)


def test_debug_runs_a_tower_eagerly_and_names_the_op_that_made_a_nan(tmp_path):
    calls = []

    class Spoiling(tf_keras.layers.Layer):
        def call(self, history, mask=None, training=False):
            if training and tf.executing_eagerly():
                calls.append(history)
            return tf.sqrt(history[:, -1] + (-2.0 if len(calls) == 3 else 2.0))

    with pytest.raises(recsys.RecsysError, match="Sqrt"):
        train(logs.films(), tmp_path / "run", history_encoder=Spoiling, debug=True)
    assert len(calls) == 3


def test_a_nan_stops_the_run_and_leaves_the_last_good_checkpoint(tmp_path):
    class Poison(tf_keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                weight = self.model.trainable_weights[-1]
                weight.assign(weight * np.nan)

    with pytest.warns(RuntimeWarning), pytest.raises(recsys.RecsysError, match="epoch 2: weight"):
        train(logs.films(50), tmp_path / "run", {"retrieval": {"epochs": 2}}, callbacks=[Poison()])

    with np.load(tmp_path / "run/checkpoints/retrieval_0.npz") as saved:
        assert all(np.isfinite(saved[name]).all() for name in saved if name != "facts")
    with pytest.raises(recsys.InputError, match="unfinished run"):
        train(logs.films(50), tmp_path / "run")


@pytest.mark.skipif("RECSYS_DATA" not in os.environ, reason="RECSYS_DATA names no datasets")
def test_online_retail_as_it_is(tmp_path):
    """Its last hundred days, which take a third of the time."""
    packed = Path(os.environ["RECSYS_DATA"], "online-retail/online_retail.csv.gz").read_bytes()
    header, *lines = gzip.decompress(packed).splitlines(keepends=True)
    (tmp_path / "log.csv").write_bytes(b"".join([header, *lines[-220_000:]]))
    run = train(tmp_path / "log.csv", tmp_path / "run", {"ranker": {}})

    lists = recsys.load(run).recommend().to_pandas().groupby("user_id").item_id.agg(frozenset)
    log = pd.read_csv(tmp_path / "log.csv")
    # The codes of postage and other fees start with a letter, and some customers have no others.
    buyers = log[log.StockCode.str.match(r"\d")].CustomerID.nunique()
    assert len(lists) == run.metrics["data"]["users"] == buyers
    assert set(lists.map(len)) == {10}
    assert lists.nunique() > 0.9 * len(lists)
    assert (
        ndcg(run.metrics, "final") > ndcg(run.metrics, "buy_again") > ndcg(run.metrics, "trending")
    )
