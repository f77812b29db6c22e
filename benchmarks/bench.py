"""The work folder: generated logs and trained runs, each made once and shared between rows."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.stopwatch import ROOT, Timing, command

T = TypeVar("T")
Result = dict[str, Any]

LOGS = {  # users, items, events, and unused columns
    "large": (1_000_000, 500_000, 10_000_000),
    "huge": (5_000_000, 500_000, 50_000_000),
    "narrow": (200_000, 50_000, 2_000_000),
    "wide": (200_000, 50_000, 2_000_000, 40),
    "tenth": (100_000, 500_000, 1_000_000),
    "few-items": (1_000_000, 10_000, 10_000_000),
}
SMALL_SHARE = 250


def recsys(*arguments: object) -> Timing:
    return command(sys.executable, "-m", "recsys", *arguments)


def revision() -> str:
    try:
        words = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(words, cwd=ROOT, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def save(path: Path, result: Result) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(result, indent=2) + "\n")
    draft.replace(path)


@dataclass(frozen=True)
class Bench:
    """Where the files and the peers' environments lie, and how large the work is."""

    work: Path
    peers: Path
    small: bool

    def size(self, full: T, small: T) -> T:
        return small if self.small else full

    def folder(self, name: str) -> Path:
        (self.work / name).mkdir(parents=True, exist_ok=True)
        return self.work / name

    def log(self, name: str) -> Path:
        path = self.folder("logs") / f"{name}.csv"
        if not path.exists():
            sizes = [size // self.size(1, SMALL_SHARE) for size in LOGS[name][:3]]
            # Not in this process: a child's peak memory starts at its parent's.
            command(sys.executable, "-m", "benchmarks.shop", path, *sizes, *LOGS[name][3:])
        return path

    def trained(self, name: str) -> tuple[Path, Result]:
        """A run of one epoch on that log, with its `timing`, `metrics` and `revision`."""
        run = self.folder("runs") / name
        record = run.with_suffix(".json")
        if not (record.exists() and run.exists()):
            log, source = self.log(name), revision()
            timing = recsys(
                "train", log, "--out", run, "--overwrite", "--set", "retrieval.epochs=1"
            )
            metrics = json.loads((run / "metrics.json").read_bytes())
            save(record, {"timing": timing, "metrics": metrics, "revision": source})
        return run, json.loads(record.read_bytes())
