"""Measures each stage beside a peer and prints Markdown: `python -m benchmarks.speed`."""

import argparse
import json
import multiprocessing
import os
import platform
import re
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from benchmarks.bench import Bench, Result, revision, save
from benchmarks.rows import (
    beauty,
    bucket,
    http,
    huge,
    index,
    lists,
    reading,
    release,
    scaling,
    step,
    swaps,
    updates,
    wide,
)
from benchmarks.stopwatch import CORES
from benchmarks.table import HEADER, markdown

ROWS = {
    "beauty": beauty,
    "release": release,
    "lists": lists,
    "index": index,
    "step": step,
    "inspect": reading,
    "bucket": bucket,
    "scaling": scaling,
    "huge": huge,
    "wide": wide,
    "http": http,
    "swaps": swaps,
    "updates": updates,
}
"""Each has `measure(bench)`, and `lines(result)` and `method(result)` to show what that gave."""
FORMAT = 2
# The first two keep OpenBLAS from choosing its kernels; the last would lock the server.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "RECSYS_API_KEY")


def machine() -> str:
    names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{names[0] if names else platform.machine()}, {CORES} cores, {memory:.0f} GiB, "
        f"Python {platform.python_version()}, TensorFlow {version('tensorflow')}, "
        f"ScaNN {version('scann')}, DuckDB {version('duckdb')}"
    )


def measure(name: str, bench: Bench) -> None:
    about = {"format": FORMAT, "machine": machine(), "revision": revision()}
    save(bench.folder("results") / f"{name}.json", about | ROWS[name].measure(bench))


def measure_alone(name: str, bench: Bench) -> bool:
    print(f"{name}: started at a load of {os.getloadavg()[0]:.1f}", file=sys.stderr)
    start = time.perf_counter()
    process = multiprocessing.get_context("spawn").Process(target=measure, args=(name, bench))
    process.start()
    process.join()
    ending = "failed" if process.exitcode else "done"
    print(f"{name}: {ending} after {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return not process.exitcode


def kept(bench: Bench) -> dict[str, Result]:
    paths = {name: bench.folder("results") / f"{name}.json" for name in ROWS}
    results = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
    return {name: result for name, result in results.items() if result["format"] == FORMAT}


def report(results: dict[str, Result], small: bool) -> str:
    def distinct(key: str) -> str:
        return "; ".join(dict.fromkeys(result[key] for result in results.values()))

    lines = [line for name, result in results.items() for line in ROWS[name].lines(result)]
    missing = [name for name in ROWS if name not in results]
    paragraphs = [
        "**A small run, which only checks the script.**" if small else "",
        markdown(HEADER, (line.cells() for line in lines)),
        f"Not measured: {', '.join(missing)}." if missing else "",
        "Figures and targets go by wall time; in brackets is the same figure by CPU time. "
        "A ratio is ours divided by the other. Both sides may use every core.",
        f"Machine: {distinct('machine')}. Revision: {distinct('revision')}." if results else "",
        *(f"**`{name}`.** {ROWS[name].method(result)}" for name, result in results.items()),
    ]
    return "\n\n".join(filter(None, paragraphs))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=list(ROWS), help="measure these, even if kept")
    choice.add_argument("--print", action="store_true", help="only print what --work holds")
    parser.add_argument("--work", type=Path, help="keep logs, runs and results in this folder")
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path.home() / ".cache/recsys-benchmarks",
        help="the folder of the peers' environments (default: %(default)s)",
    )
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check the script")
    return parser.parse_args()


def main() -> int:
    options = arguments()
    for name in UNSET:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve() / ("small" if options.small else "full")
        bench = Bench(work, options.peers.resolve(), options.small)
        names = [] if options.print else options.only or [n for n in ROWS if n not in kept(bench)]
        failed = [name for name in names if not measure_alone(name, bench)]
        results = {name: result for name, result in kept(bench).items() if name not in failed}
    print(report(results, options.small))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
