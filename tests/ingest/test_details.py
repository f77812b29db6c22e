"""What an event keeps beside its weight: kind, rating, amount, position, request and context."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys import Config, InputError
from recsys.data import shards
from recsys.data.event_kinds import event_names
from recsys.data.histories import NO_TIME, Histories
from recsys.data.shards import EventShards, erase_users
from recsys.ingest.context import check_context_names, context_codes
from recsys.ingest.details import given_details
from recsys.ingest.read import read_dataset, read_events
from recsys.ingest.request_file import read_requests
from recsys.ingest.signals import Signals, event_keys
from recsys.io import arrow, live_log, stored_table
from recsys.schema import Schema

START = 1_700_000_000
ROW = np.arange(240)
LIST = ROW // 3


def log(**columns):
    """80 lists of 3 items. The rows are in the order in which events are stored."""
    plain = {
        "user_id": [f"u{n // 10}" for n in LIST],
        "item_id": [f"i{n % 3}{n // 3 % 4}" for n in ROW],
        "timestamp": START + 600 * LIST,
    }
    return pd.DataFrame(plain | {n: np.resize(cells, len(ROW)) for n, cells in columns.items()})


def per_list(values, seed=0):
    return np.random.default_rng(seed).choice(values, LIST[-1] + 1)[LIST]


def read(table, items=None, **settings):
    return read_dataset(table, items, config=Config(**settings))


def same(one, other):
    np.testing.assert_equal(dict(one.details), dict(other.details))
    np.testing.assert_equal((one.time, one.weight), (other.time, other.weight))


SHOWN = log(
    impression_id=LIST + 100,
    slot=[0, 1, 2],
    clicked=[0, 1, 0, 0],
    device=per_list(["Smart TV", "phone"]),
    revenue=["", "$1,234.50", "", ""],
)


@pytest.fixture(scope="module")
def shown():
    return read(SHOWN, objective={"value": "Revenue"})


def test_a_log_of_impressions_needs_no_settings_and_its_settings_repeat_the_read(shown):
    details, data = shown.events.details, shown.config.data

    assert (data.request, data.position, data.context) == ("impression_id", "slot", ("device",))
    assert details["position"].tolist() == [1, 2, 3] * 80 and shown.summary["impressions"] == 240
    assert pd.factorize(details["request"])[0].tolist() == LIST.tolist()
    assert details["context"].ravel().tolist() == np.where(SHOWN.device == "phone", 1, 2).tolist()
    np.testing.assert_equal(details["amount"][:3], [np.nan, 1234.5, np.nan])
    assert shown.config.objective.value == shown.schema.columns["amount"] == "revenue"
    assert not shown.summary["notices"] and not shown.summary["unused_columns"]
    assert read_dataset(SHOWN, config=shown.config).fingerprint == shown.fingerprint


def test_every_reader_gives_the_same_details(shown, monkeypatch):
    shuffled = SHOWN.sample(frac=1, random_state=0)
    same(read_events(shuffled, shown.schema), shown.events)
    monkeypatch.setattr(arrow, "PART_CELLS", 600)
    monkeypatch.setattr(stored_table, "BATCH_ROWS", 100)
    monkeypatch.setattr(shards, "SHARD_EVENTS", 90)

    parted = read(shuffled, objective={"value": "revenue"})

    assert len(parted.shards.files) == 3 and parted.fingerprint == shown.fingerprint
    same(parted.events, shown.events)


def test_a_later_file_without_the_columns_has_blanks_and_an_earlier_run_no_details(shown):
    bare = read_events(log(), shown.schema)
    assert set(bare.details) == set(shown.schema.details)
    assert not any(np.nan_to_num(values).any() for values in bare.details.values())
    assert any("'device'" in notice for notice in bare.notices)

    columns = {role: shown.schema.columns[role] for role in ("user", "item", "time", "value")}
    earlier = Schema(columns=columns, header=shown.schema.header, weighting=shown.schema.weighting)
    assert read_events(SHOWN, earlier).details == {}


def test_only_the_details_that_are_told_are_kept_and_hashed():
    plain, ranked = read(log()), read(log(rank=[1, 2, 3], request_id=LIST))
    assert plain.events.details == ranked.events.details == {}
    assert ranked.summary["digest"] == plain.summary["digest"]
    assert "rank" in ranked.summary["item_features"]
    digests = {read(log(event=kinds)).summary["digest"] for kinds in (["pv", "tap"], ["tap", "pv"])}
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"event": ["impression", "click", "remove_from_cart"]}, [1, 0, 0]),
        ({"event": ["skip", "play", "play"], "list_id": ["a", "a", ""]}, [1, 1, 0]),
        ({"clicked": [0, 1, None]}, [1, 1, 0]),
        ({"clicked": [0, 1, 1], "slate": ["a", "a", None], "rank": [4, 5, 6]}, [4, 5, 0]),
        ({"was_clicked": [False, True, False, False, False]}, [1, 1, 1]),
        ({"event": ["shown", "click", "click"], "request_id": ROW}, [1, 0, 0]),
    ],
)
def test_which_rows_are_impressions(columns, expected):
    assert read(log(**columns)).events.details["position"][:3].tolist() == expected


def test_a_row_of_totals_does_not_turn_clicks_into_quantities(shown):
    rows = pd.concat([SHOWN, pd.DataFrame({"clicked": [60]})], ignore_index=True)
    same(read(rows, objective={"value": "revenue"}).events, shown.events)


def test_impressions_need_times():
    dataset = read(log(clicked=[0, 1]).drop(columns="timestamp"))
    assert not dataset.events.details
    assert any("Impressions need" in notice for notice in dataset.summary["notices"])


def test_a_click_given_with_and_without_its_request_is_one_event_that_keeps_it(shown):
    clicks = SHOWN[SHOWN.clicked == 1].drop(columns=["impression_id", "slot"])
    both = read(pd.concat([clicks, SHOWN], ignore_index=True), objective={"value": "revenue"})
    same(both.events, shown.events)

    bare = read_events(clicks, shown.schema)
    assert shown.shards.has([bare]).all()
    stored = EventShards.of([bare])
    assert not stored.has([shown.events]).any()
    same(stored.extended(shown.events).load(), shown.events)


def test_events_that_differ_only_in_kind_stay_two_and_are_named_by_it():
    likes, shares = log(event="Like"), log(event="share")
    dataset = read(pd.concat([likes, shares], ignore_index=True))
    events = dataset.events
    assert dataset.schema.kinds == ("like", "share")
    assert events.details["kind"].tolist() == [1, 2] * 240

    stored = EventShards.of([read_events(likes, dataset.schema)])
    assert stored.has([events]).tolist() == [True, False] * 240
    same(stored.extended(events.take(slice(1, None, 2))).load(), events)
    assert not read_events(log(event="purchase"), dataset.schema).details["kind"].any()

    columns = events.user, events.item, events.time, events.weight
    histories = Histories.pack(8, *columns, details=events.details)
    assert event_names(histories, dataset.schema)[:2] == ["like", "share"]


def test_a_rating_is_kept_as_it_was_given():
    details = read(log(rating=[1, 4.5, None])).events.details
    np.testing.assert_equal(details["rating"][:3], [1, 4.5, np.nan])


def test_stored_details_outlast_erasing(shown, tmp_path):
    shown.shards.save(tmp_path)
    erase_users(tmp_path, pa.array(["u0"]))
    same(EventShards.open(tmp_path).load(), shown.events.take(slice(30, None)))
    erase_users(tmp_path, shown.events.user_ids)
    assert EventShards.open(tmp_path).load().details["context"].shape == (0, 1)


FUNNEL = log(event=["view", "AddToCart", "Order Placed", "return"])
ITEMS = log(Price=["€3", "€4"], brand=["a", "b"])[["item_id", "Price", "brand"]][:12]


def test_the_objective_is_resolved():
    objective = read(FUNNEL, ITEMS, objective={"value": "price"}).config.objective
    assert (objective.event, objective.value) == ("order_placed", "Price")
    assert read(FUNNEL, objective={"event": "Add to cart"}).config.objective.event == "add_to_cart"
    assert not read(log(value=[5, 9, 10]), objective={"value": "value"}).summary["dislikes"]


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (FUNNEL, {"objective": {"event": "views"}}, "Did you mean 'view'"),
        (FUNNEL, {"objective": {"event": "return"}}, "no positive feedback"),
        (log(), {"objective": {"event": "purchase"}}, "have no kinds"),
        (log(rating=[4, 5]), {"objective": {"event": "Rating"}}, "--objective rating"),
        (FUNNEL, {"objective": {"value": "Prise"}}, "Did you mean 'Price'"),
        (FUNNEL, {"objective": {"value": "brand"}}, "not read as amounts"),
        (log(total="free"), {"objective": {"value": "total"}}, "cells such as 'free'"),
        (SHOWN, {"data": {"context": ["devise"]}}, "Did you mean 'device'"),
        (SHOWN, {"data": {"position": "device"}}, "column of numbers"),
    ],
)
def test_a_setting_that_fits_no_column_or_kind_is_refused(table, settings, message):
    with pytest.raises(InputError, match=message):
        read(table, ITEMS, **settings)


def test_which_columns_are_context():
    by_user, by_item = np.where(LIST // 10 % 2, "a", "b"), np.where(ROW % 3, "a", "b")
    table = log(
        event=["view", "view", "view", "view", "purchase"],
        browser=by_user,
        shop=per_list(["north", "south"]),
        wind=per_list(np.arange(100) / 4, 1),
        # Each of the following is none.
        tier=by_user,
        platform=by_item,
        dwell_time=per_list([1, 2], 2),
        payment_channel=per_list(["card", "cash"], 3),
        page_variant=per_list(["a", "b"], 4),
        hour=per_list([1, 2], 5),
        wrapping=np.random.default_rng(0).choice(["red", "blue"], len(ROW)),
        os="linux",
    )
    dataset = read(table)

    assert dataset.summary["context"] == {"browser": 2, "shop": 2, "wind": 8}
    assert "tier" in dataset.summary["user_features"]
    assert "browser" not in dataset.summary["user_features"]
    assert "platform" in dataset.summary["item_features"]
    winds = pd.Series(dataset.events.details["context"][:, 2]).groupby(table.wind).first()
    assert winds.is_monotonic_increasing and set(winds) == set(range(1, 9))
    assert list(read(table, data={"context": ["Tier"]}).summary["context"]) == ["tier"]


def test_a_device_that_most_items_keep_to_is_context():
    device = np.where((ROW % 3 == 0) ^ (ROW % 50 == 7), "tv", "phone")
    assert read(log(device=device)).summary["context"] == {"device": 2}


def test_context_values_of_a_caller(shown):
    moments = [{"DEVICE": " smart-tv"}, {"context.device": "Phone"}, {"device": 3}, {"a": 1}, None]
    assert context_codes(moments, shown.schema).ravel().tolist() == [2, 1, 0, 0, 0]
    with pytest.raises(InputError, match="Did you mean 'device'"):
        check_context_names(["devise"], shown.schema)


def test_a_servers_log_and_single_events_tell_what_a_file_does(shown, tmp_path):
    kinds = np.where(SHOWN.clicked, "click", "impression")
    rows = SHOWN[["user_id", "item_id"]].assign(
        timestamp=pd.to_datetime(SHOWN.timestamp, unit="s").astype(str),
        event=kinds,
        request_id=SHOWN.impression_id.astype(str),
        position=SHOWN.slot + 1,
        context=[json.dumps({"device": device}) for device in SHOWN.device],
    )
    (tmp_path / live_log.EVENTS).mkdir()
    (tmp_path / live_log.MARKER).write_text('{"format": 1}')
    rows.to_json(tmp_path / live_log.EVENTS / "000001.jsonl", orient="records", lines=True)

    own = read(tmp_path)
    cells = [*map(json.loads, rows.context)], SHOWN.impression_id.tolist(), rows.position.tolist()
    given = given_details(Signals(event_keys(pa.array(kinds))), shown.schema, *cells)

    assert own.schema.context == shown.schema.context
    for details in (own.events.details, read_events(tmp_path, shown.schema).details, given):
        for name in ("position", "request", "context"):
            np.testing.assert_equal(details[name], shown.events.details[name])


def test_a_log_of_impressions_is_a_file_of_requests(shown):
    rows = SHOWN.sample(frac=1, random_state=1)
    requests, lists = read_requests(rows, shown.schema), rows.groupby("impression_id", sort=False)

    assert requests.request_ids.to_pylist() == list(map(str, lists.groups))
    assert requests.user_ids.to_pylist() == lists.user_id.first().tolist()
    assert requests.times.tolist() == (lists.timestamp.first() * 10**6).tolist()
    assert (requests.context[:, 0] == 1).tolist() == (lists.device.first() == "phone").tolist()
    items = np.split(np.array(requests.item_ids)[requests.candidates], requests.offsets[1:-1])
    assert [*map(list, items)] == lists.item_id.agg(list).tolist() and not requests.notices


def requests_of(text, schema, tmp_path):
    (tmp_path / "r.csv").write_text(text.replace(" ", "\n"))
    return read_requests(tmp_path / "r.csv", schema)


def test_requests_need_only_their_id_and_a_column_of_users(shown, tmp_path):
    text = "request_id,User,time,devise 007,,,tv 7,u1,2024-01-01,tv 7,,,tv"
    requests = requests_of(text, shown.schema, tmp_path)

    assert requests.request_ids.to_pylist() == ["007", "7"]
    assert requests.user_ids.to_pylist() == [None, "u1"] and requests.item_ids is None
    assert requests.times.tolist() == [NO_TIME, 1_704_067_200_000_000]
    assert "'devise'" in requests.notices[0]
    assert not len(requests_of("request_id,user_id,timestamp,item_id ", shown.schema, tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user_id,item_id u1,i1", "no column 'request_id'"),
        ("request_id,user_id a,u1 ,u2", "line 3: the request id is missing"),
        ("request_id,user_id a,u1 b,u1 a,u2", "line 4: the request 'a' has another user"),
        ("request_id,user_id,timestamp a,u1,2024-01-01 a,u1,2024-01-02", "another time"),
        ("request_id,user_id,timestamp a,u1,2024-01-01 b,u1,soon", "line 3: the time cannot"),
    ],
)
def test_a_broken_request_is_refused_with_its_line(text, message, shown, tmp_path):
    with pytest.raises(InputError, match=message):
        requests_of(text, shown.schema, tmp_path)
