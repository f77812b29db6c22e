"""Items and users of which only a vector is known, through training, export and serving."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recsys
from recsys.serving.batch.formats import WRITERS

TASTES, ITEMS, USERS, NEW = 6, 120, 300, 30


def vectors(prefix, rows, length):
    """Noise around one point for each taste, far from the origin and on a small scale."""
    centres = np.random.default_rng(length).normal(size=(TASTES, length))
    noise = np.random.default_rng(rows.start).normal(0, 0.1 * length**0.5, (len(rows), length))
    values = (centres[np.array(rows) % TASTES] + noise + 5) / 100
    return pa.table({f"{prefix}_id": [str(n) for n in rows], "looks": list(values.astype("f4"))})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    users = np.repeat(np.arange(USERS), 8)
    items = np.random.default_rng(0).integers(0, ITEMS // TASTES, len(users)) * TASTES
    events = pa.table({"user_id": users, "item_id": items + users % TASTES})
    out = tmp_path_factory.mktemp("vectors") / "run"
    tables = {"items": vectors("item", range(ITEMS), 200)}
    tables["users"] = vectors("user", range(USERS + NEW), 10)
    config = recsys.Config(retrieval={"epochs": 2})
    recsys.train(events, **tables, out=out, config=config, quiet=True)
    return out


def same_taste(lists, one, other):
    tastes = [np.array(lists[name].to_pylist(), int) % TASTES for name in (one, other)]
    return (tastes[0] == tastes[1]).mean()


def test_a_vector_alone_places_a_new_item_and_a_user_without_events(trained):
    recommender, today = recsys.load(trained), vectors("item", range(ITEMS, ITEMS + NEW), 200)

    of_new_items = recommender.recommend([str(n) for n in range(60)], k=3, items=today)
    for_new_users = recommender.recommend([str(n) for n in range(USERS, USERS + NEW)], k=5)

    assert same_taste(of_new_items, "user_id", "item_id") > 0.8
    assert same_taste(for_new_users, "user_id", "item_id") > 0.8


def test_lists_can_carry_the_vector(trained, tmp_path):
    outputs = [tmp_path / f"lists.{ending}" for ending in ("csv", "jsonl", "parquet")]
    lists = recsys.load(trained).trending(k=1, columns="looks")
    for out in outputs:
        with out.open("wb") as file:
            WRITERS[out.suffix](file, [lists])

    row = json.loads(outputs[1].read_text())
    given = vectors("item", range(ITEMS), 200)["looks"][int(row["item_id"])].as_py()
    in_csv = outputs[0].read_text().split(",")[-1].split("|")
    for found in (row["looks"], in_csv, pq.read_table(outputs[2])["looks"][0].as_py()):
        assert np.array(found, np.float32).tolist() == given
