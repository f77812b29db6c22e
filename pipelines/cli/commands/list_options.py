"""Arguments and options of the commands that make lists."""

from importlib import util
from typing import Annotated, Literal

import typer

from recsys.errors import InputError

RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run, a bundle or a store.")]
FreshEvents = Annotated[
    str | None, typer.Option("--events", metavar="FILE", help="Events since training.")
]
RefreshCounts = Annotated[
    bool,
    typer.Option(
        "--refresh-counts/--no-refresh-counts", help="Whether --events move what is trending."
    ),
]
CurrentItems = Annotated[
    str | None,
    typer.Option("--items", metavar="FILE", help="Today's catalogue: only these are offered."),
]
PartialItems = Annotated[
    bool, typer.Option("--partial-items", help="--items is meant to lack most of the live items.")
]
Seen = Annotated[
    Literal["auto", "exclude", "keep", "only"],
    typer.Option("--seen", help="Seen items: auto keeps them where people come back to items."),
]
MaxPer = Annotated[
    list[str] | None,
    typer.Option("--max-per", metavar="COLUMN=N", help="At most N items with one value a list."),
]
Arms = Annotated[
    list[str] | None,
    typer.Option(
        "--arm",
        metavar="NAME=PERCENT=SOURCE",
        help="An arm of an experiment: a model, a file of lists, or `trending`. Repeatable.",
    ),
]
Exact = Annotated[bool, typer.Option("--exact", help="Search exactly, in place of ScaNN.")]


def limits_of(options: list[str] | None) -> dict[str, int]:
    limits: dict[str, int] = {}
    for option in options or ():
        column, _, most = (part.strip() for part in option.rpartition("="))
        if not column or not most.isdecimal() or len(most) > 9:
            raise InputError(f"--max-per cannot be {option!r}. Write it as in --max-per brand=2.")
        limits[column] = min(int(most), limits.get(column, int(most)))
    return limits


def context_of(options: list[str] | None) -> dict[str, str]:
    context: dict[str, str] = {}
    for option in options or ():
        name, equals, value = (part.strip() for part in option.partition("="))
        if not name or not equals:
            raise InputError(
                f"--context cannot be {option!r}. Write it as in --context device=phone."
            )
        if context.setdefault(name, value) != value:
            raise InputError(f"--context gives {name!r} two values. For several, use --requests.")
    return context


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    if not all(map(util.find_spec, modules)):
        raise InputError(
            f"{needed_by} needs the `{extra}` extra. In a clone, run: pip install '.[{extra}]'"
        )
