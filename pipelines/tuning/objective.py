"""A trial is a run's `fit`: it ends at validation, and never sees the test window."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from recsys.config import Config
from recsys.config.root import flat_settings
from recsys.data.periods import SplitDataset
from recsys.devices import without_grappler
from recsys.evaluation.results import GroupScores
from recsys.garbage import release_memory
from recsys.pipelines.progress import Progress, Task
from recsys.pipelines.training import stages
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.preflight import explained_memory
from recsys.pipelines.training.reuse import Reuse
from recsys.pipelines.training.summaries import VALIDATION, log_hparams
from recsys.pipelines.tuning.history import Trial
from recsys.pipelines.tuning.search import Report
from recsys.pipelines.tuning.space import Settings, with_settings
from recsys.recipe import is_own
from recsys.serving.bundle.manifest import digest
from recsys.storage import files_in, remove

TRIALS = "trials"
"""The folder for trials, among the run's checkpoints and among its logs."""
TRAINING_ONLY = ("epochs", "batch_size", "negatives", "learning_rate", "temperature", "dropout")
"""Settings that leave no mark on the serving graph of the default models."""


@dataclass
class FitObjective:
    data: SplitDataset
    context: Context
    """The run's own. Its callbacks and its charts are for the winner alone."""
    checkpoints: Checkpoints
    _kept: dict[Any, Any] = field(default_factory=dict)

    def data_with(self, settings: Settings) -> SplitDataset:
        return self.data.with_config(with_settings(self.data.config, settings))

    def validate(self, settings: Settings, report: Report, task: Task) -> GroupScores:
        def on_validation(fit: str, scores: list[float], is_done: bool) -> None:
            if fit == "retrieval":
                report(scores, is_done)

        release_memory()  # Of the trial before.
        data = self.data_with(settings)
        context = replace(
            self.context,
            callbacks={},
            profile=False,
            progress=_Within(task),
            checkpoints=self._trial_checkpoints(data.config),
            board=None,
            seconds={},
            is_trial=True,
            reuse=Reuse(self._kept, self._graph_settings(data.config)),
            on_validation=on_validation,
        )
        with explained_memory(), without_grappler():
            return stages.fit(data, context).group_scores["validation"]

    def log(self, number: int, trial: Trial) -> None:
        if self.context.board is None:
            return
        writer = self.context.board.writer(f"{TRIALS}/{number}")
        settings = flat_settings(self.data_with(trial.settings).config)
        log_hparams(writer, settings | {"trial": trial.state}, {VALIDATION: trial.validation})
        for epoch, score in enumerate(trial.curve, 1):
            writer.scalars({f"{TRIALS}/retrieval_score": score}, epoch)

    def close(self) -> None:
        """Make room for the winner's training."""
        self._kept.clear()
        release_memory()
        remove(self.checkpoints.folder / TRIALS)

    def _trial_checkpoints(self, config: Config) -> Checkpoints:
        """Keeps only those of retrieval with these settings.

        They spare its training in a resumed trial, and in one that changes only the ranker.
        """
        folder = self.checkpoints.folder / TRIALS
        ours = digest({"retrieval": config.retrieval.model_dump_json()})[:12]
        for name in files_in(folder):
            if not name.startswith(f"{ours}/retrieval"):
                remove(folder / name)
        folder.mkdir(parents=True, exist_ok=True)
        return replace(self.checkpoints, folder=folder / ours, reads=True)

    def _graph_settings(self, config: Config) -> str:
        """A model of the user's own may make anything of any setting."""
        recipe, settings = self.context.recipe, flat_settings(config)
        if is_own(recipe.retrieval) or is_own(recipe.ranker):
            return repr(settings)
        return repr({k: v for k, v in settings.items() if k.partition(".")[2] not in TRAINING_ONLY})


class _Within(Progress, Task):
    """Shows the stages of a trial on the one line of that trial."""

    def __init__(self, task: Task) -> None:
        self._task, self._title = task, ""

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Task]:
        self._title = title
        self._task.describe(title)
        yield self

    def advance(self, steps: int = 1) -> None:
        self._task.advance(0)

    def describe(self, text: str) -> None:
        self._task.describe(f"{self._title}: {text}")
