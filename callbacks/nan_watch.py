"""Stopping a run that has met NaN or infinity."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from recsys.callbacks.base import Callback, Logs
from recsys.callbacks.introspection import progress, values
from recsys.callbacks.introspection.components import Component, find_components
from recsys.callbacks.introspection.kinds import backend_of, is_a, is_keras_3
from recsys.callbacks.notices import Notices, warn
from recsys.callbacks.writing import files
from recsys.callbacks.writing import logs as log_values
from recsys.errors import InputError

# By default, scans are spaced so that they read about this many values per batch. Fetching a
# weight costs as much as reading a few thousand values.
_VALUES_PER_BATCH, _VALUES_PER_FETCH = 100_000, 5_000


class NanWatch(Callback):
    """Stops training at the first NaN or infinity in a step's outputs or in the weights.

    Outputs, which are the loss and the other `logs`, are checked after every execution. Weights
    are scanned when an output is bad, at the end of each epoch, and every so many batches.

    Args:
        checkpoint: Where `model.save_weights` keeps the last weights that were found good: those
            at the start, then those at the end of each epoch. Keras 3 needs `*.weights.h5`.
        weights_every: Batches between scans. By default it grows with the model, from 1.
        ignore: Log keys and weight paths that may hold anything.

    Attributes:
        report: What went wrong and when, in words; None if the latest `fit` was sound.
        culprit: The path of the first bad weight or, if there is none, the bad output's key.
        step: The number of batches that were done when it was found.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str] | None = None,
        *,
        weights_every: int | None = None,
        ignore: Collection[str] = (),
    ) -> None:
        super().__init__()
        if weights_every is not None and (not isinstance(weights_every, int) or weights_every < 1):
            raise InputError(f"weights_every: {weights_every!r} is not a count. Give 1 or more.")
        self._checkpoint = None if checkpoint is None else files.absolute(checkpoint)
        if self._checkpoint and files.is_remote(self._checkpoint):
            raise InputError(f"checkpoint: {checkpoint} is not local. Give a path on a disk.")
        self._weights_every = weights_every
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        self._notices = Notices()
        self._batches = progress.BatchCounter()
        self._reset()

    def _reset(self) -> None:
        self.report: str | None = None
        self.culprit: str | None = None
        self.step: int | None = None
        self._epoch: int | None = None
        self._good_at: int | None = None
        self._saved_at: int | None = None
        self._weights: list[Component] | None = None
        self._began_bad: dict[str, bool] = {}
        self._scan_interval = 1
        self._vote: Any = None

    @property
    def tripped(self) -> bool:
        """Whether the watch stopped the latest `fit`."""
        return self.report is not None

    def on_train_begin(self, logs: Logs = None) -> None:
        path = self._checkpoint
        if path and is_keras_3(self.model) and not path.endswith(".weights.h5"):
            raise InputError(f"checkpoint: Keras 3 cannot save to {path}. End it in .weights.h5.")
        self._reset()
        self._batches.begin_fit(self.params)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        is_first, self._epoch = self._epoch is None, epoch
        self._batches.begin_epoch(epoch, self.model)
        if is_first:
            self._check(None, scan=True, save=True)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._batches.end_batch(batch)
        is_first = self._batches.done_in_fit == self._batches.done - self._batches.before
        if is_first:
            self._weights = None  # A subclassed model makes its weights in its first step.
        is_due = is_first or self._batches.passed_multiple_of(self._scan_interval)
        self._check(logs, scan=is_due, save=is_first and self._saved_at is None)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._weights = None
        self._check(logs, scan=True, save=True)

    def _check(self, logs: Logs, *, scan: bool, save: bool) -> None:
        if not self.tripped:
            output = self._bad_output(logs)
            weight = self._bad_weight() if scan or output else None
            if self._any_worker(bool(output or weight)):
                self._trip(output, weight or self._bad_weight())
            elif scan:
                self._good_at = self._batches.done
                if save and self._checkpoint and self._weights:
                    self._save(self._checkpoint)
        if self.tripped:
            self.model.stop_training = True

    def _bad_output(self, logs: Logs) -> tuple[str, str] | None:
        for key, value in log_values.flatten(logs if isinstance(logs, dict) else None):
            with contextlib.suppress(Exception):  # What is not a number cannot be NaN.
                array = log_values.to_array(value)
                if key not in self._ignored and not np.isfinite(array).all():
                    return key, f"output {key!r} is {array[~np.isfinite(array)].flat[0]}"
        return None

    def _bad_weight(self) -> tuple[str, str] | None:
        if backend_of(self.model) == "jax":
            # The model lacks its weights during an epoch. Keras has renamed the method.
            (getattr(self.model, "state_sync", None) or self.model.jax_state_sync)()
        with self._notices.catching("NanWatch's scan of the weights"):
            for weight in self._watched_weights():
                if bad := self._count_bad(weight):
                    return (weight.path, f"weight {weight.place} has {bad} NaN or infinite values")
        return None

    def _count_bad(self, weight: Component) -> int:
        with self._notices.catching(f"NanWatch's scan of {weight.place}"):
            return values.count_non_finite(weight.value)
        return 0

    def _watched_weights(self) -> list[Component]:
        if self._weights is None:
            self._weights = [
                weight for weight in find_components(self.model).weights if self._watches(weight)
            ]
            cost = sum(values.count(weight.value) + _VALUES_PER_FETCH for weight in self._weights)
            self._scan_interval = self._weights_every or max(1, cost // _VALUES_PER_BATCH)
        return self._weights

    def _watches(self, weight: Component) -> bool:
        """A frozen weight that holds infinity from the start, such as a mask, is meant to."""
        dtype = values.dtype_name(weight.value)
        is_float = is_a(weight.value, "Variable") and ("float" in dtype or "complex" in dtype)
        if not is_float or weight.path in self._ignored:
            return False
        if weight.path not in self._began_bad:
            self._began_bad[weight.path] = (
                not weight.value.trainable and self._count_bad(weight) > 0
            )
        return not self._began_bad[weight.path]

    def _any_worker(self, is_bad: bool) -> bool:
        """Workers see different losses, and one that stopped alone would leave the rest waiting."""
        if not progress.has_workers(self.model):
            return is_bad
        tf, strategy = sys.modules["tensorflow"], self.model.distribute_strategy
        if self._vote is None:
            self._vote = tf.function(
                lambda flag: strategy.reduce("SUM", strategy.run(tf.identity, (flag,)), axis=None),
                autograph=False,
            )
        return bool(self._vote(tf.constant(float(is_bad))) > 0)

    def _trip(self, output: tuple[str, str] | None, weight: tuple[str, str] | None) -> None:
        found = [finding for finding in (weight, output) if finding]
        self.culprit = found[0][0] if found else None
        self.step = self._batches.done
        what = " and ".join(words for _, words in found) or "another worker met NaN or infinity"
        epoch = (self._epoch or 0) + 1
        sentences = [f"Training stopped at step {self.step}, in epoch {epoch}: {what}."]
        if frozen := [path for path, is_bad in self._began_bad.items() if is_bad]:
            sentences.append(f"Frozen, and not finite from the start: {', '.join(frozen)}.")
        if self._good_at is not None:
            sentences.append(f"The weights were last found good at step {self._good_at}.")
        if self._saved_at is not None:
            sentences.append(f"Those of step {self._saved_at} are in {self._checkpoint}.")
        sentences.append("Check the inputs, lower the learning rate, or clip the gradients.")
        self.report = " ".join(sentences)
        warn(self.report)

    def _save(self, path: str) -> None:
        """Save beside the checkpoint and then move in, so that a failure leaves the old one."""
        if is_keras_3(self.model) and not self.model.built:
            return
        target, is_chief = Path(path), progress.is_chief(self.model)
        with self._notices.catching(f"NanWatch's checkpoint {path}"):
            with _draft_folder(target.parent if is_chief else None) as draft:
                self.model.save_weights(os.path.join(draft, target.name))
                for file in sorted(Path(draft).iterdir()) if is_chief else ():
                    file.replace(target.parent / file.name)
            self._saved_at = self._batches.done


def _draft_folder(inside: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Find room somewhere: every worker has to save, as reading some variables takes them all."""
    if inside is not None:
        with contextlib.suppress(OSError):
            inside.mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryDirectory(dir=inside)
    return tempfile.TemporaryDirectory()
