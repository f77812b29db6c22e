"""One server on a store, under load."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from recsys.serving.bundle.manifest import read_manifest
from recsys.serving.engine.inputs import InputPaths
from recsys.serving.http.file_signatures import Tick, signatures_of
from tests.serving.http.servers import ask, metric, serving, wait_for
from tests.serving.jobs import copy_of, succeeds

CLIENTS = 16
USERS = ["u001", "u1"]
"""One of the shop, and one of the films."""


@pytest.fixture(scope="module")
def store(shop_run, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    succeeds("publish", shop_run, store, "--force")
    return store


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    with serving(log, store, "--max-pending", CLIENTS) as client:
        yield client


@contextmanager
def load(server):
    """Gives the list of answers so far. A request that fails, fails the test."""
    stop, answers = threading.Event(), []

    def client():
        for _ in range(10_000):
            answers.append(ask(server, USERS))
            if stop.wait(0.1):
                break

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        try:
            wait_for(lambda: len(answers) >= CLIENTS)
            yield answers
        finally:
            stop.set()
    for each in clients:
        each.result()


def test_a_publish_and_a_rollback_fail_no_request(server, store, shop_run, films_run):
    check_publish_and_rollback(server, store, shop_run, films_run)


def test_a_server_follows_a_store_in_a_bucket(bucket, shop_run, films_run, tmp_path):
    succeeds("publish", shop_run, bucket, "--force")
    with serving(tmp_path / "log", bucket, "--max-pending", CLIENTS) as server:
        check_publish_and_rollback(server, bucket, shop_run, films_run)

        state, before = (bucket / "store.json").read_bytes(), ask(server, USERS)
        (bucket / "store.json").unlink()
        wait_for(lambda: server.get("/healthz").json()["stale"])
        assert ask(server, USERS) == before
        (bucket / "store.json").write_bytes(state)
        wait_for(lambda: not server.get("/healthz").json()["stale"])


def test_objects_and_tables_have_signatures(bucket, shop_run):
    paths = InputPaths(shop_run, f"{bucket}/day-*.csv", "postgresql://shop@127.0.0.1/shop#items")
    (bucket / "day-1.csv").write_bytes(b"1")
    first = signatures_of(paths)
    (bucket / "other.csv").write_bytes(b"1")
    assert signatures_of(paths)["events"] == first["events"] and isinstance(first["items"], Tick)
    (bucket / "day-1.csv").write_bytes(b"2")
    assert signatures_of(paths)["events"] != first["events"]


def check_publish_and_rollback(server, store, shop_run, films_run):
    old, new = (read_manifest(run / "bundle").version for run in (shop_run, films_run))

    with load(server) as answers:
        succeeds("publish", films_run, store, "--force")
        wait_for(lambda: answers[-1]["version"] == new)
        assert server.get("/healthz").json()["version"] == new
        succeeds("rollback", store)
        wait_for(lambda: server.get("/healthz").json()["version"] == answers[-1]["version"] == old)

    for answer in answers:
        letters = {item["item_id"][0] for each in answer["results"] for item in each["items"]}
        assert letters == {{old: "p", new: "f"}[answer["version"]]}


def test_a_version_that_cannot_load_leaves_the_old_one_serving(server, store, shop_run, tmp_path):
    def ruin(folder, _):
        (folder / "model" / "saved_model.pb").write_bytes(b"no graph")

    before = ask(server, USERS)
    succeeds("publish", copy_of(shop_run, tmp_path / "bad", ruin), store, "--force")
    wait_for(lambda: server.get("/healthz").json()["stale"])

    assert ask(server, USERS) == before and metric(server, "recsys_stale") == 1
    assert "new model cannot be used" in server.log.read_text()
    succeeds("rollback", store)
    wait_for(lambda: not server.get("/healthz").json()["stale"])


def test_overload_gets_a_503(server):
    body = {"users": [{"user_id": f"u{n:03d}"} for n in range(1, 400)], "k": 50}
    with ThreadPoolExecutor(3 * CLIENTS) as pool:
        responses = list(pool.map(lambda _: server.post("/v1/recommend", json=body), range(48)))
        assert {response.status_code for response in responses} == {200, 503}
        assert all("Retry-After" in r.headers for r in responses if r.status_code == 503)
