"""Orders and sessions, items that are no products, and files of pairs."""

import pyarrow as pa
import pytest

from recsys.config import Config, load_config
from recsys.data.ingest.read import read_dataset, read_events, read_items, read_pairs
from recsys.errors import InputError
from tests.data.ingest.forms import save

LINES = {
    "customer": ["a", "a", "a", "b", "b", "b"],
    "sku": ["1", "2", "3", "1", "2", "3"],
    "time": [1_700_000_000 + n for n in range(6)],
}


@pytest.mark.parametrize("name", ["InvoiceNo", "order_id", "session_id", "Transaction ID", "Name"])
def test_baskets_group_events_and_change_nothing_else(name):
    plain = read_dataset(pa.table(LINES))
    dataset = read_dataset(pa.table(LINES | {name: ["#1", "#1", "#2", "#1", "", "#1"]}))

    assert dataset.summary["columns"]["basket"] == dataset.config.data.basket == name
    assert dataset.events.basket.tolist() == [0, 0, 1, 2, -1, 2]
    assert dataset.fingerprint == plain.fingerprint
    assert read_events(pa.table(LINES), dataset.schema).basket is None


@pytest.mark.parametrize(
    "columns",
    [
        LINES | {"order_id": list("uvwxyz")},
        LINES | {"order_id": ["1"] * 6},
        {"session_id": LINES["customer"], "sku": LINES["sku"]},
    ],
)
def test_a_column_that_groups_nothing_or_is_the_user_is_no_basket(columns):
    assert read_dataset(pa.table(columns)).events.basket is None


def test_ignored_items_leave_every_file():
    config = load_config(overrides=["data.ignore_items=[3.0, 4, 99]"])
    items = pa.table({"sku": ["1", "2", "3", "4"], "price": [1, 2, 3, 4]})
    dataset = read_dataset(pa.table(LINES), items, config=config)

    assert dataset.events.rejected == {"in data.ignore_items": 2}
    assert dataset.items.table["item_id"].to_pylist() == ["1", "2"]
    assert dataset.events.notices == ("data.ignore_items names '99', which no row has.",)
    assert read_items(items, dataset.schema)["item_id"].to_pylist() == ["1", "2"]
    assert read_events(pa.table(LINES), dataset.schema).item_ids.to_pylist() == ["1", "2"]
    assert read_pairs(pa.table(LINES), dataset.schema)[1].to_pylist() == ["1", "2"] * 2


def test_likely_non_products_are_named_and_kept():
    titles = {str(1000 + n): f"Blue mug {n}" for n in range(60)}
    titles |= {"2000": "Delivery van toy", "2001": "Test (2013)", "2002": "Coffee"}
    others = {"SHIP": "Parcel", "2003": "Express shipping", "2004": "TEST ITEM - do not use"}
    titles |= others
    log = pa.table({"user": ["u"] * len(titles), "item": [*titles], "title": [*titles.values()]})
    summary = read_dataset(log).summary
    without = read_dataset(log, config=Config(data={"ignore_items": [*others]})).summary

    assert set(summary["likely_not_products"]) == set(others)
    assert summary["items"] == len(titles)
    assert any("data.ignore_items" in notice for notice in summary["notices"])
    assert not without["likely_not_products"]


def test_pairs_keep_their_order_and_tell_what_is_unused(tmp_path):
    schema, notices = read_dataset(pa.table(LINES)).schema, []
    path = save(tmp_path, "user_id,item_id,rank,colour\nb,2.0,1,x\na,9,1,y\n,1,2,z\nb,1,2,z\n")
    users, items = read_pairs(path, schema, notices)

    assert (users.to_pylist(), items.to_pylist()) == (["b", "a", "b"], ["2", "9", "1"])
    assert "1 (no user)" in notices[0]
    assert "columns 'colour' are not used" in notices[1]
    with pytest.raises(InputError, match="is known as the item"):
        read_pairs(save(tmp_path, "customer,colour\na,x\n"), schema)
