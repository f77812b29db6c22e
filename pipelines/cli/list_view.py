"""Lists as a terminal shows them, with the items' titles."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich import box
from rich.table import Column, Table

from recsys.pipelines.reporting.terminal import console, print_layout
from recsys.pipelines.reporting.wording import printable
from recsys.serving.bundle.manifest import ITEMS
from recsys.serving.engine.inputs import Inputs


def show_lists(lists: pa.Table, inputs: Inputs) -> None:
    owner, item = lists.column_names[:2]
    shown = pc.unique(pa.chunked_array(lists[item].chunks + lists[owner].chunks, pa.string()))
    titles, out = _titles(inputs, shown), console()
    for _, group in groupby(lists.to_pylist(), itemgetter(owner)):
        rows = list(group)
        title = [Column("Title", overflow="fold")] if titles else []
        columns = [Column("Rank", justify="right"), Column("Item", overflow="fold"), *title]
        table = Table(
            *columns, Column("Score", justify="right"), box=box.SIMPLE_HEAD, show_edge=False
        )
        for row in rows:
            names = [row[item], titles.get(row[item], "")] if titles else [row[item]]
            table.add_row(str(row["rank"]), *map(printable, names), f"{row['score']:.3f}")
        out.print()
        out.print(printable(_heading(rows[0], titles)), style="bold")
        print_layout(out, table)


def _heading(row: dict[str, Any], titles: dict[str, str]) -> str:
    if "user_id" in row:
        return f"User {row['user_id']}" + ("" if row["personalized"] else " (not personalised)")
    title = titles.get(row["item_id"])
    return f"Similar to {row['item_id']}" + (f" ({title})" if title else "")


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
