"""The `recsys` command: its subcommands, and how errors and interrupts are reported."""

import bdb
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from types import FrameType
from typing import Annotated, Any

import typer
import typer.core
from rich.text import Text

from recsys.errors import RecsysError
from recsys.pipelines.cli.commands import (
    board,
    demo,
    doctor,
    evaluation,
    experiment,
    explore,
    export,
    forget,
    lists,
    serve,
    store,
    training,
)
from recsys.pipelines.cli.library_logs import hide_library_logs
from recsys.pipelines.reporting.terminal import console, printable
from recsys.storage.tables import without_password

INTERRUPTED = 128 + signal.SIGINT


class _Commands(typer.core.TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A complaint about the arguments may quote one that holds a password."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            if hasattr(error, "message"):
                error.message = without_password(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    name="recsys",
    help="From an event log to recommendations. New here? Try: recsys demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Train": [
        demo.demo,
        training.inspect,
        training.train,
        training.tune,
        training.update,
        evaluation.evaluate,
        evaluation.compare,
    ],
    "Serve": [
        lists.recommend,
        lists.similar,
        lists.together,
        lists.trending,
        lists.audience,
        store.publish,
        store.rollback,
        export.export,
        forget.forget,
        serve.serve,
        experiment.experiment,
    ],
    "Look inside": [explore.explore, board.board, doctor.doctor],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"recsys {metadata.version('recsys-tfrs')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Holds the options that come before a subcommand."""


def main() -> None:
    """Run the command line as the whole of this process."""
    hide_library_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    interrupt = _Interrupt()
    try:
        status = run(sys.argv[1:])
    except (Exception, KeyboardInterrupt):
        # Native code may turn Ctrl-C into an error of its own.
        if not interrupt.seen:
            raise
        status = INTERRUPTED
    if status == INTERRUPTED:
        console(stderr=True).print("Interrupted.")
    _drop_unwritable_output()
    # Python would search all of TensorFlow's objects for garbage several times as it exits.
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. Only a bug raises."""
    try:
        status = _invoke(arguments)
        print(end="", flush=True)
    except RecsysError as error:
        return _fail(str(error), error.exit_status)
    except (BrokenPipeError, bdb.BdbQuit):
        return 1
    except MemoryError:
        return _fail("Out of memory. Use less data, or a machine with more memory.")
    except OSError as error:
        if not error.strerror:
            raise
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror}. Mend that and run the command again.")
    return status


def _invoke(arguments: Sequence[str]) -> int:
    try:
        typer.main.get_command(app).main(list(arguments), "recsys")
    except SystemExit as ending:
        if isinstance(ending.code, str):
            raise
        return ending.code or 0
    return 0


def _fail(message: str, status: int = 1) -> int:
    lines = "\n".join(map(printable, without_password(message).split("\n")))
    console(stderr=True).print(Text.assemble(("Error: ", "bold red"), lines), soft_wrap=True)
    return status


def _drop_unwritable_output() -> None:
    """Python would otherwise complain of a closed pipe or a full disk once more as it exits."""
    try:
        print(end="", flush=True)
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class _Interrupt:
    """Remembers Ctrl-C, unless the process was started to ignore it."""

    def __init__(self) -> None:
        self.seen = False
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.seen = True
        raise KeyboardInterrupt
