import json
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recsys
from benchmarks.live import Scenario
from recsys.config.reading import DataConfig
from recsys.evaluation.experiment import Contrast, compare, contrast, critical_z
from recsys.evaluation.experiment_log import read_experiment
from tests import cli
from tests.serving.jobs import recsys as command
from tests.serving.jobs import succeeds

COLUMNS = ["user_id", "item_id", "timestamp", "event", "value", "arm", "request_id"]


def frame(rows):
    log = pd.DataFrame(rows, columns=COLUMNS[: len(rows[0])])
    return log.assign(timestamp=pd.Timestamp("2026-01-05") + pd.to_timedelta(log.timestamp, "s"))


def values(result, arm):
    return {name: metric["value"] for name, metric in result["arms"][arm]["metrics"].items()}


def test_users_count_from_their_first_list_on():
    log = frame(
        [
            ("a", "i1", 0, "purchase", 99, None, None),  # Before the test.
            ("a", "i1", 10, "impression", None, "old", "r1"),
            ("a", "i2", 10, "impression", None, "old", "r1"),
            ("a", "i1", 5, "click", None, None, "r1"),  # On a slow clock.
            ("a", "i1", 30, "purchase", 10, None, None),
            ("a", "i9", 40, "purchase", 5, None, None),
            ("a", "i9", 50, "refund", 5, None, None),
            ("b", None, 10, "impression", None, "old", "r2"),  # An empty list.
            ("c", "i1", 10, "impression", None, "null", "r3"),
            ("d", "i1", 20, "click", None, None, None),  # In no arm.
        ]
    )

    result = recsys.experiment(log, control="old")

    assert values(result, "old") == {"events_per_user": 1.5, "value_per_user": 5, "click_rate": 0.5}
    assert values(result, "null") == {"events_per_user": 0, "value_per_user": 0, "click_rate": 0}
    assert result["arms"]["old"]["users"] == 2 and "verdict" not in result["arms"]["old"]
    assert (result["arms"]["null"]["verdict"], result["arms"]["null"]["users_needed"]) == (
        "unclear",
        87,
    )
    assert result["notices"][-1].endswith("left out: 2.")
    only = recsys.experiment(log, control="old", event="Purchase", value="")
    assert values(only, "old") == {"events_per_user": 1, "click_rate": 0.5}


def test_a_log_of_flags_without_times_is_read():
    rows = [(f"u{n}", f"i{m}", int(m <= n % 2), n % 2) for n in range(200) for m in range(4)]

    result = recsys.experiment(
        pd.DataFrame(rows, columns=["user", "item", "clicked", "Arm"]), control=0
    )

    assert values(result, "1") == {"events_per_user": 2, "click_rate": 0.5}
    assert result["arms"]["1"]["verdict"] == "better"


def test_a_daily_look_seldom_finds_what_is_not_there_and_finds_what_is():
    none = [Scenario(users=1000, spread=2).verdicts(seed) for seed in range(10)]

    assert none == [{"unclear"}] * 10
    assert Scenario(users=10_000, lift=1.5).verdicts(0) == {"unclear", "better"}
    assert Scenario(lift=0.5).verdicts(0) == {"unclear", "worse"}


def test_the_boundary_holds_for_a_look_after_every_user():
    users = np.arange(1, 10_001)
    walks = np.random.default_rng(0).standard_normal((500, len(users))).cumsum(axis=1)
    z, limits = abs(walks) / np.sqrt(users), [critical_z(n, 0.05) for n in users]

    assert 0.005 < (z > limits).any(axis=1).mean() <= 0.05
    assert (z > 1.96).any(axis=1).mean() > 0.5


def test_the_error_is_the_larger_of_welchs_and_the_pooled_one():
    sums, in_arm = np.random.default_rng(0).lognormal(0, 1, 1000), np.arange(1000) < 100
    for scale in (0.5, 2):
        scaled = np.where(in_arm, scale, 1) * sums
        found = contrast(scaled, np.ones(1000), in_arm, ~in_arm, 0.05)
        tests = [
            stats.ttest_ind(scaled[in_arm], scaled[~in_arm], equal_var=each)
            for each in (True, False)
        ]

        z = abs(found.interval["value"]) / np.sqrt(sum(found.variances))
        assert z == pytest.approx(min(abs(each.statistic) for each in tests), rel=0.02)
        assert found.lift["low"] < scale - 1 < found.lift["high"]


