"""Where lists go: a file that appears whole, a folder that resumes, or a stream."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Protocol

import pyarrow as pa

from recsys.errors import InputError
from recsys.serving.batch.formats import WRITERS
from recsys.serving.batch.local import Advance, LocalRunner
from recsys.serving.batch.parts import Parts
from recsys.serving.batch.plan import Order, Plan
from recsys.serving.batch.stats import Tally
from recsys.serving.registry.locate import locate
from recsys.storage import replacing, sweep, writing_to


class Runner(Protocol):
    """Makes parts, here or elsewhere."""

    plan: Plan

    def fill(self, parts: Parts, numbers: list[int], advance: Advance) -> None: ...


def is_folder(out: Path) -> bool:
    return out.suffix.lower() not in WRITERS


def check_output(out: Path, order: Order) -> None:
    """Refuse a path that cannot be written, or whose content the job would destroy."""
    with writing_to(out):
        if is_folder(out) and out.suffix and not out.is_dir():
            raise InputError(
                f"--out cannot end in {out.suffix!r}. Use .csv, .parquet or .jsonl, "
                "or no ending for a folder of Parquet parts."
            )
        if out.exists() and not (out.is_dir() if is_folder(out) else out.is_file()):
            wanted = "a folder" if is_folder(out) else "a plain file"
            raise InputError(f"{out} exists and is not {wanted}. Choose another --out.")
    target = Path(os.path.realpath(out))
    read = [order.sources.events, order.sources.items, order.id_file, locate(order.sources.run)]
    for source in filter(None, read):
        if target.is_relative_to(os.path.realpath(os.path.expanduser(source))):
            raise InputError(f"--out would change {source}, which this job reads. Choose another.")


def write_folder(runner: Runner, out: Path, advance: Advance, *, overwrite: bool = False) -> Tally:
    plan = runner.plan
    with Parts(out, plan.identity, plan.parts).opened(overwrite=overwrite) as parts:
        done = parts.done()
        advance(sum(tally.asked for tally in done.values()))
        if missing := [number for number in range(plan.parts) if number not in done]:
            runner.fill(parts, missing, advance)
        return sum(parts.done().values(), Tally())


def write_file(runner: Runner, out: Path, advance: Advance) -> Tally:
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        sweep(out.parent, out.name)
        shared = out.with_name(f".{out.name[:200]}.parts")
        with replacing(out) as file, _tables(runner, advance, shared) as tables:
            return tables.written(file, out.suffix.lower())


def write_stream(runner: Runner, stream: BinaryIO, advance: Advance) -> Tally:
    """CSV, as it is made."""
    with writing_to("the lists"), _tables(runner, advance, None) as tables:
        tally = tables.written(stream, ".csv")
        stream.flush()
        return tally


def collect(runner: Runner, advance: Advance) -> tuple[pa.Table, Tally]:
    with _tables(runner, advance, None) as tables:
        return pa.concat_tables(tables), tables.tally


class _Tables:
    """A job's tables in order, counted as they pass."""

    def __init__(self, made: Iterator[tuple[pa.Table, Tally]], advance: Advance) -> None:
        self._made, self._advance, self.tally = made, advance, Tally()

    def __iter__(self) -> Iterator[pa.Table]:
        for table, tally in self._made:
            self.tally += tally
            self._advance(tally.asked)
            yield table

    def written(self, file: BinaryIO, suffix: str) -> Tally:
        defused = WRITERS[suffix](file, self)
        return replace(self.tally, defused=defused)


@contextmanager
def _tables(runner: Runner, advance: Advance, shared: Path | None) -> Iterator[_Tables]:
    """Workers in other processes deliver through the folder `shared`."""
    with ExitStack() as stack:
        if isinstance(runner, LocalRunner):
            yield _Tables(stack.enter_context(closing(runner.stream())), advance)
            return
        shared = shared or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_folder(runner, shared, advance, overwrite=True)
        # Opened again, so that no other job can replace the parts while they are read.
        with Parts(shared, runner.plan.identity, runner.plan.parts).opened() as parts:
            made = ((parts.read(number), tally) for number, tally in parts.done().items())
            yield _Tables(made, lambda _: None)
        shutil.rmtree(shared)
