"""`recsys compare` on runs that were scored on the same users."""

import json
import re
import shutil

import pytest

import recsys
from recsys.evaluation.group_scores import mean_score
from recsys.pipelines import compare
from tests.serving.jobs import succeeds


@pytest.fixture(autouse=True)
def without_lists(monkeypatch):
    monkeypatch.setattr(compare, "_overlaps", lambda *given: [])


def edited(run, folder, edit):
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("logs", "training_state"))
    metrics = json.loads((run / "metrics.json").read_text())
    edit(metrics)
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def test_the_groups_add_up_to_a_runs_figures(shop_run):
    metrics = json.loads((shop_run / "metrics.json").read_text())
    groups, served = metrics["group_scores"], metrics["served"]

    assert sum(groups["test"]["requests"]) == metrics["users"]
    tested = metrics["systems"]["final"]["ndcg@10"]["value"]
    assert mean_score(groups["test"]) == pytest.approx(tested, abs=1e-5)
    chosen = served["validation"][served["name"]]
    assert mean_score(groups["validation"]) == pytest.approx(chosen, abs=1e-5)


def test_a_small_steady_gain_is_told_from_noise(shop_run, tmp_path):
    def gain(metrics):
        scores = metrics["group_scores"]["validation"]
        scores["sums"] = [
            s + n / 1000 for s, n in zip(scores["sums"], scores["requests"], strict=True)
        ]

    better = edited(shop_run, tmp_path / "better", gain)

    first, second = recsys.compare(shop_run, better, quiet=True)["runs"]

    assert first["beside_first"] == {}
    assert second["validation"] - first["validation"] == pytest.approx(0.001)
    assert second["beside_first"]["validation"]["low"] == pytest.approx(0.001)
    shown = succeeds("compare", shop_run, better).out
    assert re.search(r"B +0\.\d{4} +\+0.0010 \(\+0.0010 to \+0.0010\) +\+0.0000 \(", shown)


@pytest.mark.parametrize(
    "edit", [lambda m: m.pop("group_scores"), lambda m: m["data"].update(digest="other")]
)
def test_an_older_run_or_one_of_other_events_is_not_paired(edit, shop_run, tmp_path):
    first, other = recsys.compare(shop_run, edited(shop_run, tmp_path / "b", edit))["runs"]

    assert other["beside_first"] == {}
    assert other["validation"] == pytest.approx(first["validation"], abs=1e-5)
