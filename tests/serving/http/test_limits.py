"""What a client can make the server hold: connections, and memory for a body that is refused."""

import json
import socket
import threading
import tracemalloc

import pytest
import uvicorn

from recsys.errors import InputError
from recsys.serving.http import schemas, server
from recsys.serving.http.body_shape import check_shape


@pytest.fixture
def port(monkeypatch):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    monkeypatch.setattr(server, "HEAD_SECONDS", 0.3)
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 60}
    running = uvicorn.Server(uvicorn.Config(app, http=server.ClosingProtocol, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        running.should_exit = True
        thread.join()


REQUEST = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("sent", [b"", b"GET / HT"])
def test_only_a_connection_between_requests_may_stay_silent(port, answered, sent):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        if answered:
            connection.sendall(REQUEST)
            assert b"204" in connection.recv(1000)
        connection.sendall(sent)
        if answered and not sent:
            threading.Event().wait(0.7)
            connection.sendall(REQUEST)
            assert b"204" in connection.recv(1000)
        else:
            assert connection.recv(1000) == b""


BODIES = {
    "users: List should have at most 1000": lambda: {"users": [{"user_id": 1}] * 500_000},
    "recent_events: List": lambda: {"users": [{"recent_events": [{"item_id": 1}] * 200_000}]},
    "exclude: List": lambda: {"exclude": [0] * 2_500_000},
    "more than 100 keys": lambda: dict.fromkeys(map(str, range(600_000)), 0),
    "too many empty": lambda: {"x": [[[]] * 5000] * 400},
}


@pytest.mark.parametrize("message", BODIES)
def test_a_large_body_is_refused_without_parsing_it(message):
    body = json.dumps(BODIES[message]()).encode()
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        check_shape(body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 100 * 2**20


def test_the_largest_requests_pass_whatever_their_text_holds():
    event = {"item_id": '\\"[[[[[[,{\\'}
    users = [{"user_id": n, "recent_events": [event] * schemas.MAX_EVENTS} for n in range(200)]
    body = json.dumps({"users": users, "exclude": [1] * schemas.MAX_EXCLUDED}).encode()

    check_shape(body)
    assert len(schemas.RecommendRequest.model_validate_json(body).users) == 200
