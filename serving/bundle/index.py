"""The nearest-neighbour index, tuned by its measured recall and never by timing.

Every search runs on its caller's thread. ScaNN's `search_batched_parallel` uses a pool of the
host's CPUs less one: it ignores a container's quota, and with one CPU the process crashes.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from recsys.config.training import IndexConfig
from recsys.data.arrays import FloatArray
from recsys.lifetime import destroy_with
from recsys.resources import cores
from recsys.serving.bundle.framework import tf
from recsys.serving.bundle.manifest import IndexInfo
from recsys.serving.bundle.model import import_scann
from recsys.serving.bundle.scann_graph import best_products

PARTITIONED_FROM = 50_000
"""Below this many items, scoring all of them is about as fast and misses nothing."""
NEIGHBOURS, FEW_NEIGHBOURS = 100, 20
"""The two depths at which the index is tuned. The effort for others follows from these."""
REORDER_FACTORS = (20, 15, 12, 10, 8, 6, 5, 4, 3, 2.5, 2, 1.5)
"""The values of `Effort.reorder` that are tried, each about a quarter below the last."""
REORDER_COST = 100
"""Scoring one neighbour again takes about as long as scanning this many quantised vectors."""
DAILY_CHANGE = 1.1
"""An update first tries leaves within this factor of those that the old index searched."""
ITEMS_AT_ONCE = 1024
"""Keeps a block of exact scores to a few MB."""
QUERIES_AT_ONCE = 256
"""Fixed, since a partitioned index's results vary a little with the size of the batch."""


@dataclass(frozen=True)
class Effort:
    """How hard a partitioned index searches."""

    leaves: int
    reorder: float
    """Neighbours that are scored again exactly, for each one asked for."""
    growth: float = 0.5
    """Asking for `k` neighbours searches `leaves * (k / NEIGHBOURS) ** growth` leaves.

    Past `NEIGHBOURS`, where nothing was measured, the leaves grow in proportion.
    """


class Index(tf.Module):
    """`search(queries, k)` gives `rows` and `scores`, both `[queries, k]` and best first."""

    def __init__(self, state: Any, dim: int, effort: Effort | None = None, leaves: int = 0) -> None:
        super().__init__()
        self.state = state
        inputs = [tf.TensorSpec([None, dim], tf.float32), tf.TensorSpec([], tf.int32)]

        def search(queries: tf.Tensor, k: tf.Tensor) -> dict[str, tf.Tensor]:
            if isinstance(state, tf.Variable):
                return _completed(*best_products(state, queries, k), k)
            return _search(import_scann().searcher_from_module(state), queries, k, effort, leaves)

        self.search = tf.function(search, input_signature=inputs, autograph=False)
        # Traced now, or TensorFlow would take each new index for a function that retraces.
        self.search.get_concrete_function()


def is_partitioned(items: int, config: IndexConfig) -> bool:
    """Whether an index of so many items may miss some of them."""
    return config.kind != "exact" and items >= PARTITIONED_FROM


