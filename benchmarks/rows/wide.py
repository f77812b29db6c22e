"""The memory of reading a log with many unused columns, beside the same log without them."""

from benchmarks.bench import Bench, Result, recsys
from benchmarks.table import Line, Target, figure

MOST_GROWTH = 1.3


def measure(bench: Bench) -> Result:
    logs = {name: bench.log(name) for name in ("wide", "narrow")}
    return {
        name: recsys("inspect", log) | {"gib": log.stat().st_size / 2**30}
        for name, log in logs.items()
    }


def lines(result: Result) -> list[Line]:
    wide, narrow = ({"wall": result[name]["peak_gib"]} for name in ("wide", "narrow"))
    work = "Peak memory of `inspect`, with 40 unused text columns"
    return [Line(work, "GiB", wide, "without them", narrow, Target(most=MOST_GROWTH))]


def method(result: Result) -> str:
    wide, narrow = (
        f"{result[name]['gib']:.2f} GiB took {figure(result[name], 's')}"
        for name in ("wide", "narrow")
    )
    return (
        "Two million events as CSV. Ten columns each have 50, 10,000 and a million different "
        f"texts, and ten hardly repeat one. The file of {wide}, and that of {narrow}. `train` "
        "reads in the same way, and keeps nothing of these columns."
    )
