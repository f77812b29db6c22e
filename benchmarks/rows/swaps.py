"""The memory of `recsys serve` while its model is replaced again and again."""

import re
import shutil
import time
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.bench import Bench, Result, recsys
from benchmarks.rows.http import PATIENCE, in_bulk, serving
from benchmarks.table import Line, Target

SWAPS, SETTLED, MOST_GROWTH, USERS = 20, 2, 1.2, 2000


def through_swaps(run: Path, folder: Path) -> list[float]:
    """GiB resident after each swap and some requests. Every version is loaded afresh."""
    from recsys.serving.registry.store import publish

    store, log, resident = folder / "store", folder / "server.log", []
    shutil.rmtree(store, ignore_errors=True)
    ids = pq.read_table(run / "bundle/users.parquet", columns=["user_id"])["user_id"].to_pylist()
    users = ids[:: len(ids) // USERS + 1]
    recsys("publish", run, store, "--force")
    with serving(store, log) as server:
        for swap in range(1, SWAPS + 1):
            publish(run / "bundle", store, None, keep=2)
            deadline = time.monotonic() + PATIENCE
            while len(re.findall("with the new model", log.read_text())) < swap:
                if time.monotonic() > deadline:
                    raise SystemExit(f"{log.read_text()}\nThe server did not change its model.")
                time.sleep(0.2)
            in_bulk(server, users)
            time.sleep(1)
            resident.append(server.resident_gib())
    return resident


def measure(bench: Bench) -> Result:
    folder = bench.folder("swaps")
    recsys("demo", "--out", folder / "demo")
    runs = {"the demo": folder / "demo", "the large log": bench.trained("large")[0]}
    return {"resident": {name: through_swaps(run, folder) for name, run in runs.items()}}


def lines(result: Result) -> list[Line]:
    return [
        Line(
            f"A server through {SWAPS} swaps of its model, on {name}",
            "GiB",
            {"wall": max(resident[SETTLED:])},
            "after the second",
            {"wall": resident[SETTLED - 1]},
            Target(most=MOST_GROWTH),
        )
        for name, resident in result["resident"].items()
    ]


def method(result: Result) -> str:
    return (
        f"One run is published {SWAPS} times to a store that a server follows. After each swap the "
        f"server answers for up to {USERS:,} users, and then its resident memory is read. "
        "Ours is the highest reading after the second swap. A small model shows what tracing "
        "leaves behind, and a large one what its tables do."
    )
