"""All of `recsys train` on Beauty, beside SASRec trained to a lower quality."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks import protocols
from benchmarks.bench import Bench, Result, recsys
from benchmarks.peers.environments import run_peer
from benchmarks.stopwatch import less
from benchmarks.table import Line, Target

GOAL, MOST_EPOCHS = 0.0435, 20
"""If SASRec is still short after these, its time is a lower bound, and the method says so."""
SASREC = {
    "n_factors": 64,
    "n_blocks": 2,
    "n_heads": 1,
    "session_max_len": 20,
    "loss": "sampled_softmax",
    "n_negatives": 128,
    "batch_size": 64,
    "lr": 0.001,
    "dropout_rate": 0.2,
}


def measure(bench: Bench) -> Result:
    folder = bench.folder("beauty")
    task = protocols.beauty(folder)
    task = _shrunk(task, folder) if bench.small else task
    task.answers.to_csv(folder / "answers.csv", index=False)
    run, lists = folder / "run", folder / "lists.parquet"
    timing = recsys("train", *task.train, "--out", run, "--overwrite")
    recsys("recommend", run, *task.recommend, "--out", lists)
    epochs = bench.size(MOST_EPOCHS, 2)
    peer = run_peer(bench, "sasrec", folder, goal=GOAL, epochs=epochs, model=SASREC)
    peer["ndcg"] = protocols.mean_score(pd.read_csv(folder / "peer_lists.csv"), task.answers)
    ours = {"timing": timing, "ndcg": protocols.mean_score(pd.read_parquet(lists), task.answers)}
    return {"ours": ours, "peer": peer}


def _shrunk(task: protocols.Task, folder: Path) -> protocols.Task:
    answers = task.answers.head(300)
    for path in (folder / "events.csv", folder / "fresh.csv"):
        events = pd.read_csv(path)
        events[events.user_id.isin(answers.user_id)].to_csv(path, index=False)
    return replace(task, answers=answers)


def lines(result: Result) -> list[Line]:
    ours, peer = result["ours"], result["peer"]
    return [
        Line(
            "All of `train` on Beauty",
            "s",
            ours["timing"],
            "RecTools SASRec",
            less(peer["process"], peer["scoring"]),
            Target(most=1 / 3),
            f"NDCG@10 {ours['ndcg']:.4f}, SASRec {peer['ndcg']:.4f}",
            ours["ndcg"] >= max(GOAL, peer["ndcg"]),
        )
    ]


def method(result: Result) -> str:
    peer = result["peer"]
    settings = ", ".join(f"`{name}={value}`" for name, value in peer["model"].items())
    outcome = "reached" if peer["curve"][-1] >= GOAL else "**had not reached**"
    return (
        "Both are whole processes on the same events, start-up included, and ours has default "
        f"settings. SASRec (RecTools {peer['version']}: {settings}) {outcome} an NDCG@10 of {GOAL} "
        f"after {len(peer['curve'])} epochs. It is scored on the test answers after each epoch, "
        "and that time is not counted; our validation and test are. Its allocator is told to keep "
        "freed memory, which spares it page faults."
    )
