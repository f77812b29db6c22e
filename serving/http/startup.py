"""Starts a server. All that can be checked is checked before TensorFlow loads."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.http.address import api_key, bind, url_of
from recsys.serving.http.file_signatures import signatures_of
from recsys.serving.http.named_rules import NamedRules


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int
    allow_anonymous: bool
    max_pending: int


class Progress(Protocol):
    def notice(self, text: str) -> None: ...
    def stage(self, title: str) -> AbstractContextManager[object]: ...


def serve(
    paths: InputPaths,
    rules: NamedRules,
    options: ServerOptions,
    progress: Progress,
    on_ready: Callable[[str, str], None],
) -> None:
    """Serve until a signal arrives. `on_ready` gets the model's version and the server's URL."""
    key = api_key()
    anywhere = options.allow_anonymous or key is not None
    with bind(options.host, options.port, anywhere=anywhere) as listener:
        signatures, inputs = signatures_of(paths), Inputs.read(paths)
        for each in rules.each():
            inputs.check(each)
        for notice in inputs.notices(rules.each()):
            progress.notice(notice)
        with progress.stage("Loading and warming up"):
            from recsys.serving.http.reloader import Reloader
            from recsys.serving.http.server import run_server

            reloader = Reloader(paths, signatures, inputs, rules)
        del inputs  # Or the first files would stay in memory after a reload.
        version, url = reloader.snapshot.version, url_of(listener)
        run_server(reloader, listener, key, options.max_pending, lambda: on_ready(version, url))
