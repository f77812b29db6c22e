"""Where training stands: batches done, the optimiser's step and rate, and who writes."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from recsys.callbacks.introspection import values
from recsys.callbacks.introspection.kinds import is_a, is_keras_3


class BatchCounter:
    """Counts batches across epochs, executions of several steps, and resumed runs.

    Attributes:
        done: Batches finished since epoch 0.
        before: The same, before the latest execution.
    """

    def __init__(self) -> None:
        self.done = self.before = self._fit_start = self._epoch_start = 0
        self._per_epoch: int | None = None
        self._last_epoch: int | None = None
        self._is_new_fit = True
        self._epoch_began = self._batch_began = self._batch_ended = 0.0

    @property
    def done_in_fit(self) -> int:
        return self.done - self._fit_start

    def begin_fit(self, params: dict[str, Any] | None) -> None:
        self._per_epoch = (params or {}).get("steps")
        self._is_new_fit = True

    def begin_epoch(self, epoch: int, model: Any) -> None:
        if self._is_new_fit:
            if epoch == 0:
                self.done = 0
            elif self._last_epoch != epoch - 1:
                self.done = max(epoch * (self._per_epoch or 0), iterations(model))
            self._fit_start = self.done
        self._is_new_fit, self._last_epoch = False, epoch
        self._epoch_start = self.before = self.done
        self._epoch_began = time.perf_counter()

    def begin_batch(self) -> None:
        self._batch_began = time.perf_counter()

    def next(self, batch: int, per_execution: int) -> tuple[int, int]:
        """What `before` and `done` will be after the execution that begins with this batch."""
        in_epoch = min(batch + per_execution, self._per_epoch or batch + per_execution)
        return self.done, self._epoch_start + in_epoch

    def end_batch(self, batch: int) -> None:
        # Keras 3 numbers an epoch's last execution as if it were a full one.
        self.before, self.done = self.next(batch, 1)
        self._batch_ended = time.perf_counter()

    def passed_multiple_of(self, batches: int) -> bool:
        return self.done // batches > self.before // batches

    def batch_speed(self) -> float:
        return (self.done - self.before) / (self._batch_ended - self._batch_began)

    def epoch_speed(self) -> float:
        """Batches a second, leaving out the time that validation took."""
        batches = self.done - self._epoch_start
        return batches / (self._batch_ended - self._epoch_began) if batches else 0.0


def before_next_step(model: Any, action: Callable[[], None]) -> None:
    """Call `action` once, without the batch hooks that would cost Keras 2 1% of a small fit.

    Keras 3 calls `on_train_batch_begin` in any case.
    """
    function = getattr(model, "train_function", None)
    if function is None or is_keras_3(model):
        return
    pending = [action]

    def first_step(*arguments: Any) -> Any:
        if model.train_function is first_step:
            vars(model)["train_function"] = function
        while pending:
            pending.pop()()
        return function(*arguments)

    first_step.__wrapped__ = function  # type: ignore[attr-defined]
    vars(model)["train_function"] = first_step


def iterations(model: Any) -> int:
    """The optimiser's count of updates, or 0 if it keeps none."""
    with contextlib.suppress(AttributeError, TypeError):
        return int(values.read(model.optimizer.iterations))
    return 0


def steps_per_execution(model: Any) -> int:
    steps = getattr(model, "_steps_per_execution", None)
    if steps is None:
        steps = getattr(model, "steps_per_execution", None) or 1
    return int(values.read(steps))


def learning_rates(
    optimizer: Any, key: str = "learning_rate", *, schedules: bool = True
) -> dict[str, Any]:
    """Return the current rate, or one for each part of a composite optimiser."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if hasattr(optimizer, "optimizers"):
        rates: dict[str, Any] = {}
        for index, inner in enumerate(optimizer.optimizers):
            # Keras 3 tags these by name. The optimisers that tfrs combines have none.
            rates |= learning_rates(
                inner, f"{key}_{getattr(inner, 'name', index)}", schedules=schedules
            )
        return rates
    rate = getattr(optimizer, "_learning_rate", None)
    if not is_a(rate, "LearningRateSchedule"):
        rate = getattr(optimizer, "learning_rate", None)
    if is_a(rate, "LearningRateSchedule"):
        rate = rate(values.read(optimizer.iterations)) if schedules else None  # type: ignore[misc]
    return {} if rate is None else {key: rate() if callable(rate) else rate}


def has_workers(model: Any) -> bool:
    """Whether other processes train this model in step with ours."""
    strategy = getattr(model, "distribute_strategy", None)
    if strategy is None or not is_a(strategy, "CollectiveAllReduceStrategy"):
        return False
    return bool(strategy.extended._in_multi_worker_mode())


def is_chief(model: Any) -> bool:
    return not has_workers(model) or bool(model.distribute_strategy.extended.should_checkpoint)
