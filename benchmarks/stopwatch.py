"""Wall and CPU time of calls and commands. The peers import this, so it needs no package."""

import math
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
Timing = dict[str, float]
"""`wall` and `cpu` seconds. That of a command also has `peak_gib`."""


def now() -> Timing:
    return {"wall": time.perf_counter(), "cpu": time.process_time()}


def less(whole: Timing, part: Timing) -> Timing:
    return {clock: whole[clock] - part[clock] for clock in ("wall", "cpu")}


def timed(work: Callable[[], object]) -> Timing:
    start = now()
    work()
    return less(now(), start)


def median(timings: Iterable[Timing]) -> Timing:
    """The timing with the median wall time."""
    ordered = sorted(timings, key=lambda timing: timing["wall"])
    return ordered[len(ordered) // 2]


def quotient(above: float, below: float) -> float:
    """NaN where a time was too short to measure."""
    return above / below if above >= 0 and below > 0 else math.nan


def rate(count: float, timing: Timing) -> dict[str, float]:
    """Things done in a wall second and in a CPU second."""
    return {clock: quotient(count, timing[clock]) for clock in ("wall", "cpu")}


def command(*arguments: object, cwd: Path = ROOT) -> Timing:
    """Run a command to its end, and show its output only if it fails."""
    words = [str(argument) for argument in arguments]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=output, stderr=output, cwd=cwd) as child:
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
        if status:
            output.seek(0)
            raise SystemExit(f"{output.read()[-4000:]}\nFailed: {shlex.join(words)}")
    cpu = usage.ru_utime + usage.ru_stime
    return {"wall": wall, "cpu": cpu, "peak_gib": usage.ru_maxrss / 2**20}
