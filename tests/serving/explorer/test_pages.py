import csv
import html
import json
import re
import shutil
import threading
import time
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import recsys
from recsys.data.details import RATING
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.engine.service import Service
from recsys.serving.explorer import audiences
from tests import cli
from tests.serving.explorer.reading import code, get, ids, lines, links, section, text
from tests.serving.http.servers import in_process, share
from tests.serving.jobs import succeeds

USER, ITEM = "u017", "p017"
WHERE, BOOST = "brand <> 'Elmvale' and \"title\" not like '%$x `id` \\%'", "if(price > 30, 3, 1)"
RULES = {"where": WHERE, "boost": BOOST, "reserve": "price < 6", "max_per": "category"}
RULES |= {"places": 3, "most": 1, "max_repeats": 1, "k": 7}
MOMENT = {"objective": "purchase", "at": "2025-04-01T12:00"}
LATER = {"objective": "add_to_cart", "at": "2025-07-20T12:00"}


def listed(table, column="item_id"):
    return table[column].to_pylist()


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def shell_words(command):
    return cli.finished(["sh", "-c", f"printf '%s\\0' {command}"]).stdout.split("\0")[:-1]


def test_a_customer_gets_the_models_lists_with_titles_and_reasons(explorer, shop_model, shop):
    page = get(explorer, "/customer", user=USER)
    titles = {row["item_id"]: row["title"] for row in rows_of(shop / "items.csv")}

    for name, seen in {"for_you": "auto", "discover": "exclude", "buy_again": "only"}.items():
        assert ids(page, name) == listed(shop_model.recommend(USER, seen=seen)) != []
    explained = shop_model.recommend(USER, seen="exclude", explain=True).to_pylist()
    assert any(row["reason"] == "chosen_with" for row in explained)
    for line, row in zip(lines(page, "discover"), explained, strict=True):
        assert text(line).startswith(titles[row["item_id"]])
        if row["reason"] == "chosen_with":
            assert text(line).endswith(f"Often chosen with {titles[row['reason_item_id']]} Why?")


def test_the_history_is_the_logs_page_by_page(explorer, shop):
    shown, address = [], f"/customer?user={USER}"
    while address:
        page = get(explorer, address)
        shown += zip(ids(page, "history"), map(text, lines(page, "history")), strict=True)
        address = "Earlier" in page and links(section(page, "history"))[-1]

    events = [row for row in rows_of(shop / "events.csv") if row["user_id"] == USER]
    events.sort(key=lambda row: row["timestamp"], reverse=True)
    assert len(shown) > 30
    for (item, line), event in zip(shown, events, strict=True):
        kind, time = event["event"].replace("_", " "), datetime.fromisoformat(event["timestamp"])
        assert item == event["item_id"]
        assert line.endswith(f"{kind} {time.day} {time:%b %Y, %H:%M}")


def test_a_product_has_its_attributes_and_the_models_lists(explorer, shop_model, shop):
    page = get(explorer, "/product", item=ITEM)

    row = next(row for row in rows_of(shop / "items.csv") if row["item_id"] == ITEM)
    assert row.pop("title") in text(page)
    assert all(f"{name} {value}" in text(page) for name, value in row.items())
    assert ids(page, "similar") == listed(shop_model.similar(ITEM), "similar_item_id")
    assert ids(page, "together") == listed(shop_model.together(ITEM), "similar_item_id")
    assert ids(page, "audience", "user") == listed(shop_model.audience(ITEM), "user_id")


def test_with_many_users_the_audience_has_its_own_page(explorer, shop_model, monkeypatch):
    monkeypatch.setattr(audiences, "FEW_USERS", 799)

    (address,) = links(section(get(explorer, "/product", item=ITEM), "audience"))

    with monkeypatch.context() as patch:
        may_start, score = threading.Event(), audiences._scored
        patch.setattr(audiences, "_scored", lambda *asked: may_start.wait(60) and score(*asked))
        waiting = get(explorer, address, 202)
        may_start.set()
    assert 'http-equiv="refresh"' in waiting and "All 800 customers are being scored" in waiting
    while (answer := explorer.get(address)).status_code == 202:
        time.sleep(0.05)
    assert ids(answer.text, "audience", "user") == listed(shop_model.audience(ITEM), "user_id")
    assert "refresh" not in answer.text
    first, *others = ids(answer.text, "audience", "user")
    monkeypatch.setattr(Service, "erased", lambda self: Forgotten.of(pa.array([first])))
    assert ids(get(explorer, address), "audience", "user") == others


