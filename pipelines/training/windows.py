"""Scores a held-out window by the snapshot of the period before it, and gives its verdict."""

from dataclasses import dataclass

from recsys.data.periods import SplitDataset
from recsys.data.ranking_examples import RankingExamples
from recsys.evaluation.comparison import compare
from recsys.evaluation.group_scores import group_scores
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, accuracy
from recsys.evaluation.results import Comparison, Evaluation, GroupScores, PlacementResult
from recsys.evaluation.scoring import ScoredHoldout, score
from recsys.pipelines.training.cold_start import hidden_item_examples
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.ranking import SelectedRanker
from recsys.pipelines.training.snapshot import Snapshot


@dataclass(frozen=True)
class Window:
    """A held-out window, as the model of the period before it served its users."""

    snapshot: Snapshot
    holdout: Holdout
    scored: ScoredHoldout
    hidden: RankingExamples | None = None
    """Further examples, in which some items pass for new."""

    @property
    def examples(self) -> list[RankingExamples]:
        return [self.scored.examples, *filter(None, [self.hidden])]

    @property
    def group_scores(self) -> GroupScores:
        """Of the requests that the verdict counts."""
        once = self.holdout.one_for_each_user()
        quality = accuracy(self.scored.lists["final"], self.holdout.truth)[NDCG]
        ids = self.snapshot.data.users.column(0).take(self.holdout.users[once])
        return group_scores(ids, quality[once])


def score_window(snapshot: Snapshot, title: str, context: Context) -> Window:
    holdout = Holdout.of(snapshot.data, snapshot.period + 1)
    with context.progress.stage(title, len(holdout)) as task:
        scored = score(snapshot.pipeline, holdout, task.advance, keep_examples=True)
        hidden = hidden_item_examples(snapshot, holdout)
    return Window(snapshot, holdout, scored, hidden)


def evaluate(window: Window, selected: SelectedRanker) -> Evaluation:
    remedy = "Bring a log in which more users have three events or more."
    if window.snapshot.data.split.cuts:
        remedy = "Raise split.days, set split.method=leave_last_out, or bring a longer log."
    result = compare(window.scored, window.holdout, window.snapshot.catalogue, remedy)
    discount_leaks(result, window.snapshot.data)
    return {"window": "test", **result, "served": selected.served}


def discount_leaks(result: Comparison | PlacementResult, data: SplitDataset) -> None:
    """A lead that may come from a leaking column is no lead."""
    if data.leak_notice and result["verdict"] == "better":
        result["verdict"] = "unclear"
        result["verdict_text"] = (
            f"The lead over the baselines cannot be trusted. {data.leak_notice}"
        )
    elif data.leak_notice:
        result["verdict_text"] += f" {data.leak_notice}"


def evaluate_without_test(snapshot: Snapshot, selected: SelectedRanker) -> Evaluation:
    snapshot, users = selected.added_to(snapshot), selected.validation
    result = evaluate(Window(snapshot, users, score(snapshot.pipeline, users)), selected)
    result["window"] = "validation"
    if result["verdict"] == "better":
        result["verdict"] = "unclear"
        result["verdict_text"] = (
            "The final list leads the baselines, but on the validation users who also chose "
            "the model. For a verdict, leave split.method unset."
        )
    return result
