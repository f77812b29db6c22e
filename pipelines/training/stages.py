"""The stages of a run, in order.

    train retrieval
    for each validation window: gather its candidates, then roll retrieval forward over it
    train the ranker and choose what to serve
    score the test window
    update retrieval and the ranker on everything, and export

A window is scored before retrieval or the counts see it, and the ranker learns only from such
windows. Every stage follows from the seed and the checkpoints, so a resumed run repeats it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.evaluation.comparison import compare
from recsys.evaluation.ground_truth import Holdout
from recsys.evaluation.metrics import NDCG, accuracy
from recsys.evaluation.scoring import RankingExamples, Scored, baselines_of, score
from recsys.pipelines.training import retrieval
from recsys.pipelines.training.distribute import strategy_of
from recsys.pipelines.training.export import export
from recsys.pipelines.training.fit import Context, Record
from recsys.pipelines.training.preflight import build_checked
from recsys.pipelines.training.ranking import RankerTrainer, divide
from recsys.pipelines.training.summaries import log_showcase, sample_lists
from recsys.pipelines.training.trainer import FULL_SOURCES, LEAN_SOURCES
from recsys.serving.engine.pipeline import RecommendationPipeline

TRIMMING_USERS, TRIMMING_LOSS = 5000, 0.005


class Stages:
    """Workers other than the chief take part only in training retrieval."""

    def __init__(self, data: SplitDataset, context: Context, metrics: dict[str, Any]) -> None:
        self.data, self.context, self.metrics = data, context, metrics
        job = context.job
        with self._timed("check"), context.progress.stage("Building and checking the models"):
            # Only a user's own layer can make the export fail, and it should fail now.
            exports = job.history_encoder is not None
            self.shop, _ = build_checked(
                data, job, strategy_of(job), serves=context.is_chief, exports=exports
            )
        self._records: list[Record] = []
        self._contests: list[RankingExamples] = []

    def run(self) -> None:
        split = self.data.split
        self._train_retrieval(Holdout.of(self.data, TRAIN + 1))
        for period in range(TRAIN + 1, split.last + 1):
            if self.context.is_chief and period in split.validation:
                self._validate(period)
            elif self.context.is_chief:
                self._evaluate(period)
            self._update_retrieval(period)
        if self.context.is_chief:
            self.shop.index = None
            self._retrain_ranker("ranker_update")
            self._contests = []
            self._export()

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began, seconds = time.perf_counter(), self.metrics["seconds"]
        yield
        self.shop.tidy()
        seconds[stage] = round(seconds.get(stage, 0) + time.perf_counter() - began, 2)

    def _train_retrieval(self, validation: Holdout) -> None:
        with self._timed("retrieval"):
            judges = retrieval.judges_of(self.shop, validation)
            lines = retrieval.baseline_lines(self.shop, judges) if self.context.is_chief else {}
            record = retrieval.train_retrieval(self.shop, judges, lines, self.context)
        self._records.append(record)
        self.metrics["curves"] = {"retrieval": _curve("train", record), "baselines": lines}
        # The first epoch also traces the step.
        steady = record.curve[1:] or record.curve
        rate = sum(point["examples"] for point in steady) / sum(p["seconds"] for p in steady)
        self.metrics["examples_per_second"] = round(rate, 1)

    def _update_retrieval(self, period: int) -> None:
        phase = "update" if period == self.data.last else "roll_forward"
        with self._timed(phase):
            record = retrieval.update_retrieval(self.shop, period, self._records, self.context)
        self._records.append(record)
        self.metrics["curves"]["retrieval"] += _curve(phase, record)

    def _score(self, title: str, period: int) -> tuple[RecommendationPipeline, Holdout, Scored]:
        """Serve a window's users from what came before it."""
        holdout = Holdout.of(self.data, period)
        with self.context.progress.stage(title, len(holdout)) as task:
            pipeline = self.shop.serving(period - 1)
            scored = score(pipeline, holdout, task.advance, keep_contests=True)
        self._contests.append(scored.contests)
        return pipeline, holdout, scored

    def _validate(self, period: int) -> None:
        with self._timed("candidates"):
            pipeline, holdout, _ = self._score(f"Gathering candidates in window {period}", period)
        if period != self.data.split.validation[-1]:
            return
        with self._timed("ranker"):
            self._trainer = RankerTrainer(self.shop.graph.ranker, self.context)
            lessons, jurors, jury = divide(self._contests, holdout)
            baselines = baselines_of(pipeline.catalogue.model.behaviour)
            choice = self._trainer.select(lessons, jury, baselines)
            self.shop.graph.mix.assign(choice.mix)
            if self.shop.index_info and self.shop.index_info.partitioned:
                pipeline = self._trim_candidates(pipeline, jurors, period - 1)
        self.metrics["served"] = choice.served
        self.metrics["curves"]["ranker"] = _curve("train", self._trainer.selected)
        if period == self.data.last:
            with self._timed("evaluate"):
                self._judge_without_test(pipeline, jurors)

    def _trim_candidates(
        self, full: RecommendationPipeline, jurors: Holdout, period: int
    ) -> RecommendationPipeline:
        """Serve a large catalogue from fewer candidates, if that costs next to no quality."""
        jurors = jurors.take(np.arange(min(len(jurors), TRIMMING_USERS)))

        def quality(pipeline: RecommendationPipeline) -> float:
            return accuracy(score(pipeline, jurors).lists["final"], jurors.answers)[NDCG].sum()

        enough = (1 - TRIMMING_LOSS) * quality(full)
        for sources in LEAN_SOURCES:
            self.shop.sources = sources
            lean = self.shop.indexed(period)
            if 0 < enough <= quality(lean):
                return lean
        self.shop.sources = FULL_SOURCES
        return full

    def _judge_without_test(self, pipeline: RecommendationPipeline, jurors: Holdout) -> None:
        result = compare(score(pipeline, jurors), jurors, pipeline.catalogue, self._remedy())
        if result["verdict"] == "better":
            result["verdict"] = "unclear"
            result["verdict_text"] = (
                "The final list leads the baselines, but on the validation users who also chose "
                "the model. For a verdict, leave split.method unset."
            )
        self.metrics |= {"window": "validation", **result}

    def _evaluate(self, period: int) -> None:
        if len(self._contests) > 1:
            self._retrain_ranker("ranker_roll_forward")
        with self._timed("evaluate"):
            pipeline, test, scored = self._score("Scoring the test window", period)
            result = compare(scored, test, pipeline.catalogue, self._remedy())
        self.metrics |= {"window": "test", **result}

    def _remedy(self) -> str:
        if self.data.split.cuts:
            return "Raise split.days, set split.method=leave_last_out, or bring a longer log."
        return "Bring a log in which more users have three events or more."

    def _retrain_ranker(self, name: str) -> None:
        with self._timed("ranker_update"):
            self._contests = [RankingExamples.joined(self._contests)]
            self._trainer.retrain(name, self._contests[0])

    def _export(self) -> None:
        with self._timed("export"), self.context.progress.stage("Exporting") as task:
            task.describe("building the index")
            pipeline = self.shop.serving(self.data.last)
            task.describe("writing and checking the bundle")
            service = export(self.shop, pipeline, self.metrics, self.context.logs.parent / "bundle")
            self.metrics["index"] = service.bundle.manifest.index.model_dump()
            self.metrics["samples"] = sample_lists(self.data, service)
            log_showcase(self.context.logs, self.data, service, self.metrics)


def _curve(phase: str, record: Record) -> list[dict[str, Any]]:
    return [{"phase": phase, **point} for point in record.curve]
