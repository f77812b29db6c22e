import numpy as np
import pyarrow as pa

from recsys.data.requests import RawFeatures
from recsys.models.tokenizer import Tokenizer
from recsys.models.vocabulary import Vocabulary
from recsys.schema import Feature

FEATURES = [Feature(name="title", type="text"), Feature(name="price", type="number")]


def cells(*titles, price=1.0):
    prices = price * np.arange(len(titles))
    return RawFeatures.of(pa.table({"title": titles, "price": prices}), FEATURES)


def test_a_stored_vocabulary_keeps_its_tokens_and_gains_new_terms_after_them():
    old = cells("red mug", "red thé", "thé")
    first = Tokenizer(FEATURES, old)
    stored = Vocabulary.model_validate_json(first.vocabulary.model_dump_json())

    second = Tokenizer(FEATURES, cells("blue", "blue", "blue red", "alone", price=100), stored)

    assert np.array_equal(second.table(old)[0], first.table(old)[0])
    assert second.size == first.size + 1
    assert second.table(cells("blue", "alone"))[0][:, 0].tolist() == [first.size, 0]
