"""`recsys evaluate` and `recsys compare`."""

from typing import Annotated

import typer

from recsys.errors import InputError
from recsys.pipelines.cli import result_view
from recsys.pipelines.cli.commands.list_options import RunPath
from recsys.pipelines.cli.commands.options import Events, Json, Verbose
from recsys.pipelines.cli.comparison_view import show_comparison
from recsys.pipelines.reporting.terminal import TerminalProgress, console
from recsys.pipelines.reporting.wording import counted

Lists = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FILE",
        help="Also score another system's lists: user_id, item_id, rank. Repeatable.",
    ),
]
Runs = Annotated[
    list[str],
    typer.Argument(metavar="RUN...", help="Runs or bundles, or a store for all of its versions."),
]
Length = Annotated[
    int, typer.Option("-k", min=1, metavar="N", help="The length of the lists that are compared.")
]


def evaluate(
    run: RunPath,
    events: Events,
    lists: Lists = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Score a trained run, beside baselines and other systems, on events that came after it."""
    from recsys.pipelines import evaluate as evaluation

    progress = TerminalProgress(bars=not verbose)
    result = evaluation.evaluate(run, events, _files_by_name(lists or []), progress)
    for reason, count in result["rejected"].items():
        progress.notice(f"Left out {counted(count, 'row')}: {reason}.")
    for notice in result["notices"]:
        progress.notice(notice)
    if as_json:
        result_view.print_json(result)
    else:
        result_view.show_quality(console(), result)


def compare(runs: Runs, k: Length = 10, as_json: Json = False, verbose: Verbose = False) -> None:
    """Set runs side by side: quality, data, differing settings, and how far lists overlap."""
    from recsys.pipelines import compare as comparison

    result = comparison.compare(runs, k, TerminalProgress(bars=not verbose))
    if as_json:
        result_view.print_json(result)
    else:
        show_comparison(console(), result)


def _files_by_name(options: list[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for option in options:
        name, _, file = option.partition("=")
        if not (name := name.strip()) or not file:
            raise InputError(
                f"--lists cannot be {option!r}. Write it as in --lists live=lists.csv."
            )
        if name in files:
            raise InputError(f"--lists names {name!r} twice. Give each system a name of its own.")
        files[name] = file
    return files
