"""`recsys serve`."""

import re
from dataclasses import replace
from typing import Annotated

import typer

from recsys.errors import InputError
from recsys.pipelines.cli.commands.list_options import (
    CurrentItems,
    Exact,
    FreshEvents,
    MaxPer,
    RunPath,
    Seen,
    limits_of,
    require_extra,
)
from recsys.pipelines.cli.commands.options import Verbose
from recsys.pipelines.reporting.terminal import TerminalProgress, console

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free port.")]
Filters = Annotated[
    list[str] | None,
    typer.Option("--filter", metavar="NAME=SQL", help="A condition that requests can name."),
]
Anonymous = Annotated[
    bool, typer.Option("--allow-anonymous", help="Listen beyond loopback without RECSYS_API_KEY.")
]
MaxPending = Annotated[
    int, typer.Option(min=1, metavar="N", help="Requests under way; any more get a 503.")
]


def serve(
    run: RunPath,
    host: Host = "127.0.0.1",
    port: Port = 8080,
    events: FreshEvents = None,
    items: CurrentItems = None,
    seen: Seen = "auto",
    max_per: MaxPer = None,
    filters: Filters = None,
    exact: Exact = False,
    allow_anonymous: Anonymous = False,
    max_pending: MaxPending = 64,
    verbose: Verbose = False,
) -> None:
    """Answer over HTTP, and follow the store and the files as they change."""
    require_extra("serve", "`recsys serve`", "fastapi_offline", "prometheus_client", "uvicorn")
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules
    from recsys.serving.http import startup

    plain = Rules(seen, max_per=limits_of(max_per), exact=exact)
    rules = {name: replace(plain, where=where) for name, where in _conditions(filters).items()}
    options = startup.ServerOptions(host, port, allow_anonymous, max_pending)
    startup.serve(InputPaths(run, events, items), rules, options, TerminalProgress(), _announce)


def _announce(version: str, url: str) -> None:
    ready = f"Serving version {version} on {url} (try it at {url}/docs)"
    console(stderr=True).print(ready, soft_wrap=True)


def _conditions(filters: list[str] | None) -> dict[str | None, str | None]:
    """Each filter's condition, and none for a request that names no filter."""
    conditions: dict[str | None, str | None] = {None: None}
    for option in filters or ():
        match = re.fullmatch(r"\s*([\w.-]{1,100})\s*=(.+)", option, re.DOTALL)
        if match is None:
            raise InputError(f'--filter cannot be {option!r}. Write it as "in_stock=stock > 0".')
        if match[1] in conditions:
            raise InputError(f"--filter names {match[1]!r} twice. Join the conditions with `and`.")
        conditions[match[1]] = match[2]
    return conditions
