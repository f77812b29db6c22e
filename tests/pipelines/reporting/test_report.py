import json
from html.parser import HTMLParser

import matplotlib
import pytest

from recsys.pipelines.reporting.report import write_report


class Page(HTMLParser):
    def __init__(self, metrics, folder):
        super().__init__()
        self.tags, self.attributes, self.parts = [], [], []
        write_report(folder / "report.html", metrics)
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(" ".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style":
            self.parts.append(data)


@pytest.fixture
def metrics(shop_run):
    return json.loads((shop_run / "metrics.json").read_text())


def test_it_tells_the_whole_run(metrics, tmp_path):
    page = Page(metrics, tmp_path)

    expected = [
        metrics["verdict_text"],
        metrics["served"]["text"],
        "afterwards updated on all events",
        f"{metrics['data']['events']:,} events",
        f"measured recall {metrics['index']['recall']:.3f}",
        *(f"{each['ndcg@10']['high']:.4f}" for each in metrics["systems"].values()),
        *(item["title"] for sample in metrics["samples"] for item in sample["recommended"]),
    ]
    assert [text for text in expected if text not in page.text] == []
    assert page.tags.count("svg") == 5


def test_it_needs_nothing_but_itself(metrics, tmp_path):
    page = Page(metrics, tmp_path)

    ids = [value for name, value in page.attributes if name == "id"]
    links = {value for name, value in page.attributes if name.endswith(("href", "src"))}
    assert len(ids) == len(set(ids))
    assert links <= {f"#{each}" for each in ids}
    assert "script" not in page.tags and "://" not in page.source


def test_a_log_without_times_or_titles(films_run, tmp_path):
    metrics = json.loads((films_run / "metrics.json").read_text())

    text = Page(metrics, tmp_path).text

    assert "each user's last event" in text
    assert metrics["samples"][0]["recommended"][0]["item_id"] in text
    assert "Trending" not in text and "None" not in text


def test_a_run_with_no_users_to_score(metrics, tmp_path):
    nothing = dict.fromkeys(("value", "low", "high"))
    metrics |= {"users": 0, "comparison": None, "verdict": "unclear", "candidate_recall": nothing}
    metrics["systems"] = {
        name: dict.fromkeys(row, nothing) for name, row in metrics["systems"].items()
    }
    metrics["curves"] = {
        "retrieval": [{"phase": "train", "epoch": 1, "loss": 1.0}],
        "ranker": [],
        "baselines": {},
    }

    page = Page(metrics, tmp_path)

    assert "not clear" in page.text
    assert page.tags.count("svg") == 1
    assert "None" not in page.text


def test_a_loss_is_said_plainly(metrics, tmp_path):
    metrics["verdict"], metrics["comparison"]["baseline"] = "worse", "trending"

    assert "The model loses to a simple rule: Trending" in Page(metrics, tmp_path).text


def test_validation_figures_are_not_passed_off_as_a_test(metrics, tmp_path):
    text = Page(metrics | {"window": "validation"}, tmp_path).text

    assert "flatter" in text and "seen none of the test events" not in text


def test_users_text_stays_text(metrics, tmp_path):
    plain = Page(metrics, tmp_path)
    odd = '</svg><b title="x">{{ 7*7 }} &amp; $a^$'
    sample = metrics["samples"][0]
    sample["user_id"] = metrics["data"]["columns"]["user"] = odd
    for item in (sample["history"][0], sample["recommended"][-1]):
        item["title"] = odd + "\udcff"

    page = Page(metrics, tmp_path)

    assert page.tags == plain.tags
    assert page.text.count(odd) == 4


def test_the_users_plot_settings_neither_count_nor_change(metrics, tmp_path):
    plain = Page(metrics, tmp_path).source
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40}):
        assert Page(metrics, tmp_path).source == plain
        assert matplotlib.rcParams["font.size"] == 40
