"""Runs `fit` for either model, with early stopping, checkpoints, logging and progress."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from recsys.callbacks import NanWatch
from recsys.errors import InputError, RecsysError
from recsys.evaluation.metrics import NDCG, RECALL
from recsys.framework import tf, tf_keras, traceable
from recsys.garbage import collection_paused
from recsys.models.base import MeanLossModel, weights_of
from recsys.pipelines.progress import Task
from recsys.pipelines.training.board import FitLogger
from recsys.pipelines.training.context import Context

STEPS_PER_EXECUTION = 32
"""A step takes milliseconds, so going back to Python after each would take as long again."""

T = TypeVar("T")


@dataclass(frozen=True)
class EarlyStopping:
    """Stop once the score has gone `patience` epochs without gaining a `margin` of itself."""

    validate: Callable[[], tuple[float, dict[str, float]]]
    """Gives the score, and the figures to log."""
    patience: int
    margin: float
    baselines: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Fit:
    """One call of `fit`."""

    name: str
    title: str
    log_name: str
    dataset: Callable[[int], Any]
    """Makes the batches from a given epoch on."""
    steps: int
    examples: int
    epochs: range
    stopping: EarlyStopping | None = None
    profile: bool = False
    callbacks: Sequence[Any] = ()
    """The user's. Only a model's main fit has them, so that they see one run of epochs."""
    validation: Any = None
    """Batches that give those callbacks a `val_loss`."""


@dataclass
class FitHistory:
    """How a fit went."""

    curve: list[dict[str, float]] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    done: bool = False

    @property
    def best(self) -> int:
        """How many epochs the kept weights have had."""
        return int(np.argmax(self.scores)) + 1 if self.scores else len(self.curve)

    @property
    def examples_per_second(self) -> float:
        """Without the first epoch, which also traces the step."""
        steady = self.curve[1:] or self.curve
        return round(sum(p["examples"] for p in steady) / sum(p["seconds"] for p in steady), 1)

    def has_stalled(self, stopping: EarlyStopping) -> bool:
        earlier, latest = self.scores[: -stopping.patience], self.scores[-stopping.patience :]
        return bool(earlier) and max(latest) <= max(earlier) + stopping.margin * abs(max(earlier))


def compile_model(model: MeanLossModel, optimizer: Any, debug: bool) -> None:
    """Also makes the optimiser's variables, which a checkpoint or an earlier run may fill."""
    model.compile(
        optimizer, run_eagerly=debug, steps_per_execution=1 if debug else STEPS_PER_EXECUTION
    )
    is_legacy = isinstance(optimizer, tf_keras.optimizers.legacy.Optimizer)
    (optimizer._create_all_weights if is_legacy else optimizer.build)(model.trainable_variables)
    if not debug and not tf.distribute.has_strategy():
        # Keras would trace the step twice.
        step = traceable(model.train_step)
        model.train_step = collection_paused()(lambda batch: step(batch))  # type: ignore[method-assign]


def state_of(model: MeanLossModel) -> list[tf.Variable]:
    """Every variable that training changes, in a fixed order."""
    return [*weights_of(model), *model.optimizer.variables()]


def run_fit(model: MeanLossModel, fit: Fit, context: Context) -> FitHistory:
    """Go on from the last checkpoint, and leave the model with its best weights."""
    with context.progress.stage(fit.title, len(fit.epochs) * fit.steps) as task:
        checkpointer = _Checkpointer(model, fit, context, task)
        history = checkpointer.history
        if _from_chief(model, context, len(history.curve)) != len(history.curve):
            raise InputError("The workers see different checkpoints. Put --out on a shared disk.")
        if not history.done:
            watch, first = NanWatch(), fit.epochs.start + len(history.curve)
            loggers = _loggers(fit, context)
            with _numeric_checks(context.debug) as checks:
                model.fit(
                    fit.dataset(first),
                    initial_epoch=first,
                    epochs=fit.epochs.stop,
                    steps_per_epoch=fit.steps,
                    callbacks=[
                        watch,
                        checkpointer.watching(watch),
                        *checks,
                        *loggers,
                        *fit.callbacks,
                    ],
                    validation_data=fit.validation,
                    verbose=0,
                )
            if context.board:
                context.board.skipped += [skip for logger in loggers for skip in logger.skipped]
            if watch.tripped:
                raise RecsysError(f"{fit.title}: {watch.report} The last good checkpoint is kept.")
            checkpointer.finish()
        checkpointer.restore_best()
    if history.scores:
        context.on_validation(fit.log_name, history.scores, True)
    return history


