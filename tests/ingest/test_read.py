"""Roles, weights, attributes, and later files."""

import os
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from recsys.config import Config
from recsys.config.loading import dump_config, load_config
from recsys.errors import InputError
from recsys.ingest.events import sorted_rows
from recsys.ingest.read import (
    read_dataset,
    read_events,
    read_ids,
    read_items,
)
from recsys.ingest.rejections import MERGED
from recsys.schema import IdFormat, Schema
from tests.cli import finished
from tests.ingest.forms import save

CATALOGUE = "product_id,name,price,tags,brand,in_stock,url,shop,added\n" + "".join(
    f'{n},Thing number {n},"1,2{n}0.50",t{n % 2}|t{n % 3 + 2},b{n % 2},{n % 2 == 0},'
    f"https://example.org/{n},main,2024-01-1{n}\n"
    for n in range(1, 6)
)


def log(**columns):
    count = len(next(iter(columns.values())))
    return pa.table({"user": ["u"] * count, "item": [f"i{n}" for n in range(count)]} | columns)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    events = "Customer,Product ID,Date,Action,Qty\n" + "".join(
        f"{n % 3}.0,{n % 4 + 1},{n + 10}/01/2024,{'buy' if n % 2 else 'view'},{n % 2}\n"
        for n in range(10)
    )
    users = "id,age,first_name\n0,30,A\n1,40,B\n9,50,A\n"
    paths = [save(folder, text, f"{n}.csv") for n, text in enumerate([events, CATALOGUE, users])]
    return paths, read_dataset(*paths)


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        ("userId,movieId,rating,timestamp", "user item value time"),
        ("USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE", "user item time event value"),
        ("user_id:token,item_id:token,rating:float,timestamp:float", "user item value time"),
        ("user_id,item_id,weight,datetime", "user item value time"),
        ("FeedbackType,UserId,ItemId,Timestamp", "event user item time"),
        (
            "event_date,event_timestamp,event_name,user_id,user_pseudo_id,items.item_id",
            "- time event - user item",
        ),
        (
            "Name,Email,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Id",
            "- user - time value - item -",
        ),
        ("Invoice,StockCode,Quantity,InvoiceDate,Customer ID", "- item value time user"),
        (
            "event_time,event_type,product_id,category_id,user_id,user_session",
            "time event item - user -",
        ),
        ("reviewerID,asin,overall,unixReviewTime,reviewTime", "user item value time -"),
    ],
)
def test_column_names_of_the_field(header, roles, tmp_path):
    cell = {"time": "170000000{}", "event": "view", "value": "{}", "user": "u{}", "item": "i{}"}
    rows = [",".join(cell.get(r, "x{}").format(n) for r in roles.split()) for n in (4, 5)]
    pairs = zip(roles.split(), header.split(","), strict=True)

    dataset = read_dataset(save(tmp_path, "\n".join([header, *rows])))

    assert dataset.schema.columns == {role: name for role, name in pairs if role != "-"}


