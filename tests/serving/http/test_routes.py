"""One server with a key, a filter, fresh events and today's catalogue."""

import json
import os
import re
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest

import recsys
from recsys.serving.http import schemas
from tests import browser
from tests.serving.http.servers import as_table, ask, metric, serving, wait_for
from tests.serving.jobs import assert_same_lists, lists_of

KEY = "test-key"
USER = {"user_id": "u001"}


@pytest.fixture(scope="module")
def files(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    today = pd.read_csv(shop / "items.csv")
    today.loc[:19, "item_id"] = [f'new "{n}"' for n in range(20)]
    today.to_csv(folder / "items.csv", index=False)
    (folder / "events.csv").write_text("user_id,item_id\nnewcomer,p100\n")
    return SimpleNamespace(items=folder / "items.csv", events=folder / "events.csv", today=today)


@pytest.fixture(scope="module")
def server(shop_run, files):
    options = "--items", files.items, "--events", files.events, "--filter", "in_stock=stock > 0"
    options += "--seen", "exclude", "--max-per", "category=4"
    with serving(files.items.with_name("log"), shop_run, *options, key=KEY) as client:
        yield client


@pytest.fixture(scope="module")
def model(shop_run):
    return recsys.load(shop_run)


def in_python(model, files, users, **options):
    same = {"items": files.items, "events": files.events, "seen": "exclude"}
    return model.recommend(users, **same | options, max_per={"category": 4})


def test_a_thousand_users_get_the_lists_of_the_python_api(server, model, files):
    users = [*(f"u{n:03d}" for n in range(998, 0, -1)), "newcomer", 'a "b"\n😀']

    answer = ask(server, users, k=7, filter="in_stock", exclude=["p100", "p101", "nothing"])

    expected = in_python(model, files, users, k=7, where="stock > 0", exclude=["p100", "p101"])
    assert_same_lists(as_table(answer), expected)
    flags = [result["personalized"] for result in answer["results"]]
    assert flags == expected["personalized"].to_pylist()[::7] and flags[-2:] == [True, False]
    assert answer.keys() == {"version", "results"} and answer["version"] == model.version


def test_recent_events_act_as_a_file_of_events_does(server, model, files):
    events = [
        {"item_id": "p200", "time": "2026-01-02T10:00:00+01:00", "event": "purchase"},
        {"item_id": 'new "3"', "time": 1767225600, "event": "View"},
        {"item_id": "nothing", "time": "2026-01-03", "event": "view"},
        {"item_id": "p201", "time": "soon", "event": "view"},
    ]
    users = ["u001", "stranger"]
    frame = pd.DataFrame([{"user_id": user} | e for user in users for e in events[:2]]).astype(str)

    answer = ask(server, [*({"user_id": u, "recent_events": events} for u in users), "u002"])

    expected = in_python(model, files, [*users, "u002"], events=frame)
    assert_same_lists(as_table(answer), expected)
    assert answer["ignored_events"] == {"unknown item": 2, "unreadable time": 2}
    assert [result["personalized"] for result in answer["results"]] == [True] * 3
    assert ask(server, ["u001"])["results"][0] != answer["results"][0], "nothing is remembered"
    assert metric(server, 'recsys_ignored_events_total{reason="unknown item"}') >= 2


def test_similar_gives_the_lists_of_the_python_api(server, model, files):
    items = ["p100", 'new "1"']
    body = {"items": [*items, "nothing"], "k": 5, "filter": "in_stock"}

    answer = server.post("/v1/similar", json=body).json()

    options = {"items": files.items, "where": "stock > 0", "max_per": {"category": 4}}
    assert_same_lists(as_table(answer, "item_id"), model.similar(items, 5, **options))
    assert answer["results"][2] == {"item_id": "nothing", "items": []}


def test_odd_but_valid_requests_are_answered(server, files):
    assert ask(server, [])["results"] == []
    assert server.post("/v1/similar", json={"items": []}).json()["results"] == []
    results = ask(server, [17850, "", "u001", " u001 "])["results"]
    assert [result["user_id"] for result in results] == ["17850", "", "u001", " u001 "]
    assert results[2]["items"] == results[3]["items"]
    nothing = ask(server, ["u001"], exclude=files.today["item_id"].tolist())
    assert nothing["results"][0]["items"] == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"users": [USER] * (schemas.MAX_LISTS + 1)}, "users: List should have at most 1000"),
        ({"users": [USER | {"recent_events": [{"item_id": 1}] * 1001}]}, "at most 1000"),
        ({"users": [USER], "k": schemas.MAX_K + 1}, "k: Input should be less"),
        ({"users": [USER], "k": 0}, "k: "),
        ({"users": [USER], "exclude": [1] * (schemas.MAX_EXCLUDED + 1)}, "exclude: "),
        ({"users": [{"user_id": "x" * (schemas.MAX_TEXT + 1)}]}, "users.0.user_id: "),
        ({"users": [USER], "filter": "stock > 0"}, "is unknown. Use 'in_stock'"),
        ({"users": [USER | {"recent": []}]}, "users.0.recent: Extra"),
        ({"users": [{"user_id": "\ud800"}]}, "body: Invalid JSON"),
        ({"users": [USER | {"recent_events": [{"item_id": 1, "value": float("nan")}]}]}, "finite"),
        (b"", "Invalid JSON"),
        (b"\xff", "Invalid JSON"),
        pytest.param(b"[" * 100_000, "Invalid JSON", id="deep"),
        pytest.param(b'{"users": [{"user_id": %b}]}' % (b"9" * 5000), "Invalid JSON", id="long"),
    ],
)
def test_a_bad_body_gets_a_422_that_names_the_place(server, body, message):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = server.post("/v1/recommend", content=content)
    assert response.status_code == 422 and message in response.json()["detail"]


