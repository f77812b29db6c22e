"""Runs held-out users through the serving path, and keeps every system's list."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from recsys.data.arrays import BoolArray, Indices, IntArray
from recsys.evaluation.ground_truth import Holdout
from recsys.evaluation.metrics import K, top
from recsys.serving.bundle.manifest import ServingConfig
from recsys.serving.bundle.model import RULES, Ranked
from recsys.serving.engine.pipeline import RecommendationPipeline

USERS_AT_ONCE = 512
THREADS = 2
"""Most of the ops that rank a batch use one core. Each further thread holds another batch."""


@dataclass(frozen=True)
class RankingExamples:
    """The candidates of the users for whom at least one is relevant: what a ranker learns from."""

    users: np.ndarray
    rows: IntArray
    features: np.ndarray
    """`[users, candidates, features]`, as float16 to halve the memory."""
    rules: np.ndarray
    gains: np.ndarray
    """Each candidate's gain over its user's ideal DCG, so that users count as they do in NDCG."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        width = max(part.rows.shape[1] for part in parts)
        columns = {"users": np.concatenate([part.users for part in parts])}
        for name in ("rows", "features", "rules", "gains"):
            first = getattr(parts[0], name)
            shape = (len(columns["users"]), width, *first.shape[2:])
            columns[name], start = np.full(shape, -(name == "rows"), first.dtype), 0
            for part in parts:
                columns[name][start : start + len(part), : part.rows.shape[1]] = getattr(part, name)
                start += len(part)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, which: BoolArray | Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))


@dataclass(frozen=True)
class Scored:
    """Each system's list for each user of a holdout."""

    lists: dict[str, IntArray]
    candidate_recall: np.ndarray
    contests: RankingExamples


def baselines_of(behaviour: ServingConfig) -> list[str]:
    """The simple rules that apply to this log."""
    applies = {"trending": behaviour.end is not None, "buy_again": behaviour.repeats}
    return [rule for rule in RULES[1:] if applies.get(rule, True)]


def score(
    pipeline: RecommendationPipeline,
    holdout: Holdout,
    advance: Callable[[int], None] = lambda users: None,
    keep_contests: bool = False,
) -> Scored:
    """Every rule's own best items are among the candidates, so its list is the whole catalogue's.

    A tie puts a relevant item last in a model's list. A baseline's ties go by row.
    """
    systems = ["final", "retrieval", *baselines_of(pipeline.catalogue.model.behaviour)]
    lists = {system: np.empty((len(holdout), K), np.int32) for system in systems}
    recall, contests = np.empty(len(holdout)), []

    def score_some(start: int) -> tuple[int, RankingExamples]:
        users = np.arange(start, min(start + USERS_AT_ONCE, len(holdout)))
        part = holdout.take(users)
        ranked = pipeline.candidates(part.queries)
        gains = part.answers.gains(ranked.rows)
        for system in systems:
            scores = ranked.scores if system == "final" else ranked.rules[..., RULES.index(system)]
            ties = gains if system in ("final", "retrieval") else ranked.rows
            lists[system][users] = top(ranked.rows, scores, ties)
        recall[users] = (gains > 0).sum(1) / part.answers.relevant.lengths
        worth = (gains / part.answers.ideal(K)[:, None]).astype(np.float32)
        return len(users), _contests(users, ranked, worth, worth.any(1) & keep_contests)

    pool = ThreadPoolExecutor(THREADS)
    try:
        for users, found in pool.map(score_some, range(0, max(len(holdout), 1), USERS_AT_ONCE)):
            contests.append(found)
            advance(users)
    finally:
        pool.shutdown(cancel_futures=True)
    return Scored(lists, recall, RankingExamples.joined(contests))


def _contests(
    users: Indices, ranked: Ranked, gains: np.ndarray, kept: BoolArray
) -> RankingExamples:
    features = ranked.features[kept].astype(np.float16)
    return RankingExamples(
        users[kept], ranked.rows[kept], features, ranked.rules[kept], gains[kept]
    )
