import json
import re
import shutil

import pyarrow.parquet as pq
import pytest

import recsys
from recsys.pipelines.compare import _entries, _summary, why_not_comparable
from tests.serving.jobs import copy_of, lists_of, succeeds


def shift_histories(folder, manifest):
    """Another model's lists, without training one: each user gets the next one's history."""
    users = pq.read_table(folder / "users.parquet")
    shifted = users.take([*range(1, len(users)), 0]).set_column(0, "user_id", users["user_id"])
    pq.write_table(shifted, folder / "users.parquet")
    manifest["metrics"]["data"]["last_time"] = "2025-07-02T00:00:00Z"


def test_runs_side_by_side(shop_run, tmp_path):
    other = shutil.copytree(shop_run, tmp_path / "other", ignore=shutil.ignore_patterns("logs"))
    config = other / "config.toml"
    config.write_text(config.read_text().replace("seed = 0", "seed = 7"))

    result = recsys.compare(shop_run, other, quiet=True)

    metrics = json.loads((shop_run / "metrics.json").read_text())
    assert [run["systems"] for run in result["runs"]] == [metrics["systems"]] * 2
    assert result["comparable"] and result["settings"] == {"seed": [0, 7]}
    assert result["overlap"] == [{"runs": [0, 1], "users": 800, "share": 1}]


def test_runs_for_different_objectives_are_not_comparable(shop_run, tmp_path):
    def for_money(folder, manifest):
        manifest["behaviour"]["tasks"]["objectives"][0]["value"] = "price"

    valued = copy_of(shop_run, tmp_path / "valued", for_money)
    first, other = (next(_entries(run)) for run in (shop_run, valued))

    assert _summary(other, first)["not_comparable"] == "made for different objectives"


def test_a_store_shows_its_versions_over_time(shop_run, tmp_path):
    store, newer = tmp_path / "store", copy_of(shop_run, tmp_path / "newer", shift_histories)
    succeeds("publish", shop_run, store, "--force")
    assert json.loads(succeeds("compare", store, "--json").out)["overlap"] == []
    succeeds("publish", newer, store, "--force")

    shown = succeeds("compare", store, "-k", 5).out

    old, new = (lists_of(recsys.load(each).recommend(k=5)) for each in (shop_run, newer))
    share = sum(len(set(old[user]) & set(new[user])) for user in old) / (5 * len(old))
    assert share < 0.5 and re.search(rf"top 5, for 800 users\n.*\n.*\nB +{share:.0%}", shown)
    assert "Published" in shown and "copy-newer" in shown
    assert "B is not comparable with A: tested on different days." in shown


@pytest.mark.parametrize(
    ("part", "change", "why"),
    [
        ("split", {"test_from": "2025-06-23"}, "tested on different days"),
        ("split", {"method": "leave_last_out"}, "split in a different way"),
        ("data", {"event_weights": {"view": 9}}, "events weighed differently"),
        ("data", {"digest": "other"}, "different events"),
        ("data", {"item_features": {}}, None),
    ],
)
def test_only_one_and_the_same_test_is_comparable(part, change, why, shop_run):
    metrics = json.loads((shop_run / "metrics.json").read_text())

    assert why_not_comparable(metrics | {part: metrics[part] | change}, metrics) == why


@pytest.mark.parametrize(
    ("cause", "why"),
    [({"event_weights": {"view": 0}}, "events weighed differently"), ({}, "different events")],
)
def test_the_cause_is_named_and_not_the_minutes_that_it_moves_the_test_by(cause, why, shop_run):
    metrics = json.loads((shop_run / "metrics.json").read_text())
    data = metrics["data"] | cause | {"digest": "other"}
    split = metrics["split"] | {"test_from": metrics["split"]["test_from"][:14] + "00:01+00:00"}

    assert why_not_comparable(metrics | {"data": data, "split": split, "users": 1}, metrics) == why


def test_one_run_or_a_list_of_runs_is_refused(shop_run):
    with pytest.raises(recsys.InputError, match="nothing to compare"):
        recsys.compare(shop_run)
    with pytest.raises(recsys.InputError, match="Pass each by itself"):
        recsys.compare([shop_run, shop_run])
