"""Few tests train, since each update costs seconds. The others stop after the reading."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import recsys
from recsys import migrate
from recsys.config import load_config
from recsys.data import shards
from recsys.data.extension import NEW
from recsys.data.sharded_log import joined
from recsys.data.shards import EventShards
from recsys.data.time_scales import DAY
from recsys.evaluation.drift import (
    PastUpdate,
    doubled_events,
    doubts,
    measure_drift,
    reasons_to_train,
)
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.later import update_holdout
from recsys.evaluation.scenarios import scenarios_of
from recsys.pipelines import update as updating
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.run_folder import EVENTS, STATE
from recsys.pipelines.training.state import TrainingState
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.manifest import read_manifest
from tests import logs
from tests.erasure import files_naming
from tests.serving import jobs
from tests.serving.jobs import lists_of, succeeds

GONE = "u007"
FAN = (("n1", 1), ("n2", 2))
"""The new items that each new user chooses, and on which day."""


@pytest.fixture(scope="module")
def log(shop):
    return pd.read_csv(shop / "events.csv", parse_dates=["timestamp"])


@pytest.fixture(scope="module")
def week(log):
    """The last week over again, a week later."""
    last = log[log.timestamp > log.timestamp.max() - pd.Timedelta(days=7)]
    return last.assign(timestamp=last.timestamp + pd.Timedelta(days=7))


def rows(*events):
    table = pd.DataFrame(events, columns=["user_id", "item_id", "timestamp", "event"])
    return table.assign(timestamp=pd.to_datetime(table.timestamp))


def read(run, events, **tables):
    job = Job(events, **tables)
    parent = updating._open(run, job)
    new = updating._read(parent, load_config(run / "config.toml"), job)
    return SimpleNamespace(**vars(new), parent=parent, dataset=new.extension.dataset)


@pytest.fixture(scope="module")
def updated(shop_run, shop, log, week, tmp_path_factory):
    """An update in place, with all that is new at once, which was interrupted and resumed."""
    from recsys.framework import tf_keras

    folder = tmp_path_factory.mktemp("update")
    before, run = (shutil.copytree(shop_run, folder / name) for name in ("before", "run"))
    recsys.forget(run, GONE)
    items = pd.read_csv(shop / "items.csv")
    arrivals = items[:2].assign(item_id=["n1", "n2"], title="Zebra Lamp", stock=7)
    fans = rows(*[(f"fan{n}", i, f"2025-07-0{d}", "view") for n in range(60) for i, d in FAN])
    odd = rows(("u001", "p003", "2025-03-01", "view"), ("u002", "p003", "2025-07-02", "zapped"))
    events = pd.concat([log, week, fans, odd])
    options = {
        "out": run,
        "items": pd.concat([items, arrivals]),
        "users": shop / "users.csv",
        "quiet": True,
    }

    def interrupt(epoch, logs):
        if list(run.glob(".next/checkpoints/*.npz")):
            raise KeyboardInterrupt

    version = read_manifest(run / "bundle").version
    with pytest.raises(KeyboardInterrupt):
        stop = tf_keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
        recsys.update(run, events, overwrite=True, callbacks=[stop], **options)
    assert read_manifest(run / "bundle").version == version
    metrics = recsys.update(run, events, resume=True, **options).metrics
    return SimpleNamespace(run=run, before=before, metrics=metrics, events=events, parent=version)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_figures_are_those_that_evaluate_gives_the_old_model_on_the_same_file(updated):
    recsys.forget(before := shutil.copytree(updated.before, updated.run.with_name("b")), GONE)

    expected = recsys.evaluate(before, updated.events, quiet=True)

    assert updated.metrics["window"] == "later" and updated.metrics["users"] == expected["users"]
    for system, figures in expected["systems"].items():
        ours = updated.metrics["systems"][system]["ndcg@10"]["value"]
        assert ours == pytest.approx(figures["ndcg@10"]["value"], abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("horizons", [1.5, 6])
def test_a_file_that_outlasts_the_horizon_has_the_same_users_too(horizons, shop_run, log):
    model = read_manifest(shop_run / "bundle").serving
    span = pd.Timedelta(microseconds=horizons * model.horizon)
    last = log[log.timestamp > log.timestamp.max() - span]
    odd = rows(("late", "p003", "2025-03-01", "view"), ("late", "p004", "2025-07-02", "view"))
    events = pd.concat([last.assign(timestamp=last.timestamp + span), odd])

    data = read(shop_run, events).log.scored
    holdout = update_holdout(data, model, scenarios_of(data)[0])

    assert len(holdout) == recsys.evaluate(shop_run, events, quiet=True)["users"]
    assert len(holdout) == last.user_id.nunique() and holdout.moments.any() == (horizons > 2)
    fewer = replace(data, config=recsys.Config(split={"max_users": 20}))
    assert len(update_holdout(fewer, model, scenarios_of(data)[0])) == 20 < len(holdout)


@pytest.mark.parametrize("stragglers", [0, 3])
def test_a_pause_in_the_log_does_not_age_the_old_model_in_its_test(
    stragglers, shop_run, shop_model, week
):
    """Its server would not have aged it either, and a false loss would close the gate."""
    few = week.head(stragglers).assign(timestamp=lambda rows: rows.timestamp + pd.Timedelta("150D"))
    events = pd.concat([few, week.assign(timestamp=week.timestamp + pd.Timedelta("300D"))])
    data, trained = read(shop_run, events).log.scored, shop_model._bundle.model.counts

    counts = data.counts_at(trained, NEW, int(data.moments(NEW)[-2]))

    assert data.moments(NEW)[-2] - trained.end > 250 * DAY > 1000 * (counts.end - trained.end)
    fast = (each.sums["users_fast"].sum() for each in (counts, trained))
    assert next(fast) == pytest.approx(next(fast), abs=stragglers + 1)


def test_it_takes_new_users_items_terms_and_kinds_and_keeps_late_events(updated, log, week):
    facts, kept = updated.metrics["update"], (log.user_id != GONE).sum()
    new = (week.user_id != GONE).sum() + 122
    assert (facts["new_events"], facts["late_events"], facts["known_events"]) == (new, 1, kept)
    assert (facts["new_users"], facts["new_items"], facts["parent"]) == (60, 2, updated.parent)
    assert updated.metrics["data"]["events"] == kept + new
    assert len(EventShards.open(updated.run / EVENTS).load()) == kept + new
    assert facts["full_training_due"] and "'zapped'" in facts["reasons"][0]
    assert "zapped&#39;" in (updated.run / "report.html").read_text()

    old, now = (
        json.loads((run / STATE / "state.json").read_bytes())["design"]["item_vocabulary"]
        for run in (updated.before, updated.run)
    )
    gained = now["terms"][0]["tokens"].items() - old["terms"][0]["tokens"].items()
    assert gained == {("zebra", old["size"])}
    model, one = recsys.load(updated.run), pd.DataFrame({"user_id": ["x"], "item_id": ["n1"]})
    assert "n2" in lists_of(model.recommend("x", 3, events=one))["x"]
    assert all(model.recommend("fan0", where="stock = 7")["personalized"].to_pylist())


def test_what_was_learned_stays(updated):
    old, new = (lists_of(recsys.load(run).recommend()) for run in (updated.before, updated.run))

    assert np.mean([len({*old[user]} & {*new[user]}) for user in old if user != GONE]) > 5.5


def test_the_main_ranker_is_fine_tuned_and_keeps_its_standardisation(updated):
    old, new = (
        TrainingState.load(run, read_manifest(run / "bundle")).model.weights
        for run in (updated.before, updated.run)
    )
    rankers = [name for name in old if not name.startswith("retrieval/")]

    moved = {name: np.abs(new[name] - old[name]).max() for name in rankers}

    changed = [name for name in rankers if moved[name]]
    assert changed and all(name.startswith("rank/") for name in changed)
    assert all("kernel" in name or "bias" in name for name in changed)
    assert max(moved.values()) < 0.1


def test_a_forgotten_user_stays_out_of_this_update_and_the_next(updated):
    assert files_naming(GONE, updated.before) and not files_naming(GONE, updated.run)
    assert Forgotten.read(updated.run / "bundle")

    again = read(updated.run, updated.events)
    with pytest.warns(UserWarning, match="forgotten user"):
        listed = recsys.load(updated.run).recommend(GONE, events=updated.events)

    assert not any(listed["personalized"].to_pylist())
    assert again.counts["new_events"] == 0 and again.dataset.summary["rejected"]["forgotten user"]
    assert again.dataset.summary["digest"] == updated.metrics["data"]["digest"]


def test_the_result_is_a_run_like_any_other(updated, tmp_path):
    succeeds("publish", updated.before, tmp_path / "store", "--force")

    # A week that repeats the one before it is what `buy_again` predicts best.
    assert "baseline buy_again" in jobs.recsys("publish", updated.run, tmp_path / "store").err
    assert "Version 2" in succeeds("publish", updated.run, tmp_path / "store", "--force").out
    assert load_config(updated.run / "config.toml").data.event_weights["zapped"] == 1
    assert not (updated.run / ".next").exists() and not (updated.run / "checkpoints").exists()


def test_new_events_and_the_whole_log_give_the_same_data(shop_run, log, week):
    one, other = read(shop_run, week), read(shop_run, pd.concat([week, log]))

    assert one.dataset.fingerprint == other.dataset.fingerprint
    assert (one.log.learned.split.period == NEW).sum() == len(week)


def test_late_events_are_learned_and_not_scored_and_todays_users_do_not_help(shop_run, shop):
    events = rows(("u001", "p003", "2025-03-01", "view"), ("u002", "p003", "2025-07-02", "view"))
    users = pd.read_csv(shop / "users.csv")

    log = read(shop_run, events, users=users.assign(home="moon")).log

    assert (log.learned.split.period.sum(), log.scored.split.period.sum()) == (2, 1)
    holdout = Holdout.of(log.scored, NEW)
    assert holdout.requests.features.text.tolist() == [[users.home[1]]]
    assert set(log.learned.user_features.text[:, 0]) == {"moon"}


def test_several_shards_give_the_same_periods_and_drift(shop_run, week, monkeypatch):
    def facts():
        new = read(shop_run, pd.concat([week, rows(("u400", "p003", late, "view"))]))
        found = [measure_drift(new.log.scored, new.parent.state.lineage, None)]
        for data in (new.log.learned, new.log.scored):
            log = joined([shard.select(shard.period == NEW).log for shard in data.shards])
            found.append(log.keys().tolist())
        return len(data.shards), found

    late = week.timestamp.min() - pd.Timedelta(days=30)
    _, whole = facts()
    monkeypatch.setattr(shards, "SHARD_EVENTS", 6000)
    assert facts() == (3, whole)
    assert len(whole[1]) == len(whole[2]) + 1


def test_rows_of_todays_table_replace_the_stored_ones_and_the_others_stay(shop_run, week):
    before = pq.read_table(shop_run / "bundle/items.parquet").to_pandas().set_index("item_id")
    today = pd.DataFrame({"item_id": ["p002", "a"], "stock": [None, 4], "margin": [0.5, 0.25]})
    today = pd.concat([today, before.drop(["p002", "p003"])[["stock"]].reset_index()])

    new = read(shop_run, week, items=today)

    items = new.log.learned.items.to_pandas().set_index("item_id")
    assert list(items.index) == [*before.index, "a"]
    assert items.loc[["p002", "a"], "margin"].tolist() == [0.5, 0.25]
    assert np.isnan(items.stock["p002"]) and items.title["p002"] == before.title["p002"]
    assert items.drop(["p002", "a"])[before.columns].equals(before.drop("p002"))
    assert "no column 'title'" in " ".join(new.dataset.summary["notices"])
    assert list(items.index[~items.in_item_table]) == ["p003"]


def burst(count, days):
    """So many events within an hour, so many days after the run's last."""
    times = (
        pd.Timestamp("2025-07-01") + pd.Timedelta(days=days) + pd.to_timedelta(range(count), "s")
    )
    return rows(*(("u001", "p003", time, "view") for time in times))


