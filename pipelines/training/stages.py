"""The steps of a run: `fit`, `test`, `finish` and `export`. `docs/architecture.md` explains.

A window is always scored by a snapshot of the period before it, so neither the verdict nor the
ranker's examples can have seen it. Every step follows from the seed and the checkpoints, so a
resumed run repeats an unbroken one. Each goes on training the models of the step before.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.devices import without_grappler
from recsys.evaluation.group_scores import group_scores
from recsys.evaluation.holdout import Holdout
from recsys.evaluation.results import (
    Evaluation,
    GroupScores,
    PlacementResult,
    ReadFacts,
    RunMetrics,
)
from recsys.evaluation.scenarios import Scenario, scenarios_of
from recsys.garbage import release_memory
from recsys.pipelines.training import placements, windows
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.export import Draft, write_draft
from recsys.pipelines.training.fit import FitHistory
from recsys.pipelines.training.preflight import build_checked
from recsys.pipelines.training.ranker_lists import Windows
from recsys.pipelines.training.ranking import RankerTrainer, SelectedRanker, trim_candidates
from recsys.pipelines.training.retrieval import train_retrieval, update_retrieval
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.pipelines.training.snapshot import Snapshot
from recsys.pipelines.training.state import ModelState
from recsys.pipelines.training.summaries import describe_lists, log_summaries
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.index import is_partitioned


class RollingRetrieval:
    """The two towers, trained on the training period and then rolled forward period by period."""

    def __init__(self, data: SplitDataset, context: Context) -> None:
        self.data, self.context = data, context
        with context.timed("check"), context.progress.stage("Building and checking the models"):
            self.model, self._builder, untrained = build_checked(data, context)
        with context.timed("retrieval"):
            if context.board:
                ranker = untrained.module.stages["rank"].ranker
                context.board.log_graph(self.model.keras, self.model.first_batch, ranker)
            first, self.baselines = train_retrieval(self.model, untrained, context)
            del untrained
        self.fits = [first]

    def snapshot(self) -> Snapshot:
        """Of the period that the fits so far have reached."""
        data, period = self.data, TRAIN + len(self.fits) - 1
        snapshot = self._builder.build(self.model.towers(period))
        # An index that misses nothing gives the lists of exact search, so only a bundle needs it.
        if period == data.last or is_partitioned(data.known[period], data.config.index):
            return snapshot.indexed()
        return snapshot

    def roll_forward(self) -> None:
        period = TRAIN + len(self.fits)
        with self.context.timed("update" if period == self.data.last else "roll_forward"):
            self.fits.append(_next_fit(self.model, self.fits, self.context))


@dataclass(frozen=True)
class Fitted:
    """The models, and what validation chose for the main list and for the other placements."""

    retrieval: RollingRetrieval
    trainer: RankerTrainer
    main: SelectedRanker
    others: placements.Placements
    examples: dict[Scenario, Windows]
    """Of each window that has been scored."""
    evaluation: Evaluation | None = None
    """The verdict, once there is one."""
    placements: dict[str, PlacementResult] | None = None
    objectives: dict[Scenario, PlacementResult] = field(default_factory=dict)
    test_scores: GroupScores | None = None

    @property
    def group_scores(self) -> dict[str, GroupScores]:
        ids = self.retrieval.data.users.column(0).take(self.main.validation.users)
        tested = {"test": self.test_scores} if self.test_scores else {}
        return {"validation": group_scores(ids, self.main.quality), **tested}

    def snapshot(self) -> Snapshot:
        """As it would serve now."""
        return self.others.added_to(self.main.added_to(self.retrieval.snapshot()))

    def retrained(self, name: str) -> "Fitted":
        with self.retrieval.context.timed("ranker_update"):
            return replace(self, main=self.trainer.retrain(name, self.main, self.examples))


@without_grappler()
def run_stages(
    data: SplitDataset, context: Context, read: ReadFacts, folder: Path, forgotten: Forgotten
) -> tuple[RunMetrics, ModelState]:
    tested = test(fit(data, context))
    final, fits = finish(tested), tested.retrieval.fits
    phases = ["train", *["roll_forward"] * (len(fits) - 2), "update"]
    results = {
        **read,
        **(tested.evaluation or {}),
        "placements": tested.placements or {},
        **windows.objective_metrics(tested.objectives, data.tasks),
        "curves": {
            "retrieval": [p for pair in zip(phases, fits, strict=True) for p in curve(*pair)],
            "baselines": tested.retrieval.baselines,
            "ranker": curve("train", tested.main.history),
        },
        "group_scores": tested.group_scores,
        "examples_per_second": fits[0].examples_per_second,
    }
    draft, rankers = export(final, results, context, folder, forgotten), final.ranker_weights
    del final  # The check loads the model again, and both would be a run's peak of memory.
    metrics = check_export(draft, results, context)
    return metrics, tested.retrieval.model.state(_epochs(fits), rankers)


def fit(data: SplitDataset, context: Context) -> Fitted:
    """Train both stages, and choose on the last validation window. The test window stays unread."""
    retrieval, timed = RollingRetrieval(data, context), context.timed
    examples: dict[Scenario, Windows] = {scenario: [] for scenario in scenarios_of(data)}
    of_others = []
    for period in data.split.validation:
        with timed("candidates"):
            snapshot, title = retrieval.snapshot(), f"Gathering candidates in window {period}"
            latest = _keep_examples(windows.score_window(snapshot, title, context), examples)
        if not context.is_trial:
            with timed("placements"):
                of_others.append(placements.gather(snapshot))
        if period != data.split.validation[-1]:
            del snapshot, latest
            retrieval.roll_forward()
    with timed("ranker"):
        trainer = RankerTrainer(snapshot, context)
        main = trainer.select(examples, latest, data.config.ranker.epochs)
        main = trim_candidates(snapshot, main)
    if context.is_trial:
        return Fitted(retrieval, trainer, main, placements.Placements(), {})
    with timed("placements"):
        others = placements.select(main.added_to(snapshot), main, of_others, context)
    fitted = Fitted(retrieval, trainer, main, others, examples)
    if data.last not in data.split.validation:
        return fitted
    with timed("evaluate"):
        evaluation, objectives = windows.evaluate_without_test(snapshot, main, latest)
    return replace(fitted, evaluation=evaluation, objectives=objectives)


def test(fitted: Fitted) -> Fitted:
    """Learn from the validation windows, and give the verdicts of the test window, if there is one.

    What lost to a baseline there gives way to it.
    """
    if fitted.evaluation is not None:
        return fitted
    data, context = fitted.retrieval.data, fitted.retrieval.context
    fitted.retrieval.roll_forward()
    if len(data.split.validation) > 1:
        fitted = fitted.retrained("ranker_roll_forward")
    with context.timed("evaluate"):
        snapshot = fitted.snapshot()
        scored = windows.score_window(snapshot, "Scoring the test window", context)
        window = next(iter(scored.values()))
        evaluation = windows.evaluate(window, fitted.main)
        objectives = windows.evaluate_objectives(scored, fitted.main.every_served)
    with context.timed("placements"), context.progress.stage("Scoring the other rows of a site"):
        results = placements.evaluate(snapshot, fitted.others, window.holdout)
    for result in results.values():
        windows.discount_leaks(result, data)
    main = fitted.main
    for scenario, result in objectives.items():
        key = scenario.key(data.tasks)
        if result["verdict"] == "worse" and result["comparison"]:
            main = main.overruled(result["comparison"]["baseline"], key)
        result["served"] = main.every_served[key]
    others = fitted.others.after_test(results, evaluation["verdict"] == "worse")
    evaluation["served"] = main.served
    for name, result in results.items():
        result["served"] = others.served[name]
    _keep_examples(scored, fitted.examples)
    fitted = replace(fitted, objectives=objectives, test_scores=window.group_scores)
    return replace(fitted, main=main, others=others, evaluation=evaluation, placements=results)


def finish(tested: Fitted) -> Snapshot:
    """Learn from the last window too, and build the index."""
    context = tested.retrieval.context
    tested.retrieval.roll_forward()
    final = tested.retrained("ranker_update")
    with context.timed("export"), context.progress.stage("Building the index"):
        return final.snapshot()


def export(
    final: Snapshot, results: dict[str, Any], context: Context, folder: Path, forgotten: Forgotten
) -> Draft:
    """`results` is the metrics but for what only the bundle tells."""
    with context.timed("export"), context.progress.stage("Exporting"):
        return write_draft(final, results, folder, forgotten)


def check_export(draft: Draft, results: dict[str, Any], context: Context) -> RunMetrics:
    with context.timed("export"), context.progress.stage("Checking the bundle"):
        release_memory(context.events)
        service = draft.checked()
        index = service.bundle.manifest.index.model_dump()
        metrics = cast(RunMetrics, results | {"index": index} | describe_lists(draft.data, service))
        if context.board:
            log_summaries(context.board, draft.data, service, metrics)
    return {**metrics, "seconds": metrics["seconds"] | context.seconds}


def follow_chief(data: SplitDataset, context: Context) -> None:
    """The part of a worker that is not the chief: it only helps to train retrieval."""
    model = RetrievalModel(data, context)
    fits = [train_retrieval(model, None, context)[0]]
    for _ in range(TRAIN, data.last):
        fits.append(_next_fit(model, fits, context))


def curve(phase: str, history: FitHistory) -> list[dict[str, Any]]:
    return [{"phase": phase, **point} for point in history.curve]


def _keep_examples(
    scored: dict[Scenario, windows.Window], examples: dict[Scenario, Windows]
) -> dict[Scenario, Holdout]:
    """Adds a window's examples to the earlier ones, and gives its holdouts."""
    for scenario, window in scored.items():
        examples[scenario].append(window.examples)
    return {scenario: window.holdout for scenario, window in scored.items()}


def _next_fit(model: RetrievalModel, fits: list[FitHistory], context: Context) -> FitHistory:
    """If the list stopped gaining after a pass or two over the past, a window needs no more."""
    return update_retrieval(model, TRAIN + len(fits), _epochs(fits), context, len(fits[0].curve))


def _epochs(fits: list[FitHistory]) -> int:
    return sum(len(history.curve) for history in fits)
