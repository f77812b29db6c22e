"""The comparison of all systems on one holdout, in the form of `metrics.json`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recsys.data.arrays import find
from recsys.evaluation.ground_truth import GroundTruth, Holdout
from recsys.evaluation.metrics import NDCG, K, accuracy, coverage, novelty
from recsys.evaluation.scoring import Scored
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


def compare(scored: Scored, holdout: Holdout, catalogue: Catalogue, remedy: str) -> dict[str, Any]:
    """`remedy` says what to change if there are too few users to tell."""
    users_of_item = np.rint(np.expm1(catalogue.rule_scores("popular")))
    columns: dict[tuple[str, str], np.ndarray] = {}
    for system, lists in scored.lists.items():
        values = accuracy(lists, holdout.answers) | {f"novelty@{K}": novelty(lists, users_of_item)}
        columns |= {(system, metric): column for metric, column in values.items()}
    baselines = [system for system in scored.lists if system not in ("final", "retrieval")]
    rival = max(baselines, key=lambda system: columns[system, NDCG].sum())
    columns["", "difference"] = columns["final", NDCG] - columns[rival, NDCG]
    columns["", "candidate_recall"] = scored.candidate_recall

    figures: dict[str, dict[str, Any]] = {}
    for (system, metric), interval in intervals(columns).items():
        figures.setdefault(system, {})[metric] = interval
    overall = figures.pop("")
    for system, lists in scored.lists.items():
        share = coverage(lists, len(catalogue)) if len(holdout) else None
        figures[system][f"coverage@{K}"] = {"value": share, "low": share, "high": share}
    word, sentence = verdict(overall["difference"], rival, len(holdout), remedy)
    comparison = {"baseline": rival, "metric": NDCG, "difference": overall["difference"]}
    return {
        "users": len(holdout),
        "systems": figures,
        "candidate_recall": overall["candidate_recall"],
        "slices": _slices(scored, holdout, users_of_item),
        "comparison": comparison if len(holdout) else None,
        "verdict": word,
        "verdict_text": sentence,
    }


def _slices(scored: Scored, holdout: Holdout, users_of_item: np.ndarray) -> dict[str, Any]:
    relevant, histories = holdout.answers.relevant, holdout.queries.histories
    length = histories.lengths[relevant.owner]
    users = np.append(users_of_item, 0)[np.minimum(relevant.item, len(users_of_item))]
    head = max(1, np.quantile(users_of_item, 1 - HEAD_SHARE, method="higher"))
    repeated = find(np.sort(histories.keys()), holdout.answers.keys)[1]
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
    return {name: list(_rows(scored, holdout.answers, part)) for name, part in parts.items()}


def _rows(scored: Scored, answers: GroundTruth, parts: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """NDCG with only a part of the answers as relevant, over the users who have any of those."""
    for label, entries in parts.items():
        if entries.any():
            users = np.unique(answers.relevant.owner[entries])
            part = answers.only(entries).take(users)
            values = {
                system: float(accuracy(lists[users], part)[NDCG].mean())
                for system, lists in scored.lists.items()
            }
            yield {"label": label, "users": len(users), "metric": NDCG, "values": values}
