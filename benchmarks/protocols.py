"""Turns the public datasets into files to train on and answers to score against.

Scoring uses ir-measures and nothing from `recsys`, so a fault in our metrics cannot help us.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import ir_measures
import numpy as np
import pandas as pd

from benchmarks import rivals

RETAIL_CUT = "2011-11-26"
NEWS_CUTS = ("2017-10-11 18:00", "2017-10-16 15:00")
PAIR = ["user_id", "item_id"]
OWN_EVENTS = ("--no-refresh-counts", "--events")
"""In a next-item protocol, one user's fresh events may be another's answer, or come after it."""


@dataclass(frozen=True)
class Task:
    """The arguments of the two commands, and the pairs of `user_id` and `item_id` to find."""

    train: list[str]
    recommend: list[str]
    answers: pd.DataFrame = field(repr=False)
    measure: str = "nDCG@10"
    parts: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)
    """Some of the answers, to be scored on their own as well."""
    rival: Callable[[], pd.DataFrame] = field(kw_only=True)
    """Makes a plain rule's lists for the same users."""


def data_folder() -> Path:
    if "RECSYS_DATA" not in os.environ:
        raise SystemExit("Set RECSYS_DATA to the folder of datasets: see docs/quality.md.")
    return Path(os.environ["RECSYS_DATA"])


def mean_score(lists: pd.DataFrame, answers: pd.DataFrame, measure: str = "nDCG@10") -> float:
    """The mean over all users with an answer; one without a list scores 0."""
    relevant = answers.drop_duplicates(["user_id", "item_id"])
    qrels = {user: dict.fromkeys(part, 1) for user, part in relevant.groupby("user_id").item_id}
    run: dict[str, dict[str, float]] = {}
    for user, item, rank in lists[["user_id", "item_id", "rank"]].itertuples(index=False):
        run.setdefault(user, {})[item] = -float(rank)
    values = ir_measures.iter_calc([ir_measures.parse_measure(measure)], qrels, run)
    return sum(metric.value for metric in values) / len(qrels)


def beauty_events() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Events, with how many follow each in `later`, and the items' attributes and titles.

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
    titles = pd.read_csv(folder / "Beauty_titles.csv", dtype=str).set_index("item_id").title
    described = [
        (names[item], "|".join(f"a{tag}" for tag in attributes[item]), titles[item])
        for item in items
    ]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "later"])
    return events, pd.DataFrame(sorted(described), columns=["item_id", "attributes", "title"])


def beauty(work: Path, attributes: bool = False) -> Task:
    """Train without each user's last two items, pass the second last as fresh, score the last."""
    events, items = beauty_events()
    pairs = events[["user_id", "item_id"]]
    train = [_saved(pairs[events.later >= 2], work / "events.csv")]
    if attributes:
        train += ["--items", _saved(items[["item_id", "attributes"]], work / "items.csv")]
    fresh = _saved(pairs[events.later == 1], work / "fresh.csv")
    rival = partial(
        rivals.next_items, pairs[events.later >= 2], pairs[events.later >= 1], seen=False
    )
    return Task(
        train, [*OWN_EVENTS, fresh, "--seen", "exclude"], pairs[events.later == 0], rival=rival
    )


def online_retail(work: Path) -> Task:
    lines = pd.read_csv(data_folder() / "online-retail/online_retail.csv.gz", dtype=str)
    lines = lines[lines.CustomerID.notna() & (lines.Quantity.astype(int) > 0)]
    users = lines.CustomerID.str.removesuffix(".0")
    pairs = pd.DataFrame({"user_id": users, "item_id": lines.StockCode})
    before = lines.InvoiceDate < RETAIL_CUT
    train = _saved(lines[before], work / "events.csv")
    rival = partial(rivals.buy_again, pairs[before].assign(time=pd.to_datetime(lines.InvoiceDate)))
    return Task([train], ["--seen", "keep"], _of_known_users(pairs, before), rival=rival)


