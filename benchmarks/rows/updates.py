"""`recsys update` beside a full training: for quality on Online Retail, and on the large log."""

import json
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks.bench import Bench, Result, recsys
from benchmarks.protocols import RETAIL_CUT, Task, mean_score, online_retail
from benchmarks.stopwatch import command, median
from benchmarks.table import Line, Target, figure

DAYS, MOST_LOSS = 14, 0.02


def daily_updates(task: Task, log: pd.DataFrame, days: int, seed: int, folder: Path) -> Result:
    """Train so many days before the cut and update day by day; also train at the cut."""
    starts = pd.date_range(end=RETAIL_CUT, periods=days + 1).strftime("%Y-%m-%d")
    file, run, full = folder / "part.csv", folder / "updated", folder / "full"
    train = ("train", file, "--set", f"seed={seed}", "--overwrite", "--out")

    def quality(run: Path) -> float:
        recsys("recommend", run, *task.recommend, "--out", folder / "lists.parquet")
        return mean_score(pd.read_parquet(folder / "lists.parquet"), task.answers)

    log.to_csv(file, index=False)
    training = recsys(*train, full)
    log[log.InvoiceDate < starts[0]].to_csv(file, index=False)
    recsys(*train, run)
    stale, updates = quality(run), []
    for start, end in pairwise(starts):
        log[(log.InvoiceDate >= start) & (log.InvoiceDate < end)].to_csv(file, index=False)
        updates.append(recsys("update", run, file, "--out", run, "--overwrite"))
    ndcg = {"full": quality(full), "stale": stale, "updated": quality(run)}
    return {"training": training, "updates": updates, "ndcg": ndcg}


def write_next_day(log: str, target: str) -> None:
    """The log's last day over again, a day later."""
    events, day = pd.read_csv(log, parse_dates=["timestamp"]), pd.Timedelta(days=1)
    last = events[events.timestamp > events.timestamp.max() - day]
    last.assign(timestamp=last.timestamp + day).to_csv(target, index=False)


def one_more_day(bench: Bench, folder: Path) -> Result:
    (run, trained), out, day = bench.trained("large"), folder / "large", folder / "day.csv"
    # Not in this process: a child's peak memory starts at its parent's.
    command(sys.executable, "-m", __name__, bench.log("large"), day)
    timing = recsys("update", run, day, "--out", out, "--overwrite")
    metrics = json.loads((out / "metrics.json").read_bytes())
    shutil.rmtree(out)
    return {
        "training": trained["timing"],
        "update": timing,
        "events": metrics["update"]["new_events"],
        "recall": metrics["index"]["recall"],
        "recall_target": metrics["index"]["target"],
    }


def measure(bench: Bench) -> Result:
    folder = bench.folder("updates")
    large, task = one_more_day(bench, folder), online_retail(folder)
    log = pd.read_csv(task.train[0], dtype=str)
    log = log[log.CustomerID.str.removesuffix(".0").str.endswith(bench.size("", "7"))]
    days, seeds = bench.size((DAYS, 3), (2, 1))
    retail = [daily_updates(task, log, days, seed, folder) for seed in range(seeds)]
    return {"large": large, "retail": retail}


def lines(result: Result) -> list[Line]:
    retail, large = result["retail"], result["large"]
    ndcg = {name: mean(run["ndcg"][name] for run in retail) for name in retail[0]["ndcg"]}
    return [
        Line(
            f"The slowest of {len(retail[0]['updates'])} daily updates on Online Retail",
            "s",
            median([max(run["updates"], key=lambda timing: timing["wall"]) for run in retail]),
            "`train` at the cut",
            median([run["training"] for run in retail]),
            Target(most=0.5),
            f"NDCG@10 {ndcg['updated']:.4f}, `train` {ndcg['full']:.4f}, "
            f"with no update {ndcg['stale']:.4f}",
            ndcg["updated"] >= (1 - MOST_LOSS) * ndcg["full"],
        ),
        Line(
            "`update` of the large log with one more day",
            "s",
            large["update"],
            "`train` with one epoch",
            large["training"],
            Target(most=0.1),
            f"index recall {large['recall']:.3f}",
            large["recall"] >= large["recall_target"],
        ),
    ]


def method(result: Result) -> str:
    retail, large = result["retail"], result["large"]
    usual = median([timing for run in retail for timing in run["updates"]])
    return (
        "Whole processes with default settings. Online Retail, with all its columns, is trained "
        f"{len(retail[0]['updates'])} days before the cut of the quality benchmark and updated "
        f"with each day's file; the median update takes {figure(usual, 's')}. The row has the "
        f"median time and the mean NDCG@10 of {len(retail)} seeds. The "
        f"target is met only within {MOST_LOSS:.0%} of the full training's NDCG@10 after the cut. "
        f"The large log gets its last day again, a day later: {large['events']:,} events, at a "
        f"peak of {large['update']['peak_gib']:.2f} GiB."
    )


if __name__ == "__main__":
    write_next_day(*sys.argv[1:])