def test_the_users_that_it_asks_for_settle_it_four_times_in_five():
    now = Contrast(means=(1.1, 1), variances=(0.005, 0.005), users=2000, alpha=0.05)
    growth = now.growth_needed()

    later = replace(now, variances=(0.005 / growth,) * 2, users=2000 * growth)
    draws = np.random.default_rng(0).normal(now.means, np.sqrt(later.variances), (1000, 2))
    settled = [replace(later, means=means).verdict == "better" for means in draws]
    assert now.verdict == "unclear" and np.mean(settled) == pytest.approx(0.8, abs=0.04)


def test_less_money_outweighs_more_clicks_and_a_robot_changes_nothing():
    rows = [("robot", "i", 1, "purchase", 1e6, "new")] * 500
    for n in range(1000):
        arm, clicks, spent = ("new", 4, 10) if n % 2 else ("old", 2, 20)
        rows += [(f"u{n}", "i", 1, "click", None, arm)] * (clicks + n % 3)
        rows.append((f"u{n}", "i", 2, "purchase", spent + n % 7, arm))

    arm = recsys.experiment(frame(rows), control="old")["arms"]["new"]

    assert (arm["verdict"], arm["decided_by"]) == ("worse", "value_per_user")
    assert arm["metrics"]["events_per_user"]["lift"]["low"] > 0


def test_a_split_that_is_off_its_plan_or_not_by_user_withholds_the_verdict():
    log = Scenario(lift=3, shares=(55, 45)).log(0)
    read = read_experiment(log, DataConfig())
    assert compare(read, "a0")["arms"]["a1"]["verdict"] == "better"

    unplanned = recsys.experiment(log.drop_columns("experiment"), control="a0")
    assert "should have 50.0%" in unplanned["withheld"]
    mixed = log.to_pandas().assign(arm=lambda log: log.arm.mask(log.index > 5000, "a0"))
    by_row = recsys.experiment(mixed, control="a0")
    assert "more than one arm" in by_row["withheld"]
    assert {each["arms"]["a1"]["verdict"] for each in (unplanned, by_row)} == {"unclear"}
    silent = replace(read, shares={"a0": 0.5, "a1": 0.4, "a2": 0.1})
    assert "'a2' has 0.0%" in compare(silent, "a0")["withheld"]


def test_only_the_last_experiment_of_a_log_is_read():
    last = Scenario(users=400).log(0).to_pandas()
    earlier = last.assign(
        arm="x", experiment="x=100", timestamp=last.timestamp - pd.Timedelta(days=40)
    )

    result = recsys.experiment(pd.concat([last, earlier]), control="a0")

    assert result["arms"] == recsys.experiment(last, control="a0")["arms"]
    assert "several experiments" in result["notices"][0]


def test_the_command_shows_a_table_and_writes_a_page_where_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = Scenario(users=1000, lift=3).log(0).to_pandas().drop(columns="experiment")
    log.replace({"a1": "<b>[red]"}).to_csv("log.csv", index=False)

    result = json.loads(succeeds("experiment", "log.csv", "--control", "a0", "--json").out)
    assert (
        result["arms"]["<b>[red]"]["verdict"] == "better" and not Path("experiment.html").exists()
    )
    assert "Better than a0: <b>[red]" in succeeds("experiment", "log.csv", "--control", "a0").out
    page = Path("experiment.html").read_text()
    assert "&lt;b&gt;[red]" in page and "<b>[" not in page and page.count("<svg") == 1

    assert "one of '<b>[red]', 'a0'" in command("experiment", "log.csv").err
    assert ".html" in command("experiment", "log.csv", "--control", "a0", "--out", "log.csv").err
    log.drop(columns="arm").to_csv("log.csv", index=False)
    assert "a column `arm`" in command("experiment", "log.csv").err


def test_the_tutorial_goes_round_the_whole_loop(shop_run, tmp_path, monkeypatch, capsys):
    """The shared run is the one that it would train. Only its server has a process of its own."""
    script = (Path(__file__).parents[2] / "docs/tutorials/live_loop.py").read_text()

    @contextmanager
    def popen(words, **options):
        with cli.started(words, **options) as process:
            yield process
            process.wait()

    def run(words, check):
        assert words[:3] == cli.command()
        done = succeeds(*words[3:])
        print(done.out, done.err)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recsys, "train", lambda *_, out, **tables: shutil.copytree(shop_run, out))
    names = {"subprocess": SimpleNamespace(PIPE=subprocess.PIPE, Popen=popen, run=run)}

    exec(script.replace("import subprocess\n", "\n"), names | {"__name__": "__main__"})

    shown = capsys.readouterr().out
    assert "Better than trending: model" in shown and "Version 2" in shown
    logged = sum(len(path.read_bytes().splitlines()) for path in tmp_path.glob("log/*/*.jsonl"))
    metrics = json.loads((tmp_path / "runs/next/metrics.json").read_text())
    assert metrics["update"]["new_events"] == logged > 7200
