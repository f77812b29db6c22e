"""The stages of a run, in order. `docs/architecture.md` explains them.

A window is always scored by a snapshot of the period before it, so neither the verdict nor the
ranker's examples can have seen it. Every stage follows from the seed and the checkpoints, so a
resumed run repeats an unbroken one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.evaluation.comparison import compare
from recsys.evaluation.ground_truth import Holdout
from recsys.evaluation.results import Evaluation, PlacementResult, ReadFacts, RunMetrics
from recsys.evaluation.scoring import ScoredHoldout, score
from recsys.models.ranking.examples import RankingExamples
from recsys.pipelines.training import placements
from recsys.pipelines.training.distribute import strategy_of
from recsys.pipelines.training.export import export
from recsys.pipelines.training.fit import Context, FitHistory
from recsys.pipelines.training.memory import release_memory
from recsys.pipelines.training.preflight import build_checked
from recsys.pipelines.training.ranking import RankerTrainer, SelectedRanker, trim_candidates
from recsys.pipelines.training.retrieval import train_retrieval, update_retrieval
from recsys.pipelines.training.snapshot import Snapshot
from recsys.pipelines.training.summaries import log_summaries, sample_lists


@dataclass(frozen=True)
class _Timer:
    """Adds up the seconds of each stage, and frees memory after it."""

    seconds: dict[str, float]
    events: int

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        release_memory(self.events)
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - began, 2)


@dataclass(frozen=True)
class _Window:
    """A held-out window, as the model of the period before it served its users."""

    snapshot: Snapshot
    holdout: Holdout
    scored: ScoredHoldout


def follow_chief(data: SplitDataset, context: Context) -> None:
    """The part of a worker that is not the chief: it only helps to train retrieval."""
    model, _, _ = build_checked(data, context.job, strategy_of(context.job), serves=False)
    fits = [train_retrieval(model, None, context)[0]]
    for period in range(TRAIN + 1, data.last + 1):
        fits.append(update_retrieval(model, period, fits, context))


def run_stages(data: SplitDataset, context: Context, read: ReadFacts) -> RunMetrics:
    """Train, evaluate and export."""
    job, progress, timed = context.job, context.progress, _Timer({}, len(data.log.item))
    with timed("check"), progress.stage("Building and checking the models"):
        # Only a user's own layer can make the export fail, and it should fail now.
        exports = job.history_encoder is not None
        model, builder, _ = build_checked(data, job, strategy_of(job), exports=exports)
    with timed("retrieval"):
        untrained = builder.build(model.towers(TRAIN))
        context.board.log_graph(
            model.keras, model.first_batch, untrained.module.stages["rank"].ranker
        )
        first, baselines = train_retrieval(model, untrained, context)
        del untrained
    fits = [first]

    def snapshot() -> Snapshot:
        """Each fit so far has brought retrieval through one period."""
        return builder.build(model.towers(TRAIN + len(fits) - 1)).indexed()

    def roll_forward(period: int) -> FitHistory:
        with timed("update" if period == data.last else "roll_forward"):
            return update_retrieval(model, period, fits, context)

    examples: list[RankingExamples] = []
    for_placements: list[placements.PlacementWindow] = []
    by_row: dict[str, PlacementResult] = {}
    for period in data.split.validation:
        with timed("candidates"):
            window = _score_window(snapshot(), f"Gathering candidates in window {period}", context)
        examples.append(window.scored.examples)
        with timed("placements"):
            for_placements.append(placements.gather(window.snapshot))
        if period == data.split.validation[-1]:
            with timed("ranker"):
                trainer = RankerTrainer(window.snapshot.module.stages["rank"].plan, context)
                selected = trim_candidates(
                    window.snapshot,
                    trainer.select(examples, window.holdout, data.config.ranker.epochs),
                )
            with timed("placements"):
                rows = placements.select(
                    selected.added_to(window.snapshot), selected, for_placements, context
                )
                for_placements.clear()
        if period == data.last:
            with timed("evaluate"):
                evaluation = _evaluate_without_test(window.snapshot, selected)
        del window
        fits.append(roll_forward(period))

    if data.last not in data.split.validation:
        if len(examples) > 1:
            with timed("ranker_update"):
                examples = [RankingExamples.joined(examples)]
                selected = trainer.retrain("ranker_roll_forward", selected, examples[0])
        with timed("evaluate"):
            tested = rows.added_to(selected.added_to(snapshot()))
            window = _score_window(tested, "Scoring the test window", context)
            evaluation = _evaluate(window, selected)
        with timed("placements"), progress.stage("Scoring the other rows of a site"):
            by_row = placements.evaluate(tested, rows, window.holdout)
        for row in by_row.values():
            _doubt(row, data)
        examples.append(window.scored.examples)
        del tested, window
        fits.append(roll_forward(data.last))

    with timed("ranker_update"):
        examples = [RankingExamples.joined(examples)]
        selected = trainer.retrain("ranker_update", selected, examples.pop())
    with timed("export"), progress.stage("Exporting") as task:
        task.describe("building the index")
        final = rows.added_to(selected.added_to(snapshot()))
        task.describe("writing and checking the bundle")
        service = export(final, {**read, **evaluation}, context.logs.parent / "bundle")
        metrics: RunMetrics = {
            **read,
            **evaluation,
            "placements": by_row,
            "curves": {
                "retrieval": _retrieval_curve(fits),
                "baselines": baselines,
                "ranker": _curve("train", selected.history),
            },
            "examples_per_second": first.examples_per_second,
            "index": service.bundle.manifest.index.model_dump(),
            "samples": sample_lists(data, service),
        }
        log_summaries(context.board, data, service, metrics)
    return {**metrics, "seconds": read["seconds"] | timed.seconds}


def _score_window(snapshot: Snapshot, title: str, context: Context) -> _Window:
    holdout = Holdout.of(snapshot.data, snapshot.period + 1)
    with context.progress.stage(title, len(holdout)) as task:
        scored = score(snapshot.pipeline(), holdout, task.advance, keep_examples=True)
    return _Window(snapshot, holdout, scored)


def _evaluate(window: _Window, selected: SelectedRanker) -> Evaluation:
    remedy = "Bring a log in which more users have three events or more."
    if window.snapshot.data.split.cuts:
        remedy = "Raise split.days, set split.method=leave_last_out, or bring a longer log."
    result = compare(window.scored, window.holdout, window.snapshot.catalogue, remedy)
    _doubt(result, window.snapshot.data)
    return {"window": "test", **result, "served": selected.served}


def _doubt(result: Any, data: SplitDataset) -> None:
    """A lead that may come from a leaking column is no lead."""
    if data.leak_notice and result["verdict"] == "better":
        result["verdict"] = "unclear"
        result["verdict_text"] = (
            f"The lead over the baselines cannot be trusted. {data.leak_notice}"
        )
    elif data.leak_notice:
        result["verdict_text"] += f" {data.leak_notice}"


def _evaluate_without_test(snapshot: Snapshot, selected: SelectedRanker) -> Evaluation:
    snapshot, users = selected.added_to(snapshot), selected.validation
    result = _evaluate(_Window(snapshot, users, score(snapshot.pipeline(), users)), selected)
    result["window"] = "validation"
    if result["verdict"] == "better":
        result["verdict"] = "unclear"
        result["verdict_text"] = (
            "The final list leads the baselines, but on the validation users who also chose "
            "the model. For a verdict, leave split.method unset."
        )
    return result


def _retrieval_curve(fits: list[FitHistory]) -> list[dict[str, Any]]:
    phases = ["train", *["roll_forward"] * (len(fits) - 2), "update"]
    return [point for pair in zip(phases, fits, strict=True) for point in _curve(*pair)]


def _curve(phase: str, history: FitHistory) -> list[dict[str, Any]]:
    return [{"phase": phase, **point} for point in history.curve]
