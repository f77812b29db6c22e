"""`recsys recommend` and `recsys similar`."""

from typing import Annotated, Literal

import typer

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

Out = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="A .csv, .parquet or .jsonl file, a folder for parts, or a URL."
    ),
]
Length = Annotated[int, typer.Option("-k", min=1, metavar="N", help="Items in each list.")]
User = Annotated[
    list[str] | None, typer.Option("--user", metavar="ID", help="Only this user. Repeatable.")
]
UserIds = Annotated[str | None, typer.Option(metavar="FILE", help="Only the users in this file.")]
Item = Annotated[
    list[str] | None, typer.Option("--item", metavar="ID", help="Only this item. Repeatable.")
]
Where = Annotated[
    str | None, typer.Option(metavar="SQL", help='A condition on items, such as "stock > 0".')
]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="An item that no list may hold. Repeatable.")
]
Stage = Annotated[
    Literal["final", "retrieval"], typer.Option(help="retrieval leaves out the ranker.")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace parts of another model or other options.")
]
PartSize = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Lists in each part of a folder.")
]
RunnerName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Run on this Apache Beam runner.")
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Beam workers; without --runner, threads.")
]
BeamOptions = Annotated[
    list[str] | None,
    typer.Argument(metavar="BEAM_OPTIONS", help="After `--`: options for the pipeline."),
]


def recommend(
    run: RunPath,
    beam_options: BeamOptions = None,
    out: Out = None,
    k: Length = 10,
    user: User = None,
    user_ids: UserIds = None,
    events: FreshEvents = None,
    items: CurrentItems = None,
    seen: Seen = "auto",
    where: Where = None,
    max_per: MaxPer = None,
    exclude: Exclude = None,
    stage: Stage = "final",
    exact: Exact = False,
    overwrite: Overwrite = False,
    part_size: PartSize = None,
    runner: RunnerName = None,
    workers: Workers = None,
    verbose: Verbose = False,
) -> None:
    """Make a list for every known user, or for some."""
    from recsys.pipelines.cli.output import OutputOptions, write_lists
    from recsys.serving.batch.plan import JobSpec
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules

    if runner is not None:
        require_extra("beam", "--runner", "apache_beam")
    spec = JobSpec(
        InputPaths(run, events, items),
        k=k,
        rules=Rules(seen, where, limits_of(max_per), stage, exact),
        ids=tuple(user or ()),
        id_file=user_ids,
        exclude=tuple(exclude or ()),
        part_size=part_size,
    )
    write_lists(spec, OutputOptions(out, overwrite, runner, workers, tuple(beam_options or ())))


def similar(
    run: RunPath,
    item: Item = None,
    out: Out = None,
    k: Length = 10,
    items: CurrentItems = None,
    where: Where = None,
    max_per: MaxPer = None,
    exclude: Exclude = None,
    exact: Exact = False,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Find related items, for every item or for some."""
    from recsys.pipelines.cli.output import OutputOptions, write_lists
    from recsys.serving.batch.plan import JobSpec
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules

    spec = JobSpec(
        InputPaths(run, items=items),
        role="item",
        k=k,
        rules=Rules(where=where, max_per=limits_of(max_per), exact=exact),
        ids=tuple(item or ()),
        exclude=tuple(exclude or ()),
    )
    write_lists(spec, OutputOptions(out, overwrite))
