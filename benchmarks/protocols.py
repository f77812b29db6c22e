"""Turns the public datasets into files to train on and answers to score against.

Scoring uses ir-measures and nothing from `recsys`, so a fault in our metrics cannot help us.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import ir_measures
import numpy as np
import pandas as pd

RETAIL_CUT = "2011-11-26"


@dataclass(frozen=True)
class Task:
    """The arguments of the two commands, and the pairs of `user_id` and `item_id` to find."""

    train: list[str]
    recommend: list[str]
    answers: pd.DataFrame = field(repr=False)


def data_folder() -> Path:
    if "RECSYS_DATA" not in os.environ:
        raise SystemExit("Set RECSYS_DATA to the folder of datasets: see docs/quality.md.")
    return Path(os.environ["RECSYS_DATA"])


def ndcg(lists: pd.DataFrame, answers: pd.DataFrame) -> float:
    """NDCG@10 over all users with an answer; one without a list scores 0."""
    relevant = answers.drop_duplicates(["user_id", "item_id"])
    qrels = {user: dict.fromkeys(part, 1) for user, part in relevant.groupby("user_id").item_id}
    run: dict[str, dict[str, float]] = {}
    for user, item, rank in lists[["user_id", "item_id", "rank"]].itertuples(index=False):
        run.setdefault(user, {})[item] = -float(rank)
    values = ir_measures.iter_calc([ir_measures.nDCG @ 10], qrels, run)
    return sum(metric.value for metric in values) / len(qrels)


def beauty_events() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Events, with how many follow each in `later`, and the items' attributes.

    The published ids are numbered by first appearance, which gives the order away.
    """
    folder = data_folder() / "amazon-beauty"
    lines = [line.split() for line in (folder / "Beauty.txt").read_text().splitlines()]
    attributes = json.loads((folder / "Beauty_item2attributes.json").read_text())
    rng = np.random.default_rng(0)
    items = sorted({item for line in lines for item in line[1:]}, key=int)
    names = {item: f"i{n}" for item, n in zip(items, rng.permutation(len(items)), strict=True)}
    rows = [
        (f"u{user}", names[item], len(line) - 1 - place)
        for user, line in zip(rng.permutation(len(lines)), lines, strict=True)
        for place, item in enumerate(line[1:], 1)
    ]
    tags = [(names[item], "|".join(f"a{tag}" for tag in attributes[item])) for item in items]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "later"])
    return events, pd.DataFrame(sorted(tags), columns=["item_id", "attributes"])


def beauty(work: Path, attributes: bool = False) -> Task:
    """Train without each user's last two items, pass the second last as fresh, score the last."""
    events, items = beauty_events()
    pairs = events[["user_id", "item_id"]]
    train = [_saved(pairs[events.later >= 2], work / "events.csv")]
    if attributes:
        train += ["--items", _saved(items, work / "items.csv")]
    fresh = _saved(pairs[events.later == 1], work / "fresh.csv")
    return Task(train, ["--events", fresh, "--seen", "exclude"], pairs[events.later == 0])


def online_retail(work: Path) -> Task:
    lines = pd.read_csv(data_folder() / "online-retail/online_retail.csv.gz", dtype=str)
    lines = lines[lines.CustomerID.notna() & (lines.Quantity.astype(int) > 0)]
    users = lines.CustomerID.str.removesuffix(".0")
    pairs = pd.DataFrame({"user_id": users, "item_id": lines.StockCode})
    before = lines.InvoiceDate < RETAIL_CUT
    train = _saved(lines[before], work / "events.csv")
    return Task([train], ["--seen", "keep"], _of_known_users(pairs, before))


def retail_baskets() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Online Retail before and after the cut, with scrambled ids and only four columns."""
    lines = pd.read_csv(data_folder() / "online-retail/online_retail.csv.gz", dtype=str)
    lines = lines[lines.CustomerID.notna() & (lines.Quantity.astype(int) > 0)]
    rng = np.random.default_rng(0)

    def scrambled(ids: pd.Series, prefix: str) -> pd.Series:
        names = sorted(set(ids))
        return prefix + ids.map(dict(zip(names, rng.permutation(len(names)), strict=True))).astype(
            str
        )

    columns = {
        "user_id": scrambled(lines.CustomerID, "u"),
        "item_id": scrambled(lines.StockCode, "i"),
        "time": pd.to_datetime(lines.InvoiceDate),
        "InvoiceNo": lines.InvoiceNo,
    }
    events = pd.DataFrame(columns)
    return events[events.time < RETAIL_CUT], events[events.time >= RETAIL_CUT]


def movietweetings(work: Path) -> Task:
    text = (data_folder() / "movietweetings/ratings.dat").read_text()
    rows = [line.split("::") for line in text.splitlines()]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])
    day = events.timestamp.astype(int) // 86_400
    before = day <= day.max() - 14
    train = _saved(events[before].drop(columns="rating"), work / "events.csv")
    return Task([train], ["--seen", "exclude"], _of_known_users(events, before))


def movielens(work: Path, ratings: bool) -> Task:
    """Hold out each user's last ten ratings; those of 4 and more are relevant."""
    events = pd.read_csv(data_folder() / "movielens-small/ratings.csv", dtype={0: str, 1: str})
    events = events.sample(frac=1, random_state=0).sort_values("timestamp", kind="stable")
    events = events.rename(columns={"userId": "user_id", "movieId": "item_id"})
    before = events.groupby("user_id").cumcount(ascending=False) >= 10
    kept = events[before] if ratings else events[before].drop(columns="rating")
    train = [_saved(kept, work / "events.csv"), "--set", "split.method=leave_last_out"]
    return Task(train, ["--seen", "exclude"], events[~before & (events.rating >= 4)])


def _of_known_users(events: pd.DataFrame, before: pd.Series) -> pd.DataFrame:
    return events[~before & events.user_id.isin(events.user_id[before])]


def _saved(table: pd.DataFrame, path: Path) -> str:
    table.to_csv(path, index=False)
    return str(path)


TASKS: dict[str, Callable[[Path], Task]] = {
    "beauty": beauty,
    "beauty-attributes": lambda work: beauty(work, attributes=True),
    "online-retail": online_retail,
    "movietweetings": movietweetings,
    "movielens-ratings": lambda work: movielens(work, ratings=True),
    "movielens-no-ratings": lambda work: movielens(work, ratings=False),
}
