"""The sources that an objective adds, and its plain rivals."""

from dataclasses import dataclass
from typing import ClassVar

from recsys.data.counts import TIE_BREAK
from recsys.data.tasks import Objective, Tasks
from recsys.framework import tf
from recsys.graph.batch import RequestBatch, decay
from recsys.graph.tables import DataProfile, Tables
from recsys.plan import PlannedSource, Reason
from recsys.sources.base import CandidateSource, GlobalSource, HistorySource, Proposals
from recsys.sources.baselines import FeatureWeights

BEST_BUDGET, OWN_BUDGET = 30, 30
"""As many as `trending` gives; and more than most users have left in a cart."""
SHARED_RIVALS = "popular", "trending", "item_knn", "next_item"
"""The usual baselines that stay in the race where an objective has rivals of its own."""
FIRST = 100
"""A weight that outranks the logarithm of any count."""


@dataclass(frozen=True)
class BestItems(GlobalSource):
    """The best items for one objective, whoever asks. It proposes only for that one."""

    table: str | None = None
    """The table that has a column of its name, if it has no table of its own."""

    def item_scores(self, tables: Tables, profile: DataProfile) -> tf.Tensor:
        return tables.columns(self.table)[self.name] if self.table else tables[self.name]

    @property
    def planned(self) -> PlannedSource:
        return super().planned.model_copy(update={"is_shared": False})


class OwnItems(HistorySource):
    """What the user has viewed or carted, the strongest event first: it may yet be bought."""

    reason: ClassVar[Reason] = "bought_before"

    def propose(self, batch: RequestBatch) -> Proposals:
        events = batch.events
        strength = tf.nn.relu(events.weights) ** 3 * (1 + decay(events.later, 20))
        every = tf.range(tf.size(events.rows, tf.int64))
        return Proposals(every, events.rows, tf.ones_like(strength), {self.name: strength})


def objective_sources(tasks: Tasks) -> list[CandidateSource]:
    tables = {"catalogue": "kind_counts", "rating": "ratings"}
    best = {each.best_items: tables.get(each.task) for each in tasks.objectives}
    sources: list[CandidateSource] = [
        BestItems(name, BEST_BUDGET, table) for name, table in best.items() if name != "trending"
    ]
    return [*sources, OwnItems("own_items", OWN_BUDGET)] if tasks.kinds else sources


def objective_rivals(
    tasks: Tasks, baselines: tuple[str, ...]
) -> tuple[dict[str, FeatureWeights], dict[str, tuple[str, ...]]]:
    """The further scorers; and the rivals of each way of asking, by its key in `served`."""
    of_context = _context_rivals(tasks)
    scorers, rivals = dict(of_context), {}
    for objective in tasks.objectives:
        scorers |= (own := _rivals_of(objective, tasks))
        usual = [name for name in baselines if not own or name in SHARED_RIVALS]
        names = (*(usual if objective.task != "rating" else ()), *own)
        rivals[tasks.served_as(objective, True)] = (*of_context, *names)
        rivals[tasks.served_as(objective, False)] = names
    return scorers, rivals


def _rivals_of(objective: Objective, tasks: Tasks) -> dict[str, FeatureWeights]:
    """What a team would try first for this objective. The last one needs the least data."""
    if objective.task == "rating":
        return {"item_rating": {"item_rating": 1}, "biases": {"biases": 1}}
    if objective.task == "shown":
        return {
            "recent_clicks": {"clicks_hour": 1},
            "recent_click_rate": {"click_rate_hour": 1, "click_rate_months": TIE_BREAK},
            "click_rate": {"click_rate_months": 1},
        }
    if not objective.kind:
        return {}
    name, popular = objective.name, {objective.best_items: 1.0}
    steps = [kind for kind in tasks.kinds if kind.code not in objective.seen_kinds]
    rivals = {objective.best_items: popular}
    if objective.repeats:
        own = {f"had_{name}": FIRST, f"had_lately_{name}": FIRST}
        rivals[f"again_{name}"] = own | popular
    for rival, how in (("latest", "had_last"), ("pending", "had")) if steps else ():
        weights = {f"{how}_{kind.name}": FIRST * 3.0**n for n, kind in enumerate(steps)}
        done = {f"had_{name}": -sum(weights.values())}
        rivals[f"{rival}_{name}"] = weights | done | popular
    return rivals


def _context_rivals(tasks: Tasks) -> dict[str, FeatureWeights]:
    """The user's own items at such moments, and what is popular at them."""
    lifts = {f"lift_in_{context.name}": 1.0 for context in tasks.context}
    if not lifts:
        return {}
    popular = {"users_slow": 1.0} | lifts
    own = {"own_in_context": 1.0} | dict.fromkeys(popular, TIE_BREAK)
    return {"own_in_context": own, "popular_in_context": popular}
