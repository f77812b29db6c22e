"""What the terminal shows for `recsys compare`."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from rich.console import Console
from rich.table import Column
from rich.text import Text

from recsys.evaluation.results import ComparedRun, Interval, RunComparison
from recsys.pipelines.cli.result_view import VERDICT_STYLES, heading, plain_table
from recsys.pipelines.reporting import wording
from recsys.pipelines.reporting.terminal import print_layout
from recsys.pipelines.reporting.wording import MAIN_METRIC, figure, printable


def show_comparison(out: Console, result: RunComparison) -> None:
    """A line for each run, so that a store's many versions fit. Letters stand for the runs."""
    runs = result["runs"]
    keys = [
        chr(ord("A") + place) if len(runs) <= 26 else str(place + 1) for place in range(len(runs))
    ]

    def by_run(title: str, columns: dict[str, Callable[[ComparedRun], str | Text]]) -> None:
        rows = (
            [key, *(cell(run) for cell in columns.values())]
            for key, run in zip(keys, runs, strict=True)
        )
        _show(out, title, ["", *columns], rows)

    by_run(
        "Runs",
        {
            "Run": lambda run: printable(run["name"]),
            "Model": lambda run: run["version"],
            "Published" if any(run["published"] for run in runs) else "Trained": _day,
            "Served": lambda run: wording.label(run["served"]),
        },
    )
    by_run("Quality of the top 10, each on its own test", _QUALITY)
    if any(run["validation"] is not None for run in runs):
        by_run(f"NDCG@10 beside that of {keys[0]}, user by user, with 95% intervals", _PAIRED)
    for key, run in zip(keys, runs, strict=True):
        if why := run["not_comparable"]:
            out.print(f"{key} is not comparable with {keys[0]}: {why}.", style="yellow")
    if not result["comparable"]:
        out.print(
            "The lead over the baseline says more than NDCG here. For a fair test, run `recsys "
            "evaluate` with each model on the same later events."
        )
    by_run("Data", _DATA)
    _show_settings(out, result, keys)
    if result["overlap"]:
        _show_overlap(out, result, keys)


def lead_cell(lead: Interval | None) -> Text:
    """In a verdict's colour, if the interval leaves out 0."""
    if lead is None:
        return Text("-")
    word = "better" if (lead["low"] or 0) > 0 else "worse" if (lead["high"] or 0) < 0 else ""
    return Text(wording.signed_interval(lead), VERDICT_STYLES.get(word, ""))


def _day(run: ComparedRun) -> str:
    return (run["published"] or run["created"])[:16].replace("T", " ")


def _final(metric: str) -> Callable[[ComparedRun], str]:
    return lambda run: figure(run["systems"]["final"][metric]["value"], metric)


def _lead(run: ComparedRun) -> str:
    if not (lead := run["comparison"]):
        return "-"
    unit = " in value" * (lead["metric"] == wording.VALUE)
    return f"{lead['difference']['value']:+.4f}{unit} on {wording.label(lead['baseline'])}"


def _beside_first(window: str) -> Callable[[ComparedRun], Text]:
    return lambda run: lead_cell(run["beside_first"].get(window))


_QUALITY: dict[str, Callable[[ComparedRun], str | Text]] = {
    "NDCG": _final(MAIN_METRIC),
    "Recall": _final("recall@10"),
    "Coverage": _final("coverage@10"),
    "Lead": _lead,
    "Verdict": lambda run: Text(run["verdict"], VERDICT_STYLES[run["verdict"]]),
    "Test users": lambda run: f"{run['users']:,}",
}
_PAIRED: dict[str, Callable[[ComparedRun], str | Text]] = {
    "Validation": lambda run: figure(run["validation"]),
    "Difference on validation": _beside_first("validation"),
    "Difference in the test": _beside_first("test"),
}
_DATA: dict[str, Callable[[ComparedRun], str | Text]] = {
    "Events": lambda run: f"{run['data']['events']:,}",
    "Users": lambda run: f"{run['data']['users']:,}",
    "Items": lambda run: f"{run['data']['items']:,}",
    "Left out": lambda run: f"{sum(run['data']['rejected'].values()):,}",
    "Period": lambda run: wording.period(run["data"]) or "no times",
}


def _show_settings(out: Console, result: RunComparison, keys: list[str]) -> None:
    stored = [run["has_settings"] for run in result["runs"]]

    def cell(value: Any, is_stored: bool) -> str:
        shown = "unset" if value is None else json.dumps(value, ensure_ascii=False)
        return printable(shown) if is_stored else "?"

    if result["settings"]:
        rows = ([name, *map(cell, values, stored)] for name, values in result["settings"].items())
        _show(out, "Settings that differ", ["", *keys], rows)
    elif sum(stored) > 1:
        out.print("\nThe runs have the same settings.")
    if not all(stored):
        out.print("\nSettings are kept in a run, and not in a bundle or a store.")


def _show_overlap(out: Console, result: RunComparison, keys: list[str]) -> None:
    shares = {tuple(pair["runs"]): pair["share"] for pair in result["overlap"]}
    users = [pair["users"] for pair in result["overlap"]]

    def cell(share: float | None) -> str:
        return "no shared user" if share is None else f"{share:.0%}"

    rows = ([keys[b], *(cell(shares[a, b]) for a in range(b))] for b in range(1, len(keys)))
    span = f"{min(users):,} to " if min(users) < max(users) else ""
    title = f"Overlap of the top {result['k']}, for {span}{wording.counted(max(users), 'user')}"
    _show(out, title, ["", *keys[:-1]], rows)


def _show(out: Console, title: str, headers: list[str], rows: Iterable[list[Any]]) -> None:
    heading(out, title)
    table = plain_table(*(Column(header, overflow="fold") for header in headers))
    for row in rows:
        table.add_row(*row)
    print_layout(out, table)
