"""The SavedModel's signatures, called with NumPy arrays. No model class is imported."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from recsys.data.arrays import BoolArray, FloatArray, IntArray, LongArray
from recsys.data.counts import ItemCounts
from recsys.data.exposure import Exposure
from recsys.data.links import link_matrix
from recsys.data.requests import RawFeatures, Requests
from recsys.errors import RecsysError
from recsys.garbage import collection_paused
from recsys.lifetime import destroy_with
from recsys.plan import RankingPlan, at_a_moment
from recsys.serving.bundle.details import request_details
from recsys.serving.bundle.direct_call import DirectCall, as_tensor
from recsys.serving.bundle.framework import tf
from recsys.serving.bundle.manifest import ServingConfig
from recsys.serving.bundle.scann_graph import load_saved_model

Signatures = Mapping[str, Callable[..., Mapping[str, Any]]]
COUNTED = "trending", "count_sums", "exposure_keys", "exposure_sums", "values"
"""The tables that are read before any signature is called. They suffice for `trending`."""


@dataclass(frozen=True)
class Ranked:
    """Each user's candidates, in no order. Padding has the row -1."""

    rows: IntArray
    scores: FloatArray
    """`[users, candidates]`: what the bundle serves by."""
    scorers: FloatArray
    features: FloatArray
    sources: IntArray
    """A bit for each source that proposed the item."""
    plan: RankingPlan
    """Names the scorers, the features and the bits."""
    heads: FloatArray | None = None
    """`[users, candidates, objectives]`: the ranker's scores. Earlier releases have only one."""

    def scorer(self, name: str) -> FloatArray:
        return self.scorers[..., self.plan.scorers.index(name)]

    def feature(self, name: str) -> FloatArray:
        return self.features[..., self.plan.features.index(name)]

    def proposed_by(self, source: str) -> BoolArray:
        return (self.sources >> [each.name for each in self.plan.sources].index(source)) & 1 > 0


@dataclass(frozen=True)
class CandidateFilter:
    """Which items may appear in which user's list."""

    allowed: BoolArray
    """For every row, whether anybody may get it."""
    banned: LongArray
    """Sorted keys of the pairs of user and item that are ruled out."""


