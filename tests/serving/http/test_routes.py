"""One server with a key, a filter, fresh events and today's catalogue."""

import json
import os
import re
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from recsys.serving.http import schemas
from tests import cli
from tests.serving.http.servers import as_table, ask, in_thread, metric
from tests.serving.jobs import assert_same_lists, lists_of

KEY = "test-key"
USER = {"user_id": "u001"}


@pytest.fixture(scope="module")
def files(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    today = pd.read_csv(shop / "items.csv")
    today.loc[:19, "item_id"] = [f'new "{n}"' for n in range(20)]
    today.to_csv(folder / "items.csv", index=False)
    (folder / "events.csv").write_text(
        "user_id,item_id,timestamp,event\nnewcomer,p100,2026-01-01,view\n"
    )
    return SimpleNamespace(items=folder / "items.csv", events=folder / "events.csv", today=today)


@pytest.fixture(scope="module")
def server(shop_run, model, files):
    options = "--items", files.items, "--events", files.events, "--filter", "in_stock=stock > 0"
    options += "--seen", "exclude", "--max-per", "category=4", "--no-refresh-counts"
    with in_thread(shop_run, *options, key=KEY) as client:
        yield client


def in_python(model, files, users, **options):
    same = {
        "items": files.items,
        "events": files.events,
        "seen": "exclude",
        "refresh_counts": False,
    }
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
    assert answer["unknown_items"] == ["nothing"]


def test_the_longest_lists_of_a_request_are_taken(server):
    events = [{"item_id": '\\"[[[[[[,{\\'}] * schemas.MAX_EVENTS
    users = [{"user_id": n, "recent_events": events} for n in range(20)]
    answer = ask(server, users, exclude=[1] * schemas.MAX_EXCLUDED)
    assert answer["ignored_events"] == {"unknown item": 20 * schemas.MAX_EVENTS}


def test_odd_but_valid_requests_are_answered(server, files):
    assert ask(server, [])["results"] == []
    assert server.post("/v1/similar", json={"items": []}).json()["results"] == []
    results = ask(server, [17850, "", "u001", " u001 "])["results"]
    assert [result["user_id"] for result in results] == ["17850", "", "u001", " u001 "]
    assert_same_lists(*(as_table({"results": [results[n] | {"user_id": ""}]}) for n in (2, 3)))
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
        ({"users": [{"user_id": "\ud800"}]}, "users.0.user_id: "),
        ({"users": [USER | {"recent_events": [{"item_id": 1, "value": float("nan")}]}]}, "finite"),
        ({"users": [USER], **dict.fromkeys(map(str, range(2000)))}, "more than 100 keys"),
        ({"users": [USER], "exclude": [[]] * 100_000}, "100,000 lists"),
        ({"users": [USER], "\ud800": 1}, "unicode"),
        ({"users": [USER], "filter": "\ud800"}, "filter: "),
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


def test_metrics_count_requests_and_name_the_model(server, model):
    names = (
        'recsys_lists_total{kind="fallback"}',
        'recsys_requests_total{route="other",status="404"}',
        'recsys_requests_total{route="/v1/trending",status="200"}',
    )
    before = [metric(server, name) for name in names]
    ask(server, ["u001", "stranger"])
    server.get("/anything")
    server.post("/v1/trending", json={})
    assert [metric(server, name) for name in names] == [count + 1 for count in before]
    assert metric(server, f'recsys_model_info{{version="{model.version}"}}') == 1


def test_the_docs_page_loads_everything_from_the_server(server):
    page = server.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "://" not in page and len(links) >= 2
    assert all(server.get(link).status_code == 200 for link in links)


def test_the_examples_work_and_name_no_real_user(server, model):
    spec = server.get("/openapi.json", headers={"Authorization": ""})
    routes = {path: each["post"] for path, each in spec.json()["paths"].items() if "post" in each}

    assert not any(f'"{user}"' in spec.text for user in lists_of(model.recommend(k=1)))
    assert len(routes) >= 2
    for path, route in routes.items():
        for example in route["requestBody"]["content"]["application/json"]["examples"].values():
            answer = server.post(path, json=example["value"]).json()
            assert not answer.keys() & {"ignored_events", "unknown_items"}
            assert all(each["items"][0]["title"] for each in answer.get("results", [answer]))


def test_schemathesis_finds_no_fault(server, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {KEY}", "--checks", "all", "--max-examples", "10"]
    command += ["--seed", "1", "--phases", "examples,fuzzing"]
    command += ["--suppress-health-check", "all"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}

    result = cli.finished(command, cwd=tmp_path, env=environment)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tested: 6" in result.stdout
