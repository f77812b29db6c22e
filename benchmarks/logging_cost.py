"""What SafeTensorBoard costs: its share of training time, and one epoch's histograms beside stock.

    python benchmarks/logging_cost.py            # the stock callback needs about 18 GB
    python benchmarks/logging_cost.py --small    # checks the script; its figures mean little

Each measurement has a process of its own. The exit status is 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np

from recsys.callbacks import SafeTensorBoard

WIDTH, BATCH, EPOCHS = 64, 512, 3
HOOKS = ("set_model", "on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end")
MOST_OVERHEAD, MOST_OF_STOCK_TIME, MOST_MEGABYTES = 0.03, 0.1, 100


def build(rows: int, batches: int) -> tuple[Any, Any]:
    """Return a two-tower model on one `[rows, 64]` table, already traced, and its data."""
    os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")
    import tensorflow as tf
    import tensorflow_recommenders as tfrs
    import tf_keras as keras

    class TwoTowers(tfrs.Model):
        def __init__(self) -> None:
            super().__init__()
            self.table = keras.layers.Embedding(rows, WIDTH)
            self.query = keras.layers.Dense(WIDTH)
            self.task = tfrs.tasks.Retrieval()

        def compute_loss(self, inputs: Any, training: bool = False) -> Any:
            return self.task(self.query(self.table(inputs["last"])), self.table(inputs["next"]))

    last, following = np.random.default_rng(0).integers(rows, size=(2, batches, BATCH))
    data = tf.data.Dataset.from_tensor_slices({"last": last, "next": following})
    model = TwoTowers()
    model.compile(keras.optimizers.legacy.Adagrad(0.05))
    model.fit(data, verbose=0)
    return model, data


def training_seconds(batches: int, rounds: int) -> dict[str, list[float]]:
    """Time whole fits with and without default logging, taking turns at going first."""
    model, data = build(10_000, batches)
    seconds: dict[str, list[float]] = {"plain": [], "logged": []}
    for turn in range(rounds):
        for kind in sorted(seconds, reverse=turn % 2 == 0):
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                callbacks = [SafeTensorBoard(folder, strict=True)] if kind == "logged" else []
                model.fit(data, epochs=EPOCHS, callbacks=callbacks, verbose=0)
                seconds[kind].append(time.perf_counter() - start)
    return seconds


def share_in_hooks(batches: int) -> float:
    """The share of a fit spent inside the callback, which a busy machine hardly disturbs."""
    model, data = build(10_000, batches)
    model.fit(data, verbose=0)
    spent = 0.0

    def timed(hook: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal spent
            began = time.perf_counter()
            result = hook(*arguments, **options)
            spent += time.perf_counter() - began
            return result

        return call

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        logger = timed(SafeTensorBoard)(folder, strict=True)
        if logger._implements_train_batch_hooks():
            raise SystemExit("Default logging now follows batches, which this does not time.")
        for name in HOOKS:
            setattr(logger, name, timed(getattr(logger, name)))
        model.fit(data, epochs=EPOCHS, callbacks=[logger], verbose=0)
        return spent / (time.perf_counter() - start - spent)


def histogram_cost(kind: str, rows: int) -> dict[str, float]:
    """Measure the end of an epoch: its seconds, and how far it raises peak memory."""
    model, data = build(rows, batches=20)
    import tf_keras as keras

    marks: list[tuple[float, float]] = []

    def before(*_: object) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        after()

    def after(*_: object) -> None:
        marks.append((time.perf_counter(), peak_megabytes()))

    with tempfile.TemporaryDirectory() as folder:
        if kind == "stock":
            logger = keras.callbacks.TensorBoard(folder, histogram_freq=1)
        else:
            logger = SafeTensorBoard(folder, histogram_freq=1, strict=True)
        first, last = (keras.callbacks.LambdaCallback(on_epoch_end=f) for f in (before, after))
        model.fit(data, callbacks=[first, logger, last], verbose=0)
    (start, low), (end, high) = marks
    return {"seconds": end - start, "megabytes": high - low}


def peak_megabytes() -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def alone(measure: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(measure, *arguments).result()
        except BrokenProcessPool:
            sys.exit(f"{measure.__name__}{arguments} was killed. Is there 18 GB of free memory?")


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure what logging costs.")
    parser.add_argument("--small", action="store_true", help="a 50,000-row table and short fits")
    rows, batches, rounds = (50_000, 50, 2) if parser.parse_args().small else (1_000_000, 500, 10)

    seconds = alone(training_seconds, batches, rounds)
    ours, stock = (alone(histogram_cost, kind, rows) for kind in ("ours", "stock"))
    overheads = [a / b - 1 for a, b in zip(seconds["logged"], seconds["plain"], strict=True)]
    overhead, share = statistics.median(overheads), ours["seconds"] / stock["seconds"]
    met = {
        "training_overhead": overhead <= MOST_OVERHEAD,
        "histogram_time": share <= MOST_OF_STOCK_TIME,
        "histogram_memory": ours["megabytes"] <= MOST_MEGABYTES,
    }
    result = {
        "training": {
            "median_seconds": {kind: statistics.median(times) for kind, times in seconds.items()},
            "overhead": {"median": overhead, "low": min(overheads), "high": max(overheads)},
            "share_in_hooks": alone(share_in_hooks, batches),
        },
        "histograms": {"table": [rows, WIDTH], "ours": ours, "stock": stock, "time_share": share},
        "targets_met": met,
    }
    print(json.dumps(result, indent=2))
    return 0 if all(met.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
