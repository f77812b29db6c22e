"""Carries out an order for lists: to a path, to a pipe or to the terminal."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from recsys.errors import InputError
from recsys.pipelines.cli.list_view import show_lists
from recsys.pipelines.reporting.terminal import TerminalProgress, console
from recsys.pipelines.reporting.wording import counted, printable
from recsys.serving.batch import output
from recsys.serving.batch.local import Advance, LocalRunner
from recsys.serving.batch.plan import Order, Plan
from recsys.serving.batch.stats import Tally

SHOWN = 5
"""How many lists a terminal shows when no ids are named."""


@dataclass(frozen=True)
class Delivery:
    """Where lists go, and what makes them."""

    out: Path | None = None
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


def deliver(order: Order, delivery: Delivery) -> None:
    progress = TerminalProgress()
    if delivery.out is not None:
        output.check_output(delivery.out, order)
    plan = Plan(order)
    for notice in plan.notices():
        progress.notice(notice)
    if delivery.out is None and sys.stdout.isatty():
        tally = _show(plan, delivery, progress)
    else:
        runner = _runner(plan, delivery)
        with progress.stage("Making lists", plan.lists) as task:
            tally = _write(runner, delivery, task.advance)
    for notice in tally.notices(order.role, order.k):
        progress.notice(notice)
    if delivery.out is not None:
        made = f"{counted(tally.rows, 'row')} for {counted(tally.asked, order.role)}"
        console(stderr=True).print(f"Wrote {made} to {printable(delivery.out)}", soft_wrap=True)


def _runner(plan: Plan, delivery: Delivery) -> output.Runner:
    if delivery.runner is None:
        return LocalRunner(plan, delivery.workers)
    from recsys.serving.batch.beam import BeamRunner

    return BeamRunner(plan, delivery.runner, delivery.workers, delivery.beam_options)


def _write(runner: output.Runner, delivery: Delivery, advance: Advance) -> Tally:
    if delivery.out is None:
        return output.write_stream(runner, sys.stdout.buffer, advance)
    if output.is_folder(delivery.out):
        return output.write_folder(runner, delivery.out, advance, overwrite=delivery.overwrite)
    return output.write_file(runner, delivery.out, advance)


def _show(plan: Plan, delivery: Delivery, progress: TerminalProgress) -> Tally:
    order, everybody = plan.order, plan.lists
    if order.is_for_all and everybody > SHOWN:
        plan = Plan(replace(order, ids=tuple(plan.first_ids(SHOWN))), plan.inputs)
    runner = _runner(plan, delivery)
    with progress.stage("Making lists", plan.lists) as task:
        table, tally = output.collect(runner, task.advance)
    show_lists(table, plan.inputs)
    if plan.lists < everybody:
        progress.notice(
            f"These are {plan.lists} of {counted(everybody, order.role)}. "
            f"Choose others with --{order.role} ID, or write all with --out lists.parquet."
        )
    return tally
