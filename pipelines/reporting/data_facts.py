"""How the files were read, as labelled lines for the terminal and the report."""

from collections.abc import Iterable
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from recsys.pipelines.reporting.wording import counted, period, printable

MOST_LISTED = 20
"""More names would bury the rest of the table."""


def data_facts(summary: dict[str, Any]) -> dict[str, list[str]]:
    """Each label's lines. Labels with nothing to say are left out."""
    sizes = (counted(summary[f"{noun}s"], noun) for noun in ("event", "user", "item"))
    roles = summary["columns"] | ({"title": summary["title"]} if summary["title"] else {})
    weights = summary["event_weights"].items()
    context = summary.get("context", {})  # A run of an earlier release has none.
    facts = {
        "Kept": [", ".join(sizes)],
        "Left out": _left_out(summary) or [f"none of {counted(summary['rows_read'], 'row')}"],
        "Period": [period(summary) or "no times: the order of rows is the order of events"],
        "Columns": _joined(f"{role} = {name}" for role, name in roles.items()),
        "Event weights": _joined(f"{name} = {weight:g}" for name, weight in weights),
        "Values": _values(summary),
        "Shown": [counted(shown, "impression")] if (shown := summary.get("impressions")) else [],
        "Context": _joined(f"{name} ({counted(n, 'value')})" for name, n in context.items()),
        "Item table": _table(summary["tables"].get("items")),
        "Item features": _features(summary["item_features"]),
        "User table": _table(summary["tables"].get("users")),
        "User features": _features(summary["user_features"]),
        "Not used": _capped([f"{name}: {why}" for name, why in summary["unused_columns"].items()]),
    }
    return {label: list(map(printable, lines)) for label, lines in facts.items() if lines}


def left_out_notices(summary: dict[str, Any]) -> list[str]:
    """A sentence for the events, and for each table, of which rows were left out."""
    tables = {"events": summary} | {
        f"{role[:-1]} table": t for role, t in summary["tables"].items()
    }
    return [
        f"Left out of the {name}: {'; '.join(_left_out(table))}. See rejected.csv."
        for name, table in tables.items()
        if table["rejected"]
    ]


def data_table(summary: dict[str, Any]) -> Table:
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, lines in data_facts(summary).items():
        table.add_row(label, Text("\n".join(lines)))
    return table


def _left_out(table: dict[str, Any]) -> list[str]:
    reasons = sorted(table["rejected"].items(), key=lambda pair: -pair[1])
    return [
        f"{counted(count, 'row')} ({count / table['rows_read']:.1%}): {reason}"
        for reason, count in reasons
    ]


def _table(table: dict[str, Any] | None) -> list[str]:
    if table is None:
        return []
    kept = f"{table['kept']:,} of {counted(table['rows_read'], 'row')} kept"
    return [kept, *(f"left out {line}" for line in _left_out(table))]


def _values(summary: dict[str, Any]) -> list[str]:
    kind = {"rating": "ratings", "quantity": "quantities", "sign": "likes and dislikes"}.get(
        summary["value_kind"]
    )
    if summary["rating_scale"]:
        kind = f"ratings out of {summary['rating_scale'][1]:g}"
    lines = [kind] if kind else []
    if summary["successes"] < summary["events"]:
        lines.append(
            f"{summary['successes']:,} events count as a success, "
            f"{summary['dislikes']:,} as a dislike"
        )
    return ["; ".join(lines)] if lines else []


def _features(types: dict[str, str]) -> list[str]:
    return _joined(f"{name} ({kind})" for name, kind in types.items())


def _joined(parts: Iterable[str]) -> list[str]:
    line = ", ".join(_capped(list(parts)))
    return [line] if line else []


def _capped(parts: list[str]) -> list[str]:
    more = len(parts) - MOST_LISTED
    return [*parts[:MOST_LISTED], f"and {more:,} more"] if more > 1 else parts
