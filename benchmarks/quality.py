"""Prints the table of docs/quality.md: `python -m benchmarks.quality`.

Everything goes through the public commands, with default settings.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks.protocols import TASKS, Task, mean_score


def recsys(*arguments: object) -> None:
    command = [sys.executable, "-m", "recsys", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)


def measure(task: Task, seed: int, work: Path) -> dict[str, float]:
    run, lists = work / f"run{seed}", work / "lists.parquet"
    recsys("train", *task.train, "--out", run, "--set", f"seed={seed}")
    figures = {}
    for stage in ("final", "retrieval"):
        recsys("recommend", run, *task.recommend, "--stage", stage, "--out", lists)
        figures[stage] = mean_score(pd.read_parquet(lists), task.answers)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print("| Task | Users | Final list | Each seed | `--stage retrieval` |\n|---|---|---|---|---|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            task = TASKS[name](Path(folder))
            runs = [measure(task, seed, Path(folder)) for seed in options.seeds]
        finals = [run["final"] for run in runs]
        cells = [
            name,
            f"{task.answers.user_id.nunique():,}",
            f"{mean(finals):.4f}",
            ", ".join(f"{value:.4f}" for value in finals),
            f"{mean(run['retrieval'] for run in runs):.4f}",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
