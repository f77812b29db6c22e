"""Tries a recipe's own parts before any training. A check raises a `ValueError` with the cause."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recsys.features.base import FeatureFunction, stacked
from recsys.framework import tf
from recsys.graph.batch import RequestBatch
from recsys.models import RankingModel, SampledSoftmax, TwoTowerModel
from recsys.models.base import Tensors
from recsys.sources import CandidateSource, GlobalSource, HistorySource

PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
"""A SavedModel takes these, and they then fail in any other process."""
TOLERANCE = 1e-3
"""Relative. Sums in another order differ by less."""


def check_vectors(vectors: Any, lines: int, dim: int | None = None) -> None:
    if not tf.is_tensor(vectors) or vectors.shape[:-1] != [lines] or vectors.dtype != tf.float32:
        raise ValueError(f"it returned {_shown(vectors)}, and must return float32 [{lines}, dim]")
    if dim not in (None, vectors.shape[1]):
        raise ValueError(f"its vectors are {vectors.shape[1]} wide, and the item tower's {dim}")
    if not np.isfinite(vectors).all():
        raise ValueError("its vectors are not finite")


def check_task(model: TwoTowerModel, batch: Tensors) -> None:
    if isinstance(model.task, SampledSoftmax):
        lengths = np.linalg.norm(np.vstack(model(batch)), axis=1)
        # A vector without any input is zero.
        if not np.allclose(lengths, lengths > 0, atol=TOLERANCE):
            raise ValueError(
                "SampledSoftmax needs vectors of length 1. End both towers with "
                "UnitNormalization, or use tfrs.tasks.Retrieval"
            )
    _check_loss(model, batch)


def check_ranker(ranker: RankingModel, width: int, heads: int) -> None:
    features = tf.random.stateless_normal([3, width], [0, 0])
    scores = ranker.network(features)
    shapes = [3], [3, 1], [3, heads]
    if not tf.is_tensor(scores) or scores.shape not in shapes or scores.dtype != tf.float32:
        raise ValueError(
            f"its network returned {_shown(scores)} for features [3, {width}], and must return "
            f"float32 [3, 1]{f', or [3, {heads}] for all objectives' * (heads > 1)}"
        )
    if not np.isfinite(scores).all():
        raise ValueError("its scores are not finite")
    if not alike(ranker(features[:1]), ranker(features)[:1]):
        raise ValueError("its score of a candidate is random, or depends on the other candidates")
    lists = {"heads": [0, 0, 0], "places": [[0, 1], [2, -1]], "gains": [[1.0, 0.0], [1.0, 0.0]]}
    _check_loss(ranker, {"features": features} | {n: tf.constant(v) for n, v in lists.items()})
    check_exportable(ranker, ranker, tf.TensorSpec([None, width]))


def check_feature(
    feature: FeatureFunction, batch: RequestBatch, first: RequestBatch, rows: tf.Tensor
) -> None:
    """`first` is the first request of the batch, alone."""
    found = feature(batch, rows)
    if not isinstance(found, Mapping):
        raise ValueError(f"it returned {_shown(found)}, and must return a dict of named tensors")
    for name, values in found.items():
        if not tf.is_tensor(values) or values.shape not in (rows.shape, [len(rows), 1]):
            raise ValueError(
                f"{name!r} is {_shown(values)} for candidates {rows.shape.as_list()}, and must "
                "have their shape, or [users, 1]"
            )
    if not found:
        return
    columns, some = stacked(found, rows), rows[:1, 1::2][:, ::-1]
    alone = stacked(feature(first, some), some)
    for name in columns:
        if not np.isfinite(columns[name]).all():
            raise ValueError(
                f"{name!r} is not finite. It must be, also for an empty history, a new item and "
                "padding, whose row is -1"
            )
        if not alike(alone[name], columns[name][:1, 1::2][:, ::-1]):
            raise ValueError(
                f"{name!r} is random, or depends on the other candidates or requests, so that a "
                "filter would reorder a list. Compute it from the user and the item alone"
            )


def check_source(source: CandidateSource, batch: RequestBatch, items: int) -> None:
    if isinstance(source, GlobalSource):
        scores = source.item_scores(batch.tables, batch.profile)
        if not tf.is_tensor(scores) or scores.shape != [items] or not np.isfinite(scores).all():
            raise ValueError(f"its scores are {_shown(scores)}, and must be {items} finite numbers")
    if not isinstance(source, HistorySource):
        return
    found, events = source.propose(batch), batch.events.rows.shape
    flat = {"events": tf.int64, "rows": tf.int32, "strengths": tf.float32}
    for name, dtype in flat.items():
        values = getattr(found, name)
        if values.dtype != dtype or values.shape != [len(found.events)]:
            raise ValueError(
                f"its {name} are {_shown(values)}, and must be {dtype.name} [proposals]"
            )
    if np.any(np.diff(found.events) < 0) or np.any((found.rows < 0) | (found.rows >= items)):
        raise ValueError("its proposals must be rows of items, in the order of the events")
    if source.planned.signal not in found.signals:
        raise ValueError(f"it orders by the signal {source.planned.signal!r}, and gives none such")
    for name, values in found.signals.items():
        if values.shape != events or values.dtype != tf.float32:
            raise ValueError(
                f"its signal {name!r} is {_shown(values)}, and must be float32 {events.as_list()}: "
                "one for each event of the batch, and not for each proposal"
            )
    if not all(np.all((v >= 0) & (v < np.inf)) for v in (found.strengths, *found.signals.values())):
        raise ValueError("its strengths and signals must be finite, and not below 0")


def check_exportable(function: Callable[..., Any], owner: tf.Module, *specs: Any) -> None:
    """`owner` has the variables and lookup tables that the function may use."""

    def called(*inputs: Any) -> list[tf.Tensor]:
        return [each for each in tf.nest.flatten(function(*inputs)) if tf.is_tensor(each)]

    traced = tf.function(called).get_concrete_function(*specs)
    graph = traced.graph.as_graph_def()
    for node in (*graph.node, *(n for each in graph.library.function for n in each.node_def)):
        if node.op in PYTHON_OPS:
            raise ValueError(
                f"{node.name} calls Python, which a SavedModel cannot hold. Use TensorFlow ops"
            )
    variables = (each for each in owner.variables if isinstance(each, tf.Variable))
    held = [*(v.handle for v in variables), *(t.resource_handle for t in lookup_tables_of(owner))]
    used = (each for each in traced.captured_inputs if each.dtype == tf.resource)
    if {*map(id, used)} - {*map(id, held)}:
        raise ValueError(
            "it uses a variable or a lookup table that cannot be exported. In a model, make it an "
            "attribute of a layer; in a feature or a source, return its numbers from `fit`"
        )


def lookup_tables_of(owner: tf.Module) -> list[Any]:
    held = (value for module in (owner, *owner.submodules) for value in vars(module).values())
    return [
        each for each in held if isinstance(each, tf.saved_model.experimental.TrackableResource)
    ]


def alike(one: Any, other: Any) -> bool:
    return bool(np.abs(np.subtract(one, other)).max() <= TOLERANCE * np.abs(other).max())


def _check_loss(model: Any, batch: Tensors) -> None:
    loss = model.compute_loss(batch)
    if not tf.is_tensor(loss) or loss.shape.rank or not np.isfinite(loss):
        raise ValueError(f"its loss is {loss}, and must be one finite number")
    if not tf.distribute.has_strategy():
        # Traced and not run, since a training pass changes layers such as BatchNormalization.
        tf.function(lambda: _gradients(model, batch)).get_concrete_function()


def _gradients(model: Any, batch: Tensors) -> None:
    loss = model.compute_loss(batch, training=True)
    if all(each is None for each in tf.gradients(loss, model.trainable_variables)):
        raise ValueError("its loss has no gradient for any weight")


def _shown(value: Any) -> str:
    if tf.is_tensor(value):
        return f"{value.dtype.name} {value.shape.as_list()}"
    return f"a {type(value).__name__}"
