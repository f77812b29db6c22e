"""`recsys serve`."""

import re
from typing import Annotated

import typer

from recsys.errors import InputError
from recsys.pipelines.cli.commands.list_options import (
    Arms,
    CurrentItems,
    Exact,
    FreshEvents,
    MaxPer,
    PartialItems,
    RefreshCounts,
    RunPath,
    Seen,
    limits_of,
    require_extra,
)
from recsys.pipelines.cli.commands.options import Verbose
from recsys.pipelines.reporting.terminal import TerminalProgress, console
from recsys.resources import one_thread_for_each_op

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free port.")]
Filters = Annotated[
    list[str] | None,
    typer.Option("--filter", metavar="NAME=SQL", help="A condition that requests can name."),
]
Boosts = Annotated[
    list[str] | None, typer.Option(metavar="NAME=SQL", help="A factor that requests can name.")
]
Reserves = Annotated[
    list[str] | None, typer.Option(metavar="NAME=N=SQL", help="Places that requests can reserve.")
]
Anonymous = Annotated[
    bool, typer.Option("--allow-anonymous", help="Listen beyond loopback without RECSYS_API_KEY.")
]
AllowedHosts = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A name that a server without a key may be called by."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="COLUMN", help="An item column that requests may ask for."),
]
Log = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="Take events in, and keep the lists served.")
]
KeepAlive = Annotated[
    int,
    typer.Option(
        min=1,
        max=86_400,
        metavar="SECONDS",
        help="How long an idle connection stays open: longer than your load balancer keeps it.",
    ),
]
MaxPending = Annotated[
    int, typer.Option(min=1, metavar="N", help="Requests under way; any more get a 503.")
]


def serve(
    run: RunPath,
    host: Host = "127.0.0.1",
    port: Port = 8080,
    events: FreshEvents = None,
    refresh_counts: RefreshCounts = True,
    items: CurrentItems = None,
    partial_items: PartialItems = False,
    seen: Seen = "auto",
    max_per: MaxPer = None,
    filters: Filters = None,
    boost: Boosts = None,
    reserve: Reserves = None,
    columns: Columns = None,
    exact: Exact = False,
    log: Log = None,
    arms: Arms = None,
    allow_anonymous: Anonymous = False,
    allow_host: AllowedHosts = None,
    max_pending: MaxPending = 64,
    keep_alive: KeepAlive = 75,
    verbose: Verbose = False,
) -> None:
    """Answer over HTTP, and follow the store and the files as they change."""
    require_extra("serve", "`recsys serve`", "fastapi_offline", "prometheus_client", "uvicorn")
    from recsys.serving.engine.arms import Experiment
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules, parse_reserve
    from recsys.serving.http import startup
    from recsys.serving.http.access import Access, allowed_names
    from recsys.serving.http.address import ServerOptions, api_key
    from recsys.serving.http.named_rules import NamedRules

    reserves = _by_name("--reserve", reserve, "sale=2=on_sale")
    rules = NamedRules(
        Rules(seen, max_per=limits_of(max_per), exact=exact),
        _by_name("--filter", filters, "in_stock=stock > 0"),
        _by_name("--boost", boost, "margin=1 + margin"),
        {name: parse_reserve(option) for name, option in reserves.items()},
        tuple(columns or ()),
    )
    access = Access(api_key(), allow_anonymous, host.lower(), allowed_names(allow_host or ()))
    options = ServerOptions(host, port, access, max_pending, keep_alive)
    paths = InputPaths(
        run, events, items, refresh_counts=refresh_counts, partial_items=partial_items
    )
    sources = startup.Sources(paths, log, Experiment.parse(arms, run) if arms else None)
    one_thread_for_each_op()
    startup.serve(sources, rules, options, TerminalProgress(), _announce)


def _announce(version: str, url: str) -> None:
    ready = f"Serving version {version} on {url} (try it at {url}/docs)"
    console(stderr=True).print(ready, soft_wrap=True)


def _by_name(flag: str, options: list[str] | None, example: str) -> dict[str, str]:
    named: dict[str, str] = {}
    for option in options or ():
        match = re.fullmatch(r"\s*([\w.-]{1,100})\s*=(.+)", option, re.DOTALL)
        if match is None:
            raise InputError(f'{flag} cannot be {option!r}. Write it as "{example}".')
        if match[1] in named:
            raise InputError(f"{flag} names {match[1]!r} twice. Give each its own name.")
        named[match[1]] = match[2]
    return named
