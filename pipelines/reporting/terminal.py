"""Progress on standard error: bars on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from recsys.pipelines.progress import Progress, Task
from recsys.pipelines.reporting.data_facts import data_table
from recsys.pipelines.reporting.wording import duration, printable

__all__ = ["TerminalProgress", "console", "print_layout", "printable"]

LINE_EVERY = 15.0
"""Seconds between the plain lines of one stage."""
TITLE_WIDTH, WIDEST = 34, 110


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
        title = printable(title)
        if self._bars:
            bar = _Bar(title, total, self._out)
            with self._showing(bar):
                yield bar
            self._out.print(bar.finished(), no_wrap=True, overflow="ellipsis")
        else:
            lines = _Lines(title, total, self._out)
            lines.say("...")
            yield lines
            lines.say(f"done in {duration(lines.elapsed)}", lines.text if total else "")

    def notice(self, text: str) -> None:
        lines = "\n".join(map(printable, text.split("\n")))
        self._out.print(Text.assemble(("Note: ", "bold yellow"), lines), soft_wrap=True)

    def data_read(self, summary: dict[str, Any]) -> None:
        self._out.print()
        print_layout(self._out, data_table(summary))
        for notice in summary["notices"]:
            self.notice(notice)
        self._out.print()

    @contextmanager
    def _showing(self, bar: "_Bar") -> Iterator[None]:
        # Redirected output is printed above the bar, on standard error: wrong for a pipe.
        redirect = sys.stdout is not None and sys.stdout.isatty()
        live = Live(
            bar, console=self._out, transient=True, refresh_per_second=5, redirect_stdout=redirect
        )
        with live:
            # A hidden cursor would stay hidden if the process were killed.
            self._out.show_cursor(True)
            yield


class _Meter(Task):
    """Counts a stage's steps, and estimates the time left."""

    def __init__(self, title: str, total: int | None, out: Console) -> None:
        self.title, self.total, self.out = title, total, out
        self.text, self.done = "", 0
        self._began = time.monotonic()
        self._first = self._latest = (self._began, 0)

    def advance(self, steps: int = 1) -> None:
        self._latest = (time.monotonic(), self.done + steps)
        if not self.done:
            # The first steps include tracing, or were done before a resume: the rate omits them.
            self._first = self._latest
        self.done += steps

    def describe(self, text: str) -> None:
        self.text = printable(text)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def status(self) -> str:
        if not self.total:
            return duration(self.elapsed)
        share = f"{min(self.done / self.total, 1):.0%}"
        (start, before), (now, done) = self._first, self._latest
        if done <= before:
            return share
        left = max(self.total - done, 0) * (now - start) / (done - before)
        return f"{share}, {duration(left)} left"


class _Lines(_Meter):
    _said = 0.0

    def advance(self, steps: int = 1) -> None:
        super().advance(steps)
        if self.elapsed - self._said >= LINE_EVERY:
            self.say(self.status(), self.text)

    def say(self, state: str, detail: str = "") -> None:
        self._said = self.elapsed
        line = f"{self.title}{state if state == '...' else f': {state}'}"
        self.out.print(f"{line} ({detail})" if detail else line, soft_wrap=True)


class _Bar(_Meter):
    def __init__(self, title: str, total: int | None, out: Console) -> None:
        super().__init__(title, total, out)
        self._ascii = out.options.ascii_only
        self._spinner = Spinner("line" if self._ascii else "dots", style="cyan")

    def __rich__(self) -> Table:
        wide = self.out.width >= 100
        cells: list[RenderableType] = [self._spinner, self.title.ljust(TITLE_WIDTH if wide else 0)]
        if self.total:
            width = 16 if wide else 10
            cells.append(ProgressBar(self.total, self.done, width, complete_style="cyan"))
        cells.append(self.status())
        row = Table.grid(*(Column(no_wrap=True) for _ in cells), padding=(0, 1), expand=True)
        # The echo of Ctrl-C would wrap a full line, and the bar would then not be erased.
        row.width = self.out.width - 3
        row.add_column(ratio=1, style="dim")
        row.add_row(*cells, Text(self.text, no_wrap=True))
        return row

    def finished(self) -> Text:
        tick = ("+ " if self._ascii else "✓ ", "green")
        took = f" {duration(self.elapsed):>10}  {self.text if self.total else ''}".rstrip()
        return Text.assemble(tick, self.title.ljust(TITLE_WIDTH), (took, "dim"))
