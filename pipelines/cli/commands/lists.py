"""The commands that make lists: `recommend`, `similar`, `together`, `trending` and `audience`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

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
    context_of,
    limits_of,
    require_extra,
)
from recsys.pipelines.cli.commands.options import Verbose

if TYPE_CHECKING:
    from recsys.serving.batch.plan import Command
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules

Out = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="A .csv, .parquet or .jsonl file, a folder for parts, or a URL."
    ),
]
Length = Annotated[
    int | None, typer.Option("-k", min=1, metavar="N", help="The length of each list, usually 10.")
]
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
Columns = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="COLUMN", help="Add this item column. Repeatable."),
]
Cart = Annotated[
    str | None, typer.Option(metavar="FILE", help="Users and items: complete these carts.")
]
Candidates = Annotated[
    str | None, typer.Option(metavar="FILE", help="Users and items: order only these.")
]
ExcludePairs = Annotated[
    str | None, typer.Option(metavar="FILE", help="Users and items: list none of these.")
]
MaxRepeats = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="At most N of the user's own items a list.")
]
Boost = Annotated[
    list[str] | None,
    typer.Option(metavar="SQL", help='A factor for each item, such as "1 + margin".'),
]
Reserve = Annotated[
    list[str] | None,
    typer.Option(metavar="N=SQL", help="At least N places for such items. Repeatable."),
]
Objective = Annotated[
    str | None, typer.Option(metavar="NAME", help="Lists for this kind of event, or `rating`.")
]
Context = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Such as device=phone, for every list. Repeatable."),
]
At = Annotated[
    str | None, typer.Option(metavar="TIME", help="The time of every list: it sees no later event.")
]
Requests = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A list for each request_id, with its own time and context."),
]
Explain = Annotated[bool, typer.Option("--explain", help="Add why each item is listed.")]
Items = Annotated[list[str], typer.Option("--item", metavar="ID", help="The item. Repeatable.")]


def recommend(
    run: RunPath,
    beam_options: BeamOptions = None,
    out: Out = None,
    k: Length = None,
    user: User = None,
    user_ids: UserIds = None,
    requests: Requests = None,
    objective: Objective = None,
    context: Context = None,
    at: At = None,
    events: FreshEvents = None,
    refresh_counts: RefreshCounts = True,
    items: CurrentItems = None,
    partial_items: PartialItems = False,
    cart: Cart = None,
    candidates: Candidates = None,
    seen: Seen = "auto",
    max_repeats: MaxRepeats = None,
    where: Where = None,
    max_per: MaxPer = None,
    exclude: Exclude = None,
    exclude_pairs: ExcludePairs = None,
    boost: Boost = None,
    reserve: Reserve = None,
    columns: Columns = None,
    explain: Explain = False,
    arms: Arms = None,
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
    from recsys.serving.engine.arms import Experiment
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import (
        ListOptions,
        Rules,
        joined_sql,
        parse_reserve,
        reserved_places,
    )

    if runner is not None and arms:
        raise InputError("--arm works on one machine only. Leave out --runner.")
    if runner is not None:
        require_extra("beam", "--runner", "apache_beam")
    controls = (
        max_repeats,
        joined_sql(boost or [], "*"),
        reserved_places(map(parse_reserve, reserve or ())),
    )
    files = events, items, cart, candidates, exclude_pairs
    spec = JobSpec(
        InputPaths(run, *files, refresh_counts, partial_items, requests),
        options=ListOptions(k, tuple(exclude or ()), tuple(columns or ()), explain),
        rules=Rules(seen, where, limits_of(max_per), stage, exact, *controls, objective=objective),
        ids=tuple(user or ()),
        id_file=user_ids,
        part_size=part_size,
        experiment=Experiment.parse(arms, run) if arms else None,
        context=context_of(context),
        at=at,
    )
    write_lists(spec, OutputOptions(out, overwrite, runner, workers, tuple(beam_options or ())))


def _related(name: "Command", summary: str) -> Callable[..., None]:
    def command(
        run: RunPath,
        item: Item = None,
        out: Out = None,
        k: Length = None,
        items: CurrentItems = None,
        partial_items: PartialItems = False,
        where: Where = None,
        max_per: MaxPer = None,
        exclude: Exclude = None,
        columns: Columns = None,
        exact: Exact = False,
        overwrite: Overwrite = False,
        verbose: Verbose = False,
    ) -> None:
        from recsys.serving.engine.inputs import InputPaths
        from recsys.serving.engine.rules import Rules

        paths = InputPaths(run, items=items, partial_items=partial_items)
        rules = Rules(where=where, max_per=limits_of(max_per), exact=exact)
        _write(name, paths, rules, item, k, exclude, columns, out, overwrite)

    command.__name__, command.__doc__ = name, f"{summary}, for every item or for some."
    return command


similar = _related("similar", "Find similar items")
together = _related("together", "Find what is bought with an item")


def trending(
    run: RunPath,
    out: Out = None,
    k: Length = None,
    events: FreshEvents = None,
    refresh_counts: RefreshCounts = True,
    items: CurrentItems = None,
    partial_items: PartialItems = False,
    where: Where = None,
    max_per: MaxPer = None,
    exclude: Exclude = None,
    columns: Columns = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """List what is chosen now."""
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules

    paths = InputPaths(
        run, events, items, refresh_counts=refresh_counts, partial_items=partial_items
    )
    rules = Rules(where=where, max_per=limits_of(max_per))
    _write("trending", paths, rules, None, k, exclude, columns, out, overwrite)


def audience(
    run: RunPath,
    item: Items,
    out: Out = None,
    k: Length = None,
    events: FreshEvents = None,
    refresh_counts: RefreshCounts = True,
    items: CurrentItems = None,
    partial_items: PartialItems = False,
    seen: Seen = "auto",
    where: Where = None,
    exclude: Exclude = None,
    columns: Columns = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Find the users who are most likely to choose an item."""
    from recsys.serving.engine.inputs import InputPaths
    from recsys.serving.engine.rules import Rules

    paths = InputPaths(
        run, events, items, refresh_counts=refresh_counts, partial_items=partial_items
    )
    _write("audience", paths, Rules(seen, where), item, k, exclude, columns, out, overwrite)


def _write(
    command: "Command",
    paths: "InputPaths",
    rules: "Rules",
    ids: list[str] | None,
    k: int | None,
    exclude: list[str] | None,
    columns: list[str] | None,
    out: str | None,
    overwrite: bool,
) -> None:
    from recsys.pipelines.cli.output import OutputOptions, write_lists
    from recsys.serving.batch.plan import JobSpec
    from recsys.serving.engine.rules import ListOptions

    options = ListOptions(k, tuple(exclude or ()), tuple(columns or ()))
    spec = JobSpec(paths, command, options, rules, tuple(ids or ()))
    write_lists(spec, OutputOptions(out, overwrite))
