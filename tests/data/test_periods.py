"""What training is given, and so the lists, does not hang on what should not matter."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.data.periods import split_dataset
from recsys.ingest.read import read_dataset, read_events

START, DAY = 1_700_000_000, 86_400


def shop_log(rows=1500, users=100, seed=0):
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=rows)
    return pd.DataFrame(
        {
            "user": user,
            "item": user % 4 * 10 + rng.integers(10, size=rows),
            "time": START + rng.choice(100 * DAY, rows, replace=False),
            "event": rng.choice(["view", "purchase", "return"], rows, p=[0.6, 0.35, 0.05]),
        }
    )


LOG = shop_log()


def training_input(log):
    """A run repeats by its seed, so equal inputs give equal lists."""
    dataset = read_dataset(log)
    data, summary = split_dataset(dataset), dataset.summary
    assert summary["events"] + sum(summary["rejected"].values()) == len(log)
    assert sum(data.describe_split()["events"].values()) == summary["events"]
    arrays = (
        data.sample.offsets,
        data.sample.item,
        data.sample.time,
        data.sample.weight,
        data.split.period,
    )
    return [each.tolist() for each in arrays], data.split.cuts, data.repeats, data.items.to_pydict()


@pytest.fixture(scope="module")
def clean():
    return training_input(LOG)


@settings(max_examples=10)
@given(st.integers(0, 2**30), st.integers(1, 3000), st.sampled_from([0, 1, 3600, 40 * DAY]))
def test_neutral_events_change_nothing(clean, seed, count, delay):
    shown = LOG.sample(count, replace=True, random_state=seed).assign(event="impression")

    assert training_input(pd.concat([LOG, shown.assign(time=shown.time + delay)])) == clean


@settings(max_examples=20)
@given(st.lists(st.integers(110, 30_000) | st.integers(-15_000, -10), min_size=1, max_size=5))
def test_far_off_rows_change_nothing_and_are_named(clean, days):
    strays = LOG[: len(days)].assign(time=START + DAY * np.array(days), event="view")
    log = pd.concat([LOG, strays])

    assert training_input(log) == clean
    assert f"{pd.Timestamp(strays.time.min(), unit='s'):%F}" in read_dataset(log).events.notices[0]


@pytest.mark.parametrize("days", [range(102, 114, 2), [27_000] * 100])
def test_a_trickle_of_late_rows_and_a_placeholder_date_change_nothing(days):
    log = shop_log(8000)
    strays = log[: len(days)].assign(time=START + DAY * np.array(days), event="view")

    assert training_input(pd.concat([log, strays])) == training_input(log)


@settings(max_examples=5)
@given(st.integers(0, 2**30))
def test_the_order_of_rows_and_rows_given_twice_change_nothing(clean, seed):
    doubled = pd.concat([LOG, LOG[:50].replace("view", "View")])

    assert training_input(doubled.sample(frac=1, random_state=seed)) == clean


@pytest.mark.parametrize("seed", range(5))
def test_a_log_that_fades_or_has_pauses_loses_no_row(seed):
    rng = np.random.default_rng(seed)
    weekdays = rng.integers(20, size=1500) * 7 + rng.integers(5, size=1500) + rng.random(1500) / 3
    for days in (rng.normal(0, 30, 1500), weekdays, rng.integers(12, size=1500) * 30):
        log = LOG.assign(time=START + (DAY * days).astype(int))
        assert set(read_dataset(log).events.rejected) <= {"duplicate"}


def test_a_return_long_after_the_log_counts_at_its_end():
    late = LOG[:1].assign(time=START + 300 * DAY, event="return")
    events = read_dataset(pd.concat([LOG, late])).events

    assert (len(events), events.time.max()) == (len(LOG) + 1, LOG.time.max() * 10**6)


@pytest.mark.parametrize(("years", "kept"), [(0, 1), (100, 2)])
def test_a_later_event_in_the_future_is_left_out_unless_the_log_lies_there(years, kept):
    schema = read_dataset(LOG.assign(time=LOG.time + years * 365 * DAY)).schema
    events = read_events(LOG[:2].assign(user=1, time=["2024-05-01", "2150-01-01"]), schema)

    assert len(events) == kept
    assert ("2150-01-01" in " ".join(events.notices)) == (kept == 1)


def test_one_time_for_all_rows_is_no_time():
    dataset = read_dataset(LOG.assign(time="2024-05-01"))

    assert "same time" in dataset.events.notices[0]
    assert split_dataset(dataset).describe_split()["events"]["test"] >= 90


def test_a_listed_item_gets_no_value_from_held_out_events():
    launch = LOG[LOG.time > START + 98 * DAY].assign(item=77)
    log = pd.concat([LOG, launch]).assign(brand=lambda rows: "b" + (rows.item // 10).astype(str))
    data = split_dataset(read_dataset(log, pd.DataFrame({"item": [*range(40), 77, 78]})))
    brands = dict(
        zip(data.items["item_id"].to_pylist(), data.item_features.text[:, 0], strict=True)
    )

    assert (brands["12"], brands["77"], brands["78"]) == ("b1", "", "")


@pytest.mark.parametrize("in_log", [False, True])
@pytest.mark.parametrize("value", [lambda i: f"c{i % 5}", lambda i: f"p{i}", lambda i: i * 1.5])
def test_a_user_column_made_from_the_last_event_is_named(value, in_log):
    log = shop_log(4000, 1000).sort_values("time")
    users = log.groupby("user").item.last().map(value).rename("segment").reset_index()
    users["taste"] = "t" + (users.user % 4).astype(str)
    dataset = read_dataset(log.merge(users)) if in_log else read_dataset(log, users=users)

    assert split_dataset(dataset).leaks == ("segment",)


def test_an_item_column_made_from_the_last_days_is_named():
    rng = np.random.default_rng(0)
    log = shop_log(6000, 500).assign(item=rng.integers(300, size=6000), event="view")
    sold = np.bincount(log.item[log.time > START + 88 * DAY], minlength=300)
    items = pd.DataFrame({"item": range(300), "sold": sold, "price": rng.random(300)})

    assert split_dataset(read_dataset(log, items)).leaks == ("sold",)


@pytest.mark.parametrize("order", ["by item", "by an unseen key", "by time", "of lessons"])
def test_rows_without_times_that_were_sorted_by_item_are_no_sequence(order):
    log = shop_log(rows=4000, users=300).assign(item=lambda log: log.time % 100)
    log = log.assign(key=log.item * 37 % 100, lesson=log.groupby("user").cumcount())
    column = {"by item": "item", "by an unseen key": "key", "by time": "time"}.get(order)
    log = log.sort_values(column) if column else log.assign(item=log.lesson)

    data = split_dataset(read_dataset(log[["user", "item"]]))

    ids = data.items.column(0).to_numpy().astype(int)
    kept = ids[data.sample.take(np.arange(1)).item].tolist() == log.item[log.user == 0].tolist()
    assert kept == (data.split.notice is None) == (order in ("by time", "of lessons"))
    if order == "by item":
        assert ids[data.sample.item[data.split.period == data.last]].mean() < 60


def test_shuffled_carts_do_not_give_the_order_of_purchases_away():
    carts = shop_log(rows=4000, users=300).assign(item=lambda log: log.time % 100, event="cart")
    carts = carts[["user", "item", "event"]].drop_duplicates().sort_values("item")

    log = split_dataset(read_dataset(pd.concat([carts, carts.assign(event="buy")]))).sample

    last_cart, last_purchase = log.offsets[1:] - log.lengths // 2 - 1, log.offsets[1:] - 1
    assert (log.item[last_cart] == log.item[last_purchase]).mean() < 0.2
