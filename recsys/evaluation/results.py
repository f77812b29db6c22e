"""The types of `metrics.json`, and of what `recsys evaluate --json` prints."""

from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, TypeAdapter, with_config
from typing_extensions import TypedDict

from recsys.serving.registry.gate import Coverage, Loss

FORMAT = 1

Verdict = Literal["better", "worse", "unclear"]

_NAMES = {
    "final": "the final list",
    "popular": "most popular",
    "item_knn": "item kNN",
    "next_item": "the next-item rule",
    "ranker": "the ranker",
    "blend": "a blend",
    "audience_model": "the audience model",
    "click_rate": "the click rate",
    "recent_click_rate": "the recent click rate",
    "item_rating": "the item's mean rating",
    "biases": "user and item biases",
    "own_in_context": "the user's own at such moments",
    "popular_in_context": "most popular at such moments",
}
_NAMES_BY_KIND = {
    "popular": "most popular by {}",
    "again": "{} again",
    "pending": "own items awaiting {}",
    "latest": "latest items awaiting {}",
}


def system_name(system: str) -> str:
    """As it stands in a sentence."""
    how, _, kind = system.partition("_")
    if system not in _NAMES and how in _NAMES_BY_KIND and kind:
        return _NAMES_BY_KIND[how].format(kind.replace("_", " "))
    return _NAMES.get(system, system.replace("_", " "))


class Interval(TypedDict):
    """A mean and its 95% interval; None where no user was scored."""

    value: float | None
    low: float | None
    high: float | None


class Difference(TypedDict):
    """The final list less the best baseline, user by user."""

    baseline: str
    metric: str
    difference: Interval


class GroupScores(TypedDict):
    """NDCG@10 of the final list, summed in the groups of users of `group_scores`."""

    requests: list[int]
    sums: list[float]


class Slice(TypedDict):
    """Each system's quality on a part of the ground truth."""

    label: str
    users: int
    metric: str
    values: dict[str, float]


class NewItemShares(TypedDict):
    """Of items that nobody had chosen when the model was trained."""

    places: float
    """Their share of the places in the final lists."""
    choices: float
    """Their share of the relevant items."""


class Comparison(TypedDict):
    """All systems on one holdout."""

    users: int
    systems: dict[str, dict[str, Interval]]
    """By system, and then by metric."""
    candidate_recall: Interval
    candidate_recall_by_source: dict[str, float]
    new_items: NewItemShares
    slices: dict[str, list[Slice]]
    comparison: Difference | None
    verdict: Verdict
    verdict_text: str


class Served(TypedDict):
    """What the bundle serves, why, and each contender's quality on validation."""

    name: str
    text: str
    validation: dict[str, float]


class PlacementResult(TypedDict):
    """Another row of a site beside its own rivals. `users` may count baskets or items."""

    users: int
    systems: dict[str, dict[str, Interval]]
    comparison: Difference | None
    verdict: Verdict
    verdict_text: str
    metric: str
    served: Served


class Evaluation(Comparison):
    """A comparison, and the events that it was made on."""

    window: Literal["validation", "test", "later"]
    served: Served


class NamedCount(TypedDict):
    count: int
    examples: list[str]
    """The first few ids."""


class ListFaults(TypedDict):
    """What was amiss in another system's lists, within the top 10 of the scored users."""

    missing_users: NamedCount
    repeated_items: NamedCount
    unknown_items: NamedCount
    users_with_tied_ranks: NamedCount


class OtherSystem(ListFaults):
    """The final list beside another system's, whose figures are in `systems`."""

    difference: Interval
    verdict: Verdict
    verdict_text: str


class ComparedRun(TypedDict):
    name: str
    version: str
    created: str
    published: str | None
    has_settings: bool
    data: dict[str, Any]
    window: str
    users: int
    systems: dict[str, dict[str, Interval]]
    comparison: Difference | None
    verdict: Verdict
    served: str
    index_recall: float
    not_comparable: str | None
    """Why its figures cannot be set against the first run's."""
    validation: float | None
    """NDCG@10 of the list that validation chose."""
    beside_first: dict[str, Interval]
    """Its NDCG@10 less the first run's, user by user, on `validation` and on the `test`."""


class Overlap(TypedDict):
    runs: list[int]
    """Two places in `runs`."""
    users: int
    share: float | None


class RunComparison(TypedDict):
    """The result of `recsys compare`."""

    runs: list[ComparedRun]
    comparable: bool
    settings: dict[str, list[Any]]
    """Those that differ, with a value for each run."""
    k: int
    overlap: list[Overlap]