def build_index(
    vectors: FloatArray, queries: FloatArray, config: IndexConfig, earlier: IndexInfo | None = None
) -> tuple[Index, IndexInfo]:
    """Tune on half of the real `queries`, and measure the recall on the other half.

    The tuning starts from where that of an `earlier` index of much the same vectors ended.
    """
    dim, neighbours = vectors.shape[1], min(NEIGHBOURS, len(vectors))
    truth = exact_scores(vectors, queries, neighbours)
    tuning, judging = slice(0, len(queries) // 2), slice(len(queries) // 2, None)

    def described(index: Index, **details: Any) -> tuple[Index, IndexInfo]:
        found = search_on_all_cores(index.search, queries[judging], neighbours)["scores"]
        return index, IndexInfo(
            kind=config.kind,
            partitioned=bool(details),
            recall=float(recalls(found, truth[judging]).mean()),
            target=config.recall,
            neighbours=neighbours,
            queries=len(found),
            **details,
        )

    if config.kind == "exact":
        return described(Index(tf.Variable(vectors, trainable=False), dim))
    if is_partitioned(len(vectors), config) and len(queries) > 1:
        leaves = round(2 * math.sqrt(len(vectors)))
        searcher = _partitioned(vectors, leaves)
        tuner = _Tuner(searcher, queries[tuning], truth[tuning], leaves, config.recall)
        searched = earlier.leaves_searched if earlier else None
        effort = tuner.least_effort(len(vectors) / leaves, searched)
        state = _stored(searcher)
        while effort is not None:
            details = {"leaves": leaves, "leaves_searched": effort.leaves}
            index, info = described(Index(state, dim, effort, leaves), **details)
            if info.recall >= config.recall:
                return index, info
            more = replace(effort, leaves=math.ceil(1.2 * effort.leaves))
            effort = more if more.leaves <= leaves else None
    searcher = _builder(vectors, neighbours).score_brute_force().build()
    return described(Index(_stored(searcher), dim))


def search_on_all_cores(search: Callable[..., Any], queries: FloatArray, k: int) -> dict[str, Any]:
    """The `rows` and `scores` that `search` gives for many queries, as arrays."""
    batches = np.split(queries, range(QUERIES_AT_ONCE, len(queries), QUERIES_AT_ONCE))
    with ThreadPoolExecutor(cores()) as pool:
        found = list(pool.map(lambda batch: search(batch, k), batches))
    return {name: np.vstack([each[name] for each in found]) for name in found[0]}


def exact_scores(vectors: FloatArray, queries: FloatArray, k: int) -> FloatArray:
    """Each query's `k` highest scores."""
    best = np.full((len(queries), k), -np.inf, np.float32)
    for start in range(0, len(vectors), ITEMS_AT_ONCE):
        scores = queries @ vectors[start : start + ITEMS_AT_ONCE].T
        # After the first parts, few scores beat a query's last, and only those are sorted in.
        owners, columns = np.divmod(np.flatnonzero(scores > best[:, :1]), scores.shape[1])
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        better = np.full((len(queries), places.max(initial=0) + 1), -np.inf, np.float32)
        better[owners, places] = scores[owners, columns]
        best = np.sort(np.hstack([best, better]))[:, -k:]
    return best[:, ::-1]


def recalls(found: FloatArray, truth: FloatArray) -> FloatArray:
    """For each query, the share of its results that score as high as a true neighbour."""
    return (found >= truth[:, -1:] - 1e-6).mean(1)


def _builder(vectors: FloatArray, neighbours: int) -> Any:
    builder = import_scann().builder(vectors, neighbours, "dot_product")
    builder.set_n_training_threads(cores())
    return builder


def _partitioned(vectors: FloatArray, leaves: int) -> Any:
    builder = _builder(vectors, NEIGHBOURS)
    # With the default random start, two builds on the same vectors differ.
    builder.tree(
        leaves,
        leaves // 10,
        training_sample_size=min(len(vectors), 50 * leaves),
        min_partition_size=1,
        spherical=True,
        quantize_centroids=True,
        random_init=False,
        avq=2.5,  # Refits the centres, which leaves less for the 4-bit codes to carry.
    )
    builder.score_ah(2, anisotropic_quantization_threshold=0.2, training_sample_size=50_000)
    return builder.reorder(4 * NEIGHBOURS).build()


def _stored(searcher: Any) -> Any:
    """Move a searcher into variables, and free the copy that ScaNN would keep for ever."""
    # ScaNN runs only on the CPU, and each search would copy the variables from a GPU.
    with tf.device("CPU:0"):
        state = searcher.serialize_to_module()
    tf.raw_ops.DestroyResourceOp(resource=searcher.searcher_handle)
    destroy_with(state, state.recreate_handle())
    return state


@dataclass(frozen=True)
class _Tuner:
    searcher: Any
    queries: FloatArray
    truth: FloatArray
    leaves: int
    target: float

    def reaches(self, effort: Effort, k: int = NEIGHBOURS) -> bool:
        """With a margin."""
        search = partial(_search, self.searcher, effort=effort, most=self.leaves)
        found = search_on_all_cores(search, self.queries, k)["scores"]
        recall = recalls(found, self.truth[:, :k])
        return bool(recall.mean() - 1.5 * recall.std() / math.sqrt(len(recall)) >= self.target)

    def least_effort(self, leaf_size: float, earlier_leaves: int | None) -> Effort | None:
        """None if none reaches the target."""
        best = self._near(earlier_leaves) if earlier_leaves else None
        # Reorder less and less, while the leaves that make up for it cost less than that saves.
        for reorder in [each for each in REORDER_FACTORS if not best or each < best.reorder]:
            saved = (best.reorder - reorder) * NEIGHBOURS * REORDER_COST if best else math.inf
            start = best.leaves if best else 1
            most = int(min(self.leaves, start + saved / leaf_size))
            if (effort := self._fewest_leaves(reorder, start, most)) is None:
                break
            best = effort
        if best is None:
            return None
        leaves, flat = best.leaves, replace(best, growth=0)
        few = _least(lambda n: self.reaches(replace(flat, leaves=n), FEW_NEIGHBOURS), leaves)
        growth = math.log((few or leaves) / leaves) / math.log(FEW_NEIGHBOURS / NEIGHBOURS)
        return replace(best, growth=growth)

    def _near(self, leaves: int) -> Effort | None:
        """With about so many leaves, and the least reordering that those allow."""
        most = min(self.leaves, math.ceil(leaves * DAILY_CHANGE))
        enough = bisect_left(REORDER_FACTORS, True, key=lambda r: not self.reaches(Effort(most, r)))
        start = min(most, math.ceil(leaves / DAILY_CHANGE))
        return self._fewest_leaves(REORDER_FACTORS[enough - 1], start, most) if enough else None

    def _fewest_leaves(self, reorder: float, start: int, most: int) -> Effort | None:
        leaves = _least(lambda n: self.reaches(Effort(n, reorder)), most, start)
        return None if leaves is None else Effort(leaves, reorder)


def _least(suffices: Callable[[int], bool], most: int, start: int = 1) -> int | None:
    """The least number that suffices, to within 4%."""
    low, high = start - 1, start
    while not suffices(high):
        if high == most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > max(1, high // 25):
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _search(searcher: Any, queries: Any, k: Any, effort: Effort | None, most: int) -> Any:
    if effort is None:
        rows, scores = searcher.search_batched(queries, k)
        return _completed(rows, scores, k)
    scale = tf.cast(tf.maximum(k, FEW_NEIGHBOURS), tf.float32) / NEIGHBOURS
    growth = tf.where(scale > 1, 1.0, float(effort.growth))
    leaves = tf.minimum(tf.cast(tf.math.ceil(effort.leaves * scale**growth), tf.int32), most)
    # Few neighbours need more to spare for each than many do.
    reorder = tf.cast(effort.reorder * NEIGHBOURS * tf.maximum(scale, scale**0.7), tf.int32)
    rows, scores = searcher.search_batched(queries, k, tf.maximum(reorder, k), leaves)
    return _completed(rows, scores, k)


def _completed(rows: tf.Tensor, scores: tf.Tensor, k: Any) -> dict[str, tf.Tensor]:
    """ScaNN may return too few columns, or pad with NaN scores that carry a real row."""
    missing = tf.math.is_nan(scores)
    padding = [[0, 0], [0, k - tf.shape(rows)[1]]]
    return {
        "rows": tf.pad(tf.where(missing, -1, rows), padding, constant_values=-1),
        "scores": tf.pad(tf.where(missing, -np.inf, scores), padding, constant_values=-np.inf),
    }
