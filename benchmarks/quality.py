"""Prints the table of docs/quality.md: `python -m benchmarks.quality`.

Everything goes through the public commands, with default settings.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks.bench import recsys
from benchmarks.protocols import TASKS, Task, mean_score

HEADER = [
    "Task",
    "Users",
    "Final list",
    "Each seed",
    "`--stage retrieval`",
    "Plain rule",
    "Own verdicts",
    "Peak GiB",
]


@dataclass(frozen=True)
class Outcome:
    """One seed's lists by stage, and what its run said of itself."""

    lists: dict[str, pd.DataFrame]
    verdict: str
    judged: int
    peak_gib: float


def measure(task: Task, seed: int, work: Path) -> Outcome:
    run, path, lists = work / f"run{seed}", work / "lists.parquet", {}
    timing = recsys("train", *task.train, "--out", run, "--set", f"seed={seed}")
    for stage in ("final", "retrieval"):
        recsys("recommend", run, *task.recommend, "--stage", stage, "--out", path)
        lists[stage] = pd.read_parquet(path)
    metrics = json.loads((run / "metrics.json").read_bytes())
    return Outcome(lists, metrics["verdict"], metrics["users"], timing["peak_gib"])


def table_rows(name: str, task: Task, runs: list[Outcome]) -> Iterator[list[str]]:
    rival = task.rival()
    parts = {f"{name}: {part}": answers for part, answers in task.parts.items()}
    for title, answers in ({name: task.answers} | parts).items():
        finals, firsts = (
            [mean_score(run.lists[stage], answers, task.measure) for run in runs]
            for stage in ("final", "retrieval")
        )
        yield [
            title,
            f"{answers.user_id.nunique():,}",
            f"{mean(finals):.4f}",
            ", ".join(f"{value:.4f}" for value in finals),
            f"{mean(firsts):.4f}",
            f"{mean_score(rival, answers, task.measure):.4f}",
            f"{', '.join(run.verdict for run in runs)} ({runs[0].judged:,} users)",
            f"{max(run.peak_gib for run in runs):.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print("| " + " | ".join(HEADER) + " |\n" + "|---" * len(HEADER) + "|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            task = TASKS[name](Path(folder))
            runs = [measure(task, seed, Path(folder)) for seed in options.seeds]
        for cells in table_rows(name, task, runs):
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
