"""The comparison of all systems on one holdout, in the form of `metrics.json`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recsys.data.arrays import IntArray, find
from recsys.evaluation.ground_truth import GroundTruth
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, RMSE, VERDICT_METRICS, K, accuracy, coverage, novelty
from recsys.evaluation.results import (
    Comparison,
    Difference,
    Interval,
    NewItemShares,
    PlacementResult,
    Served,
    Slice,
)
from recsys.evaluation.scoring import ScoredHoldout
from recsys.evaluation.uncertainty import intervals, verdict
from recsys.serving.engine.catalogue import Catalogue

HISTORY_BANDS = {
    "no events": (0, 0),
    "1 to 2 events": (1, 2),
    "3 to 9 events": (3, 9),
    "10 to 49 events": (10, 49),
    "50 or more events": (50, np.inf),
}
HEAD_SHARE = 0.1
"""The "most popular tenth" of the slices."""


def compare(
    scored: ScoredHoldout, holdout: Holdout, catalogue: Catalogue, remedy: str, unit: str = "user"
) -> Comparison:
    """On one request of each user. `remedy` says what to change if there are too few to tell."""
    once = holdout.one_for_each_user()
    scored, holdout = scored.take(once), holdout.take(once)
    users_of_item = np.rint(np.expm1(catalogue.item_scores("popular")))
    items = max(len(catalogue), *(int(lists.max(initial=0)) + 1 for lists in scored.lists.values()))
    users_of_item = np.pad(users_of_item, (0, items - len(catalogue)))
    columns: dict[tuple[str, str], np.ndarray] = {}
    for system, lists in scored.lists.items():
        values = accuracy(lists, holdout.truth) | {f"novelty@{K}": novelty(lists, users_of_item)}
        values |= scored.figures[system]
        columns |= {(system, metric): column for metric, column in values.items()}
    baselines = [system for system in scored.lists if system not in ("final", "retrieval")]
    decisive = scored.metric
    rival = max(baselines, key=lambda system: columns[system, decisive].sum())
    columns["", "difference"] = columns["final", decisive] - columns[rival, decisive]
    columns["", "candidate_recall"] = scored.candidate_recall

    figures: dict[str, dict[str, Interval]] = {}
    for (system, metric), interval in intervals(columns).items():
        figures.setdefault(system, {})[metric] = interval
    overall = figures.pop("")
    for system, lists in scored.lists.items():
        share = coverage(lists, items) if len(holdout) else None
        figures[system][f"coverage@{K}"] = {"value": share, "low": share, "high": share}
    label = VERDICT_METRICS[decisive]
    word, sentence = verdict(overall["difference"], rival, len(holdout), remedy, unit, label)
    lead: Difference = {"baseline": rival, "metric": decisive, "difference": overall["difference"]}
    return {
        "users": len(holdout),
        "systems": figures,
        "candidate_recall": overall["candidate_recall"],
        "candidate_recall_by_source": {
            source: float(shares.sum()) / max(len(holdout), 1)
            for source, shares in scored.recall_by_source.items()
        },
        "new_items": _new_items(scored.lists["final"], holdout.truth, users_of_item),
        "slices": _slices(scored, holdout, users_of_item),
        "comparison": lead if len(holdout) else None,
        "verdict": word,
        "verdict_text": sentence,
    }


def as_placement(found: Comparison, metric: str, served: Served) -> PlacementResult:
    """The part that `metrics.json` keeps of any list but the main one."""
    return {
        "users": found["users"],
        "systems": found["systems"],
        "comparison": found["comparison"],
        "verdict": found["verdict"],
        "verdict_text": found["verdict_text"],
        "metric": metric,
        "served": served,
    }


def compare_figures(
    values: dict[str, np.ndarray], metric: str, served: Served, remedy: str, unit: str
) -> PlacementResult:
    """For `final` and its rivals, each with a figure for every `unit`, such as an item."""
    is_loss, rivals = metric == RMSE, (name for name in values if name != "final")
    rival = (min if is_loss else max)(rivals, key=lambda name: values[name].sum())
    found, count = intervals(values | {"": values["final"] - values[rival]}), len(values[rival])
    difference, label = found.pop(""), metric.upper() if is_loss else metric
    word, sentence = verdict(difference, rival, count, remedy, unit, label, is_loss=is_loss)
    return {
        "users": count,
        "systems": {name: {metric: interval} for name, interval in found.items()},
        "comparison": {"baseline": rival, "metric": metric, "difference": difference},
        "verdict": word,
        "verdict_text": sentence,
        "metric": metric,
        "served": served,
    }


def _new_items(lists: IntArray, truth: GroundTruth, users_of_item: np.ndarray) -> NewItemShares:
    def share(rows: IntArray) -> float:
        is_new = np.append(users_of_item == 0, True)[np.minimum(rows, len(users_of_item))]
        return float(is_new.sum()) / max(len(rows), 1)

    return {"places": share(lists[lists >= 0]), "choices": share(truth.relevant.item)}


def _slices(
    scored: ScoredHoldout, holdout: Holdout, users_of_item: np.ndarray
) -> dict[str, list[Slice]]:
    relevant, histories = holdout.truth.relevant, holdout.requests.histories
    length = histories.lengths[relevant.owner]
    users = np.append(users_of_item, 0)[np.minimum(relevant.item, len(users_of_item))]
    head = max(1, np.quantile(users_of_item, 1 - HEAD_SHARE, method="higher"))
    repeated = find(np.sort(histories.keys()), holdout.truth.keys)[1]
    parts = {
        "history_length": {
            label: (low <= length) & (length <= high)
            for label, (low, high) in HISTORY_BANDS.items()
        },
        "item_popularity": {
            "most popular tenth": users >= head,
            "long tail": (users > 0) & (users < head),
            "no earlier events": users == 0,
        },
        "new_or_repeated": {"new to the user": ~repeated, "repeated": repeated},
    }
    return {name: list(_rows(scored, holdout.truth, part)) for name, part in parts.items()}


def _rows(scored: ScoredHoldout, truth: GroundTruth, parts: dict[str, Any]) -> Iterator[Slice]:
    """NDCG on a part of the ground truth, over the users who have any of that part."""
    for label, entries in parts.items():
        if entries.any():
            users = np.unique(truth.relevant.owner[entries])
            part = truth.only(entries).take(users)
            values = {
                system: float(accuracy(lists[users], part)[NDCG].mean())
                for system, lists in scored.lists.items()
            }
            yield {"label": label, "users": len(users), "metric": NDCG, "values": values}
