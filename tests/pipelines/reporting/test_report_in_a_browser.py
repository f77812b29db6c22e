"""What a manager sees of real runs, on a phone and at a desk."""

import json

import pandas as pd
import pytest

import recsys
from recsys.pipelines.reporting.redaction import redact_run
from recsys.pipelines.reporting.report import write_report
from tests import browser
from tests.test_released import unpack

PHONE = {"width": 390, "height": 844}
CLIPPED = """[...document.querySelectorAll("main *:not(svg *)")].filter(each =>
    each.getBoundingClientRect().right > innerWidth
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1)
).map(each => each.outerHTML)"""


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("released"), "runs-7a9dd70", "format-1")


@pytest.fixture(scope="module")
def page():
    with browser.opened("about:blank") as opened:
        yield opened


@pytest.fixture
def show(page, tmp_path):
    """Opens a report on a phone, and gives the text of its first screen."""

    def first_screen(metrics):
        write_report(tmp_path / "report.html", metrics)
        page.set_viewport_size(PHONE)
        page.goto((tmp_path / "report.html").as_uri())
        top = page.locator(".verdict > .pair").bounding_box()
        assert top["y"] + top["height"] < PHONE["height"]
        text = page.locator(".verdict").inner_text()
        assert not any(word in text for word in ("NDCG", "ranker", "validation", "final list"))
        return text

    return first_screen


def test_a_better_run(films_run, show):
    top = show(metrics_of(films_run))

    assert top.startswith("Ship it\n") and "only items that are new to them" in top


def test_an_unclear_run_says_what_each_row_is_and_what_to_do(released, show, page):
    top = show(metrics_of(released / "encoder"))

    assert top.startswith("Try it on some customers first")
    assert "No gain over a simple rule is proven for: Discover, Together, Cart, Audience." in top
    _, discover, _, cart, audience = page.locator("article").all_inner_texts()
    assert "new to the customer" in discover and "Trending (what many people chose" in discover
    assert "the model adds nothing here" in cart and "most often in the same basket" in cart
    assert "Try the row on some customers first" in audience
    assert "final list" not in page.locator("#rows").text_content()


def test_a_worse_run(shop_run, shop, shop_model, show):
    """Everybody turns to a best seller that their list lacks."""
    listed = shop_model.recommend().to_pandas().groupby("user_id")["item_id"].agg(set)
    best = pd.read_csv(shop / "events.csv").groupby("item_id")["user_id"].nunique().idxmax()
    users = [user for user, items in listed.items() if best not in items][:100]
    later = pd.DataFrame({"user_id": users, "item_id": best, "timestamp": "2025-07-01"})
    result = recsys.evaluate(shop_run, later.assign(event="view"), quiet=True)

    top = show(metrics_of(shop_run) | result)

    assert result["verdict"] == "worse" and top.startswith("Do not ship it\n")
    assert "loses to a baseline: the simple rule Most popular (what most people have" in top


def test_an_updated_run(released, show, page):
    top = show(metrics_of(released / "updated"))

    assert top.startswith("Ship it as a routine update") and "the model before this update" in top
    assert "101 events" in page.locator("#update").inner_text()
    assert "An update tests only For you" in page.locator("#rows").inner_text()


def test_purchases_and_impressions_are_on_the_first_screen(feed_run, show, page):
    top = show(metrics_of(feed_run))

    assert "Lists for purchases" in top and "--set objective.event=purchase" in top
    assert "It changes with the device" in top and "above one that was passed over" in top
    for link in ("Other objectives", "Position and context"):
        page.get_by_role("link", name=link).click()
    assert page.get_by_text("Position 5").is_visible() and page.evaluate(CLIPPED) == []


def test_own_items_and_first_visits_are_on_the_first_screen(shop_run, show):
    own = {"users": 2000, "places": 0.87, "nothing_new": 0.611}

    top = show(metrics_of(shop_run) | {"own_items": own, "newcomers": 80})

    assert "87% of its places go to their own earlier items, and 61% of customers get no" in top
    assert "first choices of 80 new customers" in top and "put Discover beside it" in top


def test_on_a_phone_it_is_short_and_its_links_lead_somewhere(shop_run, show, page, tmp_path):
    metrics = metrics_of(shop_run)
    metrics["data"]["rejected"] = {"no user": 4000}
    show(metrics)

    assert page.evaluate("document.body.scrollHeight") < 6 * PHONE["height"]
    link = page.locator(".notice").get_by_role("link", name="rejected.csv")
    assert link.evaluate("link => link.href") == (tmp_path / "rejected.csv").as_uri()
    assert not page.get_by_text("Index recall").is_visible()
    for link in page.locator("nav a").all():
        link.click()
        assert page.locator(link.get_attribute("href")).is_visible()
    for width in (340, 390, 768, 900, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CLIPPED) == [], width


@pytest.mark.parametrize("written_anew", [False, True])
@pytest.mark.parametrize("name", ["run", "trained"])
def test_a_report_of_an_earlier_release_loses_an_erased_user(
    name, written_anew, released, page, tmp_path
):
    metrics, report = metrics_of(released / name), tmp_path / "report.html"
    report.write_bytes((released / name / "report.html").read_bytes())
    if written_anew:
        write_report(report, metrics)
    gone, *others = (sample["user_id"] for sample in metrics["samples"])

    redact_run(tmp_path, {gone})

    page.set_viewport_size({"width": 1400, "height": 900})
    page.goto(report.as_uri())
    assert page.locator("summary bdi").all_inner_texts() == others and gone not in page.content()
    assert page.get_by_text("Index recall").is_visible()
