"""`recsys inspect` on the large log as Parquet, from S3 on loopback and from the disk."""

import os
import sys

import pyarrow.parquet

from benchmarks.bench import Bench, Result, recsys
from benchmarks.rows.reading import COPY
from benchmarks.stopwatch import command, median
from benchmarks.table import Line, Target
from tests.services import make_bucket, moto_server, s3_settings


def measure(bench: Bench) -> Result:
    log = bench.folder("bucket") / "events.parquet"
    if not log.exists():
        command(sys.executable, "-c", COPY, bench.log("large"), log)
    with moto_server() as endpoint:
        os.environ.update(s3_settings(endpoint))
        remote = make_bucket(endpoint) / log.name
        remote.upload(log)
        turns = [
            (recsys("inspect", log), recsys("inspect", remote)) for _ in range(bench.size(3, 1))
        ]
    peer, ours = map(median, zip(*turns, strict=True))
    sizes = {"rows": pyarrow.parquet.read_metadata(log).num_rows, "bytes": log.stat().st_size}
    return {"ours": ours, "peer": peer, "turns": len(turns), **sizes}


def lines(result: Result) -> list[Line]:
    work = f"`inspect` on {result['rows']:,} events as Parquet on S3"
    return [Line(work, "s", result["ours"], "the local file", result["peer"], Target(most=1.5))]


def method(result: Result) -> str:
    return (
        f"One object of {result['bytes'] / 2**20:.0f} MiB on moto's server, on loopback and on the "
        f"same cores. Whole processes, taking turns; the median of {result['turns']} counts. "
        "The server's CPU time is not counted."
    )
