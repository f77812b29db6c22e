"""What a real TensorBoard serves for two real runs."""

import json
import os
import re
import subprocess

import httpx2
import pandas as pd
import pytest

from recsys.config import Config
from recsys.data.periods import split_dataset
from recsys.ingest.read import read_dataset
from recsys.pipelines.training.summaries import _newcomers
from tests import browser, cli, logs

RUN = "shop"


@pytest.fixture(scope="module")
def url(shop_run, films_run, tmp_path_factory):
    """Afterwards the board must end in silence, and leave no file behind."""
    before, scratch = set(shop_run.rglob("*")), tmp_path_factory.mktemp("board")
    command = cli.command("board", shop_run, films_run, "--port", 0)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with cli.started(command, env=os.environ | {"TMPDIR": str(scratch)}, **pipes) as board:
        yield re.search(r"http://127\.0\.0\.1:\d+/", board.stdout.readline())[0]
        board.terminate()
        assert (board.communicate()[1], board.returncode) == ("", 0)
    assert set(shop_run.rglob("*")) == before
    assert not list(scratch.glob("recsys-board-*"))


@pytest.fixture(scope="module")
def get(url):
    with httpx2.Client(base_url=f"{url}data/plugin/", trust_env=False, timeout=60) as client:
        yield lambda route, **query: client.get(route, params=query).raise_for_status()


@pytest.fixture(scope="module")
def metrics(shop_run):
    return json.loads((shop_run / "metrics.json").read_text())


def runs_of(listing):
    """TensorBoard's runs of the shop, by their folder under `logs`."""
    ours = [name for name in listing if name.startswith(f"{RUN}/")]
    return {name.removeprefix(f"{RUN}/"): (name, listing[name]) for name in ours}


def reached(edges, start):
    following = {end for begin, end in edges if begin == start}
    return following.union(*(reached(edges, each) for each in following))


def test_two_runs_stand_side_by_side_with_the_settings_that_differ(get):
    plugins, columns = get("../plugins_listing").json(), get("hparams/experiment", request="{}")

    assert {run.partition("/")[0] for run in get("../runs").json()} == {RUN, "films"}
    shown = {column["name"] for column in columns.json()["hparamInfos"]}
    assert {"data.time", "data.event_weights.purchase"} <= shown
    assert not shown & {"seed", "retrieval.epochs"}
    assert columns.json()["metricInfos"][0]["displayName"] == "NDCG"
    assert plugins["profile"]["enabled"] and plugins["projector"]["enabled"]
    assert "profile_redirect" not in plugins


def test_a_profiled_run_has_a_timeline(get):
    run = get("profile/runs").json()[0]
    tools = get("profile/run_tools", run=run).json()
    tag = next(tool for tool in tools if tool.startswith("trace_viewer"))
    host = get("profile/hosts", run=run, tag=tag).json()[0]["hostname"]

    assert get("profile/data", run=run, tag=tag, host=host).json()["traceEvents"]


@pytest.mark.parametrize("stage", ["retrieval", "ranker"])
def test_scalars_and_histograms_of_each_stage(get, stage, metrics):
    scalars = runs_of(get("scalars/tags").json())

    training = {"epoch_loss", "epoch_learning_rate", "epoch_gradient_norm"}
    assert {*training, "epoch_examples_per_second"} <= scalars[f"{stage}/train"][1].keys()
    _, histograms = runs_of(get("histograms/tags").json())[f"{stage}/train"]
    assert any("hidden/kernel" in tag for tag in histograms)
    curve = [point for point in metrics["curves"][stage] if point["phase"] == "train"]
    losses = get("scalars/scalars", run=scalars[f"{stage}/train"][0], tag="epoch_loss").json()
    assert [step for _, step, _ in losses] == [point["epoch"] for point in curve]
    assert all(tag.startswith("ranker/") == (stage == "ranker") for tag in histograms)
    assert "epoch_loss" in scalars[f"{stage}_update/train"][1]

    tag = f"1. Does it beat the baselines?/{stage.capitalize()}: NDCG@10"
    lines = {
        name: [value for _, _, value in get("scalars/scalars", run=run, tag=tag).json()]
        for name, (run, tags) in scalars.items()
        if tag in tags
    }
    assert lines["model"] == pytest.approx([point["ndcg@10"] for point in curve])
    assert len(lines["best_baseline/buy_again"]) == len(curve) and len(lines) <= 3
    assert all(tag["description"] for tag in scalars["model"][1].values())


