"""Progress on standard error: bars on a terminal, and plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from recsys.pipelines.progress import Progress, Task
from recsys.pipelines.reporting.data_facts import data_table
from recsys.pipelines.reporting.wording import duration, printable

__all__ = ["TerminalProgress", "console", "print_layout", "printable"]

LINE_EVERY = 15.0
"""Seconds between the plain lines of one stage."""
TITLE_WIDTH = 34
"""Columns of the longest title of a stage, so that the durations line up."""
WIDEST = 110
"""Columns that the widest table needs. Longer lines are hard to read."""


def console(*, stderr: bool = False) -> Console:
    """A console that never reads text as markup. Give it users' text through `printable`."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False, force_jupyter=False)
    made.width = min(made.width, WIDEST) if made.is_terminal else max(made.width, WIDEST)
    return made


def print_layout(out: Console, layout: RenderableType) -> None:
    """Print a table without the padding at the ends of its lines."""
    for segments in out.render_lines(layout, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


class TerminalProgress(Progress):
    """`bars=False` gives plain lines on a terminal too, which leaves room for a debugger."""

    def __init__(self, *, bars: bool = True) -> None:
        self._out = console(stderr=True)
        self._bars = bars and self._out.is_terminal and not self._out.is_dumb_terminal

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Task]:
        stage = _Stage(printable(title), total, self._out, plain=not self._bars)
        if not self._bars:
            stage.say(f"{stage.title}...")
            yield stage
            return
        with stage.bar:
            # A hidden cursor would stay hidden if the process were killed.
            self._out.show_cursor(True)
            yield stage
        self._out.print(stage.finished(), no_wrap=True, overflow="ellipsis")

    def notice(self, text: str) -> None:
        lines = "\n".join(map(printable, text.split("\n")))
        self._out.print(Text.assemble(("Note: ", "bold yellow"), lines), soft_wrap=True)

    def result(self, text: str) -> None:
        self._out.print(printable(text), soft_wrap=True)

    def data_read(self, summary: dict[str, Any]) -> None:
        self._out.print()
        print_layout(self._out, data_table(summary))
        for notice in summary["notices"]:
            self.notice(notice)
        self._out.print()


class _Stage(Task):
    """Rich counts the steps and estimates the time left, also where its bar is not shown."""

    def __init__(self, title: str, total: int | None, out: Console, *, plain: bool) -> None:
        self.title, self._out, self._plain, self._said = title, out, plain, time.monotonic()
        self.bar = _Bar(
            progress.SpinnerColumn("line" if out.options.ascii_only else "dots", style="cyan"),
            progress.TextColumn("{task.description}", markup=False),
            *([progress.BarColumn(12, complete_style="cyan")] if total else []),
            _Status(Column(no_wrap=True, ratio=1)),
            console=out,
            expand=True,
            transient=True,
            refresh_per_second=5,
            # Steps may be minutes apart, and by default those older than 30 s are forgotten.
            speed_estimate_period=math.inf,
            get_time=time.monotonic,
            # Redirected output is printed above the bar, on standard error: wrong for a pipe.
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
        )
        self.bar.add_task(title, total=total or None, detail="")
        [self._task] = self.bar.tasks

    def advance(self, steps: int = 1) -> None:
        self.bar.advance(self._task.id, steps)
        if self._plain and time.monotonic() - self._said >= LINE_EVERY:
            self.say(f"{self.title}: {_Status().render(self._task)}")

    def describe(self, text: str) -> None:
        self.bar.update(self._task.id, detail=printable(text))

    def say(self, line: str) -> None:
        self._said = time.monotonic()
        self._out.print(line, soft_wrap=True)

    def finished(self) -> Text:
        tick = ("+ " if self._out.options.ascii_only else "✓ ", "green")
        detail = self._task.fields["detail"] if self._task.total else ""
        took = f" {duration(self._task.elapsed or 0):>10}  {detail}".rstrip()
        return Text.assemble(tick, self.title.ljust(TITLE_WIDTH), (took, "dim"))


class _Status(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        status = f"{task.percentage:.0f}%" if task.total else duration(task.elapsed or 0)
        left = f", {duration(task.time_remaining)} left" if task.time_remaining else ""
        detail = f" ({task.fields['detail']})" if task.fields["detail"] else ""
        return Text.assemble(status, left, (detail, "dim"))


class _Bar(progress.Progress):
    def make_tasks_table(self, tasks: Iterable[progress.Task]) -> Table:
        """The echo of Ctrl-C would wrap a full line, and the bar would then not be erased."""
        table = super().make_tasks_table(tasks)
        table.width = console(stderr=True).width - len("^C ")
        return table
