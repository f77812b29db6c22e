"""All of `recsys train` beside the last release: on a small log, raw Online Retail and Beauty."""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

import pandas as pd
import pyarrow.compute as pc

from benchmarks import protocols
from benchmarks.bench import Bench, Result
from benchmarks.stopwatch import ROOT, command, median
from benchmarks.table import Line, Target
from recsys import generate_shop

COMMIT = "7a9dd70"
MOST_TIME = {"raw Online Retail": 0.7, "Beauty": 0.85}
SMALL, SMALL_USERS, SMALL_MOST_TIME = "200 of the demo's users", 200, 0.6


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
    # The release lacks this option, and does the same without it.
    options = {"ours": task.recommend}
    options["release"] = [word for word in task.recommend if word != "--no-refresh-counts"]
    for seed in range(seeds):
        for side, source in sources.items():
            train = ("train", *task.train, "--set", f"seed={seed}", "--overwrite")
            timing = command(*recsys, *train, "--out", work / side, cwd=source)
            command(*recsys, "recommend", work / side, *options[side], "--out", lists, cwd=source)
            results[side]["timings"].append(timing)
            results[side]["ndcg"].append(protocols.mean_score(pd.read_parquet(lists), task.answers))
    return results


def small_log(sources: dict[str, Path], rounds: int, work: Path) -> Result:
    """What a run costs before its data counts."""
    shop = generate_shop()
    kept = pc.field("user_id").isin(shop.users["user_id"][:SMALL_USERS])
    replace(shop, events=shop.events.filter(kept), users=shop.users.filter(kept)).write(work)
    train = (
        "train",
        work / "events.csv",
        "--items",
        work / "items.csv",
        "--users",
        work / "users.csv",
    )
    results: Result = {side: [] for side in sources}
    for seed in range(rounds):
        for side, source in sources.items():
            options = "--set", f"seed={seed}", "--overwrite", "--out", work / f"small-{side}"
            results[side].append(
                command(sys.executable, "-m", "recsys", *train, *options, cwd=source)
            )
    return results


def measure(bench: Bench) -> Result:
    folder, seeds = bench.folder("release"), bench.size(3, 1)
    sources = {"ours": ROOT, "release": bench.folder("release/source")}
    command("git", "archive", "--output", folder / "source.tar", COMMIT)
    command("tar", "-xf", folder / "source.tar", "-C", sources["release"])
    for source in sources.values():
        command(sys.executable, "-m", "compileall", "recsys", "pipelines", "serving", cwd=source)
    result = {SMALL: small_log(sources, seeds, folder)}
    for name, task in zip(MOST_TIME, (raw_retail, protocols.beauty), strict=True):
        work = bench.folder(f"release/{task.__name__}")
        result[name] = side_by_side(task(work), sources, seeds, work)
    return result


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

    ours, release = (median(result[SMALL][side]) for side in ("ours", "release"))
    work, target = f"All of `train` on {SMALL}", Target(most=SMALL_MOST_TIME)
    return [Line(work, "s", ours, f"commit `{COMMIT}`", release, target), *map(line, MOST_TIME)]


def method(result: Result) -> str:
    return (
        "Whole processes with default settings in one environment, taking turns: the median time "
        f"and the mean NDCG@10 of {len(result['Beauty']['ours']['ndcg'])} seeds, scored as in the "
        "quality benchmark. Online Retail has every row and column of the file before the cut. "
        "A target is met only at no lower quality."
    )
