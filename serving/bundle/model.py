"""The SavedModel's signatures, called with NumPy arrays. No model class is imported."""

import glob
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from recsys.data.arrays import BoolArray, FloatArray, IntArray, LongArray
from recsys.data.histories import Histories
from recsys.data.requests import RawFeatures
from recsys.errors import RecsysError
from recsys.serving.bundle.manifest import ServingConfig

RULES = ("retrieval", "popular", "trending", "item_knn", "buy_again")
"""The systems behind the last axis of the `rules` that the `rank` signature returns."""

Signatures = Mapping[str, Callable[..., Mapping[str, Any]]]


@dataclass(frozen=True)
class Ranked:
    """Each user's candidates, in no order. Padding has the row -1."""

    rows: IntArray
    scores: FloatArray
    """`[users, candidates]`: what the bundle serves by."""
    rules: FloatArray
    features: FloatArray


@dataclass(frozen=True)
class CandidateFilter:
    """Which items may appear in which user's list."""

    allowed: BoolArray
    """For every row, whether anybody may get it."""
    banned: LongArray
    """Sorted keys of the pairs of user and item that are ruled out."""


class Model:
    """A model that is being trained, or one loaded from a bundle."""

    def __init__(
        self, signatures: Signatures, behaviour: ServingConfig, owner: object = None
    ) -> None:
        self.behaviour = behaviour
        self._signatures = signatures
        # Signatures do not keep their variables alive.
        self._owner = owner

    @classmethod
    def load(cls, folder: Path, behaviour: ServingConfig, *, needs_scann: bool) -> Self:
        if needs_scann:
            import_scann()
        with ExitStack() as stack:
            if glob.has_magic(str(folder)) or "\\" in str(folder):
                # TensorFlow would read such a path as a pattern.
                link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
                link.symlink_to(folder.resolve())
                folder = link
            loaded = tf.saved_model.load(str(folder))
        return cls(loaded.signatures, behaviour, loaded)

    @cached_property
    def tables(self) -> dict[str, FloatArray]:
        """`vectors`, `popular` and `trending` for every known item, and an empty `new_items`."""
        return self.call("item_tables")

    def call(self, signature: str, **inputs: Any) -> dict[str, Any]:
        tensors = {name: _tensor(value) for name, value in inputs.items()}
        outputs = self._signatures[signature](**tensors)
        # Through the buffer protocol, since `.numpy()` copies.
        return {name: np.asarray(memoryview(value)) for name, value in outputs.items()}

    def encode_items(self, cells: RawFeatures) -> FloatArray:
        """Describe items that training never saw. The first columns are their vectors."""
        return self.call("encode_items", text=cells.text, numbers=cells.numbers)["new_items"]

    def encode_query(self, histories: Histories, cells: RawFeatures, new_items: Any) -> FloatArray:
        recent = histories.latest(self.behaviour.history)
        return self.call(
            "encode_query",
            rows=recent.item,
            weights=recent.weight,
            offsets=recent.offsets,
            user_text=cells.text,
            user_numbers=cells.numbers,
            new_items=new_items,
        )["queries"]

    def search(self, queries: FloatArray, k: int) -> tuple[IntArray, FloatArray]:
        """The index's `k` nearest items, best first; -1 where it found fewer."""
        found = self.call("search", queries=queries, k=np.int32(k))
        return found["rows"], found["scores"]

    def rank(self, histories: Histories, eligible: CandidateFilter, **inputs: Any) -> Ranked:
        """Score the `proposed` rows, and those that the model adds from each history."""
        recent = histories.latest(self.behaviour.history)
        outputs = self.call(
            "rank",
            rows=recent.item,
            times=recent.time,
            weights=recent.weight,
            offsets=recent.offsets,
            allowed=eligible.allowed,
            banned=eligible.banned,
            **inputs,
        )
        return Ranked(**outputs)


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


def _tensor(value: Any) -> tf.Tensor:
    is_text = isinstance(value, np.ndarray) and value.dtype == object
    return tf.convert_to_tensor(value, tf.string if is_text else None)
