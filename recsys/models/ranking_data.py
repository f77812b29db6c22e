"""The ranker's batches. Every batch follows from the seed alone."""

from functools import lru_cache
from typing import Any

import numpy as np

from recsys.data.ranking_examples import RankingExamples
from recsys.framework import tf
from recsys.models.base import Tensors
from recsys.models.datasets import PREFETCHED, batches_of, lines_like, numbers_from


def ranking_dataset(
    examples: RankingExamples,
    shape: tuple[int, int],
    seed: int,
    rating_head: int | None,
    first_epoch: int,
) -> tf.data.Dataset:
    """Epochs of `shape[0]` batches of `shape[1]` lists, without end."""
    total, wanted = len(examples), shape[0] * shape[1]

    @lru_cache(maxsize=1)
    def order(epoch: int) -> np.ndarray:
        lists = np.random.default_rng([seed, epoch]).permutation(max(wanted, total)) % total
        return lists[:wanted].reshape(shape)

    def arrays(some: RankingExamples) -> dict[str, Any]:
        return {"packed": packed_features(some), **list_inputs(some, rating_head)}

    def batch(number: int) -> dict[str, Any]:
        epoch, step = divmod(number, shape[0])
        return arrays(examples.take(order(epoch)[step]))

    def unpacked(tensors: dict[str, Any]) -> Tensors:
        return {"features": unpack_features(*tensors.pop("packed")), **tensors}

    specs = tf.nest.map_structure(lines_like, arrays(examples.take(np.arange(0))))
    specs |= {name: tf.TensorSpec([None, None], specs[name].dtype) for name in ("places", "gains")}
    batches = batches_of(numbers_from(first_epoch * shape[0]), batch, specs)
    return batches.map(unpacked).prefetch(PREFETCHED)


def list_inputs(examples: RankingExamples, rating_head: int | None) -> dict[str, np.ndarray]:
    """All of a batch but its features."""
    inputs = {
        "heads": examples.heads.repeat(examples.lengths),
        "places": examples.padded(np.arange(len(examples.rows), dtype=np.int32), -1),
        "gains": examples.padded(examples.gains),
    }
    return inputs if rating_head is None else inputs | {"rated": examples.heads == rating_head}


def packed_features(examples: RankingExamples) -> tuple[np.ndarray, ...]:
    owners = np.repeat(np.arange(len(examples), dtype=np.int32), examples.lengths)
    return examples.packed.read(), examples.centres, examples.scales, owners


def unpack_features(
    packed: tf.Tensor, centres: tf.Tensor, scales: tf.Tensor, owners: tf.Tensor
) -> tf.Tensor:
    """float32 `[candidates, features]`. NumPy converts float16 several times more slowly."""
    return tf.cast(packed, tf.float32) * tf.gather(scales, owners) + tf.gather(centres, owners)