class LaterEvaluation(Evaluation):
    """The result of `recsys evaluate`."""

    rejected: dict[str, int]
    notices: list[str]
    lists: NotRequired[dict[str, OtherSystem]]


class Curves(TypedDict):
    """A point for each epoch, and the baselines on the users that validate retrieval."""

    retrieval: list[dict[str, Any]]
    baselines: dict[str, dict[str, float]]
    ranker: list[dict[str, Any]]


class NamedItem(TypedDict):
    item_id: str
    title: Any
    score: NotRequired[float]
    again: NotRequired[bool]
    """Whether a recommended item is anywhere in the user's history."""
    event: NotRequired[str]
    """The kind of the user's latest event with an item of their history."""


class Sample(TypedDict):
    """One user's latest items and list."""

    user_id: str
    history: list[NamedItem]
    recommended: list[NamedItem]


class OwnItems(TypedDict):
    """How much of the exported lists is what their users have had before."""

    users: int
    """How many lists were looked at."""
    places: float
    nothing_new: float
    """The share of the lists that hold nothing else."""


class ReadFacts(TypedDict):
    """What is known of a run before any training."""

    format: int
    data: dict[str, Any]
    """What `recsys inspect --json` prints."""
    split: dict[str, Any]
    repeats: bool
    notices: list[str]
    device: NotRequired[str]
    """What trains, such as `GPU (1 x Tesla T4)`."""
    seconds: dict[str, float]
    """By stage."""


class Pooled(TypedDict):
    """The scores of the latest updates together."""

    updates: int
    requests: int
    users: int
    """Nearly: users who share a group count as one."""
    systems: dict[str, float]
    """Each one's NDCG@10."""
    comparison: Difference


class Drift(TypedDict):
    value: float | None
    usual: float | None
    drifted: bool


class UpdateCounts(TypedDict):
    new_events: int
    late_events: int
    """Those of the new ones that are not after the old model's last."""
    known_events: int
    """Those that were given, and that the run had already."""
    new_users: int
    new_items: int


class UpdateFacts(UpdateCounts):
    parent: str
    """The version of the model that was updated."""
    number: int
    """Of this update, since the last full training."""
    pooled: Pooled | None
    drift: dict[str, Drift]
    """`volume`, `unknown_items` and `quality`."""
    full_training_due: bool
    reasons: list[str]
    loss: Loss | None
    """The test by which the verdict is `worse`. It may be that of an earlier run."""
    doubts: dict[str, str]
    """The drift that closes the gate, by its name. It too may be an earlier update's."""
    doubled_events: int
    """How many events since the last full training are probably counted twice."""
    earlier_coverage: list[Coverage]


class TrialResult(TypedDict):
    number: int
    settings: dict[str, Any]
    """Of those that are searched."""
    state: Literal["complete", "pruned", "failed"]
    epochs: int
    """Of retrieval."""
    seconds: float
    validation: float | None
    """NDCG@10 of the final list, if the trial is complete."""
    lead: Interval | None
    """Over the first complete trial, with an interval that allows for the number of trials."""
    error: str | None


class SearchResult(TypedDict):
    """What `recsys tune` tried, and which trial the run is."""

    trials: list[TrialResult]
    winner: int
    text: str


@with_config(ConfigDict(extra="forbid"))
class RunMetrics(ReadFacts, Evaluation):
    """`metrics.json`."""

    placements: dict[str, PlacementResult]
    objectives: NotRequired[dict[str, PlacementResult]]
    """The first is the run's own, whose figures are also at the top level."""
    in_context: NotRequired[dict[str, PlacementResult]]
    """By objective, for requests that tell the context of their moment."""
    tasks: NotRequired[dict[str, Any]]
    """The manifest's: the objectives, the context in use, and the attention of each position."""
    curves: Curves
    examples_per_second: float
    index: dict[str, Any]
    """The manifest's `index`."""
    samples: list[Sample]
    own_items: NotRequired[OwnItems]
    """Only where people repeat."""
    newcomers: NotRequired[int]
    """Users without features whose first event is in the judged window: no list preceded it."""
    update: NotRequired[UpdateFacts]
    group_scores: NotRequired[dict[str, GroupScores]]
    """Of `validation` and the `test`, for pairing with another run."""
    search: NotRequired[SearchResult]


def checked(metrics: RunMetrics) -> RunMetrics:
    """Raise if a key is missing, unknown or of another type: the file is a stored format."""
    TypeAdapter(RunMetrics).validate_python(metrics)
    return metrics