def retail_baskets(cut: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Online Retail before the cut and for 14 days after, with scrambled ids and four columns."""
    lines = pd.read_csv(data_folder() / "online-retail/online_retail.csv.gz", dtype=str)
    lines = lines[lines.CustomerID.notna() & (lines.Quantity.astype(int) > 0)]
    events = _scrambled(lines.CustomerID, lines.StockCode)
    events = events.assign(time=pd.to_datetime(lines.InvoiceDate), InvoiceNo=lines.InvoiceNo)
    events = events[events.time < pd.Timestamp(cut) + pd.Timedelta(days=14)]
    return events[events.time < cut], events[events.time >= cut]


def movietweetings(work: Path) -> Task:
    text = (data_folder() / "movietweetings/ratings.dat").read_text()
    rows = [line.split("::") for line in text.splitlines()]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])
    day = events.timestamp.astype(int) // 86_400
    before = day <= day.max() - 14
    train = _saved(events[before].drop(columns="rating"), work / "events.csv")
    answers, recent = _of_known_users(events, before), events[before & (day > day.max() - 21)]
    rival = partial(rivals.most_chosen, recent, events[before], answers.user_id)
    return Task([train], ["--seen", "exclude"], answers, rival=rival)


def movielens(work: Path, ratings: bool) -> Task:
    """Hold out each user's last ten ratings; those of 4 and more are relevant."""
    events = pd.read_csv(data_folder() / "movielens-small/ratings.csv", dtype={0: str, 1: str})
    events = events.sample(frac=1, random_state=0).sort_values("timestamp", kind="stable")
    events = events.rename(columns={"userId": "user_id", "movieId": "item_id"})
    before = events.groupby("user_id").cumcount(ascending=False) >= 10
    kept = events[before] if ratings else events[before].drop(columns="rating")
    train = [_saved(kept, work / "events.csv"), "--set", "split.method=leave_last_out"]
    rival = partial(rivals.next_items, events[before], events[before], seen=False)
    return Task(train, ["--seen", "exclude"], events[~before & (events.rating >= 4)], rival=rival)


def beauty_new_items(work: Path) -> Task:
    """A tenth of the items is in no event, and comes with today's catalogue."""
    events, items = beauty_events()
    new = items.item_id.sample(frac=0.1, random_state=0)
    titles, pairs, is_old = items[["item_id", "title"]], events[PAIR], ~events.item_id.isin(new)
    known, given = pairs[is_old & (events.later >= 2)], pairs[is_old & (events.later >= 1)]
    trained = _saved(titles[~titles.item_id.isin(new)], work / "items.csv")
    fresh = _saved(pairs[is_old & (events.later == 1)], work / "fresh.csv")
    answers = pairs[events.later == 0]
    return Task(
        [_saved(known, work / "events.csv"), "--items", trained],
        [*OWN_EVENTS, fresh, "--items", _saved(titles, work / "today.csv"), "--seen", "exclude"],
        answers,
        parts={"next item is new": answers[answers.item_id.isin(new)]},
        rival=lambda: rivals.next_items(known, given, seen=False),
    )


def news(work: Path, cut: str, stale_hours: int = 0) -> Task:
    """Known readers' clicks in the next six hours. A stale model gets the rest as fresh events."""
    clicks = pd.read_csv(data_folder() / "globo/clicks.csv.gz")
    events = _scrambled(clicks.user_id, clicks.click_article_id)
    events["time"] = pd.to_datetime(clicks.click_timestamp, unit="ms")
    now = pd.Timestamp(cut)
    events = events[events.time < now + pd.Timedelta(hours=6)]
    before, trained = events.time < now, events.time < now - pd.Timedelta(hours=stale_hours)
    recommend = ["--seen", "exclude"]
    if stale_hours:
        fresh = _saved(events[before & ~trained], work / "fresh.csv")
        recommend += ["--events", fresh]
    answers = _of_known_users(events, before)
    recent = events[before & (events.time >= now - pd.Timedelta(minutes=30))]
    return Task(
        [_saved(events[trained], work / "events.csv")],
        [
            *recommend,
            "--user-ids",
            _saved(answers[["user_id"]].drop_duplicates(), work / "users.csv"),
        ],
        answers,
        rival=lambda: rivals.most_chosen(recent, events[before], answers.user_id),
    )


def yoochoose(work: Path) -> Task:
    folder = data_folder() / "yoochoose"
    clicks = [pd.read_csv(folder / name) for name in ("clicks.csv.gz", "test_clicks.csv.gz")]
    both = pd.concat(clicks, keys=["train", "test"]).sort_values("Time", kind="stable")
    events = _scrambled(both.SessionId, both.ItemId).assign(
        time=pd.to_datetime(both.Time, unit="s")
    )
    test = events.loc["test"].assign(place=lambda log: log.groupby("user_id").cumcount())
    answers = test[test.place > 0]
    pairs = test.merge(answers[["user_id", "place"]], on="user_id", suffixes=("", "_asked"))
    prefixes = pairs[pairs.place < pairs.place_asked]
    prefixes = prefixes.assign(user_id=prefixes.user_id + "-" + prefixes.place_asked.astype(str))
    answers = answers.assign(user_id=answers.user_id + "-" + answers.place.astype(str))
    return _sessions(work, events.loc["train"], prefixes[[*PAIR, "time"]], answers)


def diginetica(work: Path) -> Task:
    names = ["clicks", "test_prefixes", "test_targets"]
    files = [pd.read_csv(data_folder() / f"diginetica/{name}.csv.gz") for name in names]
    every = pd.concat(files, keys=names)
    events, prefixes, answers = (_scrambled(every.session_id, every.item_id).loc[n] for n in names)
    answers = answers.sample(15_000, random_state=0)
    return _sessions(work, events, prefixes[prefixes.user_id.isin(answers.user_id)], answers)


def _sessions(
    work: Path, events: pd.DataFrame, prefixes: pd.DataFrame, answers: pd.DataFrame
) -> Task:
    """Each prefix of a test session is a new user's fresh events, and the next click its answer."""
    users = _saved(answers[["user_id"]], work / "users.csv")
    return Task(
        [_saved(events, work / "events.csv")],
        [*OWN_EVENTS, _saved(prefixes, work / "fresh.csv"), "--user-ids", users, "-k", "20"],
        answers,
        "RR@20",
        rival=lambda: rivals.next_items(events, prefixes, seen=True, k=20),
    )


def _scrambled(users: pd.Series, items: pd.Series) -> pd.DataFrame:
    """New ids, whose order says nothing."""
    rng, columns = np.random.default_rng(0), {}
    for name, ids in (("user_id", users), ("item_id", items)):
        codes, names = pd.factorize(ids, sort=True)
        columns[name] = np.char.add(name[0], rng.permutation(len(names)).astype(str))[codes]
    return pd.DataFrame(columns, index=users.index)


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
    "news-first-cut": lambda work: news(work, NEWS_CUTS[0]),
    "news-second-cut": lambda work: news(work, NEWS_CUTS[1]),
    "news-stale": lambda work: news(work, NEWS_CUTS[1], stale_hours=6),
    "yoochoose": yoochoose,
    "diginetica": diginetica,
    "beauty-new-items": beauty_new_items,
}
