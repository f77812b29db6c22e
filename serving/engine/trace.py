"""Follows one item through the making of one list: who proposed it, and what decided its place."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from recsys.data.arrays import BoolArray, IntArray
from recsys.serving.bundle.model import Ranked
from recsys.serving.engine.limits import ListLimits
from recsys.serving.engine.pipeline import RecommendationPipeline, ruled_out
from recsys.serving.engine.reasons import factors, personal_lift, signal_of
from recsys.serving.engine.request_group import RequestGroup
from recsys.serving.engine.rules import ListOptions, Rules
from recsys.serving.engine.search import permitted
from recsys.serving.engine.selection import Selection

Outcome = Literal[
    "listed", "reserved",
    "not_offered", "where", "cart", "disliked", "seen", "excluded", "not_given",
    "limit", "displaced", "not_proposed", "outscored",
]  # fmt: skip
"""In the list; or removed before it was scored; or scored and passed over."""


@dataclass(frozen=True)
class SourceView:
    """What one candidate source makes of the item."""

    name: str
    proposed: bool
    place: int | None
    """Among the list's candidates, by this source's own signal. None if it has no evidence."""


@dataclass(frozen=True)
class Trace:
    """An item that a rule removed has nothing but its `outcome`."""

    outcome: Outcome
    served: str = ""
    """What ordered the list: `ranker`, `blend` or a scorer."""
    rank: int | None = None
    score: float | None = None
    lowest: float | None = None
    """The lowest score in the list, reserved places aside."""
    limit: str | None = None
    """For the outcome `limit`, the column of `max_per`. None stands for `max_repeats`."""
    lifts: dict[str, float] = field(default_factory=dict)
    """What `personal`, `counts`, `value` and `boost` add to its score, which is a logarithm. The
    first two compare with the average candidate, and are known only for a ranker's logits. The
    objective's `value` compares with the median item."""
    candidates: int = 0
    sources: tuple[SourceView, ...] = ()


def trace(
    pipeline: RecommendationPipeline, group: RequestGroup, options: ListOptions, item: str
) -> Trace:
    """`group` holds one request."""
    row = int(pipeline.catalogue.rows_of([item])[0])
    if removal := _removal(pipeline, group, row):
        return Trace(removal)
    selection = pipeline.select(replace(group, with_sources=True), options)
    alone = group.score(np.array([[row]], np.int32))
    score = float(alone.scores[alone.rows == row][0])
    rank = next(iter((np.flatnonzero(selection.rows[0] == row) + 1).tolist()), None)
    earned = selection.scores[0][(selection.rows[0] >= 0) & ~_reserved(selection)]
    outcome, limit = _outcome(pipeline, group, options, selection, row, score)
    found = Trace(outcome, group.served, rank, score, min(earned.tolist(), default=None), limit)
    for name, terms in factors(group).items():
        usual = np.median(terms[group.searches.allowed]) if name == "value" else 0
        found.lifts[name] = float(terms[row] - usual)
    pools = [pool.ranked for pool in selection.pools if pool.ranked is not None]
    if alone.ranked is None:
        return found
    is_rating = group.objective is not None and group.objective.task == "rating"
    if group.served in ("ranker", "blend") and not is_rating:
        found.lifts.update(_lifts(group, alone.ranked, row))
    rivals = int(((pools[0].rows >= 0) & (pools[0].rows != row)).sum())
    return replace(found, candidates=rivals + 1, sources=_sources(group, pools, alone.ranked, row))


def _removal(pipeline: RecommendationPipeline, group: RequestGroup, row: int) -> Outcome | None:
    cart, objective, catalogue = group.requests.cart, pipeline.objective, pipeline.catalogue
    # The keys of the first request's pairs are their rows.
    is_seen = row in group.eligible.banned and row in ruled_out(
        objective.seen(group.seen), pipeline.rules.seen, objective.repeats
    )
    is_upcoming = catalogue.is_upcoming is not None and catalogue.is_upcoming[row]
    rules: dict[Outcome, bool] = {
        "not_offered": is_upcoming or not catalogue.listed[row],
        "cart": cart is not None and row in cart.rows,
        "where": not pipeline.items.allowed[row],
        "disliked": is_seen and row in ruled_out(group.seen, "auto", repeats=True),
        "seen": is_seen,
        "excluded": not permitted(group.eligible, group.users, np.array([[row]]))[0, 0],
        "not_given": group.given is not None and row not in group.given,
    }
    return next((name for name, applies in rules.items() if applies), None)


def _outcome(
    pipeline: RecommendationPipeline,
    group: RequestGroup,
    options: ListOptions,
    selection: Selection,
    row: int,
    score: float,
) -> tuple[Outcome, str | None]:
    rows, scores, reserved = selection.rows[0], selection.scores[0], _reserved(selection)
    if row in rows:
        return "reserved" if reserved[rows == row][0] else "listed", None
    if reserved.any() and row in pipeline.select(group, options, reserves=False).rows:
        return "displaced", None
    # Only the places that went by score could have been its own.
    if (scores[~reserved] >= score).all():
        return "outscored", None
    ahead, rules = rows[(scores >= score) | reserved], pipeline.rules
    limits: dict[str | None, Rules] = {
        column: Rules(max_per={column: most}) for column, most in rules.max_per.items()
    }
    for name, limit in (limits | {None: Rules(max_repeats=rules.max_repeats)}).items():
        if not _last_fits(group, limit, np.append(ahead, np.int32(row))):
            return "limit", name
    was_scored = any(row in pool.rows for pool in selection.pools)
    return "outscored" if was_scored else "not_proposed", None


def _reserved(selection: Selection) -> BoolArray:
    none = np.zeros(selection.rows.shape, bool)
    return (none if selection.reserved is None else selection.reserved)[0]


def _last_fits(group: RequestGroup, rules: Rules, rows: IntArray) -> bool:
    limits = ListLimits(group.searches.catalogue.table.take(rows), rules, np.ones(len(rows), bool))
    own = set(np.flatnonzero(np.isin(rows, group.seen.item)).tolist())
    return len(rows) - 1 in limits.pick(range(len(rows)), own, len(rows))


def _lifts(group: RequestGroup, alone: Ranked, row: int) -> dict[str, float]:
    usual = replace(group, given=None).candidates(0).ranked or alone
    average = group.served_scores(usual)[usual.rows >= 0].mean()
    lead = (group.served_scores(alone) - average)[alone.rows == row][0]
    personal = personal_lift(group, alone, usual)[alone.rows == row][0]
    return {"personal": float(personal), "counts": float(lead - personal)}


def _sources(
    group: RequestGroup, pools: list[Ranked], alone: Ranked, row: int
) -> tuple[SourceView, ...]:
    views, is_rival = [], (pools[0].rows >= 0) & (pools[0].rows != row)
    for source in group.plan.sources:
        proposed = any(pool.proposed_by(source.name)[pool.rows == row].any() for pool in pools)
        value = signal_of(group, source, alone)[alone.rows == row][0]
        place = 1 + int((signal_of(group, source, pools[0])[is_rival] > value).sum())
        knows = value > 0 or source.kind in ("nearest", "new")
        is_asked = source.is_shared or source.name == group.searches.fallback
        if proposed or (is_asked and source.kind != "new"):
            views.append(SourceView(source.name, proposed, place if knows else None))
    return tuple(views)
