"""Lists as a terminal shows them, with the items' titles."""

from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich import box
from rich.table import Table

from recsys.pipelines.reporting.terminal import console, print_layout
from recsys.pipelines.reporting.wording import printable
from recsys.serving.bundle.manifest import ITEMS
from recsys.serving.engine.inputs import Inputs

_HEADINGS = {"similar": "Similar to", "together": "Bought with", "audience": "Audience of"}
_SHOWN_ANYWAY = (
    "request_id",
    "user_id",
    "item_id",
    "similar_item_id",
    "score",
    "rank",
    "personalized",
    "reason_item_id",
)


def show_lists(lists: pa.Table, inputs: Inputs, command: str) -> None:
    ids = [lists[name] for name in lists.column_names if name.endswith("item_id")]
    titles = _titles(
        inputs, pc.unique(pa.chunked_array([c for i in ids for c in i.chunks], pa.string()))
    )
    owner, listed = (None, "item_id") if command == "trending" else lists.column_names[:2]
    listed = "item_id" if command == "recommend" else listed
    has_titles, out = bool(titles) and listed != "user_id", console()
    more = [name for name in lists.column_names if name not in _SHOWN_ANYWAY]
    for _, group in groupby(lists.to_pylist(), lambda row: row.get(owner)):
        rows = list(group)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        table.add_column("Rank", justify="right")
        for header in ["User" if listed == "user_id" else "Item", *["Title"] * has_titles]:
            table.add_column(header, overflow="fold")
        table.add_column("Score", justify="right")
        for name in more:
            table.add_column("Reason" if name == "reason" else printable(name), overflow="fold")
        for row in rows:
            names = [row[listed], *[titles.get(row[listed], "")] * has_titles]
            score = "" if row["score"] is None else f"{row['score']:.3f}"
            cells = [row["rank"], *names, score, *(_cell(row, name, titles) for name in more)]
            table.add_row(*map(printable, cells))
        out.print()
        out.print(printable(_heading(command, rows[0], titles)), style="bold")
        print_layout(out, table)


def _cell(row: dict[str, Any], column: str, titles: dict[str, str]) -> str:
    value = row[column]
    if column == "reason" and value:
        cause = row["reason_item_id"] if row["reason_item_id"] != row["item_id"] else None
        return f"{value.replace('_', ' ')} {titles.get(cause, cause) if cause else ''}".strip()
    if isinstance(value, list) and value and isinstance(value[0], float):
        more = [f"and {len(value) - 3:,} more"] if len(value) > 3 else []
        return ", ".join([*(f"{x:.3g}" for x in value[:3] if x is not None), *more])
    return (
        ", ".join(map(str, value))
        if isinstance(value, list)
        else ""
        if value is None
        else str(value)
    )


def _heading(command: str, row: dict[str, Any], titles: dict[str, str]) -> str:
    if command == "recommend":
        asker = f"Request {row['request_id']}, user" if "request_id" in row else "User"
        return f"{asker} {row['user_id']}" + ("" if row["personalized"] else " (not personalised)")
    if command == "trending":
        return "Trending"
    title = titles.get(row["item_id"])
    return f"{_HEADINGS[command]} {row['item_id']}" + (f" ({title})" if title else "")


def _titles(inputs: Inputs, ids: pa.Array) -> dict[str, str]:
    """Today's title where there is one, else the trained one."""
    name = inputs.manifest.data.title
    if name is None:
        return {}
    with pq.ParquetFile(inputs.folder / ITEMS) as file:
        tables = [file.read(["item_id", name]), inputs.current_items]
    titles: dict[str, str] = {}
    for table in tables:
        if table is not None and name in table.column_names:
            found = table.select(["item_id", name]).filter(pc.is_in(table["item_id"], ids))
            titles |= {row["item_id"]: row[name] for row in found.drop_null().to_pylist()}
    return titles
