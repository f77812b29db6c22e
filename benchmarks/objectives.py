"""Prints the table of docs/objectives.md: `python -m benchmarks.objectives`.

Everything goes through the public commands, with default settings. The plain rules and the scoring
use nothing from `recsys`.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd

from benchmarks.bench import recsys
from benchmarks.protocols import PAIR, data_folder, mean_score

CHECK_IN_CUT, NEWS_CUT = "2012-11-10", "2023-05-25 07:00"


@dataclass(frozen=True)
class Task:
    events: pd.DataFrame
    options: list[str]
    """Of `recommend`."""
    score: Callable[[pd.DataFrame], float]
    rule: float


def purchases(work: Path) -> Task:
    """The rule is what was carted and not bought, best sellers first."""
    events, answers = _read("taobao-carts/events.csv.gz", "taobao-carts/test_purchases.csv.gz")
    bought, carted = (events[events.event_type == kind] for kind in ("purchase", "cart"))
    left = carted[PAIR].merge(bought[PAIR], how="left", indicator=True).query("_merge != 'both'")
    left = left.assign(score=left.item_id.map(bought.item_id.value_counts()).fillna(0))
    rule = mean_score(_ranked(left, "user_id"), answers)
    return Task(events, ["--objective", "purchase"], lambda lists: mean_score(lists, answers), rule)


def hour(work: Path) -> Task:
    """The rule is the user's own places, with a half-life of 30 days."""
    (log,) = _read("foursquare/checkins.csv.gz")
    events = log[log.timestamp < CHECK_IN_CUT]
    later = log[(log.timestamp >= CHECK_IN_CUT) & log.user_id.isin(events.user_id)]
    later = later.assign(request_id=np.arange(len(later)).astype(str))
    later.drop(columns="item_id").to_csv(work / "requests.csv", index=False)
    answers = later.assign(user_id=later.request_id)

    def score(lists: pd.DataFrame) -> float:
        return mean_score(lists.assign(user_id=lists.request_id), answers)

    days = (pd.Timestamp(CHECK_IN_CUT) - pd.to_datetime(events.timestamp)).dt.days
    own = events.assign(score=0.5 ** (days / 30)).groupby(PAIR, as_index=False).score.sum()
    rule = score(
        later[["request_id", "user_id"]].merge(_ranked(own, "user_id").query("rank <= 10"))
    )
    return Task(events, ["--requests", str(work / "requests.csv")], score, rule)


def impressions(work: Path) -> Task:
    """The mean AUC within a list. The rule is the clicks of the last four hours."""
    shown, earlier = _read("ebnerd/impressions.csv.gz", "ebnerd/earlier_clicks.csv.gz")
    later = shown[shown.timestamp >= NEWS_CUT].sample(frac=1, random_state=0)
    later.to_csv(work / "later.csv", index=False)
    asked = later.rename(columns={"impression_id": "request_id"})
    asked.drop(columns="clicked").to_csv(work / "requests.csv", index=False)

    def score(lists: pd.DataFrame) -> float:
        rows = asked.merge(lists[["request_id", "item_id", "score"]], how="left")
        places = rows.score.fillna(-np.inf).groupby(rows.request_id).rank()
        is_clicked = rows.clicked == "1"
        found = places[is_clicked].groupby(rows.request_id).agg(["mean", "size"])
        passed = (~is_clicked).groupby(rows.request_id).sum()
        return float(((found["mean"] - (found["size"] + 1) / 2) / passed).mean())

    times = pd.to_datetime(shown.timestamp[shown.clicked == "1"]).sort_values()
    clicks, recent = dict(list(times.groupby(shown.item_id))), pd.Series(0, asked.index)
    for item, at in pd.to_datetime(asked.timestamp).groupby(asked.item_id):
        own = clicks.get(item, times[:0])
        recent[at.index] = own.searchsorted(at) - own.searchsorted(at - pd.Timedelta(hours=4))
    events = pd.concat([shown[shown.timestamp < NEWS_CUT], earlier.assign(clicked="1")])
    options = ["--requests", str(work / "requests.csv"), "--events", str(work / "later.csv")]
    return Task(events, options, score, score(asked.assign(score=recent)))


def ratings(work: Path) -> Task:
    """RMSE on each user's last fifth. The rule is the mean with a bias for each user and item."""
    log = pd.read_csv(data_folder() / "movielens-small/ratings.csv", dtype={0: str, 1: str})
    log = _scrambled(log.set_axis([*PAIR, "rating", "timestamp"], axis=1))[0]
    log = log.sort_values("timestamp", kind="stable")
    by_user = log.groupby("user_id").rating
    is_later = by_user.cumcount(ascending=False) < by_user.transform("size") // 5
    events = log[~is_later]
    later = log[is_later & log.item_id.isin(events.item_id)]
    later[PAIR].to_csv(work / "pairs.csv", index=False)

    def score(lists: pd.DataFrame) -> float:
        rows = later.merge(lists[[*PAIR, "score"]], how="left")
        return float(np.sqrt(np.mean((rows.rating - rows.score).to_numpy() ** 2)))

    rest, guess = events.rating - events.rating.mean(), events.rating.mean()
    for column in ("item_id", "user_id"):
        bias = rest.groupby(events[column]).sum() / (events[column].value_counts() + 5)
        rest, guess = rest - events[column].map(bias), guess + later[column].map(bias)
    options = ["--objective", "rating", "--candidates", str(work / "pairs.csv")]
    return Task(events, options, score, score(later.assign(score=guess)))


TASKS = {task.__name__: task for task in (purchases, hour, impressions, ratings)}


def _read(*names: str) -> list[pd.DataFrame]:
    return _scrambled(*(pd.read_csv(data_folder() / name, dtype=str) for name in names))


def _scrambled(*tables: pd.DataFrame) -> list[pd.DataFrame]:
    """Published ids are numbered in some order, which a model could read."""
    rng, result = np.random.default_rng(0), list(tables)
    for column in PAIR:
        ids = pd.concat([table[column] for table in tables]).unique()
        names = pd.Series([f"{column[0]}{n}" for n in rng.permutation(len(ids))], ids)
        result = [table.assign(**{column: table[column].map(names)}) for table in result]
    return result


def _ranked(scores: pd.DataFrame, by: str) -> pd.DataFrame:
    return scores.assign(rank=scores.groupby(by).score.rank(method="first", ascending=False))


def measure(task: Task, seed: int, work: Path) -> tuple[float, float]:
    """The score, and the seconds that `recommend` took."""
    run, lists = work / f"run{seed}", work / "lists.parquet"
    recsys("train", work / "events.csv", "--out", run, "--overwrite", "--set", f"seed={seed}")
    timing = recsys("recommend", run, *task.options, "--out", lists)
    return task.score(pd.read_parquet(lists)), timing["wall"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print("| Task | Ours | Each seed | Plain rule | Seconds to ask |\n" + "|---" * 5 + "|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            task = TASKS[name](work := Path(folder))
            task.events.to_csv(work / "events.csv", index=False)
            scores, seconds = zip(*(measure(task, s, work) for s in options.seeds), strict=True)
        each = ", ".join(f"{value:.4f}" for value in scores)
        cells = name, f"{mean(scores):.4f}", each, f"{task.rule:.4f}", f"{max(seconds):.0f}"
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
