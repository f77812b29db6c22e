"""The candidate sources, features and baselines of a ranker, as its bundle names them.

Training writes the plan. The service and the SavedModel's `recommend` both follow it.
"""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field

from recsys.schema import Record

SourceKind = Literal["nearest", "new", "global", "history"]
Reason = Literal["bought_before", "chosen_with", "similar_to", "trending", "popular"]

Placement = Literal["recommend", "discover", "together", "cart"]
"""A row of a site that a ranker fills. `discover` is `recommend` without the user's own items."""
SIGNATURES: dict[Placement, str] = {
    "recommend": "rank",
    "discover": "rank",
    "together": "rank_cart",
    "cart": "rank_cart",
}


def at_a_moment(signature: str) -> str:
    """The name of a ranking signature that is given the counts and the time."""
    return f"{signature}_at"


class PlannedSource(Record):
    """One candidate source."""

    name: str
    kind: SourceKind
    """`nearest` searches the index and `new` the items that training never saw; `global` reads
    `item_tables`, and `history` runs in `rank`."""
    budget: int
    """The most candidates that it gives a request."""
    reason: Reason = "popular"
    signal: str = ""
    """The feature that it orders by. A global source may have none but its own scores."""
    linked_events: int = 0
    """From how many of the latest events it follows the item-to-item matrix of its name."""
    is_shared: bool = True
    """If not, it proposes only for the objectives whose best items it has."""


class RankingPlan(Record):
    """The names behind the positions in what the `rank` signature returns."""

    sources: tuple[PlannedSource, ...]
    """Source `n` is bit `n` of `sources`."""
    features: tuple[str, ...]
    """The last axis of `features`."""
    scorers: tuple[str, ...]
    """The last axis of `rules`: retrieval alone, and every baseline."""
    baselines: tuple[str, ...]
    """The scorers that are fair rivals on this log."""
    rivals: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Those that take their place for an objective, by its key in `served`."""

    def with_budgets(self, budgets: Mapping[str, int]) -> Self:
        """Other budgets for `nearest` and `global` sources. The others' are part of the graph."""
        sources = tuple(
            source.model_copy(update={"budget": budgets.get(source.name, source.budget)})
            for source in self.sources
        )
        return self.model_copy(update={"sources": sources})


class AudienceModel(Record):
    """The logit that a user chooses an item, as a weight for each feature and a `bias`."""

    new: dict[str, float]
    """For a user who has never chosen the item."""
    own: dict[str, float]