def test_a_browser_shows_the_main_charts_first_and_the_models_by_name(url):
    with browser.opened(url) as page:
        groups = page.locator(".group-title")
        groups.filter(has_text="Is it learning").wait_for()
        first = [title for title in groups.all_inner_texts() if title != "Pinned"][:2]
        assert first == ["1. Does it beat the baselines?", "2. Is it learning?"]
        assert "Being served: the ranker" in page.locator("scalar-card").first.inner_text()
        page.locator("button", has_text="Settings").click()
        assert not page.get_by_label("Ignore outliers in chart scaling").is_checked()

        page.get_by_text("hparams", exact=True).first.click()
        headers = page.locator("tf-hparams-table-view .table-header")
        headers.filter(has_text="features types").first.wait_for()
        by_place = headers.evaluate_all(
            "all => all.map(e => [e.getBoundingClientRect().x, e.textContent.trim()])"
        )
        names = [name for _, name in sorted(by_place)]
        assert names[2:5] == ["NDCG", "Validation NDCG", "Baseline NDCG"] and "data time" in names

        page.get_by_text("graphs", exact=True).first.click()
        page.locator("g.edge").first.wait_for(state="attached")
        edges = page.locator("g.edge").evaluate_all("all => all.map(edge => edge.dataset.edge)")
        for start, end in (
            ("query_tower", "scores"),
            ("item_tower", "scores"),
            ("scores", "ranker"),
        ):
            assert end in reached([edge.split("--") for edge in edges], start), edges
        for model, layer in [
            ("item_tower", "ids"),
            ("query_tower", "position_pooling"),
            ("ranker", "network"),
        ]:
            page.locator(f'g.node[data-name="{model}"] > .nodeshape').dispatch_event("dblclick")
            page.locator(f'g.node[data-name="{model}/{layer}"]').first.wait_for()
        assert not page.locator('g.node[data-name="while"]').count()


def test_again_is_judged_on_the_whole_history(shop, metrics):
    chosen = pd.read_csv(shop / "events.csv").groupby("user_id")["item_id"].agg(set)
    beyond_the_shown = 0
    for sample in metrics["samples"]:
        listed = {item["item_id"]: item["again"] for item in sample["recommended"]}
        again = {item for item in listed if listed[item]}
        assert again == listed.keys() & chosen[sample["user_id"]]
        beyond_the_shown += len(again - {item["item_id"] for item in sample["history"]})
    assert beyond_the_shown


def test_the_shares_of_own_items_and_the_kinds_are_those_of_the_log(shop, shop_model, metrics):
    events = pd.read_csv(shop / "events.csv").sort_values("timestamp")
    last = events.groupby(["user_id", "item_id"])["event"].last().str.replace("_", " ")
    lists = shop_model.recommend().to_pandas()
    is_own = pd.Series(pd.MultiIndex.from_frame(lists[["user_id", "item_id"]]).isin(last.index))

    nothing_new = is_own.groupby(lists["user_id"]).all().mean()
    expected = {"users": 800, "places": is_own.mean(), "nothing_new": nothing_new}
    assert metrics["own_items"] == pytest.approx(expected, abs=0.002)
    for sample in metrics["samples"]:
        for item in sample["history"]:
            assert item["event"] == last[sample["user_id"], item["item_id"]]


def test_newcomers_are_the_users_who_first_come_in_the_test_window(metrics):
    log = logs.news(events=1500)
    data = split_dataset(read_dataset(log, None, None, Config()))
    firsts = pd.to_datetime(log["time"], utc=True).groupby(log["user_id"]).min()

    assert _newcomers(data) == (firsts > data.describe_split()["test_from"]).sum() > 0
    assert metrics["newcomers"] == 0, "a user with features is scored from the start"


def test_signs_of_sickness(get):
    _, tags = runs_of(get("scalars/tags").json())["retrieval/validation"]

    signs = ("catalogue_coverage", "most_popular_share", "embedding_spread", "unknown_item_share")
    assert {f"epoch_{sign}" for sign in signs} <= tags.keys()


def test_text_projector_and_hparams(get, shop):
    titles = [line.split(",")[1] for line in (shop / "items.csv").read_text().splitlines()[1:]]
    texts = runs_of(get("text/tags").json())

    assert list(texts) == ["summary"]
    run = texts["summary"][0]
    assert "Nothing was skipped" in get("text/text", run=run, tag="2. Not logged").json()[0]["text"]
    assert "Purchase: The final" in get("text/text", run=run, tag="1. Verdict").json()[0]["text"]
    charts = runs_of(get("scalars/tags").json())["model"][1]
    assert sum(tag.startswith("3. Other objectives/") for tag in charts) == 3
    sample = get("text/text", run=run, tag="sample_lists/1").json()[0]["text"]
    assert sum(title in sample for title in titles) >= 10
    header, *labels = get("projector/metadata", run=run, name="items").text.splitlines()
    assert {"title", "category"} <= set(header.split("\t"))
    assert sorted(line.split("\t")[0] for line in labels) == sorted(titles)
    assert len(get("projector/tensor", run=run, name="items").content) == 300 * 128 * 4
    request = '{"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 9}'
    groups = get("hparams/session_groups", request=request).json()["sessionGroups"]
    [group] = [each for each in groups if each["name"].startswith(RUN)]
    assert group["name"] == f"{RUN}/summary" and group["hparams"]["data.time"] == "timestamp"
    assert "final/ndcg@10" in {metric["name"]["tag"] for metric in group["metricValues"]}
