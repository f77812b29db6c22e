"""The stages of a run, in order. `docs/architecture.md` explains them.

A window is always scored by a snapshot of the period before it, so neither the verdict nor the
ranker's examples can have seen it. Every stage follows from the seed and the checkpoints, so a
resumed run repeats an unbroken one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.evaluation.results import Evaluation, PlacementResult, ReadFacts, RunMetrics
from recsys.garbage import release_memory
from recsys.models.ranking.examples import RankingExamples
from recsys.pipelines.training import placements, windows
from recsys.pipelines.training.distribute import strategy_of
from recsys.pipelines.training.export import export
from recsys.pipelines.training.fit import Context, FitHistory
from recsys.pipelines.training.preflight import build_checked
from recsys.pipelines.training.ranking import RankerTrainer, SelectedRanker, trim_candidates
from recsys.pipelines.training.retrieval import train_retrieval, update_retrieval
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.pipelines.training.snapshot import Snapshot
from recsys.pipelines.training.state import ModelState
from recsys.pipelines.training.summaries import log_summaries, sample_lists
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.index import is_partitioned


@dataclass(frozen=True)
class Timer:
    """Adds up the seconds of each stage, and frees memory after it."""

    seconds: dict[str, float]
    events: int

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        release_memory(self.events)
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - began, 2)


class _Retrieval:
    """The two towers, trained on the training period and then rolled forward period by period."""

    def __init__(self, data: SplitDataset, context: Context, timed: Timer) -> None:
        self.data, self._context, self._timed, job = data, context, timed, context.job
        with timed("check"), context.progress.stage("Building and checking the models"):
            # Only a user's own layer can make the export fail, and it should fail now.
            exports = job.history_encoder is not None
            model, self._builder, _ = build_checked(data, job, strategy_of(job), exports=exports)
        with timed("retrieval"):
            untrained = self._builder.build(model.towers(TRAIN))
            ranker = untrained.module.stages["rank"].ranker
            context.board.log_graph(model.keras, model.first_batch, ranker)
            first, self.baselines = train_retrieval(model, untrained, context)
            del untrained
        self.model, self.fits = model, [first]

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
        with self._timed("update" if period == self.data.last else "roll_forward"):
            self.fits.append(_next_fit(self.model, self.fits, self._context))


@dataclass(frozen=True)
class _Rankers:
    """What validation chose for the main list and for the other rows."""

    trainer: RankerTrainer
    main: SelectedRanker
    rows: placements.Placements

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        return self.rows.added_to(self.main.added_to(snapshot))

    def after_test(self, main: Evaluation, by_row: dict[str, PlacementResult]) -> "_Rankers":
        """What lost to a baseline gives way to it."""
        lost = main["comparison"] if main["verdict"] == "worse" else None
        chosen = self.main.overruled(lost["baseline"]) if lost else self.main
        return replace(self, main=chosen, rows=self.rows.after_test(by_row, bool(lost)))

    def retrained(self, name: str, examples: list[list[RankingExamples]]) -> "_Rankers":
        return replace(self, main=self.trainer.retrain(name, self.main, examples))


def run_stages(
    data: SplitDataset, context: Context, read: ReadFacts
) -> tuple[RunMetrics, ModelState]:
    """Train, validate, test, update and export."""
    timed = Timer({}, int(data.sizes.sum()))
    retrieval = _Retrieval(data, context, timed)
    rankers, examples, evaluation = _validate(retrieval, context, timed)
    retrieval.roll_forward()
    by_row: dict[str, PlacementResult] = {}
    if evaluation is None:
        if len(data.split.validation) > 1:
            with timed("ranker_update"):
                rankers = rankers.retrained("ranker_roll_forward", examples)
        evaluation, by_row = _test(retrieval, rankers, examples, context, timed)
        rankers = rankers.after_test(evaluation, by_row)
        evaluation["served"] = rankers.main.served
        for name, row in by_row.items():
            row["served"] = rankers.rows.served[name]
        retrieval.roll_forward()
    with timed("ranker_update"):
        rankers = rankers.retrained("ranker_update", examples)
        del examples
    with timed("export"), context.progress.stage("Building the index"):
        final = rankers.added_to(retrieval.snapshot())
    described = {
        **read,
        **evaluation,
        "placements": by_row,
        "curves": {
            "retrieval": _retrieval_curve(retrieval.fits),
            "baselines": retrieval.baselines,
            "ranker": curve("train", rankers.main.history),
        },
        "examples_per_second": retrieval.fits[0].examples_per_second,
    }
    metrics = export_run(final, described, context, timed, Forgotten())
    return metrics, retrieval.model.state(_epochs(retrieval.fits), final.ranker_weights)


def export_run(
    final: Snapshot, described: dict[str, Any], context: Context, timed: Timer, forgotten: Forgotten
) -> RunMetrics:
    """Write the bundle. `described` is the metrics but for what only the bundle tells."""
    with timed("export"), context.progress.stage("Exporting"):
        service = export(final, described, context.logs.parent / "bundle", forgotten)
        index = service.bundle.manifest.index.model_dump()
        samples = sample_lists(final.data, service)
        metrics = cast(RunMetrics, described | {"index": index, "samples": samples})
        log_summaries(context.board, final.data, service, metrics)
    return {**metrics, "seconds": metrics["seconds"] | timed.seconds}


def follow_chief(data: SplitDataset, context: Context) -> None:
    """The part of a worker that is not the chief: it only helps to train retrieval."""
    model, _, _ = build_checked(data, context.job, strategy_of(context.job), serves=False)
    fits = [train_retrieval(model, None, context)[0]]
    for _ in range(TRAIN, data.last):
        fits.append(_next_fit(model, fits, context))


def _validate(
    retrieval: _Retrieval, context: Context, timed: Timer
) -> tuple[_Rankers, list[list[RankingExamples]], Evaluation | None]:
    """Gather each validation window's examples, and choose the rankers on the last.

    There is an evaluation only if the log has no test window.
    """
    data, of_rows = retrieval.data, []
    examples: list[list[RankingExamples]] = []
    for period in data.split.validation:
        with timed("candidates"):
            title = f"Gathering candidates in window {period}"
            window = windows.score_window(retrieval.snapshot(), title, context)
        with timed("placements"):
            of_rows.append(placements.gather(window.snapshot))
        if period != data.split.validation[-1]:
            examples.append(window.examples)
            del window
            retrieval.roll_forward()
    snapshot, evaluation = window.snapshot, None
    with timed("ranker"):
        trainer = RankerTrainer(snapshot.module.stages["rank"], context)
        earlier = [part for parts in examples for part in parts]
        main = trainer.select(earlier, window.examples, window.holdout, data.config.ranker.epochs)
        main = trim_candidates(snapshot, main)
    with timed("placements"):
        rows = placements.select(main.added_to(snapshot), main, of_rows, context)
    if data.last in data.split.validation:
        with timed("evaluate"):
            evaluation = windows.evaluate_without_test(snapshot, main)
    return _Rankers(trainer, main, rows), [*examples, window.examples], evaluation


def _test(
    retrieval: _Retrieval,
    rankers: _Rankers,
    examples: list[list[RankingExamples]],
    context: Context,
    timed: Timer,
) -> tuple[Evaluation, dict[str, PlacementResult]]:
    """The verdicts. The test window's examples then join the others."""
    with timed("evaluate"):
        snapshot = rankers.added_to(retrieval.snapshot())
        window = windows.score_window(snapshot, "Scoring the test window", context)
        evaluation = windows.evaluate(window, rankers.main)
    with timed("placements"), context.progress.stage("Scoring the other rows of a site"):
        by_row = placements.evaluate(snapshot, rankers.rows, window.holdout)
    for row in by_row.values():
        windows.discount_leaks(row, retrieval.data)
    examples.append(window.examples)
    return evaluation, by_row


def _next_fit(model: RetrievalModel, fits: list[FitHistory], context: Context) -> FitHistory:
    """If the list stopped gaining after a pass or two over the past, a window needs no more."""
    return update_retrieval(model, TRAIN + len(fits), _epochs(fits), context, len(fits[0].curve))


def _epochs(fits: list[FitHistory]) -> int:
    return sum(len(history.curve) for history in fits)


def _retrieval_curve(fits: list[FitHistory]) -> list[dict[str, Any]]:
    phases = ["train", *["roll_forward"] * (len(fits) - 2), "update"]
    return [point for pair in zip(phases, fits, strict=True) for point in curve(*pair)]


def curve(phase: str, history: FitHistory) -> list[dict[str, Any]]:
    return [{"phase": phase, **point} for point in history.curve]