@pytest.mark.filterwarnings("ignore:.*no column .timestamp")
def test_added_events_count_as_fresh_ones_and_for_nobody_else(explorer, shop_model):
    tried = {"event": ["p001", ITEM], "kind": ["view", "purchase"], "cart": "p002"}
    page = get(explorer, "/visitor", **tried)

    events = pa.table({"user_id": ["v", "v"], "item_id": tried["event"], "event": tried["kind"]})
    same = {"events": events, "refresh_counts": False}
    assert ids(page, "for_you") == listed(shop_model.recommend("v", **same))
    assert ids(page, "cart") == listed(shop_model.recommend(cart={"v": "p002"}, **same))
    assert ids(page, "buy_again") == [ITEM]
    assert ids(get(explorer, "/visitor"), "for_you") == listed(shop_model.trending())


@pytest.mark.parametrize(
    ("path", "query", "name"),
    [
        ("/customer", {"user": USER} | MOMENT, "for_you"),
        ("/customer", {"user": USER}, "buy_again"),
        ("/product", {"item": ITEM}, "together"),
        ("/product", {"item": ITEM}, "audience"),
        ("/", {}, "trending"),
    ],
)
def test_the_command_gives_the_same_list(explorer, shop_run, path, query, name):
    page = get(explorer, path, **query, **RULES | {"where": WHERE.replace("Elmvale", "Mossvale")})

    printed = list(csv.DictReader(succeeds(*shell_words(code(page, name)[0])[1:]).out.splitlines()))

    column = {"together": "similar_item_id", "audience": "user_id"}.get(name, "item_id")
    shown = ids(page, name, "user" if name == "audience" else "item")
    assert shown == [row[column] for row in printed] != []


@pytest.mark.parametrize(
    ("path", "query", "name"),
    [
        ("/customer", {"user": USER, "event": ITEM, "kind": "purchase"} | LATER, "discover"),
        ("/visitor", {"cart": [ITEM, "p002"]}, "cart"),
        ("/product", {"item": ITEM}, "similar"),
    ],
)
def test_the_request_gives_the_same_list(explorer, shop_model, path, query, name):
    share(shop_model)
    page = get(explorer, path, **query, **RULES)
    *commands, serve, curl = map(shell_words, code(page, name))

    with in_process(*serve[2:]) as server:
        answer = server.post(curl[1].partition(":8080")[2], json=json.loads(curl[-1])).json()

    assert ids(page, name) == [item["item_id"] for item in answer["results"][0]["items"]] != []
    assert bool(commands) == (name == "similar")


def test_a_context_changes_the_list_as_its_command_and_request_do(
    explorer_of, feed_run, feed_model
):
    client, user = explorer_of(feed_run), feed_model.recommend(k=1)["user_id"][0].as_py()
    pages = {
        on: get(client, "/customer", user=user, context=f"device={on}") for on in ("phone", "tv")
    }

    for device, page in pages.items():
        same = feed_model.recommend(user, context={"device": device})
        command, _, curl = code(page, "for_you")
        assert ids(page, "for_you") == listed(same) and f"--context device={device}" in command
        assert json.loads(shell_words(curl)[-1])["users"][0]["context"] == {"device": device}
        assert f'value="device={device}" selected' in page and "browser" not in page
    assert ids(pages["phone"], "for_you") != ids(pages["tv"], "for_you")
    catalogue = feed_model._services.catalogue
    best = catalogue.ids[catalogue.item_scores("click_rate").argmax()].as_py()
    why = get(client, "/why", user=user, placement="for_you", about=best)
    assert "Chosen most often when shown proposed it 1 " in text(why)
    assert "does not know the device" in get(client, "/visitor", context="device=watch")
    for wrong in ({"context": "colour=red"}, {"context": "x"}, {"at": "noon"}, {"objective": "x"}):
        get(client, "/visitor", 422, **wrong)


