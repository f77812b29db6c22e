import json
from html.parser import HTMLParser

import matplotlib
import pytest

from recsys.pipelines.reporting.advice import decision
from recsys.pipelines.reporting.report import write_report
from recsys.pipelines.reporting.wording import conclusion
from recsys.pipelines.run import Run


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


def test_it_counts_neutral_events_beside_the_split(metrics, tmp_path):
    metrics["split"]["events"]["neutral"] = 1234

    assert "1,234 events, which change nothing" in Page(metrics, tmp_path).text


def test_it_tells_the_whole_run(metrics, tmp_path):
    page = Page(metrics, tmp_path)

    expected = [
        metrics["verdict_text"],
        "The ranker is served because it scored highest on validation",
        *(f"{share:.1%}" for share in metrics["candidate_recall_by_source"].values()),
        "afterwards updated on all events",
        f"{metrics['data']['events']:,} events",
        f"measured recall {metrics['index']['recall']:.3f}",
        *(f"{each['ndcg@10']['high']:.4f}" for each in metrics["systems"].values()),
        *(f"{i['item_id']} {i['event']}" for s in metrics["samples"] for i in s["history"]),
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

    assert "The model loses to a baseline: the simple rule Trending" in Page(metrics, tmp_path).text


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


@pytest.mark.parametrize(
    ("served", "verdict", "said"),
    [
        ("ranker", "better", "The ranker is served because it scored highest on validation, and"),
        ("ranker", "unclear", "but the test cannot confirm a lead. The final list"),
        ("blend", "worse", "A blend of the ranker and retrieval is served because"),
        ("retrieval", "worse", "but it does not hold up on the test."),
        ("trending", "unclear", "so the models add nothing to these lists. The final"),
    ],
)
def test_what_is_served_and_the_verdict_are_one_statement(served, verdict, said, metrics):
    scores = {"retrieval": 0.3, "trending": 0.2, "ranker": 0.1, served: 0.4}
    metrics |= {"served": {"name": served, "validation": scores}, "verdict": verdict}
    metrics["comparison"]["baseline"] = "trending"

    assert said in conclusion(metrics)


def test_rows_left_out_and_warnings_stand_beside_the_verdict(metrics, tmp_path):
    metrics["data"] |= {"rejected": {"no user": 4000}, "notices": ["Prices look odd."]}
    metrics["data"]["tables"]["items"]["rejected"] = {"repeated id": 3}

    top = Page(metrics, tmp_path).text.partition("list quality")[0]

    assert "Left out of the events: 4,000 rows (25.0%): no user." in top
    assert "Left out of the item table: 3 rows" in top and "Prices look odd." in top


def test_a_baseline_that_a_user_added_is_shown_by_its_name(metrics, tmp_path):
    metrics["systems"]["well_liked"] = metrics["systems"]["popular"]
    for row in (row for rows in metrics["slices"].values() for row in rows):
        row["values"]["well_liked"] = 0.1

    assert "Well liked" in Page(metrics, tmp_path).text


@pytest.fixture
def with_a_placement(metrics):
    def measured(value):
        return {"precision@100": {"value": value, "low": value, "high": value}}

    metrics["placements"] = {
        "audience": {
            "users": 200,
            "metric": "precision@100",
            "systems": {"final": measured(0.0311), "most_active": measured(0.0182)},
            "comparison": {"baseline": "most_active"},
            "verdict": "worse",
            "verdict_text": "The final list trails.",
            "served": {"name": "item_knn"},
        }
    }
    return metrics


def test_each_row_of_a_site_stands_beside_its_baseline(with_a_placement, tmp_path):
    text = Page(with_a_placement, tmp_path).text

    assert "The model lost, and a simple rule is served, for: Audience." in text
    assert "What to do: The model lost" in text and "Served by the simple rule Item kNN" in text
    assert "Most active (the customers who were most active lately) Audience scored 0.0311" in text
    assert "and the rule 0.0182. Audience trails." in text


@pytest.mark.parametrize(
    ("change", "title"),
    [
        ({}, "Ship it"),
        ({"index": {"recall": 0.9, "target": 0.95}}, "Do not ship it yet"),
        ({"update": {"doubts": {"volume": "Ten times the usual."}}}, "Do not ship it yet"),
        ({"update": {"doubled_events": 5}}, "Do not ship it yet"),
        ({"verdict": "unclear", "served": {"name": "trending"}}, "Ship it only as a simple rule"),
    ],
)
def test_a_lead_alone_is_no_reason_to_ship(change, title, metrics):
    assert decision(metrics | {"verdict": "better"} | change).title == title


def test_a_run_shows_its_verdict_in_a_notebook_and_in_plain_text(metrics, tmp_path):
    metrics["notices"] = ["<script>"]
    run = Run(tmp_path / "<b>", metrics)

    assert metrics["verdict_text"] in repr(run) and "<b>" in repr(run)
    html = run._repr_html_()
    assert metrics["verdict_text"] in html and "<script>" not in html and "<b>" not in html
    assert f"{metrics['systems']['final']['ndcg@10']['value']:.4f}" in html
    assert Run(tmp_path, {})._repr_html_() is None and "\n" not in repr(Run(tmp_path, {}))
