"""Prints the placements for docs/quality.md: `python -m benchmarks.placements`.

Everything goes through the public commands, with default settings. The rivals are computed here,
from the events, with nothing of `recsys`.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.protocols import RETAIL_CUT, mean_score, retail_baskets
from benchmarks.quality import recsys

AUDIENCE_ITEMS, AUDIENCE_USERS = 200, 100
HALF_LIVES, POWERS = (14, 45, 120, 365), (1, 2, 4)
"""Of events in days, and of cosines. Item kNN gets the pair that is best on the answers."""
PAIR = ["user_id", "item_id"]


@dataclass(frozen=True)
class Tasks:
    """The events before the cut, and each placement's questions and answers."""

    before: pd.DataFrame
    carts: dict[str, pd.DataFrame]
    answers: dict[str, pd.DataFrame]
    campaign: list[str]


def tasks(cut: str) -> Tasks:
    before, after = retail_baskets(cut)
    known = after[after.user_id.isin(before.user_id)][PAIR].drop_duplicates()
    is_new = ~pd.MultiIndex.from_frame(known).isin(pd.MultiIndex.from_frame(before[PAIR]))
    answers, carts = {"discover": known[is_new], "audience": known[is_new]}, {}
    baskets = after.assign(user_id="basket " + after.InvoiceNo)[PAIR].drop_duplicates()
    for seed, (placement, most) in enumerate({"together": 1, "cart": 3}.items()):
        mixed = baskets.sample(frac=1, random_state=seed)
        size = mixed.groupby("user_id").item_id.transform("size")
        given = mixed.groupby("user_id").cumcount() < np.minimum(most, size // 2)
        carts[placement], answers[placement] = mixed[given], mixed[~given & (size > 1)]
    campaign = recent(before).item_id.value_counts().index[:AUDIENCE_ITEMS].tolist()
    return Tasks(before, carts, answers, campaign)


def recent(events: pd.DataFrame) -> pd.DataFrame:
    return events[events.time > events.time.max() - pd.Timedelta(days=14)]


def precision(lists: pd.DataFrame, answers: pd.DataFrame) -> float:
    return len(lists[PAIR].merge(answers)) / (AUDIENCE_ITEMS * AUDIENCE_USERS)


def matrix(
    lines: pd.Series, columns: pd.Series, items: pd.Index, weights: object = 1.0
) -> tuple[sparse.csr_matrix, pd.Index]:
    rows, names = pd.factorize(lines)
    places = items.get_indexer(columns)
    values, known = np.broadcast_to(weights, len(rows)), places >= 0
    entries = values[known], (rows[known], places[known])
    return sparse.csr_matrix(entries, (len(names), len(items))), names


def best(scores: np.ndarray, lines: pd.Index, columns: pd.Index, k: int) -> list[tuple]:
    top = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return [
        (line, columns[column], rank)
        for line, row in zip(lines, top, strict=True)
        for rank, column in enumerate(row, 1)
    ]


def rivals(task: Tasks) -> dict[str, float]:
    before, items, figures = task.before, pd.Index(task.before.item_id.unique()), {}
    held = matrix(before.InvoiceNo, before.item_id, items)[0].sign()
    shared = (held.T @ held.multiply(np.asarray(held.sum(1)) ** -0.5)).toarray()
    for placement, carts in task.carts.items():
        cart, names = matrix(carts.user_id, carts.item_id, items)
        scores = cart @ (shared / shared.diagonal()[:, None]) + 1e-9 * shared.diagonal()
        lists = best(np.where(cart.toarray(), -1, scores), names, items, 10)
        figures[placement] = mean_score(
            pd.DataFrame(lists, columns=[*PAIR, "rank"]), task.answers[placement]
        )

    bought, users = matrix(before.user_id, before.item_id, items)
    bought, is_seen = bought.sign(), bought.toarray() > 0
    trending = recent(before).groupby("item_id").user_id.nunique().reindex(items, fill_value=0)
    lists = best(np.where(is_seen, -1, trending.to_numpy()), users, items, 10)
    figures["discover"] = mean_score(
        pd.DataFrame(lists, columns=[*PAIR, "rank"]), task.answers["discover"]
    )

    unit = bought.multiply(np.asarray(bought.sum(0)) ** -0.5).tocsc()
    wanted = items.get_indexer(task.campaign)
    cosines, days = (unit.T @ unit[:, wanted]).toarray(), (before.time.max() - before.time).dt.days

    def item_knn(half_life: float, power: int) -> float:
        decayed, _ = matrix(before.user_id, before.item_id, items, np.exp2(-days / half_life))
        scores = np.where(is_seen[:, wanted], -1, decayed @ cosines**power).T
        lists = best(scores, pd.Index(task.campaign), users, AUDIENCE_USERS)
        found = pd.DataFrame(lists, columns=["item_id", "user_id", "rank"])
        return precision(found, task.answers["audience"])

    return figures | {"audience": max(item_knn(life, p) for life in HALF_LIVES for p in POWERS)}


def measure(task: Tasks, run: Path, work: Path) -> dict[str, float]:
    def lists(command: str, *options: object) -> pd.DataFrame:
        recsys(command, run, *options, "--out", work / "lists.parquet")
        return pd.read_parquet(work / "lists.parquet")

    task.carts["cart"].to_csv(work / "carts.csv", index=False)
    together = task.carts["together"].merge(lists("together")).drop(columns="item_id")
    campaign = [word for item in task.campaign for word in ("--item", item)]
    found = {
        "together": together.rename(columns={"similar_item_id": "item_id"}),
        "cart": lists("recommend", "--cart", work / "carts.csv"),
        "discover": lists("recommend", "--seen", "exclude"),
    }
    audience = lists("audience", *campaign, "-k", AUDIENCE_USERS, "--seen", "exclude")
    figures = {
        placement: mean_score(each, task.answers[placement]) for placement, each in found.items()
    }
    return figures | {"audience": precision(audience, task.answers["audience"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cut", default=RETAIL_CUT, help="the first of the 14 days to predict")
    parser.add_argument("--work", type=Path, help="keep the runs here, and reuse those there")
    options = parser.parse_args()
    task, runs = tasks(options.cut), []
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        task.before.to_csv(work / "events.csv", index=False)
        for seed in options.seeds:
            run = work / f"run{seed}"
            if not (run / "metrics.json").exists():
                recsys("train", work / "events.csv", "--out", run, "--set", f"seed={seed}")
            runs.append(measure(task, run, work))
    print("| Placement | Ours | Each seed | Rival | Ratio |\n|---|---|---|---|---|")
    for placement, rival in rivals(task).items():
        ours = [run[placement] for run in runs]
        each = ", ".join(f"{value:.4f}" for value in ours)
        print(
            f"| {placement} | {mean(ours):.4f} | {each} | {rival:.4f} | {mean(ours) / rival:.3f} |"
        )


if __name__ == "__main__":
    main()