def test_a_history_has_each_events_own_kind_and_rating(explorer, monkeypatch):
    stored = Service.requests

    def rated(*asked, **more):
        found = stored(*asked, **more)
        events = found.histories
        details = {**events.details, RATING: np.full(len(events.item), 4.5, np.float32)}
        return replace(
            found, histories=replace(events, weight=events.weight * 0 + 1, details=details)
        )

    monkeypatch.setattr(Service, "requests", rated)

    assert "purchase rated 4.5" in text(section(get(explorer, "/customer", user=USER), "history"))


def test_the_examples_in_the_form_work(explorer):
    found = re.findall(r'name="(\w+)"[^>]* placeholder="e.g. (.*?)"', get(explorer, "/visitor"))
    examples = {name: html.unescape(example) for name, example in found}

    assert examples.keys() == {"where", "boost", "reserve"}
    assert ids(get(explorer, "/visitor", **examples), "for_you")


def test_search_finds_parts_of_titles_and_ids_in_any_order(explorer, shop):
    items = rows_of(shop / "items.csv")
    wanted = {
        row["item_id"] for row in items if "Collar" in row["title"] and "vale" in row["title"]
    }

    assert set(ids(get(explorer, "/search", q=" OLLAR  vale"), "found")) == wanted
    assert set(ids(get(explorer, "/search", q="p01"), "found")) == {f"p01{n}" for n in range(10)}
    pages = [ids(get(explorer, "/search", q="p1", skip=skip), "found") for skip in (0, 15)]
    assert len({*pages[0], *pages[1]}) == 30
    for nothing in ("zebra", "%", ".*", "\0"):
        assert "No products" in text(get(explorer, "/search", q=nothing))


@pytest.mark.parametrize(
    ("query", "address"),
    [
        ({"q": f" {USER} ", "user": "u001", "cart": "p001"}, f"/customer?user={USER}"),
        ({"q": ITEM, "k": 5}, f"/product?item={ITEM}&k=5"),
        ({"q": ITEM, "then": "event:view"}, f"/visitor?event={ITEM}&kind=view"),
        ({"q": ITEM, "then": "cart", "user": USER}, f"/customer?user={USER}&cart={ITEM}"),
        ({"q": ITEM, "then": "why", "placement": "cart"}, f"/why?placement=cart&about={ITEM}"),
    ],
)
def test_a_single_match_leads_straight_on(explorer, query, address):
    response = explorer.get("/search", params=query, follow_redirects=False)

    assert (response.status_code, response.headers["location"]) == (303, address)