@pytest.mark.parametrize(
    ("header", "data", "message"),
    [
        ("user_id,customer_id,item", {}, "fit equally as the user. Set data.user"),
        ("user,item,item", {}, "fit equally as the item"),
        ("who,what,where", {}, "is known as the user. Set data.user"),
        ("buyer,item,x", {"user": "byer"}, "Did you mean 'buyer'"),
        ("user,item,x", {"user": "x", "item": "x"}, "two roles"),
    ],
)
def test_unclear_roles_are_asked_for(header, data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_dataset(save(tmp_path, f"{header}\n1,2,3\n4,5,6\n"), config=Config(data=data))


@pytest.mark.parametrize(
    ("columns", "weights"),
    [
        ({"event": ["PageView", "add to cart", "begin_checkout", "Purchased"]}, [1, 2, 3, 4]),
        ({"event": ["remove_from_cart", "impression", "Order Cancelled", "zap"]}, [0, 0, -1, 1]),
        ({"rating": [2.5, 3, 4, 5, None]}, [-1, 1 / 3, 1, 5 / 3, 1]),
        ({"rating": [0, 5, 8, 10]}, [-1, -1, 1, 5 / 3]),
        ({"rating": [-10, -2, 6]}, [-1, -1, 1]),
        ({"rating": [1, 1]}, [1, 1]),
        ({"rating": [2, 2]}, [1, 1]),
        ({"label": [0, 1]}, [0, 1]),
        ({"liked": [True, False]}, [1, 0]),
        ({"value": [-1, 1]}, [-1, 1]),
        ({"value": [1, 1, 1, 2, 5]}, [1] * 5),
        ({"quantity": [1, 500]}, [1, 1]),
        ({"event": ["view", "buy"], "quantity": [0, 3]}, [1, 4]),
        ({"event": ["watch", "rate", "rate"], "event_value": [80, 1, 4]}, [1, -1, 1]),
    ],
)
def test_names_and_values_give_weights(columns, weights):
    dataset = read_dataset(log(**columns))

    assert dataset.events.weight.tolist() == pytest.approx(weights)


def test_settings_override_weights():
    config = Config(data={"event_weights": {"Zap": 3}, "value": "n", "rating_scale": [1, 10]})
    dataset = read_dataset(log(event=["zap", "view"], n=[8, 4]), config=config)

    assert dataset.events.weight.tolist() == pytest.approx([3, -1])


def test_a_stray_rating_does_not_stretch_the_scale():
    events = read_dataset(log(rating=[4] * 6 + [5] * 6 + [99])).events

    assert (events.weight > 0).all()
    assert events.rejected == {"rating outside the scale": 1}


def test_a_frequent_zero_means_not_rated():
    events = read_dataset(log(rating=[0] * 30 + [1, 8, 10])).events

    assert (events.weight < 0).sum() == 1
    assert "not rated" in events.notices[0]


def test_empty_orders_and_anonymous_rows_are_counted_but_not_broken():
    dataset = read_dataset(log(user=["u"] * 6 + [""] * 6, quantity=[1, 1, 0, -1, -1, -1] * 2))

    assert dataset.events.rejected == {"no user": 6, "zero quantity": 1}
    assert dataset.events.weight.tolist() == [1, 1, -1, -1, -1]


def test_repeats_are_duplicates_only_with_times():
    table = log(item=["b", "a", "b", "b"], time=[1700000000] * 4, quantity=[1, 1, 2, -1])

    assert read_dataset(table).events.item.tolist() == [0, 1, 1]
    assert read_dataset(table.drop_columns("time")).events.item.tolist() == [1, 0, 1, 1]


def test_only_an_identical_row_is_called_a_duplicate(tmp_path):
    rows = ["a,1,x", "a,2,x", "b,1,x", "a,2,x", "a,1,y", "b,1,x"]
    text = "item,quantity,note,user,time\n" + "".join(f"{r},u,1700000000\n" for r in rows)
    dataset = read_dataset(path := save(tmp_path, text), rejected=tmp_path / "rejected.csv")
    reasons = dict(duckdb.read_csv(tmp_path / "rejected.csv").select("line, reason").fetchall())

    assert reasons == {3: MERGED, 5: "duplicate", 6: MERGED, 7: "duplicate"}
    assert read_events(path, dataset.schema).rejected == {"duplicate": 2, MERGED: 2}


def test_large_logs_are_sorted_like_small_ones(monkeypatch):
    rng = np.random.default_rng(0)
    keys = {"who": rng.integers(5, size=500), "amount": rng.choice([-np.inf, 0.5, 2], 500)}
    small = sorted_rows(keys)
    monkeypatch.setattr("recsys.ingest.events.SORTED_AT_ONCE", 70)

    assert sorted_rows(keys).tolist() == small.tolist()
    assert small.tolist() == np.lexsort([keys["amount"], keys["who"]]).tolist()


def test_a_zone_with_several_meanings_is_refused():
    with pytest.raises(InputError, match="'CST' does not tell the time zone"):
        read_dataset(log(time=["2024-03-01 09:30:00 CST", "2024-04-01 09:30:00 -05:00"]))


def test_a_run_that_learned_ids_with_their_apostrophe_still_finds_them():
    events = log(user=["'+49", "'+49"])
    schema = read_dataset(events).schema
    earlier = schema.model_copy(update={"user_ids": IdFormat()})

    assert read_events(events, schema).user_ids.to_pylist() == ["+49"]
    assert read_events(events, earlier).user_ids.to_pylist() == ["'+49"]


def test_feature_types_are_inferred(shop):
    _, dataset = shop

    assert dataset.summary["item_features"] == {
        "name": "text",
        "price": "number",
        "tags": "list",
        "brand": "category",
        "in_stock": "category",
    }
    assert set(dataset.summary["unused_columns"]) == {"url", "shop", "added", "first_name"}
    assert dataset.items.features.slice(4).to_pylist() == [
        {"item_id": "5", "name": "Thing number 5", "price": 1250.5, "tags": ["t1", "t4"],
         "brand": "b1", "in_stock": "false"}
    ]  # fmt: skip
    assert dataset.users.features.to_pydict() == {
        "user_id": ["0", "1", "2", "9"],
        "age": [30, 40, None, 50],
    }
    assert dataset.users.listed.tolist() == [True, True, False, True]


def test_the_resolved_settings_repeat_the_read(shop, tmp_path):
    paths, dataset = shop
    config = load_config(save(tmp_path, dump_config(dataset.config)))
    again = read_dataset(*paths, config=config)

    assert (config.data.user, config.data.date_order) == ("Customer", "dmy")
    assert (again.fingerprint, again.schema) == (dataset.fingerprint, dataset.schema)
    assert Schema.model_validate_json(dataset.schema.model_dump_json()) == dataset.schema


def test_features_follow_the_settings_and_reach_the_fingerprint(shop):
    paths, dataset = shop
    features = {"types": {"price": "category"}, "ignore": ["brand"]}
    changed = read_dataset(*paths, config=Config(features=features))

    assert changed.summary["item_features"]["price"] == "category"
    assert "brand" not in changed.items.features.column_names
    assert changed.fingerprint != dataset.fingerprint
    with pytest.raises(InputError, match="Did you mean 'brand'"):
        read_dataset(*paths, config=Config(features={"ignore": ["brnad"]}))


def test_columns_of_the_log_become_attributes_without_leaking():
    rows = [
        {"user": n % 7, "item": n % 5, "time": 1700000000 + n, "title": f"Item {n % 5}",
         "unit_price": n % 5 + (100 if n >= 65 else 1), "tier": "ab"[n % 7 < 3],
         "till": n % 3, "page": n % 4}
        for n in range(70)
    ]  # fmt: skip
    dataset = read_dataset(pa.Table.from_pylist(rows))

    assert dataset.summary["item_features"] == {"title": "text", "unit_price": "number"}
    assert dataset.summary["user_features"] == {"tier": "category"}
    assert dataset.summary["context"] == {"page": 4, "till": 3}
    assert dataset.items.features["unit_price"].to_pylist() == [1, 2, 3, 4, 5]
    assert dataset.items.table["unit_price"].to_pylist() == [100, 101, 102, 103, 104]


def test_tables_match_across_float_ids_and_a_mismatch_is_told():
    events = log(item=["1", "2"])
    matching = read_dataset(events, pa.table({"item_id": [1.0, 2.0], "tags": [["a"], []]}))
    padded = pa.table({"item_id": ["01", "02"]})
    other = read_dataset(events, padded, config=Config(data={"unlisted_items": "offer"}))

    assert matching.items.table.to_pydict() == {"item_id": ["1", "2"], "tags": [["a"], []]}
    assert "Only 0 of the events' 2 items" in other.events.notices[-1]
    with pytest.raises(InputError, match="the same ids"):
        read_dataset(events, padded)


def test_a_repeated_id_and_a_row_of_totals_are_left_out_of_a_table(tmp_path):
    items = save(tmp_path, "item,price,\ni0,1,\ni1,2,\ni0,3,\nTotal,6,\n")
    dataset = read_dataset(log(item=["i0", "i1"]), items)

    assert dataset.items.table.to_pydict() == {"item_id": ["i0", "i1"], "price": [3, 2]}
    assert sum(dataset.summary["tables"]["items"]["rejected"].values()) == 2


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("item,tag\ni0,b\ni0,a\ni1,b\n", {"tag": [["a", "b"], ["b"]]}),
        (
            "id,feature,value\ni0,tag,a\ni0,tag,b\ni0,year,1999\ni1,year,2001\n",
            {"tag": [["a", "b"], None], "year": [1999, 2001]},
        ),
        ('{"i0": [1, 2], "i1": [2]}', {"values": [["1", "2"], ["2"]]}),
        ("i0|Thing, The\ni1|Fly, The\n", {"column_2": ["Thing, The", "Fly, The"]}),
    ],
)
def test_other_shapes_of_item_table(content, columns, tmp_path):
    dataset = read_dataset(log(item=["i0", "i1"]), save(tmp_path, content))

    assert dataset.items.table.to_pydict() == {"item_id": ["i0", "i1"]} | columns
    assert read_items(tmp_path / "events", dataset.schema).equals(dataset.items.table)