@pytest.mark.parametrize(
    ("bursts", "strays"),
    [
        ([(72, 0), (12, 365)], 12),
        ([(720, 0), (120, 365)], 120),
        ([(12, 365)], 12),
        ([(9, 0), (1, 180), (1, 30_000)], 2),
        ([(5, 0), (1, -20_000)], 1),
        ([(9, 20)], 0),
        ([(72, 0), (9, 20)], 0),
        ([(5, 60)], 0),
        ([(1, -5), (600, 90)], 0),
    ],
)
def test_strays_are_judged_against_the_runs_log(bursts, strays, shop_run):
    events = pd.concat([burst(*each) for each in bursts])

    new = read(shop_run, events)

    assert sum(new.dataset.summary["rejected"].values()) == strays
    assert new.counts["new_events"] == len(events) - strays


def reasons(new):
    lineage = new.parent.state.lineage
    return list(reasons_to_train(new.log.learned, doubled_events(new.log), lineage, False))


def test_what_makes_a_full_training_due(shop_run, log, week):
    flood = burst(len(log) // 2, 0)
    shown = pd.concat([week, flood.assign(event="impression")])
    paused = week.assign(timestamp=week.timestamp + pd.Timedelta(days=90))
    shifted = log[: len(log) // 5].assign(timestamp=log.timestamp + pd.Timedelta(hours=2))

    assert reasons(read(shop_run, shown)) == []
    assert reasons(read(shop_run, flood)) == ["the log has grown by 50% since the last"]
    assert ["days ago" in each for each in reasons(read(shop_run, paused))] == [True]
    assert ["count twice" in each for each in reasons(read(shop_run, shifted))] == [True]


def test_an_older_state_has_its_neutral_events_taken_off():
    state = {
        "recsys_state": 1,
        "design": {"has_history_encoder": False},
        "lineage": {"events": 900},
    }

    migrated = migrate.training_state(state, {"events": 1000, "successes": 250, "dislikes": 50})

    assert migrated["lineage"] == {"events": 270}


def test_users_who_were_erased_from_the_run_that_it_replaces_stay_out(shop_run, week, tmp_path):
    recsys.forget(out := shutil.copytree(shop_run, tmp_path / "out"), GONE)

    new = read(shop_run, week.assign(user_id=GONE), out=out)

    assert GONE not in new.dataset.users.table.column(0).to_pylist()
    assert GONE not in new.dataset.events.user_ids.to_pylist() and new.parent.forgotten


def test_without_times_an_overlapping_file_counts_once(films_run):
    fresh = pd.DataFrame({"user_id": ["u499", "new"], "item_id": ["z", "f002"]})

    new = read(films_run, pd.concat([logs.films().to_pandas().groupby("user_id").tail(3), fresh]))

    assert (new.counts["new_events"], new.counts["known_events"]) == (2, 1500)
    assert new.dataset.summary["events"] == len(logs.films()) + 2


def test_without_times_events_follow_the_stored_ones_and_a_file_counts_once(films_run):
    events = pd.DataFrame({"user_id": ["u1", "u1", "new"], "item_id": ["f001", "z", "f002"]})
    new = read(films_run, events)
    data = new.log.learned
    assert data.items["item_id"].take(data.sample.item[data.split.period == NEW]).to_pylist() == [
        "f002",
        "f001",
        "z",
    ]

    state = new.parent.state
    done = PastUpdate(digest=new.extension.digest, events=3, span=None)
    parent = replace(new.parent, state=replace(state, lineage=state.lineage.after(done)))

    assert updating._read(parent, new.dataset.config, Job(events)).counts["known_events"] == 3


@pytest.mark.parametrize(
    ("change", "drifted", "doubted"),
    [
        (lambda week: week, set(), set()),
        (lambda week: week[::10], {"volume"}, set()),
        (lambda week: pd.concat([week, burst(3000, 1)]), {"volume"}, {"volume"}),
        (lambda week: week.assign(item_id=week.item_id.str.upper()), *[{"unknown_items"}] * 2),
    ],
)
def test_drift_is_told_and_some_closes_the_gate(shop_run, week, change, drifted, doubted):
    new = read(shop_run, change(week))

    drift = measure_drift(new.log.scored, new.parent.state.lineage, None)

    assert {name for name, each in drift.items() if each["drifted"]} == drifted
    assert doubts(drift, {}).keys() == doubted


def test_a_doubt_stands_until_an_update_of_the_usual_size_has_none(shop_run, log, week):
    def after(events):
        new = read(shop_run, events)
        drift = measure_drift(new.log.scored, new.parent.state.lineage, None)
        return doubts(drift, {"unknown_items": "Other ids."})

    assert after(log) == after(week[::10]) == {"unknown_items": "Other ids."}
    assert after(week) == {}


def test_new_articles_are_no_drift_even_in_an_update_as_long_as_the_log(news_run):
    news = logs.news()
    later = news.assign(time=news.time + pd.Timedelta(days=8), item_id=news.item_id + "b")
    new = read(news_run, later)

    assert not doubts(measure_drift(new.log.scored, new.parent.state.lineage, None), {})


def test_a_run_of_the_release_is_refused_with_the_remedy(shop, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")

    for source, cause in (("run", "Run `recsys train`"), ("store", "Give the run")):
        done = jobs.recsys(
            "update", tmp_path / source, shop / "events.csv", "--out", tmp_path / "o"
        )
        assert done.status == 2 and cause in done.err and not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("weights.npz", "cut", "missing or damaged"),
        ("events/part-00000.parquet", "cut", "missing or damaged"),
        ("state.json", "{", "is damaged"),
        ("state.json", '{"recsys_state": 99}', "newer format 99"),
    ],
)
def test_a_damaged_or_newer_state_is_refused(shop_run, week, tmp_path, name, content, cause):
    run = shutil.copytree(shop_run, tmp_path / "run")
    (run / STATE / name).write_text(content)

    with pytest.raises(recsys.InputError, match=cause):
        recsys.update(run, week, out=tmp_path / "next", quiet=True)


def test_a_partial_item_table_is_taken_if_that_is_meant(shop_run, week, tmp_path):
    few = week[["item_id"]][:3]

    with pytest.raises(recsys.InputError, match="--unlisted-items hide"):
        read(shop_run, week, items=few)
    items = read(shop_run, week, items=few, unlisted_items="hide").dataset.items.table
    assert {*items["item_id"].filter(items["in_item_table"]).to_pylist()} == {*few.item_id}
    with pytest.raises(recsys.InputError, match="'hide' or 'offer'"):
        recsys.update(shop_run, week, out=tmp_path, unlisted_items=True)


def test_other_bad_input_is_refused(shop_run, week, tmp_path):
    with pytest.raises(recsys.InputError, match="has no times"):
        read(shop_run, week.drop(columns="timestamp"))
    with pytest.raises(recsys.InputError, match="another recipe: retrieval was not there"):
        read(
            shop_run, week, recipe=recsys.Recipe(lambda data: recsys.models.default_retrieval(data))
        )
    run = shutil.copytree(shop_run, tmp_path / "run")
    with pytest.raises(recsys.InputError, match="--overwrite"):
        recsys.update(run, week, out=run)
