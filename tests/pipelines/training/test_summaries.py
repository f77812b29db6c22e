"""What a real TensorBoard serves for a real run."""

import re
import subprocess

import httpx
import pytest

from tests.cli import command

RUN = "shop"


@pytest.fixture(scope="module")
def get(shop_run):
    board = subprocess.Popen(
        command("board", shop_run, "--port", 0), stdout=subprocess.PIPE, text=True
    )
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", board.stdout.readline())[0]
        with httpx.Client(base_url=f"{url}data/plugin/", trust_env=False, timeout=60) as client:
            yield lambda route, **query: client.get(route, params=query).raise_for_status()
    finally:
        board.terminate()
        board.communicate(timeout=60)


def runs_of(listing):
    """TensorBoard's runs by their folder under `logs`."""
    return {name.removeprefix(f"{RUN}/"): (name, content) for name, content in listing.items()}


@pytest.mark.parametrize("stage", ["retrieval", "ranker"])
def test_scalars_histograms_and_graph_of_each_stage(get, stage):
    scalars = runs_of(get("scalars/tags").json())

    training = {"epoch_loss", "epoch_learning_rate", "epoch_gradient_norm"}
    assert {*training, "epoch_examples_per_second"} <= scalars[f"{stage}/train"][1].keys()
    for line in ("validation", "baseline_trending", "baseline_popular", "baseline_buy_again"):
        points = get(
            "scalars/scalars", run=scalars[f"{stage}/{line}"][0], tag="epoch_ndcg@10"
        ).json()
        assert len(points) > 1
        assert all(0 < value < 1 for _, _, value in points)
    run, histograms = runs_of(get("histograms/tags").json())[f"{stage}/train"]
    assert any("hidden/kernel" in tag for tag in histograms)
    assert "MatMul" in get("graphs/graph", run=run).text


def test_signs_of_sickness(get):
    _, tags = runs_of(get("scalars/tags").json())["retrieval/validation"]

    signs = ("catalogue_coverage", "most_popular_share", "embedding_spread", "unknown_item_share")
    assert {f"epoch_{sign}" for sign in signs} <= tags.keys()


def test_text_projector_and_hparams(get, shop):
    titles = [line.split(",")[1] for line in (shop / "items.csv").read_text().splitlines()[1:]]
    texts = runs_of(get("text/tags").json())

    assert list(texts) == ["summary"], "nothing was skipped"
    run = texts["summary"][0]
    sample = get("text/text", run=run, tag="sample_lists/1").json()[0]["text"]
    assert sum(title in sample for title in titles) >= 10
    header, *labels = get("projector/metadata", run=run, name="items").text.splitlines()
    assert {"title", "category"} <= set(header.split("\t"))
    assert sorted(line.split("\t")[0] for line in labels) == sorted(titles)
    assert len(get("projector/tensor", run=run, name="items").content) == 300 * 128 * 4
    request = '{"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 9}'
    [group] = get("hparams/session_groups", request=request).json()["sessionGroups"]
    assert group["hparams"]["retrieval.epochs"] == 4
    assert "final/ndcg@10" in {metric["name"]["tag"] for metric in group["metricValues"]}
