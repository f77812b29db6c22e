from dataclasses import replace

import numpy as np
import pytest

from recsys.config import Config
from recsys.data.periods import split_dataset
from recsys.errors import InputError
from recsys.framework import tf_keras
from recsys.ingest.read import read_dataset
from recsys.pipelines.training.context import Context
from recsys.pipelines.training.retrieval_model import RetrievalModel
from recsys.recipe import Recipe
from tests import logs


def model_of(items, encoder, earlier=None):
    data = split_dataset(read_dataset(logs.films(100, items), config=Config(retrieval={"dim": 8})))
    return RetrievalModel(data, Context(Recipe().with_history_encoder(encoder)), earlier)


def test_weights_return_by_name_whatever_keras_numbers_the_layers_and_a_table_grows():
    def encoder():
        return tf_keras.Sequential([tf_keras.layers.Dense(8), tf_keras.layers.SimpleRNN(4)])

    first = model_of(20, encoder).state(3, {})
    stored = replace(first, weights={name: each + 1 for name, each in first.weights.items()})

    second = model_of(30, encoder, stored).state(3, {}).weights

    assert second.keys() == stored.weights.keys()
    for name, before in stored.weights.items():
        assert np.array_equal(second[name].ravel()[: before.size], before.ravel())
    assert second["retrieval/item_tower/ids/embeddings"].shape == (30, 8)
    with pytest.raises(InputError, match="do not fit"):
        model_of(30, lambda: tf_keras.layers.SimpleRNN(5), stored)
