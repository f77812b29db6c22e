"""Scores a held-out window by the snapshot of the period before it, and gives its verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from recsys.data.periods import SplitDataset
from recsys.data.ranking_examples import RankingExamples
from recsys.data.tasks import Tasks
from recsys.evaluation.comparison import compare
from recsys.evaluation.group_scores import group_scores
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.metrics import NDCG, accuracy
from recsys.evaluation.objectives import objective_result
from recsys.evaluation.results import Comparison, Evaluation, GroupScores, PlacementResult, Served
from recsys.evaluation.scenarios import Scenario, holdout_of, scenarios_of
from recsys.evaluation.scoring import ScoredHoldout, score
from recsys.pipelines.training.cold_start import hidden_item_examples
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.ranker_lists import VALIDATION_SHARE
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


def score_window(snapshot: Snapshot, title: str, context: Context) -> dict[Scenario, Window]:
    """In every scenario, of which the first is the run's own."""
    data, windows = snapshot.data, dict[Scenario, Window]()
    holdouts = {each: holdout_of(data, snapshot.period + 1, each) for each in scenarios_of(data)}
    with context.progress.stage(title, sum(map(len, holdouts.values()))) as task:
        for scenario, holdout in holdouts.items():
            objective = scenario.objective
            pipeline_at = partial(snapshot.pipeline, objective=objective)
            scored = score(pipeline_at, holdout, task.advance, keep_examples=True)
            hidden = None
            if objective.task == "catalogue" and not scenario.in_context:
                hidden = hidden_item_examples(snapshot, holdout, objective)
            windows[scenario] = Window(snapshot, holdout, scored, hidden)
    return windows


def evaluate_objectives(
    windows: Mapping[Scenario, Window], served: Mapping[str, Served]
) -> dict[Scenario, PlacementResult]:
    results = {}
    for scenario, window in windows.items():
        snapshot = window.snapshot
        chosen = served[scenario.key(snapshot.data.tasks)]
        result = objective_result(window.scored, window.holdout, snapshot.catalogue, chosen)
        discount_leaks(result, snapshot.data)
        results[scenario] = result
    return results


def objective_metrics(results: Mapping[Scenario, PlacementResult], tasks: Tasks) -> dict[str, Any]:
    """Their part of `metrics.json`."""
    return {
        "objectives": {s.objective.name: each for s, each in results.items() if not s.in_context},
        "in_context": {s.objective.name: each for s, each in results.items() if s.in_context},
        "tasks": tasks.model_dump(mode="json"),
    }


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


def evaluate_without_test(
    snapshot: Snapshot, selected: SelectedRanker, latest: Mapping[Scenario, Holdout]
) -> tuple[Evaluation, dict[Scenario, PlacementResult]]:
    snapshot, windows = selected.added_to(snapshot), dict[Scenario, Window]()
    for scenario, holdout in latest.items():
        untaught = holdout.head(math.ceil(len(holdout) * VALIDATION_SHARE))
        users = untaught if windows else selected.validation
        scored = score(partial(snapshot.pipeline, objective=scenario.objective), users)
        windows[scenario] = Window(snapshot, users, scored)
    result = evaluate(next(iter(windows.values())), selected)
    result["window"] = "validation"
    objectives = evaluate_objectives(windows, selected.every_served)
    for each in (result, *objectives.values()):
        if each["verdict"] == "better":
            each["verdict"] = "unclear"
            each["verdict_text"] = (
                "The final list leads the baselines, but on the validation users who also chose "
                "the model. For a verdict, leave split.method unset."
            )
    return result, objectives
