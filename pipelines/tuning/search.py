"""Runs one trial after another, until the budget or the space is used up."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, Protocol

import numpy as np

from recsys.errors import InputError, RecsysError
from recsys.evaluation.results import GroupScores
from recsys.pipelines.progress import Progress, Task
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.tuning import study
from recsys.pipelines.tuning.history import History, Trial
from recsys.pipelines.tuning.outcome import trial_line
from recsys.pipelines.tuning.space import Settings, Space

Report = Callable[[list[float], bool], None]
"""Takes retrieval's curve so far, and whether it is whole. It raises to stop a poor trial."""


class Objective(Protocol):
    def validate(self, settings: Settings, report: Report, task: Task) -> GroupScores:
        """Train with these settings, and score the final list on validation."""

    def log(self, number: int, trial: Trial) -> None:
        """Show a trial that has ended in TensorBoard."""


@dataclass(frozen=True)
class Budget:
    """No trial starts once either limit is reached."""

    trials: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        trials, minutes = self.trials, self.minutes
        if trials is not None and not (isinstance(trials, int | np.integer) and trials > 0):
            raise InputError(f"--trials cannot be {trials!r}. Give a whole number from 1.")
        if minutes is not None and not (isinstance(minutes, int | float) and minutes > 0):
            raise InputError(f"--minutes cannot be {minutes!r}. Give a number above 0.")

    def is_spent(self, trials: Sequence[Trial]) -> bool:
        minutes = sum(trial.seconds for trial in trials) / 60
        return len(trials) >= (self.trials or math.inf) or minutes >= (self.minutes or math.inf)


class _PrunedError(Exception):
    """Unwinds the training of a poor trial."""


@dataclass(frozen=True)
class Search:
    space: Space
    starts: list[Settings]
    """The first trials: the defaults, and then the user's own settings if they differ."""
    budget: Budget
    seed: int

    def run(
        self, objective: Objective, checkpoints: Checkpoints, progress: Progress
    ) -> Sequence[Trial]:
        """Go on from the trials in `checkpoints`. At least one of those returned is complete."""
        history = History.load(checkpoints)
        trials = history.trials
        for number in range(1, len(trials) + 1):
            progress.result(trial_line(trials[:number]))
        while not history.is_closed and (settings := self._next(trials)):
            with progress.stage(self._title(len(trials) + 1)) as task:
                trials += (self._tried(objective, settings, trials, task),)
            objective.log(len(trials), trials[-1])
            History(trials=trials).save(checkpoints)
            progress.result(trial_line(trials))
        History(trials=trials, is_closed=True).save(checkpoints)
        return trials

    @property
    def _size(self) -> int:
        """How many different trials there can be."""
        outside = [s for s in self.starts if any(s[key] not in self.space[key] for key in s)]
        return math.prod(map(len, self.space.values())) + len(outside)

    def _title(self, number: int) -> str:
        if self.budget.minutes:
            return f"Trial {number}"
        return f"Trial {number} of {max(number, min(self._size, self.budget.trials or self._size))}"

    def _next(self, trials: Sequence[Trial]) -> Settings | None:
        if self.budget.is_spent(trials) and any(trial.scores for trial in trials):
            return None
        has_room = not self.budget.minutes and self._size <= (self.budget.trials or self._size)
        suggested = () if has_room else study.sampled(self.space, trials, self.seed)
        tried = [trial.settings for trial in trials]
        return next(
            (s for s in chain(self.starts, suggested, self._grid()) if s not in tried), None
        )

    def _grid(self) -> Iterator[Settings]:
        for values in product(*self.space.values()):
            yield dict(zip(self.space, values, strict=True))

    def _tried(
        self, objective: Objective, settings: Settings, earlier: Sequence[Trial], task: Task
    ) -> Trial:
        curve: list[float] = []
        began = time.perf_counter()

        def report(so_far: list[float], is_done: bool) -> None:
            curve[:] = so_far
            if study.is_poor(curve, is_done, earlier):
                raise _PrunedError

        ending: dict[str, Any]
        try:
            ending = {"state": "complete", "scores": objective.validate(settings, report, task)}
        except _PrunedError:
            ending = {"state": "pruned"}
        except RecsysError as error:
            # If no start can be trained, the fault is hardly in the settings.
            if len(earlier) + 1 >= len(self.starts) and not any(each.scores for each in earlier):
                raise
            ending = {"state": "failed", "error": str(error).partition("\n")[0]}
        seconds = round(time.perf_counter() - began, 2)
        return Trial(settings=settings, curve=curve, seconds=seconds, **ending)
