"""Runs a batch job, and sends its lists to a path, a table, a pipe or the terminal."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from recsys.errors import InputError
from recsys.pipelines.cli.list_view import show_lists
from recsys.pipelines.reporting.terminal import TerminalProgress, console
from recsys.pipelines.reporting.wording import counted, printable
from recsys.resources import one_thread_for_each_op
from recsys.serving.batch import output
from recsys.serving.batch.local import Advance, LocalRunner
from recsys.serving.batch.plan import JobSpec, Plan
from recsys.serving.batch.stats import JobStats
from recsys.storage import DatabaseTable, Location, Place, parse_place

SHOWN = 5
"""How many lists a terminal shows when no ids are named."""


@dataclass(frozen=True)
class OutputOptions:
    """Where lists go, and what makes them."""

    out: str | None = field(default=None, repr=False)
    overwrite: bool = False
    runner: str | None = None
    workers: int | None = None
    beam_options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        extra = self.beam_options
        if extra and (self.runner is None or not extra[0].startswith("--")):
            raise InputError(
                f"{extra[0]!r} is one argument too many. Name users with --user and the output "
                "with --out; Beam's options need --runner, and follow `--`."
            )


def write_lists(spec: JobSpec, options: OutputOptions) -> None:
    one_thread_for_each_op()
    progress = TerminalProgress()
    out = None if options.out is None else parse_place(options.out)
    if out is not None:
        output.check_output(out, spec)
    with ExitStack() as stack:
        shared = None
        if options.runner is not None:
            from recsys.serving.batch.staging import staged

            spec, shared = stack.enter_context(staged(spec, out, options.beam_options))
        plan = Plan(spec)
        for notice in plan.notices():
            progress.notice(notice)
        if out is None and sys.stdout.isatty():
            stats = _show(plan, options, shared, progress)
        else:
            runner = _runner(plan, options)
            with progress.stage("Making lists", plan.lists) as task:
                stats = _write(runner, out, shared, options.overwrite, task.advance)
    for notice in stats.notices(
        spec.role, plan.k, "user" if spec.command == "audience" else "item"
    ):
        progress.notice(notice)
    if out is not None:
        made = f"{counted(stats.rows, 'row')} for {counted(stats.asked, spec.role)}"
        console(stderr=True).print(f"Wrote {made} to {printable(out)}", soft_wrap=True)


def _runner(plan: Plan, options: OutputOptions) -> output.Runner:
    if options.runner is None:
        return LocalRunner(plan, options.workers)
    from recsys.serving.batch.beam import BeamRunner

    return BeamRunner(plan, options.runner, options.workers, options.beam_options)


def _write(
    runner: output.Runner,
    out: Place | None,
    shared: Location | None,
    overwrite: bool,
    advance: Advance,
) -> JobStats:
    if out is None:
        return output.write_stream(runner, sys.stdout.buffer, advance, shared)
    if isinstance(out, DatabaseTable):
        return output.write_table(runner, out, advance, shared)
    if output.is_folder(out):
        return output.write_folder(runner, out, advance, overwrite=overwrite)
    return output.write_file(runner, out, advance)


def _show(
    plan: Plan, options: OutputOptions, shared: Location | None, progress: TerminalProgress
) -> JobStats:
    spec, everybody = plan.spec, plan.lists
    if spec.is_for_all and everybody > SHOWN:
        ids = () if plan.file else tuple(plan.first_ids(SHOWN))
        plan = Plan(replace(spec, ids=ids, first_requests=SHOWN), plan.inputs)
    runner = _runner(plan, options)
    with progress.stage("Making lists", plan.lists) as task:
        table, stats = output.collect(runner, task.advance, shared)
    show_lists(table, plan.inputs, spec.command)
    if plan.lists < everybody:
        remedy = "Write" if plan.file else f"Choose others with --{spec.role} ID, or write"
        progress.notice(
            f"These are {plan.lists} of {counted(everybody, spec.role)}. "
            f"{remedy} all with --out lists.parquet."
        )
    return stats