@pytest.mark.parametrize(
    ("row", "roles"),
    [
        ("{n},1{n},400{n},buy,170000000{n}", {"user": 1, "item": 2, "time": 5, "event": 4}),
        ("{n},2024-01-0{n}T10:00Z,1{n},0", {"user": 1, "item": 3, "time": 2}),
        ("u{n} i{n} 4{n}", {"user": 1, "item": 2, "value": 3}),
    ],
)
def test_roles_without_a_header(row, roles, tmp_path):
    path = save(tmp_path, "".join(row.format(n=n) + "\n" for n in (1, 2, 3)))

    assert read_dataset(path).schema.columns == {r: f"column_{n}" for r, n in roles.items()}


def test_an_unclear_decimal_mark_is_asked_for(tmp_path):
    events, items = log(item=["a", "b"]), save(tmp_path, "item;price\na;1.200\nb;950\n")

    with pytest.raises(InputError, match=r"data\.decimal"):
        read_dataset(events, items)
    dataset = read_dataset(events, items, config=Config(data={"decimal": ","}))
    assert dataset.items.table["price"].to_pylist() == [1200, 950]


@pytest.mark.parametrize(
    ("content", "times", "weights"),
    [
        ("", [], []),
        ("Customer,Product ID\n", [], []),
        ("Customer,Product ID,Date,Action,Qty\n1,2,01/02/2024,view,0\n", [1706745600], [1]),
        ("1,2,01/02/2024,buy,2\n1,3,01/02/2024,buy,-2\n", [1706745600] * 2, [4, -1]),
        ('{"user_id": 1, "item_id": 2, "event": "buy", "ts": 1706745600}', [1706745600], [4]),
        ("item_id;user_id;rating\n2;1.0;-1\n", None, [1]),
    ],
)
def test_later_events(content, times, weights, shop, tmp_path):
    events = read_events(save(tmp_path, content), shop[1].schema)

    assert (events.time if times is None else (events.time // 10**6).tolist()) == times
    assert events.weight.tolist() == weights
    assert events.user_ids.to_pylist() == ["1"] * bool(weights)


def test_todays_catalogue_has_the_training_types_and_suits_sql(shop, tmp_path):
    paths, dataset = shop
    text = "ID;Price;Stock;On sale;Brand\n9;3,5;2;yes;1\n10;30;1;yes;2\n2.0;5;0;no;3\n"
    today = read_items(save(tmp_path, text), dataset.schema)
    rule = 'price < 20 and stock > 0 and "On sale"'

    assert read_items(paths[1], dataset.schema).equals(dataset.items.table)
    assert today.select(["item_id", "brand"]).to_pydict() == {
        "item_id": ["10", "2", "9"],
        "brand": ["2", "3", "1"],
    }
    assert duckdb.from_arrow(today).filter(rule).select("item_id").fetchall() == [("9",)]


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("", []),
        ("user_id\n", []),
        ("2.0\r\n1\r\n\r\n2\r\n", ["2", "1"]),
        ("Our best buyers\nCustomer\nNA\n007\n", ["NA", "007"]),
        ("ann lee\nbo wu\n", ["ann lee", "bo wu"]),
        ("Lee, Ann\nbo\n", ["Lee, Ann", "bo"]),
        ("segment,customer\nx,5\ny,4\n", ["5", "4"]),
    ],
)
def test_lists_of_ids(content, ids, shop, tmp_path):
    assert read_ids(save(tmp_path, content), shop[1].schema, "user").to_pylist() == ids