def test_why_names_the_place_the_source_and_the_rule(explorer, shop_model):
    first = listed(shop_model.recommend(USER))[0]
    asked = {"user": USER, "placement": "for_you", "about": first}

    page = get(explorer, "/why", **asked, boost=f"if(item_id = '{first}', 4, 1)")
    assert "is number 1 in “For you”" in text(page)
    assert "Your boost ▲ 4.0 times as likely" in text(page) and "proposed it" in text(page)
    page = get(explorer, "/why", **asked, where=f"item_id <> '{first}'")
    assert f"The filter removed it It does not meet item_id <> '{first}'" in text(page)


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/customer?user=nobody", 404, "Nothing is known of the customer 'nobody'"),
        ("/product?item=nothing", 404, "There is no product 'nothing'"),
        ("/visitor?event=nothing&kind=view", 404, "There is no product 'nothing'"),
        ("/why?placement=other&about=p001", 404, "There is no list 'other'"),
        ("/docs", 404, "There is no such page"),
        ("/?k=1000", 422, "at `k`: Input should be less than or equal to 100"),
        ("/visitor?event=p001", 422, "each `event` needs its `kind`"),
        ("/visitor?event=p001&kind=xyz", 200, "Events left out (unknown event"),
        ("/visitor?where=colour=1", 422, "The condition 'colour=1' cannot be used"),
        ("/visitor?boost=0", 422, "must be a positive number"),
        ("/?where=(select count(*) from read_text('README.md'))>0", 422, "cannot be used"),
        ("/visitor?where=price<0", 200, "Nothing qualifies."),
    ],
)
def test_faults_and_empty_lists_are_explained(explorer, address, status, message):
    assert message in text(get(explorer, address, status))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:9000"}, 200),
        ({"Host": "shop.example"}, 403),
        ({"Host": "localhost.shop.example"}, 403),
        ({"Origin": "http://shop.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_other_sites_may_link_and_do_nothing_else(explorer, headers, status):
    response = explorer.get("/", headers=headers)

    assert (response.status_code, "u001" in response.text) == (status, status == 200)
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.filterwarnings("ignore:1 of the ids were not there")
def test_it_follows_todays_items_fresh_events_and_erasures(explorer_of, shop_run, shop, tmp_path):
    run = shutil.copytree(shop_run / "bundle", tmp_path / "bundle")
    items, events = shutil.copy(shop / "items.csv", tmp_path), tmp_path / "fresh events.csv"
    events.write_text("user_id,item_id,event\n")
    explorer = explorer_of(run, items=items, events=events)

    today = [*pyarrow.csv.read_csv(items).slice(1).to_pylist(), {"item_id": "n1", "title": "Crème"}]
    pyarrow.csv.write_csv(pa.Table.from_pylist(today), items)
    events.write_text("user_id,item_id,event\nfresh,n1,purchase\n")
    explorer.poll()

    assert explorer.get("/search", params={"q": "CREME"}).url.params["item"] == "n1"
    assert "not on offer" in text(get(explorer, "/product", item="p001"))
    page = get(explorer, "/customer", user="fresh")
    assert ids(page, "history") == ["n1"]
    assert str(events) in shell_words(code(page, "for_you")[0])

    fan = ids(get(explorer, "/product", item=ITEM), "audience", "user")[0]
    recsys.forget(run, [fan, "fresh", "u001"])
    for user in (fan, "fresh", "u001"):
        get(explorer, "/customer", 404, user=user)
        get(explorer, "/why", 404, user=user, placement="for_you", about=ITEM)
        assert "No products" in text(get(explorer, "/search", q=user))
        assert f"user={user}" not in get(explorer, "/") + get(explorer, "/product", item=ITEM)


@pytest.mark.filterwarnings("ignore:The models are as they were")
def test_it_follows_the_log_of_a_server(explorer_of, shop_run, shop_model, tmp_path):
    share(shop_model)
    with in_process(shop_run, "--log", log := tmp_path / "log") as server:
        explorer = explorer_of(shop_run, log=log)
        event = {"user_id": "fresh", "item_id": ITEM, "event": "purchase"}
        server.post("/v1/events", json={"events": [event]}).raise_for_status()
    explorer.poll()

    page = get(explorer, "/customer", user="fresh")
    command, serve, curl = map(shell_words, code(page, "for_you"))
    assert ids(page, "history") == ids(page, "buy_again") == [ITEM]
    printed = csv.DictReader(succeeds(*command[1:]).out.splitlines())
    assert ids(page, "for_you") == [row["item_id"] for row in printed]
    with in_process(*serve[2:]) as server:
        (answer,) = server.post("/v1/recommend", json=json.loads(curl[-1])).json()["results"]
    assert ids(page, "for_you") == [item["item_id"] for item in answer["items"]]

    recsys.forget(log, "fresh")
    explorer.poll()
    get(explorer, "/customer", 404, user="fresh")


def test_a_log_without_titles_times_kinds_or_repeats(explorer_of, films_run):
    explorer = explorer_of(films_run)

    page = get(explorer, "/customer", user="u1", event="f010", kind="")

    assert [text(line).split()[1:] for line in lines(page, "history")[:2]] == [["chosen"]] * 2
    assert len(ids(page, "for_you")) == 10 and 'id="discover"' not in page
    why = get(explorer, "/why", user="u1", placement="for_you", about=ids(page, "history")[0])
    assert "They know it already" in text(why)
