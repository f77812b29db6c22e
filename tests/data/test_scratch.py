import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsys.data import scratch
from recsys.data.scratch import ScratchFile, StoredRuns


@given(st.lists(st.lists(st.integers(0, 4), max_size=5), min_size=1, max_size=3), st.randoms())
def test_runs_come_back_in_any_order_from_any_files(lengths_of_files, random):
    rng, runs, parts = np.random.default_rng(0), [], []
    for lengths in lengths_of_files:
        own = [rng.random((length, 3)).astype(np.float16) for length in lengths]
        table = np.concatenate([np.empty((0, 3), np.float16), *own])
        parts.append(ScratchFile().put_runs(table, np.array(lengths, int)))
        runs += own
    picked = np.array(random.sample(range(len(runs)), len(runs) // 2), int)

    found = StoredRuns.joined(parts)[picked].read()

    assert found.tolist() == [row for place in picked for row in runs[place].tolist()]


def test_runs_of_a_file_that_has_reached_the_disk_stay_apart(monkeypatch):
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 100)
    file, tables = ScratchFile(), np.arange(120.0).reshape(3, 20, 2)

    stored = [file.put_runs(table, np.array([5, 15])) for table in tables]

    for runs, table in zip(stored, tables, strict=True):
        np.testing.assert_array_equal(runs[np.array([1])].read(), table[5:])
