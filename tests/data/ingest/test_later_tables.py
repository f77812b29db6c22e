import numpy as np
import pandas as pd
import pytest

from recsys.data.ingest.later_tables import Stored, read_extension
from recsys.data.ingest.read import read_dataset


def orders(seed):
    """A log that also describes its items and users. Prices rise, and items keep arriving."""
    rng, count = np.random.default_rng(seed), 1200
    user, item = rng.integers(60, size=count), rng.integers(5 + np.arange(count) // 30)
    return pd.DataFrame(
        {
            "user_id": [f"u{n}" for n in user],
            "item_id": [f"i{n}" for n in item],
            "timestamp": pd.date_range("2024-01-01", periods=count, freq="h"),
            "title": [f"Plain mug no {n}" for n in item],
            "price": 10.0 * item + np.arange(count) // 1100,
            "country": np.array(["France", "Spain", "Peru"])[user % 3],
        }
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("overlap", [0, 100, 1000])
def test_a_log_read_in_two_parts_is_the_log_read_at_once(seed, overlap):
    log = orders(seed)
    old, whole = read_dataset(log[:1000]), read_dataset(log)
    assert old.items.from_log == ("title", "price") and old.users.from_log == ("country",)
    end = log.timestamp[999].value // 1000

    stored = Stored(old, end, (), lambda ids: np.zeros(len(ids), bool))
    extension = read_extension(stored, log[1000 - overlap :], {})

    assert (len(extension.new), extension.known) == (200, overlap)
    assert len(whole.items.table) > len(old.items.table)
    assert extension.dataset.items.table == whole.items.table
    assert extension.dataset.items.features == whole.items.features
    assert extension.dataset.fingerprint == whole.fingerprint
