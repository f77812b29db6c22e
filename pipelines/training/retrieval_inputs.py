"""What a two-tower model is given of a log: its sizes, its tokens and its batches."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from recsys.data.periods import NARROW, SplitDataset
from recsys.data.split import TRAIN
from recsys.framework import tf
from recsys.models import DataSpec
from recsys.models.retrieval_data import Batching, Examples, count_targets, item_inputs
from recsys.models.tokenizer import Tokenizer
from recsys.pipelines.training.state import ModelDesign

FEWEST_STEPS, SMALLEST_BATCH = 32, 16
"""A short log gets smaller batches, so that an epoch still has some steps."""
ITEMS_IN_A_BATCH = 4096
"""Of `PreparedData.items`: few steps, and little memory for each."""


class RetrievalInputs:
    """The vocabularies are those of the training period, or go on from an `earlier` model's."""

    def __init__(self, data: SplitDataset, replicas: int, earlier: ModelDesign | None) -> None:
        self._shards, period = data.shards, data.last if earlier else TRAIN
        config, schema, settings = data.config, data.schema, data.config.retrieval
        items = data.item_features.take(np.arange(data.known[period]))
        is_known = data.shards.users_met(period) | data.has_features
        users = data.user_features.take(np.flatnonzero(is_known))
        self.item_tokenizer = Tokenizer(
            schema.item_features, items, earlier.item_vocabulary if earlier else None
        )
        self.user_tokenizer = Tokenizer(
            schema.user_features, users, earlier.user_vocabulary if earlier else None
        )
        self.spec = DataSpec(
            num_users=len(data.users) + 1,
            num_items=len(data.items) + 1,
            num_user_tokens=self.user_tokenizer.size,
            num_item_tokens=self.item_tokenizer.size,
            user_components=self.user_tokenizer.components,
            item_components=self.item_tokenizer.components,
            weighted_events=bool(earlier and earlier.weighted_events)
            or _weights_vary(data, period),
            dim=settings.dim or NARROW,
            config=config,
            num_context_tokens=max(1, int(data.tasks.first_tokens[-1])),
        )
        size = max(SMALLEST_BATCH, count_targets(data.shards, period) // FEWEST_STEPS)
        self.batching = Batching(
            size=math.ceil(min(size, settings.batch_size) / replicas),
            replicas=replicas,
            history=settings.history,
            negatives=settings.negatives,
            seed=config.seed,
            users=self.user_tokenizer.table(data.user_features),
            items=self.item_tokenizer.table(data.item_features),
            tasks=data.tasks,
        )

    def examples(self, period: int) -> Examples:
        """Everything in the training period; for a later one, its events and a replay of others."""
        return Examples(self._shards, period, self.batching)

    def held_out(self, period: int) -> tf.data.Dataset:
        """A period's events, each with the history from before it. Every pass is the same."""
        # With further negatives, tfrs's metrics could not match candidates with their queries.
        batching = replace(self.batching, negatives=0)
        return Examples(self._shards, period, batching, held_out=True).epoch(lambda: 0)


@dataclass(frozen=True)
class PreparedData(DataSpec):
    """The sizes for a recipe's function, and the `tf.data` sets for a plain `fit`."""

    train: tf.data.Dataset
    """One epoch, which is shuffled anew in each pass."""
    validation: tf.data.Dataset
    """The window after the training period."""
    test: tf.data.Dataset | None
    """The last window, unless `split.method` is `none`."""
    items: tf.data.Dataset
    """Batches for the item tower, of every index from 0 up."""
    item_ids: np.ndarray
    """The id of each index; that of 0 is empty."""
    user_ids: np.ndarray


def prepared(data: SplitDataset) -> PreparedData:
    inputs, epochs = RetrievalInputs(data, 1, None), itertools.count()
    items = item_inputs(inputs.batching.items, np.arange(len(data.items), dtype=np.int32))
    items = {name: np.insert(values, 0, 0, axis=0) for name, values in items.items()}
    return PreparedData(
        **vars(inputs.spec),
        train=inputs.examples(TRAIN).epoch(lambda: next(epochs)),
        validation=inputs.held_out(TRAIN + 1),
        test=None if data.last in data.split.validation else inputs.held_out(data.last),
        items=tf.data.Dataset.from_tensor_slices(items).batch(ITEMS_IN_A_BATCH),
        item_ids=np.insert(data.items.column(0).to_numpy(), 0, ""),
        user_ids=np.insert(data.users.column(0).to_numpy(), 0, ""),
    )


def _weights_vary(data: SplitDataset, period: int) -> bool:
    weights = (log.weight for log in data.shards.until(period) if len(log.weight))
    return bool(np.ptp([(each.min(), each.max()) for each in weights]) > 0)
