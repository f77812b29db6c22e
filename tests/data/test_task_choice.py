"""What a log is found to teach: its objectives, its context and its impressions."""

import numpy as np
import pandas as pd
import pytest

import recsys
from recsys.data.exposure import Exposure
from recsys.data.periods import split_dataset
from recsys.errors import InputError
from recsys.ingest.read import read_dataset
from tests import logs


def tasks_of(events, **settings):
    return split_dataset(read_dataset(events, config=recsys.Config(**settings))).tasks


def names(records):
    return [each.name for each in records]


@pytest.fixture(scope="module")
def feed():
    return logs.feed()[0]


@pytest.mark.parametrize("log", [logs.films, logs.news, logs.sessions, logs.noise])
def test_a_log_of_users_items_and_times_alone_gets_nothing_more(log):
    tasks = tasks_of(log())

    assert names(tasks.objectives) == ["any"] and tasks.objectives[0].is_plain
    assert not (tasks.kinds or tasks.context or tasks.ratings or tasks.impressions)


def test_a_column_is_used_only_if_it_tells_what_is_chosen(feed):
    tasks = tasks_of(feed)

    assert names(tasks.context) == ["device"]
    assert tasks.impressions.attention == pytest.approx(1 / np.arange(1, 6), rel=0.15)
    assert {each.task for each in tasks.objectives} == {"shown"}


@pytest.mark.parametrize("part", ["hour", "weekday"])
def test_so_is_a_part_of_the_time(part):
    log = logs.noise().assign(time=lambda log: log.time + pd.to_timedelta(log.index % 11 * 8, "D"))
    is_early = log.time.dt.hour < 12 if part == "hour" else log.time.dt.day_of_week < 5

    tasks = tasks_of(log.assign(item_id=log.item_id.str[:3] + is_early.astype(str)))

    assert names(tasks.context) == [part]


def test_the_test_window_decides_nothing(feed):
    is_tested = feed.time > feed.time.max() - pd.Timedelta(days=5)
    changed = feed.assign(position=feed.position.mask(is_tested, 6 - feed.position))
    changed.loc[is_tested, "browser"] = changed.device.map({"tv": "a", "phone": "b"})

    assert tasks_of(changed, split={"days": 5}) == tasks_of(feed, split={"days": 5})


def test_a_rare_kind_gets_a_head_if_it_is_the_strongest_or_is_asked_for():
    log = logs.noise()
    log["event"] = np.select([log.index % 400 == 0, log.index % 400 == 1], ["buy", "like"], "view")

    plain, asked = tasks_of(log), tasks_of(log, objective={"event": "Like"})

    assert names(plain.objectives) == ["any", "view", "buy"]
    assert names(asked.objectives) == ["like", "any", "view", "buy"]
    codes = {kind.name: kind.code for kind in asked.kinds}
    assert set(asked.objectives[0].seen_kinds) == {codes["like"], codes["buy"]}
    with pytest.raises(InputError, match=r"no objective 'like', only .*objective\.event"):
        plain.objective("like")
    with pytest.raises(InputError, match="Did you mean 'view'"):
        plain.objective("views")


def test_a_log_in_shards_has_the_impressions_of_the_whole(feed, monkeypatch):
    def counted():
        data = split_dataset(read_dataset(feed, config=recsys.Config(split={"days": 14})))
        return data, data.exposure_in(data.last, Exposure.empty())

    whole, expected = counted()
    monkeypatch.setattr("recsys.data.shards.SHARD_EVENTS", len(feed) // 2)
    sharded, found = counted()

    assert len(sharded.shards) > 1 and sharded.tasks.context == whole.tasks.context
    assert np.array_equal(found.keys, expected.keys)
    assert found.sums == pytest.approx(expected.sums, rel=1e-3)
