"""The main ways through the explorer, in Chromium."""

import socket
import threading

import pyarrow as pa
import pyarrow.csv
import pytest
import uvicorn

from tests.browser import opened

ODD_ID = "a/b?c=1&d #'\"<i>"
ODD_TITLE = "<script>document.title = 'run'</script><img src=x> & 'Teapot' " + "W" * 80


@pytest.fixture(scope="module")
def site(explorer_of, shop_run, shop, tmp_path_factory):
    items = tmp_path_factory.mktemp("explorer") / "items.csv"
    odd = {"item_id": ODD_ID, "title": ODD_TITLE, "brand": "<b>bold</b>"}
    rows = [*pyarrow.csv.read_csv(shop / "items.csv").to_pylist(), odd]
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), items)
    server = uvicorn.Server(uvicorn.Config(explorer_of(shop_run, items=items).app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with opened(url) as page:
                yield url, page
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def page(site):
    """At phone width. No page may be wider, or load anything."""
    url, page = site
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    page.loaded = []
    page.on("request", note := lambda request: page.loaded.append(request))
    yield page
    page.remove_listener("request", note)
    assert {(each.resource_type, each.url[: len(url)]) for each in page.loaded} == {
        ("document", url)
    }


def arrives(page, action):
    with page.expect_navigation():
        action()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def submit(page, field, words):
    field.fill(words)
    arrives(page, lambda: field.press("Enter"))


def titles(page, name):
    return page.locator(f"#{name} li > div > a:first-child").all_inner_texts()


def test_a_customer_is_found_and_asked_about_by_keyboard(page):
    def tab_to(name):
        focused = "(e => e.getAttribute('aria-label') || e.innerText)(document.activeElement)"
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate(focused).startswith(name):
                return
        pytest.fail(f"Tab never reaches {name}")

    tab_to("Search")
    page.keyboard.type("u017")
    arrives(page, lambda: page.keyboard.press("Enter"))
    assert page.inner_text("h1") == "Customer u017"
    first = titles(page, "for_you")[0]

    tab_to("Why")
    arrives(page, lambda: page.keyboard.press("Enter"))
    assert page.inner_text("h1") == f"{first} is number 1 in “For you”"
    assert "proposed it" in page.inner_text("#sources")


def test_a_visitor_adds_an_event_and_rules_and_shares_the_address(page):
    arrives(page, page.get_by_role("link", name="New visitor", exact=True).click)
    trending = titles(page, "for_you")
    page.get_by_label("What they do").select_option("purchase")
    submit(page, page.get_by_label("With which product"), "backpack")
    chosen = page.locator("#found li a").first
    bought = chosen.inner_text()
    arrives(page, chosen.click)
    assert titles(page, "buy_again") == [bought] and titles(page, "for_you") != trending

    page.get_by_text("Try rules").click()
    submit(page, page.get_by_label("Filter"), "category = Collar")
    assert "cannot be used" in page.get_by_role("alert").inner_text()
    submit(page, page.get_by_label("Filter"), "category = 'Collar'")
    collars, address = titles(page, "for_you"), page.url
    assert collars and all("Collar" in title for title in collars)

    submit(page, page.get_by_label("missing from For you"), "p017")
    assert page.inner_text("#why h2") == "The filter removed it"
    arrives(page, lambda: page.goto(address))
    assert titles(page, "for_you") == collars
    arrives(page, page.get_by_label("Remove the event").click)
    assert titles(page, "tried") == [] and "Collar" in page.get_by_label("Filter").input_value()


def test_the_objective_and_the_time_are_changed_and_go_along(page):
    submit(page, page.get_by_label("Search"), "u017")
    usual = titles(page, "for_you")

    page.get_by_label("Lists for").select_option("purchase")
    page.get_by_label("At, in UTC").fill("2025-03-01T12:00")
    arrives(page, page.get_by_role("button", name="Show").click)

    assert titles(page, "for_you") != usual and "lead to “purchase”" in page.inner_text("#for_you")
    assert not any(month in page.inner_text("#history") for month in ("Apr 2025", "Jun 2025"))
    assert "--objective purchase --at 2025-03-01T12:00:00Z" in page.text_content("#for_you pre")
    arrives(page, page.locator("#for_you .why").first.click)
    assert "is number 1 in" in page.inner_text("h1")
    assert page.get_by_label("Lists for").input_value() == "purchase"


def test_a_products_text_stays_text_on_every_page(page):
    def shows_it(selector):
        assert page.locator("script, img, i, b:text('bold')").count() == 0
        return ODD_TITLE in page.inner_text(selector)

    submit(page, page.get_by_label("Search"), "teapot' <img")
    assert shows_it("h1") and page.title().startswith(ODD_TITLE)
    assert ODD_ID in page.inner_text("dl") and len(titles(page, "similar")) == 10
    arrives(page, page.get_by_role("link", name="purchase", exact=True).click)
    assert shows_it("#tried") and shows_it("#buy_again")
    arrives(page, page.locator("#buy_again .why").click)
    assert shows_it("h1")
