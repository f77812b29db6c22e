"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from recsys.pipelines.cli.library_logs import show_library_logs


def _be_verbose(verbose: bool) -> bool:
    if verbose:
        show_library_logs()
    return verbose


Verbose = Annotated[
    bool,
    typer.Option("--verbose", callback=_be_verbose, help="Also show the libraries' own logs."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Events = Annotated[
    str,
    typer.Argument(metavar="EVENTS", help="The event log: a file, folder, URL or quoted glob."),
]
Items = Annotated[
    str | None,
    typer.Option("--items", metavar="FILE", help="A table of the items' titles and features."),
]
Users = Annotated[
    str | None, typer.Option("--users", metavar="FILE", help="A table of the users' features.")
]
ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="FILE.toml", help="A file of settings.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as data.user=Email."),
]