class Model:
    """A model that is being trained, or one loaded from a bundle."""

    def __init__(self, signatures: Signatures, config: ServingConfig, owner: object = None) -> None:
        self.config = config
        self._signatures = signatures
        # Signatures do not keep their variables alive.
        self._owner = owner
        self._links: dict[str, sparse.csr_matrix] = {}

    @classmethod
    def load(cls, folder: Path, config: ServingConfig, *, needs_scann: bool) -> Self:
        share_gpu_memory()
        if needs_scann:
            import_scann()
        with collection_paused():
            loaded = load_saved_model(folder)
        for part in tf.train.TrackableView(loaded).descendants():
            if isinstance(part, tf.saved_model.experimental.TrackableResource):
                destroy_with(loaded, part.resource_handle)
        if needs_scann:
            destroy_with(loaded, loaded.index.state.recreate_handle())
        if tf.config.get_visible_devices("GPU"):
            return cls(loaded.signatures, config, loaded)
        return cls({n: DirectCall(each) for n, each in loaded.signatures.items()}, config, loaded)

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """Each known item's `vectors` and global sources' scores, and an empty `new_items`."""
        return self.call("item_tables")

    @cached_property
    def counted(self) -> dict[str, np.ndarray]:
        return {name: self.tables[name] for name in COUNTED if name in self.tables}

    @cached_property
    def counts(self) -> ItemCounts:
        """As they stood when training ended."""
        config = self.config
        sums = self.counted["count_sums"]
        return ItemCounts.stored(sums, config.end or 0, config.window, config.half_lives)

    @cached_property
    def exposure(self) -> Exposure:
        """As it stood when training ended, in a model that learned from impressions."""
        return Exposure.stored(self.counted["exposure_keys"], self.counted["exposure_sums"])

    def links(self, source: str) -> sparse.csr_matrix:
        """The item-to-item matrix that a source follows."""
        if source not in self._links:
            self._links[source] = link_matrix(source, self.tables)
        return self._links[source]

    def call(self, signature: str, **inputs: Any) -> dict[str, Any]:
        outputs = self._signatures[signature](**inputs)
        # Through the buffer protocol, since `.numpy()` copies.
        return {name: np.asarray(memoryview(value)) for name, value in outputs.items()}

    def encode_items(self, features: RawFeatures) -> FloatArray:
        """Describe items that training never saw. The first columns are their vectors."""
        text = tf.constant(features.text, tf.string)
        return self.call("encode_items", text=text, numbers=features.numbers)["new_items"]

    def encode_query(self, requests: Requests, new_items: Any) -> FloatArray:
        inputs = request_tensors(self._recent(requests))
        del inputs["times"]
        called = "encode_query"
        if requests.has_context.any():
            called, inputs["context"] = at_a_moment(called), requests.context
        return self.call(called, **inputs, new_items=new_items)["queries"]

    def search(self, queries: FloatArray, k: int) -> tuple[IntArray, FloatArray]:
        """The index's `k` nearest items, best first; -1 where it found fewer."""
        found = self.call("search", queries=queries, k=np.int32(k))
        return found["rows"], found["scores"]

    def rank(
        self, signature: str, requests: Requests, eligible: CandidateFilter, **inputs: Any
    ) -> Ranked:
        """Score the `proposed` rows, and those that the history sources add."""
        inputs |= {"allowed": eligible.allowed, "banned": eligible.banned}
        called = at_a_moment(signature) if "counts" in inputs else signature
        requests = self._recent(requests)
        inputs |= request_tensors(requests) | request_details(requests, self.config.tasks)
        found = self.call(called, **inputs)
        # A model of format 1 does not say where its own candidates come from.
        sources = found["sources"] if "sources" in found else np.zeros_like(found["rows"])
        scores = found["scores"], found["rules"], found["features"]
        return Ranked(
            found["rows"], *scores, sources, self.config.plans[signature], found.get("heads")
        )

    def _recent(self, requests: Requests) -> Requests:
        return replace(requests, histories=requests.histories.latest(self.config.history))


class CountedModel(Model):
    """Only a bundle's counts, which need no TensorFlow. It has no signatures."""

    def __init__(self, path: Path, config: ServingConfig) -> None:
        super().__init__({}, config)
        with np.load(path) as stored:
            self.counted = dict(stored)


def request_tensors(requests: Requests) -> dict[str, Any]:
    """By their names in the signatures."""
    events, features = requests.histories, requests.features
    arrays = {
        "rows": events.item,
        "times": events.time,
        "weights": events.weight,
        "offsets": events.offsets,
        "user_text": as_tensor(features.text, tf.string),
        "user_numbers": features.numbers,
    }
    return {name: as_tensor(values) for name, values in arrays.items()}


def share_gpu_memory() -> None:
    """Take a GPU's memory as it is needed. By itself TensorFlow takes all of it at once."""
    gpus = tf.config.list_physical_devices("GPU")
    if "TF_FORCE_GPU_ALLOW_GROWTH" not in os.environ:
        # It is too late if this program has used the GPU, or has set limits of its own.
        with suppress(RuntimeError, ValueError):
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)


def import_scann() -> Any:
    """Importing scann registers its ops; a SavedModel that holds one cannot load without them."""
    try:
        import scann

        return scann.scann_ops
    except (ImportError, AttributeError, tf.errors.NotFoundError) as error:
        raise RecsysError(
            f"ScaNN cannot be loaded ({error}). It needs Linux and TensorFlow 2.20: run "
            "`recsys doctor`, or train with --set index.kind=exact."
        ) from None
