"""`recsys train --check`: one batch through both models and through export, and what each gave."""

import tempfile
from pathlib import Path
from typing import Any

from recsys.data.periods import SplitDataset
from recsys.data.split import TRAIN
from recsys.devices import without_grappler
from recsys.framework import tf, tf_keras
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.export import write_draft
from recsys.pipelines.training.preflight import TRIED_USERS, build_checked
from recsys.serving.bundle.forgotten import Forgotten

Row = dict[str, Any]


@without_grappler()
def dry_run(data: SplitDataset, context: Context) -> list[Row]:
    """A row for every input, layer and output."""
    model, builder, snapshot = build_checked(data, context)
    requests = snapshot.data.requests(data.active(TRAIN, TRIED_USERS), TRAIN)
    ranked, ranker = snapshot.pipeline().candidates(requests), snapshot.module.stages["rank"].ranker
    rows = _feature_rows(data) + _traced("retrieval", model.keras, model.first_batch)
    rows += _traced("ranker", ranker, tf.constant(ranked.features[ranked.rows >= 0]))
    snapshot = builder.build(model.towers(data.last)).indexed()
    with tempfile.TemporaryDirectory() as folder:
        write_draft(snapshot, {}, Path(folder), Forgotten()).checked()
    return rows + _signature_rows(snapshot.module.signatures)


def _traced(name: str, model: tf_keras.Model, inputs: Any) -> list[Row]:
    """Call a model once, noting what each of its layers returns."""
    named = _flat(inputs) if isinstance(inputs, dict) else {"features": inputs}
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
    labels = ("queries", "candidates") if len(outputs) > 1 else ("scores",)
    return rows + [_row(name, "output", *pair) for pair in zip(labels, outputs, strict=True)]


def _flat(batch: dict[str, Any]) -> dict[str, tf.Tensor]:
    inner = {f"{k}.{n}": t for k, v in batch.items() if isinstance(v, dict) for n, t in v.items()}
    return inner | {name: value for name, value in batch.items() if tf.is_tensor(value)}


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