class _Checkpointer(tf_keras.callbacks.Callback):
    """After each epoch: validates, adds the figures to the logs, and saves a checkpoint."""

    def __init__(self, model: MeanLossModel, fit: Fit, context: Context, task: Task) -> None:
        super().__init__()
        self._supports_tf_logs = True
        self._variables, self._fit = state_of(model), fit
        self._context, self._task = context, task
        self._best: list[np.ndarray] = []
        self.history = FitHistory()
        shapes = {f"last{n}": tuple(each.shape) for n, each in enumerate(self._variables)}
        if context.checkpoints and (saved := context.checkpoints.load(fit.name, shapes)):
            self.history, arrays = FitHistory(**saved[0]), saved[1]
            places = range(len(self._variables))
            self._best = [arrays.get(f"best{n}", arrays[f"last{n}"]) for n in places]
            self._assign([arrays[f"last{n}"] for n in places])
            task.advance(len(self.history.curve) * fit.steps)

    def watching(self, watch: NanWatch) -> "_Checkpointer":
        self._watch = watch
        return self

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began, self._steps = time.perf_counter(), 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._task.advance(batch + 1 - self._steps)
        self._steps, self._seconds = batch + 1, time.perf_counter() - self._began

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        if self._watch.tripped:
            return
        history, stopping = self.history, self._fit.stopping
        logs["examples_per_second"] = self._fit.examples / self._seconds
        figures = self._validate(stopping) if stopping else {}
        logs.update({f"val_{name}": value for name, value in figures.items()})
        shown = {name: figures[name] for name in (NDCG, RECALL) if name in figures}
        point = {"epoch": epoch + 1, "loss": float(logs["loss"]), **shown}
        history.curve.append(point | {"examples": self._fit.examples, "seconds": self._seconds})
        if self._context.board:
            baselines = stopping.baselines if stopping else {}
            self._context.board.log_epoch(self._fit.log_name, point, baselines)
        quality = f"NDCG@10 {shown[NDCG]:.4f}" if shown else f"loss {point['loss']:.3f}"
        self._task.describe(f"epoch {len(history.curve)}, {quality}")
        stalled = stopping is not None and history.has_stalled(stopping)
        history.done = stalled or len(history.curve) == len(self._fit.epochs)
        self.model.stop_training |= stalled
        self._save()
        if stopping and not history.done:
            self._context.on_validation(self._fit.log_name, history.scores, False)

    def _validate(self, stopping: EarlyStopping) -> dict[str, float]:
        score, figures = _outside_strategy(stopping.validate)
        self.history.scores.append(_from_chief(self.model, self._context, score))
        return figures

    def _save(self) -> None:
        last = [variable.numpy() for variable in self._variables]
        if self.history.best == len(self.history.curve):
            self._best = last
        last = self._best if self.history.done else last
        arrays = {f"last{n}": values for n, values in enumerate(last)}
        if self._best is not last:
            arrays |= {f"best{n}": values for n, values in enumerate(self._best)}
        if self._context.checkpoints:
            self._context.checkpoints.save(self._fit.name, asdict(self.history), arrays)

    def finish(self) -> None:
        """One of the user's callbacks may have stopped the fit early."""
        if not self.history.done:
            self.history.done = True
            self._save()

    def restore_best(self) -> None:
        self._assign(self._best)
        self._best = []

    def _assign(self, arrays: list[np.ndarray]) -> None:
        for variable, values in zip(self._variables, arrays, strict=True):
            variable.assign(values)


def _loggers(fit: Fit, context: Context) -> list[FitLogger]:
    if context.board is None:
        return []
    # The first execution traces the step, so the timeline is of the second where there is one.
    first = min(STEPS_PER_EXECUTION + 1, fit.steps)
    profiled = (first, first + 7) if fit.profile else 0
    return [FitLogger(context.board.logs / fit.log_name, profiled)]


def _outside_strategy(work: Callable[[], T]) -> T:
    """Callbacks run in the strategy's scope, which mirrors new variables. A new thread has none."""
    if not tf.distribute.has_strategy():
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _from_chief(model: MeanLossModel, context: Context, value: float) -> float:
    """The chief's value on every worker, so that all take the same decisions."""
    strategy = model.distribute_strategy
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return value
    pair = tf.constant([value, 1] if context.is_chief else [0, 0], tf.float64)
    total, count = _summing(strategy)(pair).numpy()
    return float(total / count)


@lru_cache(maxsize=1)
def _summing(strategy: Any) -> Any:
    def summed(values: tf.Tensor) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(tf.identity, (values,)), axis=None)

    return tf.function(summed, autograph=False)


@contextmanager
def _numeric_checks(wanted: bool) -> Iterator[list[Any]]:
    """Only around training steps: validation pads with infinity on purpose."""
    if not wanted:
        yield []
        return
    try:
        yield [
            tf_keras.callbacks.LambdaCallback(
                on_batch_begin=lambda batch, logs: tf.debugging.enable_check_numerics(),
                on_batch_end=lambda batch, logs: tf.debugging.disable_check_numerics(),
            )
        ]
    except tf.errors.InvalidArgumentError as error:
        if found := re.search(r"Detected (Infinity or NaN in output .*?) \(# of", str(error)):
            raise RecsysError(f"Training met {found[1]}.\n{error.message}") from error
        raise
    finally:
        tf.debugging.disable_check_numerics()
