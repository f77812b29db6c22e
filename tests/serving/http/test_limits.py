"""What a client can make the server hold: connections, bodies and answers. On real sockets."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from recsys.serving.http import admission, schemas, workers
from recsys.serving.http import server as http_server
from tests.cli import wait_for
from tests.serving.http.servers import ask, in_thread, metric

PENDING = 12
REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def server(shop_run, model):
    with in_thread(shop_run, "--max-pending", PENDING, "--keep-alive", 620) as client:
        yield client


def connected(server):
    return socket.create_connection(("127.0.0.1", server.base_url.port), timeout=60)


def head(size):
    return b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % size


def pending(server):
    return metric(server, "recsys_pending_requests")


@contextmanager
def uploads(server, count, size):
    """Requests that have been admitted, and whose bodies stall."""
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(connected(server)).sendall(head(size) + b"{")
        wait_for(lambda: pending(server) == count)
        yield
    wait_for(lambda: not pending(server))


def is_healthy(connection):
    connection.sendall(REQUEST)
    answer = b""
    while not answer.endswith(b"}") and (part := connection.recv(1000)):
        answer += part
    return answer.startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("sent", [b"", b"GET / HT"])
def test_only_a_connection_between_requests_may_stay_silent(server, answered, sent, monkeypatch):
    monkeypatch.setattr(http_server, "HEAD_SECONDS", 0.3)
    with connected(server) as connection:
        assert not answered or is_healthy(connection)
        connection.sendall(sent)
        if answered and not sent:
            threading.Event().wait(0.7)
            assert is_healthy(connection)
        else:
            assert connection.recv(1000) == b""


def test_keep_alive_is_an_option(server):
    assert server.config.timeout_keep_alive == 620


def test_a_request_is_pending_before_its_body_and_overload_gets_a_503(server):
    left = 'recsys_requests_total{route="/v1/recommend",status="408"}'
    before = metric(server, left)
    with uploads(server, PENDING, 99):
        refused = server.post("/v1/trending", json={})
        assert refused.status_code == 503 and "Retry-After" in refused.headers
        assert server.get("/healthz").is_success
    assert metric(server, left) == before + PENDING and ask(server, ["u001"])["results"]


def test_large_bodies_share_a_budget_and_leave_room_for_small_ones(server):
    size = schemas.MAX_BODY_BYTES
    with uploads(server, admission.MAX_HELD_BYTES // size, size), connected(server) as further:
        further.sendall(head(size))
        assert b" 503 " in further.recv(1000)
        assert server.post("/v1/trending", content=iter([b" " * 2**20])).status_code == 503
        assert ask(server, ["u001"])["results"]


def test_an_oversized_body_gets_a_413_however_it_is_sent(server):
    body = b" " * (schemas.MAX_BODY_BYTES + 1)
    assert server.post("/v1/recommend", content=body).status_code == 413
    assert server.post("/v1/similar", content=iter([body])).status_code == 413


def test_a_body_that_stalls_gets_a_408(server, monkeypatch):
    monkeypatch.setattr(admission, "TRANSFER_SECONDS", 0.1)
    with connected(server) as connection:
        connection.sendall(head(99))
        assert b" 408 " in connection.recv(1000)


def test_an_answer_that_is_not_taken_is_dropped(server, monkeypatch):
    body = json.dumps({"users": [{}] * 1000, "k": 100, "columns": ["title"]}).encode()
    assert len(server.post("/v1/recommend", content=body).json()["results"]) == 1000
    monkeypatch.setattr(admission, "TRANSFER_SECONDS", 1)
    with connected(server) as connection:
        connection.sendall(head(len(body)) + body)
        assert b" 200 " in connection.recv(100)
        wait_for(lambda: not pending(server))
        assert not connection.makefile("rb").read().endswith(b"]}")


def test_others_are_answered_while_a_large_body_is_parsed(server, monkeypatch):
    parse, begun, may_end = workers.parsed, threading.Event(), threading.Event()

    def slowly(body, kind):
        if len(body) > schemas.SMALL_BYTES:
            begun.set()
            assert may_end.wait(60)
        return parse(body, kind)

    monkeypatch.setattr(workers, "parsed", slowly)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(server.post, "/v1/trending", content=b"{}" + b" " * 2**20)
        assert begun.wait(60) and server.get("/healthz").is_success and ask(server, ["u001"])
        may_end.set()
    assert large.result().is_success
