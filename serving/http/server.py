"""Runs the routes on uvicorn until a signal ends it. Requests under way are finished first."""

import asyncio
import signal
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from recsys.serving.http.address import unavailable
from recsys.serving.http.app import create_app
from recsys.serving.http.reloader import Reloader

MAX_CONNECTIONS = 1000
KEEP_ALIVE = 75
"""Seconds. Longer than the usual minute of a load balancer, which must be the one to close."""
HEAD_SECONDS = 30
"""For a request's headers to arrive, from the opening of a connection or from their first byte."""


class ClosingProtocol(H11Protocol):
    """Closes silent and slow connections too: uvicorn times only the pause after an answer."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_head()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _time_head(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._timer = self._timer or self.loop.call_later(HEAD_SECONDS, self.transport.abort)
        elif self._timer:
            self._timer.cancel()
            self._timer = None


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
        http=ClosingProtocol,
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
