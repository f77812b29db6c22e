"""Passes one batch through both models before any training, and names what is at fault."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.errors import InputError, RecsysError
from recsys.models.framework import tf, tf_keras
from recsys.pipelines.training.export import export
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.pipelines.training.snapshot import SnapshotBuilder
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.model import Ranked

CHECKED_USERS = 8
Row = dict[str, Any]


def build_checked(
    data: SplitDataset, job: Job, strategy: Any, *, serves: bool = True, exports: bool = False
) -> tuple[RetrievalModel, SnapshotBuilder, list[Row]]:
    """Build the models. Returns them, and a row for every input, layer and output."""
    with _explained_errors(replace(job, config=data.config)):
        model = RetrievalModel(data, job, strategy)
        builder = SnapshotBuilder(data, model.architecture)
        rows = _feature_rows(data) + _traced("retrieval", model.keras, model.first_batch)
        if serves:
            snapshot = builder.build(model.towers(TRAIN))
            requests = data.requests(data.active(TRAIN, CHECKED_USERS), TRAIN)
            ranked = snapshot.pipeline().candidates(requests)
            ranker = snapshot.module.stages["rank"].ranker
            _check_features(ranked)
            rows += _traced("ranker", ranker, tf.constant(ranked.features))
        if exports:
            snapshot = builder.build(model.towers(data.last)).indexed()
            with tempfile.TemporaryDirectory() as folder:
                export(snapshot, {}, Path(folder) / "bundle", Forgotten())
            rows += _signature_rows(snapshot.module.signatures)
    return model, builder, rows


@contextmanager
def _explained_errors(job: Job) -> Iterator[None]:
    try:
        yield
    except (RecsysError, OSError):
        raise
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise InputError(
            "The models do not fit in memory. Lower retrieval.dim, retrieval.batch_size, "
            "retrieval.negatives or retrieval.history."
        ) from None
    except Exception as error:
        if job.history_encoder is None:
            raise
        lines = [line.strip() for line in str(error).split("Call arguments")[0].splitlines()]
        cause = [line for line in lines if line][-1:] or [type(error).__name__]
        settings = job.config.retrieval
        raise InputError(
            f"history_encoder failed on its first batch: {cause[0].rstrip('.')}. Its layer is "
            f"called as layer(embeddings, mask=mask) with float32 [batch, {settings.history}, "
            f"{settings.dim}] and bool [batch, {settings.history}], and must return one finite "
            "vector for each history."
        ) from error


def _traced(name: str, model: tf_keras.Model, inputs: Any) -> list[Row]:
    """Call a model once, noting what each of its layers returns."""
    named = inputs if isinstance(inputs, dict) else {"features": inputs}
    rows = [_row(name, "input", key, tensor) for key, tensor in named.items()]
    layers = [layer for layer in model.submodules if isinstance(layer, tf_keras.layers.Layer)]

    def noting(layer: tf_keras.layers.Layer, call: Any) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            outputs = call(*args, **kwargs)
            tensors = [value for value in tf.nest.flatten(outputs) if tf.is_tensor(value)]
            rows.extend(_row(name, "layer", layer.name, tensor) for tensor in tensors[:1])
            return outputs

        return noted

    for layer in layers:
        layer.__dict__["call"] = noting(layer, layer.call)
    try:
        outputs = tf.nest.flatten(model(inputs))
    finally:
        for layer in layers:
            del layer.__dict__["call"]
    if not all(np.isfinite(output).all() for output in outputs):
        raise ValueError(f"the {name} model's output is not finite")
    labels = ("queries", "candidates") if len(outputs) > 1 else ("scores",)
    return rows + [_row(name, "output", *pair) for pair in zip(labels, outputs, strict=True)]


def _check_features(ranked: Ranked) -> None:
    finite = np.isfinite(ranked.features).all(axis=(0, 1))
    if not finite.all():
        raise ValueError(f"the ranker's {ranked.plan.features[finite.argmin()]} is not finite")


def _feature_rows(data: SplitDataset) -> list[Row]:
    tables = (
        ("item", data.schema.item_features, len(data.items)),
        ("user", data.schema.user_features, len(data.users)),
    )
    return [
        {
            "model": "features",
            "kind": "input",
            "name": f"{owner}: {feature.name} ({feature.type})",
            "shape": [count, feature.length] if feature.length else [count],
            "dtype": "float32" if feature.is_numeric else "string",
        }
        for owner, features, count in tables
        for feature in features
    ]


def _signature_rows(signatures: dict[str, Any]) -> list[Row]:
    return [
        _row("export", "output", f"{signature}: {name}", tensor)
        for signature, function in signatures.items()
        for name, tensor in function.structured_outputs.items()
    ]


def _row(model: str, kind: str, name: str, tensor: Any) -> Row:
    shape = tensor.shape.as_list() if tensor.shape.rank is not None else []
    return {"model": model, "kind": kind, "name": name, "shape": shape, "dtype": tensor.dtype.name}