def test_reading_needs_neither_tensorflow_nor_data_frames(shop):
    program = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("tensorflow", "pandas", "polars"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
from recsys.ingest.read import read_dataset
print(read_dataset(*{list(map(str, shop[0]))}).fingerprint)
"""
    done = finished([sys.executable, "-c", program])

    assert done.stdout.strip() == shop[1].fingerprint, done.stderr


@pytest.fixture
def real():
    if "RECSYS_DATA" not in os.environ:
        pytest.skip("RECSYS_DATA does not name the folder of real datasets")
    return Path(os.environ["RECSYS_DATA"])


def test_online_retail(real):
    dataset = read_dataset(real / "online-retail/online_retail.csv.gz")
    summary, ignored = dataset.summary, set(dataset.schema.item_ids.ignored)

    assert summary["events"] + sum(summary["rejected"].values()) == 541_909
    assert summary["rejected"]["no user"] == 135_080
    assert ignored > {"POST", "DOT", "M", "C2", "D", "CRUK", "BANK CHARGES", "23444", "23574"}
    assert set(summary["likely_not_products"]) == {"PADS"}
    assert summary["item_features"] == {"Description": "text", "UnitPrice": "number"}
    assert summary["user_features"] == {"Country": "category"}


@pytest.mark.parametrize(
    ("folder", "suffix", "events", "top"),
    [("movielens-small", "csv", 100_836, 5), ("movietweetings", "dat", 100_000, 10)],
)
def test_film_ratings(real, folder, suffix, events, top):
    dataset = read_dataset(real / folder / f"ratings.{suffix}", real / folder / f"movies.{suffix}")

    assert (len(dataset.events), dataset.summary["rating_scale"][1]) == (events, top)
    assert [feature.type for feature in dataset.schema.item_features] == ["text", "list"]
    assert dataset.items.listed.all()
