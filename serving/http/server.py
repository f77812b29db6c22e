"""Runs the routes on uvicorn until a signal ends it. Requests under way are finished first."""

import signal
import socket
from collections.abc import Callable

import uvicorn

from recsys.serving.http.address import unavailable
from recsys.serving.http.app import create_app
from recsys.serving.http.reloader import Reloader

MAX_CONNECTIONS = 1000
KEEP_ALIVE = 75
"""Seconds. Longer than the usual minute of a load balancer, which must be the one to close."""


def run_server(
    reloader: Reloader,
    listener: socket.socket,
    key: str | None,
    max_pending: int,
    on_ready: Callable[[], None],
) -> None:
    config = uvicorn.Config(
        create_app(reloader, key, max_pending),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        lifespan="off",
        limit_concurrency=max(MAX_CONNECTIONS, 2 * max_pending),
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=30,
    )
    try:
        listener.listen()
    except OSError as error:
        host, port = listener.getsockname()[:2]
        raise unavailable(host, port, error) from None
    server = uvicorn.Server(config)
    # uvicorn sends the signal again once it has stopped, which would end in a failing status.
    signal.signal(signal.SIGTERM, server.handle_exit)
    with reloader.polling():
        on_ready()
        server.run([listener])
