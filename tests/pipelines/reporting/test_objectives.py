"""What the terminal and the report say of objectives, impressions and context."""

import io
import json

import pytest
from rich.console import Console

from recsys.evaluation.drift import Lineage
from recsys.pipelines.cli.result_view import show_quality
from recsys.pipelines.reporting import advice, charts, objectives
from recsys.pipelines.reporting.wording import conclusion
from tests.pipelines.reporting.test_report import Page


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr(charts, "draw_charts", lambda metrics: {})


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def terminal(metrics):
    out = Console(file=io.StringIO(), width=200)
    show_quality(out, metrics)
    return " ".join(out.file.getvalue().split())


def interval(value):
    return {"value": value, "low": value, "high": value}


def test_every_objective_has_its_verdict_and_purchases_come_unasked(shop_run, tmp_path):
    metrics = metrics_of(shop_run)
    bought = metrics["objectives"]["purchase"]

    said, page = terminal(metrics), Page(metrics, tmp_path).text

    assert bought["verdict_text"].replace("The final list", "The list for purchases") in said
    assert "train with --set objective.event=purchase" in said
    for name in ("view", "add_to_cart", "purchase"):
        result = metrics["objectives"][name]
        ours = f"{result['systems']['final']['ndcg@10']['value']:.4f}"
        assert f"NDCG@10 {ours}" in said and f"scored {ours}" in page
        assert f"--objective {name}" in page
        assert all(map(advice.meaning, result["systems"].keys() - {"final", "retrieval"}))


def test_figures_on_shown_lists_say_so(feed_run, tmp_path):
    metrics = metrics_of(feed_run)
    second = f"{metrics['tasks']['impressions']['attention'][1]:.0%}"

    said, page = terminal(metrics), Page(metrics, tmp_path).text

    for text in (said, page):
        assert "shown lists in order, with the effect of position taken out" in text
        assert f"{metrics['systems']['final']['auc']['value']:.4f}" in text
        assert "depend on: device. Left out, as no effect on choices was found: browser." in text
    assert f"{second} at 2" in said and f"Position 2 {second}" in page
    assert "went on to choose one of their ten" not in page
    metrics["tasks"]["impressions"]["attention"] = [1.0]
    assert "position" not in terminal(metrics)


def test_context_has_a_verdict_of_its_own(news_run):
    metrics = metrics_of(news_run)
    metrics["tasks"]["context"] = [{"name": "weekday", "source": "weekday", "size": 8}]
    metrics["in_context"] = {"any": metrics["objectives"]["any"]}

    (row,) = objectives.others(metrics)

    assert (row.name, row.options) == ("For you, in context", "--at TIME")
    assert row.result == metrics["in_context"]["any"] and row.name in terminal(metrics)
    assert "weekday. Told the moment, the lists " in terminal(metrics)


def test_with_a_value_the_figures_are_in_money(shop_run, tmp_path):
    metrics = metrics_of(shop_run)
    metrics["tasks"]["objectives"].reverse()
    metrics["tasks"]["objectives"][0]["value"] = "price"
    for name, figures in metrics["systems"].items():
        figures["value@10"] = interval({"final": 1500.0, "popular": 1200.0}.get(name, 7.0))
    lead = {"baseline": "popular", "metric": "value@10", "difference": interval(300.0)}
    metrics |= {"comparison": lead, "verdict": "better"}

    said, page = terminal(metrics), Page(metrics, tmp_path).text

    assert "+25.0% value against the best simple rule, Most popular" in page
    assert "1,500.00 of “price”" in page and "Final list 1,500.00" in said
    assert said.index("Most popular 1,200.00") < said.index("Buy again 7.00")
    assert "the expected “price” of the event “purchase”" in said
    assert "objective.event" not in said + page
    assert Lineage.of(metrics, None).lead == 0.25


def test_ratings_go_by_their_error_and_a_kind_stays_text(shop_run, tmp_path):
    metrics, odd = metrics_of(shop_run), "<b>\x1b[2J"
    errors = {"final": 0.81, "item_rating": 1.0, "biases": 0.86}
    rated = metrics["objectives"]["view"] | {
        "systems": {name: {"rmse": interval(error)} for name, error in errors.items()},
        "comparison": {"baseline": "biases", "metric": "rmse", "difference": interval(-0.05)},
        "metric": "rmse",
    }
    metrics["objectives"] |= {"rating": rated, odd: metrics["objectives"]["view"]}
    metrics["tasks"]["objectives"] += [
        {"name": "rating", "task": "rating"},
        {"name": odd, "kind": 9},
    ]

    said, page = terminal(metrics), Page(metrics, tmp_path)

    assert "RMSE 0.8100 0.8600 User and item biases" in said and "lower RMSE is better" in said
    assert page.text.index("0.8600 User and item") < page.text.index("1.0000 Mean rating")
    assert "\x1b" not in said + page.source and "<b>\\x1b" in page.text


@pytest.mark.parametrize(
    ("served", "said"), [("ranker", "still served"), ("trending", "its place")]
)
def test_an_objective_that_lost_is_to_be_watched(served, said, shop_run):
    metrics = metrics_of(shop_run)
    metrics["objectives"]["purchase"] |= {"verdict": "worse", "served": {"name": served}}

    assert said in advice.objective_rows(metrics)[0].advice
    assert any("objectives: Purchase." in line for line in advice.what_to_watch(metrics))


def test_a_ranker_that_is_served_on_trust_is_not_called_the_best(feed_run):
    metrics = metrics_of(feed_run)
    metrics["served"] |= {"name": "ranker", "validation": {"ranker": 0.5, "click_rate": 0.51}}

    assert "because validation showed nothing to be clearly better" in conclusion(metrics)