def test_an_oversized_body_gets_a_413_however_it_is_sent(server):
    body = b" " * (schemas.MAX_BODY_BYTES + 1)
    assert server.post("/v1/recommend", content=body).status_code == 413
    assert server.post("/v1/similar", content=iter([body])).status_code == 413


def test_a_client_that_leaves_halfway_does_no_harm(server):
    head = f"POST /v1/recommend HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: 99\r\n\r\n{{".encode())
    wait_for(lambda: metric(server, 'recsys_requests_total{route="/v1/recommend",status="408"}'))
    assert metric(server, "recsys_pending_requests") == 0


@pytest.mark.parametrize("header", [None, "Bearer wrong", f"Basic {KEY}", KEY, b"Bearer \xe9"])
def test_lists_and_metrics_need_the_key(server, header):
    headers = {"Authorization": header} if header else {}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        refused = [client.post("/v1/recommend"), client.post("/v1/similar"), client.get("/metrics")]
        assert [response.status_code for response in refused] == [401] * 3
        assert client.get("/healthz").json()["status"] == "ok"


def test_metrics_count_requests_and_name_the_model(server, model):
    names = (
        'recsys_lists_total{kind="fallback"}',
        'recsys_requests_total{route="other",status="404"}',
    )
    before = [metric(server, name) for name in names]
    ask(server, ["u001", "stranger"])
    server.get("/anything")
    assert [metric(server, name) for name in names] == [count + 1 for count in before]
    assert metric(server, f'recsys_model_info{{version="{model.version}"}}') == 1


def test_the_docs_page_loads_everything_from_the_server(server):
    page = server.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "://" not in page and len(links) >= 2
    assert all(server.get(link).status_code == 200 for link in links)


def test_the_examples_work_and_name_no_real_user(server, model):
    spec = httpx.get(f"{server.url}/openapi.json", trust_env=False)
    routes = {path: each["post"] for path, each in spec.json()["paths"].items() if "post" in each}

    assert not any(f'"{user}"' in spec.text for user in lists_of(model.recommend(k=1)))
    assert len(routes) >= 2
    for path, route in routes.items():
        for example in route["requestBody"]["content"]["application/json"]["examples"].values():
            answer = server.post(path, json=example["value"]).json()
            assert "ignored_events" not in answer
            assert all(each["items"] for each in answer.get("results", [answer])), example


def test_a_browser_gets_from_the_root_to_a_personal_list(server):
    with browser.opened(server.url) as page:
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").fill(KEY)
        page.get_by_label("Apply credentials").click()
        page.get_by_role("button", name="Close").click()
        page.get_by_text("/v1/recommend").click()
        with page.expect_response("**/v1/recommend") as sent:
            page.get_by_role("button", name="Execute").click()
        (result,) = sent.value.json()["results"]

    assert result["personalized"] and len(result["items"]) == 5


def test_schemathesis_finds_no_fault(server, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {KEY}", "--checks", "all", "--max-examples", "40"]
    command += ["--seed", "1", "--phases", "examples,coverage,fuzzing"]
    command += ["--suppress-health-check", "all"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}

    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tested: 6" in result.stdout


def test_changed_files_are_followed_and_a_bad_one_changes_nothing(server, files):
    def offered():
        return lists_of(as_table(ask(server, ["u001"], filter="in_stock")))["u001"]

    first, events = offered(), files.events.read_text()
    sold_out = files.today["stock"].mask(files.today["item_id"].isin(first), 0)
    files.today.assign(stock=sold_out).to_csv(files.items, index=False)
    wait_for(lambda: not set(offered()) & set(first))
    second = offered()

    files.today.drop(columns="item_id").head(0).to_csv(files.items, index=False)
    wait_for(lambda: server.get("/healthz").json()["stale"])
    assert offered() == second and "new items cannot be used" in server.log.read_text()

    files.events.write_text(events + "latecomer,p100\n")
    wait_for(lambda: ask(server, ["latecomer"])["results"][0]["personalized"])
    assert offered() == second and metric(server, "recsys_reload_failures_total") >= 1

    files.today.to_csv(files.items, index=False)
    wait_for(lambda: offered() == first and not server.get("/healthz").json()["stale"])
