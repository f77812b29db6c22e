"""`recsys inspect`, `recsys train`, `recsys tune` and `recsys update`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from recsys.errors import InputError
from recsys.pipelines.cli import result_view
from recsys.pipelines.cli.commands.options import (
    ConfigFile,
    Events,
    Items,
    Json,
    Settings,
    Users,
    Verbose,
)
from recsys.pipelines.reporting.data_facts import data_table
from recsys.pipelines.reporting.terminal import TerminalProgress, console, print_layout
from recsys.storage import Location, parse_location

if TYPE_CHECKING:
    from recsys.pipelines.run import Run
    from recsys.pipelines.training.job import Job

Source = Annotated[str, typer.Argument(metavar="RUN", help="A run of `train` or of `update`.")]
NewEvents = Annotated[
    str, typer.Argument(metavar="EVENTS", help="The new events, or the whole log.")
]
Out = Annotated[str | None, typer.Option(metavar="RUN", help="The folder for the run.")]
RecipeAddress = Annotated[
    str | None,
    typer.Option(
        "--recipe", metavar="MODULE:NAME", help="A `recsys.Recipe` with parts of your own."
    ),
]
Check = Annotated[
    bool, typer.Option("--check", help="Pass one batch through the models; train nothing.")
]
Debug = Annotated[
    bool, typer.Option("--debug", help="Run eagerly, for breakpoints, and check numerics.")
]
Profile = Annotated[
    bool, typer.Option("--profile", help="Record a timeline for TensorBoard's Profile tab.")
]
UnlistedItems = Annotated[
    Literal["hide", "offer"] | None,
    typer.Option(help="--items is meant to be partial: what becomes of the other items."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the run in --out once the new one is complete.")
]
Tries = Annotated[
    list[str] | None,
    typer.Option("--try", metavar="KEY=A,B", help="A setting and its values to try. Repeatable."),
]
Trials = Annotated[
    int | None,
    typer.Option(metavar="N", help="The most trials. With no limit: 10, or all that --try gives."),
]
Minutes = Annotated[
    float | None, typer.Option(metavar="M", help="Start no trial after so many minutes.")
]


def inspect(
    events: Events,
    items: Items = None,
    users: Users = None,
    config: ConfigFile = None,
    settings: Settings = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show how the files are read, and which rows are left out."""
    from recsys.config import load_config
    from recsys.ingest.read import read_dataset

    resolved, progress = load_config(config, settings or ()), TerminalProgress()
    with progress.stage("Reading"):
        summary = read_dataset(events, items, users, resolved).summary
    if as_json:
        result_view.print_json(summary)
    else:
        print_layout(console(), data_table(summary))
    for notice in summary["notices"]:
        progress.notice(notice)


def train(
    events: Events,
    items: Items = None,
    users: Users = None,
    out: Out = None,
    config: ConfigFile = None,
    settings: Settings = None,
    recipe: RecipeAddress = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    check: Check = False,
    debug: Debug = False,
    profile: Profile = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train retrieval and the ranker, compare them with baselines, and export."""
    from recsys.config import load_config
    from recsys.pipelines.training.job import Job

    resolved = load_config(config, settings or ())
    job = Job(
        events, items, users, _folder(out, check), resolved, resume, overwrite, debug, profile
    )
    _train(_with_recipe(job, recipe), check, as_json, verbose)


def tune(
    events: Events,
    items: Items = None,
    users: Users = None,
    out: Out = None,
    tries: Tries = None,
    trials: Trials = None,
    minutes: Minutes = None,
    config: ConfigFile = None,
    settings: Settings = None,
    recipe: RecipeAddress = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    check: Check = False,
    debug: Debug = False,
    profile: Profile = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Search for better settings on validation, and then train, test and export the winner."""
    from recsys.config import load_config
    from recsys.pipelines.training.job import Job
    from recsys.pipelines.tune import with_search
    from recsys.pipelines.tuning.search import Budget
    from recsys.pipelines.tuning.space import parse_tries

    resolved = load_config(config, settings or ())
    job = Job(
        events, items, users, _folder(out, check), resolved, resume, overwrite, debug, profile
    )
    job = with_search(job, parse_tries(tries or ()), Budget(trials, minutes))
    _train(_with_recipe(job, recipe), check, as_json, verbose)


def update(
    run: Source,
    events: NewEvents,
    out: Annotated[
        str, typer.Option(metavar="RUN2", help="The folder for the result; may be RUN.")
    ],
    items: Items = None,
    users: Users = None,
    unlisted_items: UnlistedItems = None,
    recipe: RecipeAddress = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Test a run on newer events, and then bring it up to them without starting again."""
    from recsys.pipelines import update as updating
    from recsys.pipelines.training.job import Job

    job = Job(events, items, users, parse_location(out), resume=resume, overwrite=overwrite)
    job = _with_recipe(replace(job, unlisted_items=unlisted_items), recipe)
    progress = TerminalProgress(bars=not verbose)
    _show_run(lambda: updating.update(parse_location(run), job, progress), job, progress, as_json)


def _folder(out: str | None, check: bool) -> Location:
    if out is None and not check:
        raise InputError("The run needs a folder. Add --out, as in --out runs/first.")
    return parse_location(out or ".")


def _train(job: "Job", check: bool, as_json: bool, verbose: bool) -> None:
    from recsys.pipelines import train as training

    progress = TerminalProgress(bars=not (job.debug or verbose))
    if check:
        _show_check(training.check(job, progress), as_json)
    else:
        _show_run(lambda: training.train(job, progress), job, progress, as_json)


def _with_recipe(job: "Job", address: str | None) -> "Job":
    if address is None:
        return job
    from recsys.recipe import load_recipe

    return replace(job, recipe=load_recipe(address))


def _show_run(
    make: Callable[[], "Run"], job: "Job", progress: TerminalProgress, as_json: bool
) -> None:
    try:
        run = make()
    except KeyboardInterrupt:
        if job.out.is_dir():
            progress.notice("To go on with this run, repeat the command with --resume.")
        raise
    if as_json:
        result_view.print_json(run.metrics)
    elif run.metrics:
        if "search" in run.metrics:
            from recsys.pipelines.cli.search_view import show_search

            show_search(console(), run.metrics["search"])
        result_view.show_run(console(), run.metrics)
        result_view.show_next(console(), run.directory)


def _show_check(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        result_view.print_json({"ok": True, "tensors": rows})
    else:
        result_view.show_check(console(), rows)
