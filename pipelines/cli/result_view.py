"""What the terminal shows at the end of `train`, `train --check` and `evaluate`."""

import json
import shlex
from collections.abc import Mapping
from functools import partial
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from recsys.pipelines.reporting import objectives, wording
from recsys.pipelines.reporting.terminal import print_layout
from recsys.pipelines.reporting.wording import figure, printable
from recsys.storage import Location

Steps = dict[str, Location | list[str | Location]]
VERDICT_STYLES = {"better": "bold green", "worse": "bold red", "unclear": "bold yellow"}


def show_run(out: Console, metrics: Mapping[str, Any]) -> None:
    show_quality(out, metrics)
    if samples := [sample for sample in metrics["samples"] if sample["recommended"]]:
        _show_sample(out, max(samples, key=lambda sample: len(sample["history"])))


def show_quality(out: Console, result: Mapping[str, Any]) -> None:
    """The systems side by side, the verdict, and what is served."""
    if result["users"]:
        users = wording.counted(result["users"], "user")
        heading(out, f"Quality of the top 10 for {users}, on {wording.judged_on(result)}")
        print_layout(out, _quality_table(result, out.width))
    facts = {"Verdict": Text(wording.conclusion(result), VERDICT_STYLES[result["verdict"]])}
    if purchases := objectives.purchases(result):
        facts["Purchases"] = _purchases(*purchases)
    facts |= {label: Text(line) for label, line in objectives.facts(result).items()}
    for name, other in result.get("lists", {}).items():
        facts[f"Beside {printable(name)[:20]}"] = Text(
            other["verdict_text"], VERDICT_STYLES[other["verdict"]]
        )
    if "update" in result:
        lines = wording.update_lines(result["update"])
        facts |= {label: Text(printable(line)) for label, line in lines.items()}
    if "index" in result:
        facts["Index"] = Text(wording.index_text(result["index"]))
    table = Table.grid(Column(style="bold", no_wrap=True), Column(), padding=(0, 2))
    for label, text in facts.items():
        table.add_row(label, text)
    out.print()
    print_layout(out, table)
    if rows := wording.placement_rows(result):
        heading(out, "Other rows of a site. Each serves what scored highest on validation.")
        _show_rows(out, "Row", rows)
    if rows := objectives.table_rows(result):
        lower = " A lower RMSE is better." * any(row.measure == "RMSE" for row in rows)
        heading(out, f"Other objectives, each beside baselines of its own.{lower}")
        _show_rows(out, "Objective", rows)


def _purchases(setting: str, result: Mapping[str, Any]) -> Text:
    said = printable(result["verdict_text"]).replace("The final list", "The list for purchases")
    advice = f" To make it the run's own, train with {setting}."
    return Text.assemble((said, VERDICT_STYLES[result["verdict"]]), advice)


def _show_rows(out: Console, noun: str, rows: list[wording.PlacementRow]) -> None:
    headers = noun, "Served", "Measure", "Ours", "Best baseline", "Verdict"
    table = plain_table(*(Column(header, overflow="fold") for header in headers))
    for row in rows:
        verdict = Text(row.verdict, VERDICT_STYLES[row.verdict])
        table.add_row(
            row.name, row.served, row.measure, row.ours, f"{row.theirs} {row.baseline}", verdict
        )
    print_layout(out, table)


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def _show_sample(out: Console, sample: dict[str, Any]) -> None:
    heading(out, f"A sample list, for user {printable(sample['user_id'][:60])}")
    table = plain_table(
        Column("Latest events", style="dim"), Column(justify="right"), Column("Recommended")
    )
    pairs = zip_longest(sample["history"][::-1], sample["recommended"])
    for rank, (seen, item) in enumerate(pairs, 1):
        table.add_row(_name(seen, out.width), str(rank) if item else "", _name(item, out.width))
    print_layout(out, table)


def show_next(out: Console, run: Location, more: Steps | None = None) -> None:
    """The files to open and the commands to type next, by their labels."""
    heading(out, "Next")
    steps: Steps = {
        "Report": run / "report.html",
        "Recommend": ["recommend", run, "--out", "lists.parquet"],
        "Serve": ["serve", run],
        "TensorBoard": ["board", run],
    }
    for label, step in (steps | (more or {})).items():
        shown = (command_line(*step), "cyan") if isinstance(step, list) else printable(step)
        out.print(Text.assemble(f"{label:<13}", shown), soft_wrap=True)


def show_check(out: Console, rows: list[dict[str, Any]]) -> None:
    for model, group in groupby(rows, key=lambda row: row["model"]):
        table = plain_table(
            Column(model.capitalize()),
            Column("Name", overflow="fold"),
            Column("Shape"),
            Column("Type"),
        )
        for row in group:
            shape = ", ".join("any" if size is None else str(size) for size in row["shape"])
            table.add_row(row["kind"], printable(row["name"]), f"[{shape}]", row["dtype"])
        out.print()
        print_layout(out, table)
    out.print("\nOne batch passed through both models and through export. Nothing was trained.")


def command_line(*words: str | Location) -> str:
    """
    >>> print(command_line("board", Path("my runs/a"), Path("-b")))
    recsys board 'my runs/a' ./-b
    """
    return " ".join(["recsys", *map(_quoted, words)])


def _quoted(word: str | Location) -> str:
    text = f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word)
    if printable(text) == text:
        return shlex.quote(text)
    # Bash and zsh read these escapes back, and the terminal does not act on them.
    raw = text.encode(errors="surrogateescape")
    plain = set(range(32, 127)) - set(b"'\\!")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in raw) + "'"


def _quality_table(result: Mapping[str, Any], width: int) -> Table:
    measures, lists = wording.measures(result), result.get("lists", ())
    # The rivals of an objective have longer names than the twenty columns that are planned for.
    width -= max(20, *(len(wording.label(n)) for n in result["systems"] if n not in lists)) - 20
    first, *others = list(measures)[: 6 if width >= 96 else 5 if width >= 80 else 2]
    headers = [measures[first], "95% interval", *(measures[metric] for metric in others)]
    table = plain_table(Column(no_wrap=True), *(Column(h, justify="right") for h in headers))
    for name in wording.ordered_systems(result):
        cell = partial(_cell, result["systems"][name])
        table.add_row(
            printable(name)[:20] if name in lists else wording.label(name),
            cell(first),
            Text(f"{cell(first, 'low')}-{cell(first, 'high')}", "not bold dim"),
            *map(cell, others),
            style="bold cyan" if name == "final" else "cyan" if name == "retrieval" else "",
        )
    return table


def _cell(figures: Mapping[str, Any], metric: str, part: str = "value") -> str:
    """Another system's lists have no AUC and no value."""
    return figure(figures.get(metric, {}).get(part), metric)


def plain_table(*columns: Column) -> Table:
    return Table(
        *columns,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 1, 0, 0),
        border_style="dim",
    )


def heading(out: Console, text: str) -> None:
    out.print()
    out.print(text, style="bold")


def _name(item: dict[str, Any] | None, width: int) -> Text:
    event = f"{printable(item['event'])}: " if item and "event" in item else ""
    name = Text(event + wording.item_name(item) if item else "", no_wrap=True)
    name.truncate(max(10, (width - 6) // 2), overflow="ellipsis")
    return name
