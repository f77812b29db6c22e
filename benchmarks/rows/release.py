"""All of `recsys train` beside the first release, on raw Online Retail and on Beauty."""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks import protocols
from benchmarks.bench import Bench, Result
from benchmarks.stopwatch import ROOT, command, median
from benchmarks.table import Line, Target

COMMIT = "4840b9e"
MOST_TIME = {"raw Online Retail": 0.5, "Beauty": 0.7}


def raw_retail(folder: Path) -> protocols.Task:
    """The quality task, but trained on the file's rows as they are: returns and guests too."""
    task = protocols.online_retail(folder)
    lines = pd.read_csv(protocols.data_folder() / "online-retail/online_retail.csv.gz", dtype=str)
    lines[lines.InvoiceDate < protocols.RETAIL_CUT].to_csv(folder / "raw.csv", index=False)
    return replace(task, train=[str(folder / "raw.csv")])


def side_by_side(task: protocols.Task, sources: dict[str, Path], seeds: int, work: Path) -> Result:
    """The sides take turns. `python -m` takes the package from the folder that it runs in."""
    results: Result = {side: {"timings": [], "ndcg": []} for side in sources}
    recsys, lists = (sys.executable, "-m", "recsys"), work / "lists.parquet"
    for seed in range(seeds):
        for side, source in sources.items():
            train = ("train", *task.train, "--set", f"seed={seed}", "--overwrite")
            timing = command(*recsys, *train, "--out", work / side, cwd=source)
            command(*recsys, "recommend", work / side, *task.recommend, "--out", lists, cwd=source)
            results[side]["timings"].append(timing)
            results[side]["ndcg"].append(protocols.mean_score(pd.read_parquet(lists), task.answers))
    return results


def measure(bench: Bench) -> Result:
    folder, seeds = bench.folder("release"), bench.size(3, 1)
    sources = {"ours": ROOT, "release": bench.folder("release/source")}
    command("git", "archive", "--output", folder / "source.tar", COMMIT)
    command("tar", "-xf", folder / "source.tar", "-C", sources["release"])
    for source in sources.values():
        command(sys.executable, "-m", "compileall", "recsys", "pipelines", "serving", cwd=source)
    tasks = zip(MOST_TIME, (raw_retail, protocols.beauty), strict=True)
    return {name: side_by_side(task(folder), sources, seeds, folder) for name, task in tasks}


def lines(result: Result) -> list[Line]:
    def line(name: str) -> Line:
        ours, release = result[name]["ours"], result[name]["release"]
        return Line(
            f"All of `train` on {name}",
            "s",
            median(ours["timings"]),
            f"commit `{COMMIT}`",
            median(release["timings"]),
            Target(most=MOST_TIME[name]),
            f"NDCG@10 {mean(ours['ndcg']):.4f}, that commit {mean(release['ndcg']):.4f}",
            mean(ours["ndcg"]) >= mean(release["ndcg"]),
        )

    return [line(name) for name in MOST_TIME]


def method(result: Result) -> str:
    return (
        "Whole processes with default settings in one environment, taking turns: the median time "
        f"and the mean NDCG@10 of {len(result['Beauty']['ours']['ndcg'])} seeds, scored as in the "
        "quality benchmark. Online Retail has every row and column of the file before the cut. "
        "A target is met only at no lower quality."
    )
