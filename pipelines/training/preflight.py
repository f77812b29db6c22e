"""Builds the models, and refuses a faulty part of a recipe by its name before any training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from recsys.data.histories import Histories
from recsys.data.periods import SplitDataset
from recsys.data.requests import Requests
from recsys.data.split import TRAIN
from recsys.errors import InputError
from recsys.export.checks import alike, check_exportable, check_feature, check_source
from recsys.export.signatures import Architecture
from recsys.export.task_design import blank_details
from recsys.framework import tf
from recsys.graph.batch import RequestBatch
from recsys.graph.tables import Table, Tables, as_tensor
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.pipelines.training.snapshot import Snapshot, SnapshotBuilder
from recsys.recipe import blamed, is_own
from recsys.serving.bundle.model import request_tensors
from recsys.sources import GlobalSource, HistorySource

TRIED_USERS, TRIED_ITEMS = 8, 2000
"""Enough to meet most kinds of history and item, in a fraction of a second."""


def build_checked(
    data: SplitDataset, context: Context
) -> tuple[RetrievalModel, SnapshotBuilder, Snapshot]:
    """The model, the builder of its snapshots, and the first of those."""
    with explained_memory():
        model = RetrievalModel(data, context)
        towers, architecture = model.towers(TRAIN), model.architecture
        builder = SnapshotBuilder(data, architecture, context.reuse)
        tables = builder.tables(towers)
        if is_own(context.recipe.retrieval):
            _check_exports(architecture, Tables(tables))
        _check_sources_and_features(architecture, tables, data.with_users(towers.user_embedding))
        snapshot = builder.build(towers, tables)
        if is_own(context.recipe.retrieval):
            with blamed(context.recipe.retrieval, "query tower of"):
                _check_served_alike(model, snapshot)
    return model, builder, snapshot


@contextmanager
def explained_memory() -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise InputError(
            "The models do not fit in memory. Lower retrieval.dim, retrieval.batch_size, "
            "retrieval.negatives or retrieval.history."
        ) from None


def _check_exports(architecture: Architecture, tables: Tables) -> None:
    towers, make = architecture.towers, architecture.recipe.retrieval
    with blamed(make, "item tower of"):
        owner = _holder(towers.item, towers.item_tokenizer)
        check_exportable(towers.encode_items, owner, *towers.item_tokenizer.specs)
    with blamed(make, "query tower of"):
        owner = _holder(towers.query, towers.user_tokenizer, *tables.variables.values())
        encode = partial(towers.encode_query, tables=tables)
        check_exportable(encode, owner, architecture.query_specs)


def _check_served_alike(model: RetrievalModel, snapshot: Snapshot) -> None:
    query, data = tf.nest.map_structure(np.asarray, model.first_batch["query"]), snapshot.data
    mask, users = query["mask"], query["user"] - 1
    events = query["history"][mask] - 1, np.zeros(mask.sum(), np.int64), query["weights"][mask]
    histories = Histories.pack(len(users), np.nonzero(mask)[0], *events)
    requests = Requests(histories, data.user_features.take(users), data.has_features[users])
    requests = replace(requests, context=query["context"])
    # In another order, which shows a tower that reads the id's index as a number.
    catalogue, order = snapshot.catalogue, np.roll(np.arange(len(users)), 1)
    served = catalogue.model.encode_query(requests.take(order), catalogue.new_items)
    if not alike(served, model.keras(model.first_batch)[0].numpy()[order]):
        raise ValueError(
            "its vectors would differ in serving. It must not be random outside training, and may "
            "read the user's id only through a tf_keras.layers.Embedding(data.num_users, ...)"
        )


def _check_sources_and_features(
    architecture: Architecture, fitted: Mapping[str, Table], data: SplitDataset
) -> None:
    recipe, profile = architecture.recipe, architecture.profile
    sources = [
        s for s in (*recipe.sources, *recipe.cart_sources) if is_own(s) and s.applies(profile)
    ]
    features = [feature for feature in recipe.features if is_own(feature)]
    if not sources and not features:
        return
    variables, items = Tables(fitted), data.known[TRAIN]
    tables = variables.replaced(**{name: as_tensor(table) for name, table in fitted.items()})
    requests = data.requests(np.resize(data.active(TRAIN, TRIED_USERS), TRIED_USERS), TRAIN)
    has_events = requests.histories.owner < TRIED_USERS - 1
    requests = replace(requests, histories=requests.histories.select(has_events))
    batch, first = (
        _batch(architecture, tables, r) for r in (requests, requests.take(np.arange(1)))
    )
    # Known items, one that is newer than the model, and padding.
    rows = [*range(0, items, items // TRIED_ITEMS + 1), items, -1]
    rows, specs = tf.constant([rows] * TRIED_USERS), architecture.request_specs(variables)
    owner = _holder(architecture.towers.query, architecture.towers.user_tokenizer)
    owner.tables = list(variables.variables.values())

    def traced(part: Any, inputs: Any, candidates: tf.Tensor) -> Any:
        batch = architecture.request_batch(variables, inputs)
        if isinstance(part, GlobalSource):
            return part.item_scores(batch.tables, profile)
        if isinstance(part, HistorySource):
            return vars(part.propose(batch))
        return dict(part(batch, candidates)) if callable(part) else None

    candidates = tf.TensorSpec([None, None], tf.int32)
    for source in sources:
        with blamed(source, "source"):
            check_source(source, batch, items)
            check_exportable(partial(traced, source), owner, specs, candidates)
    for feature in features:
        with blamed(feature, "feature"):
            check_feature(feature, batch, first, rows)
            check_exportable(partial(traced, feature), owner, specs, candidates)


def _batch(architecture: Architecture, tables: Tables, requests: Requests) -> RequestBatch:
    """With one new item, which has no attributes."""
    inputs = request_tensors(requests) | {"counts": tables["counts"], "now": tables["end"]}
    inputs |= blank_details(architecture.profile.tasks, inputs, tables)
    inputs["new_items"] = tf.zeros([1, architecture.towers.content_width])
    # Any unit vectors will do, as long as a request has its own.
    inputs["queries"] = tf.eye(len(requests), architecture.towers.dim)
    return architecture.request_batch(tables, inputs)


def _holder(*parts: Any) -> tf.Module:
    holder = tf.Module()
    holder.parts = parts
    return holder
