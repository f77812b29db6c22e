"""Plain rules, written apart from `recsys`, against which a run's own verdict is checked.

Each gives `user_id, item_id, rank`. Events are oldest first.
"""

import pandas as pd

PAIR = ["user_id", "item_id"]


def most_chosen(recent: pd.DataFrame, seen: pd.DataFrame, users: pd.Series) -> pd.DataFrame:
    """The unseen items with most `recent` events."""
    counts = recent.item_id.value_counts().head(100).rename("score").reset_index()
    scores = users.drop_duplicates().to_frame().merge(counts, how="cross")
    return _ranked(_without(scores, seen), 10)


def buy_again(events: pd.DataFrame) -> pd.DataFrame:
    """Each user's own items, with a half-life of 250 days."""
    days = (events.time.max() - events.time).dt.days
    return _ranked(events.assign(score=0.5 ** (days / 250)), 10)


def next_items(events: pd.DataFrame, given: pd.DataFrame, seen: bool, k: int = 10) -> pd.DataFrame:
    """Sequential rules: what came within ten steps of each user's last three `given` items.

    If `seen` items may be listed, an item also counts as following itself.
    """
    steps = [
        pd.DataFrame({"source": events.groupby("user_id").item_id.shift(n), "score": 1 / n}).assign(
            item_id=events.item_id
        )
        for n in range(1, 11)
    ]
    rules = pd.concat(steps).groupby(["source", "item_id"], as_index=False).score.sum()
    rules["score"] /= rules.groupby("source").score.transform("sum")
    rules = rules.sort_values("score", ascending=False, kind="stable").groupby("source").head(50)
    later = given.groupby("user_id").cumcount(ascending=False)
    last = given[PAIR].assign(weight=0.5**later)[later < 3].rename(columns={"item_id": "source"})
    scores = last.merge(rules).assign(score=lambda rows: rows.score * rows.weight)
    if not seen:
        return _ranked(_without(scores, given), k)
    return _ranked(pd.concat([scores, given[PAIR].assign(score=0.1 * 0.5**later)]), k)


def _without(scores: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    marked = scores.merge(seen[PAIR].drop_duplicates(), how="left", indicator=True)
    return marked[marked["_merge"] == "left_only"]


def _ranked(scores: pd.DataFrame, k: int) -> pd.DataFrame:
    totals = scores.groupby(PAIR, as_index=False).score.sum()
    best = totals.sort_values("score", ascending=False, kind="stable").groupby("user_id").head(k)
    return best.assign(rank=best.groupby("user_id").cumcount() + 1)
