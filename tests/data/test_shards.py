import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys import InputError
from recsys.data import shards
from recsys.data.events import Events
from recsys.data.shards import EventShards, erase_users

ROW = st.tuples(
    st.sampled_from(["a", "b", "bb", "c", "é", "😀", "\uffee"]),
    st.integers(0, 4),
    st.sampled_from("xyz"),
    st.sampled_from([1.0, -1.0]),
)


def events_of(rows, timed=True):
    """From (user, time, item, weight)."""
    rows = sorted(rows, key=None if timed else lambda row: row[0])
    users, items = (sorted({row[place] for row in rows}) for place in (0, 2))
    return Events(
        pa.array(users, "string"),
        pa.array(items, "string"),
        np.array([users.index(row[0]) for row in rows], np.int32),
        np.array([items.index(row[2]) for row in rows], np.int32),
        np.array([row[1] for row in rows], np.int64) if timed else None,
        np.array([row[3] for row in rows], np.float32),
        {},
    )


def rows_of(events):
    users, items = events.user_ids.take(events.user), events.item_ids.take(events.item)
    times = [0] * len(events) if events.time is None else events.time.tolist()
    return list(zip(users.to_pylist(), times, items.to_pylist(), events.weight, strict=True))


@pytest.fixture(autouse=True, scope="module")
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_EVENTS", 5)
        yield


@given(st.sets(ROW, max_size=20), st.sets(ROW, max_size=20))
def test_extending_gives_the_union_in_order_with_each_user_in_one_shard(old, new):
    stored = EventShards.of([events_of(old)])
    for parts in [events_of(new)], EventShards.of([events_of(new)]):
        assert stored.has(parts).tolist() == [row in old for row in sorted(new)]
    both = stored.extended(events_of(new - old))
    rows = rows_of(both.load())
    assert sorted(rows) == sorted(old | new)
    assert [row[:3] for row in rows] == sorted(row[:3] for row in rows)
    users = [user for shard in both for user in shard.user_ids.to_pylist()]
    assert users == sorted(set(users))


def test_without_times_a_whole_log_counts_once_and_a_repeat_is_new():
    def log(text):
        return events_of([(user, 0, item, 1.0) for user, item in text.split()], timed=False)

    stored = EventShards.of([log("ax ay bx by cx cy")])
    given = log("ax ay az bx dx")
    both = stored.extended(given.take(~stored.has([given]))).load()
    assert rows_of(both) == rows_of(log("ax ay az bx by bx cx cy dx"))


@pytest.fixture
def saved(tmp_path):
    rows = [(f"user-{u}", t, f"item-{u + t}", 1.0) for u in range(4) for t in range(5)]
    EventShards.of([events_of(rows)]).save(tmp_path / "events")
    return tmp_path / "events", rows


def test_an_erased_user_is_in_no_file_and_an_emptied_shard_takes_new_users(saved):
    folder, rows = saved
    assert len(EventShards.open(folder).files) == 4
    assert erase_users(folder, pa.array(["user-1", "nobody"])) == 5
    for path in folder.glob("*.parquet"):
        assert b"user-1" not in path.read_bytes()
        assert "user-1" not in pq.read_table(path)["user_id"].combine_chunks().dictionary.tolist()
    kept, new = [row for row in rows if row[0] != "user-1"], [("user-11", 0, "x", 1.0)]
    assert rows_of(EventShards.open(folder).extended(events_of(new)).load()) == sorted(kept + new)


def test_damage_and_a_newer_format_are_named(saved):
    folder, _ = saved
    part = folder / "part-00002.parquet"
    part.write_bytes(part.read_bytes().replace(b"item", b"itam", 1))
    with pytest.raises(InputError, match=r"part-00002\.parquet is missing or damaged"):
        EventShards.open(folder).load()
    (folder / "shards.json").write_text(json.dumps({"recsys_events": 3}))
    with pytest.raises(InputError, match="newer format 3"):
        EventShards.open(folder)
