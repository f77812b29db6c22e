"""What every step of a run shares."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from recsys.callbacks import SafeTensorBoard
from recsys.errors import InputError
from recsys.framework import tf_keras
from recsys.garbage import release_memory
from recsys.pipelines.progress import Progress
from recsys.pipelines.training.board import Board
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.training.reuse import Reuse
from recsys.recipe import Recipe

MODELS = ("retrieval", "ranker")


@dataclass(frozen=True)
class Context:
    """By default it has no folder, and so keeps no checkpoints and no logs."""

    recipe: Recipe = field(default_factory=Recipe)
    callbacks: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """By the names in `MODELS`."""
    strategy: Any = None
    """Unset, it follows from the settings."""
    debug: bool = False
    profile: bool = False
    progress: Progress = field(default_factory=Progress)
    checkpoints: Checkpoints | None = None
    board: Board | None = None
    is_chief: bool = True
    events: int = 0
    """The size of the log, which decides whether memory is worth freeing between stages."""
    seconds: dict[str, float] = field(default_factory=dict)
    is_trial: bool = False
    """A trial of a search is judged by its main list, so it fits no other placement."""
    reuse: Reuse = field(default_factory=Reuse)
    on_validation: Callable[[str, list[float], bool], None] = lambda fit, scores, done: None
    """Gets a fit's `log_name`, the score of each epoch so far, and whether that was the last."""

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Adds to the seconds of a stage, and frees memory after it."""
        began = time.perf_counter()
        yield
        release_memory(self.events)
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - began, 2)


def callbacks_by_model(given: Any) -> dict[str, list[Any]]:
    """A list goes to both models, but for Keras's own: those hold one model's file or state."""
    if not isinstance(given, Mapping):
        given = list(given)
        shared = [each for each in given if not _follows_one_model(each)]
        given = {"retrieval": given, "ranker": shared}
    if unknown := given.keys() - {*MODELS}:
        raise InputError(f"callbacks has the key {min(unknown)!r}. Use 'retrieval' and 'ranker'.")
    return {model: list(callbacks) for model, callbacks in given.items()}


def _follows_one_model(callback: object) -> bool:
    stock, callback = tf_keras.callbacks, getattr(callback, "_callback", callback)  # If guarded.
    writers = stock.CSVLogger, stock.ModelCheckpoint, stock.TensorBoard, stock.BackupAndRestore
    watchers = stock.EarlyStopping, stock.ReduceLROnPlateau, stock.LearningRateScheduler
    return isinstance(callback, (*writers, *watchers, stock.History, SafeTensorBoard))
