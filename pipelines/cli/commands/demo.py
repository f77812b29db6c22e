"""`recsys demo`."""

from pathlib import Path
from typing import Annotated

import typer

from recsys.errors import InputError
from recsys.pipelines.cli import result_view
from recsys.pipelines.cli.commands.options import Verbose
from recsys.pipelines.reporting.terminal import TerminalProgress, console
from recsys.storage import parse_place


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the run.")] = Path(
        "runs/demo"
    ),
    verbose: Verbose = False,
) -> None:
    """Train on a synthetic shop and recommend to its users. Needs no files and no network."""
    from recsys.pipelines.demo import LISTS, SHOP, run_demo

    if not isinstance(parse_place(out), Path):
        raise InputError("The demo writes to a local folder. Give one as --out.")
    run = run_demo(out, TerminalProgress(bars=not verbose))
    screen = console()
    result_view.show_run(screen, run.metrics)
    screen.print("\nThe shop is synthetic: its figures say nothing of how your data will do.")
    user = run.metrics["samples"][0]["user_id"]
    steps: result_view.Steps = {
        "Recommend": ["recommend", out, "--user", user, "--where", "stock > 0"],
        "Your data": ["train", "events.csv", "--out", "runs/first"],
    }
    files: result_view.Steps = {"All lists": out / LISTS, "Input files": out / SHOP}
    result_view.show_next(screen, out, files | steps)
