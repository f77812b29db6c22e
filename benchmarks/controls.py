"""Times single HTTP requests with each control: `python -m benchmarks.controls RUN`."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.rows.http import ask, serving

REQUESTS, CART, CANDIDATES = 300, 3, 500


def main(run: Path) -> None:
    rng = np.random.default_rng(0)
    users, items = (
        pq.read_table(run / "bundle" / f"{name}s.parquet", columns=[f"{name}_id"])[0].to_numpy()
        for name in ("user", "item")
    )
    seconds: dict[str, list[float]] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(run, Path(folder, "log")) as server,
        server.connect() as connection,
    ):
        for user in rng.choice(users, REQUESTS).tolist():
            some = rng.choice(items, min(CANDIDATES, len(items)), replace=False).tolist()
            bodies = {
                "plain": {"users": [{"user_id": user}]},
                "cart": {"users": [{"user_id": user, "cart": some[:CART]}]},
                "candidates": {"users": [{"user_id": user, "candidates": some}]},
                "reasons": {"users": [{"user_id": user}], "explain": True},
            }
            for kind in rng.permutation(list(bodies)):
                body, start = json.dumps(bodies[kind]).encode(), time.perf_counter()
                ask(connection, body)
                seconds.setdefault(kind, []).append(time.perf_counter() - start)
    print("| Request | Median | Over a plain one |\n|---|---|---|")
    for kind, each in sorted(seconds.items()):
        ratio = np.median(each) / np.median(seconds["plain"])
        print(f"| {kind} | {1000 * np.median(each):.1f} ms | {ratio:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
