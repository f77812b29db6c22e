"""A log that is read in many parts, batches and shards gives what it gives in one."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys import InputError
from recsys.data import shards
from recsys.ingest import later_log, log_parsing, stray_times
from recsys.ingest.later_tables import Stored, read_extension
from recsys.ingest.read import read_dataset
from recsys.ingest.rejections import write_rejected
from recsys.io import arrow, stored_table, text

START = 1_700_000_000


def messy_log(timed=True, orders=900):
    """Orders whose later lines are blank, with faults, late changes and rare kinds of event."""
    rng, rows = np.random.default_rng(3), []
    for order in range(orders):
        user = int(rng.integers(150))
        time = np.datetime64(START + 3000 * order, "s").item()
        for line, item in enumerate(rng.choice(40, rng.integers(1, 5), replace=False).tolist()):
            rows.append(
                {
                    "order_id": f"o{order}",
                    "user": "" if line else "NULL" if order % 97 == 5 else f"{user}.0",
                    "time": "" if line else f"{time:%d/%m/%Y %H:%M}",
                    "item": f"i{item}",
                    "event": str(rng.choice(["view", "purchase"])),
                    "quantity": str(rng.choice(["1", "2", "-1", "0"], p=[0.6, 0.3, 0.05, 0.05])),
                    "title": f"Thing {item}" + (" (new)" if order > 850 and item < 5 else ""),
                    "country": "" if order % 11 == 0 else f"land {user % 7}",
                    "note": f"note {rng.integers(30)}",
                }
            )
    rows[1234]["event"], rows[1500]["quantity"] = "teleport", "many"
    first = next(row for row in rows if row["user"] and row["quantity"] == "1")
    rows += [first, first | {"order_id": "late", "time": "31/12/2099 00:00"}]
    return rows if timed else [{k: v for k, v in row.items() if k != "time"} for row in rows]


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=700)
    elif path.suffix == ".jsonl":
        records = ({name: cell for name, cell in row.items() if cell} for row in rows)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return path


def make_small(patch):
    patch.setattr(text, "BLOCK_SIZE", 8000)
    patch.setattr(arrow, "PART_CELLS", 1000)
    patch.setattr(stored_table, "SAMPLE_BYTES", 60_000)
    patch.setattr(stored_table, "BATCH_ROWS", 500)
    patch.setattr(stored_table, "OVERLAP_ROWS", 10)
    patch.setattr(log_parsing, "WEIGHTING_ROWS", 300)
    patch.setattr(stray_times, "JUDGED_ROWS", 600)
    patch.setattr(stray_times, "_WIDEST_GAPS", 5)
    patch.setattr(shards, "SHARD_EVENTS", 800)
    patch.setattr(later_log, "PART_ROWS", 300)


@pytest.mark.parametrize(
    ("name", "timed"), [("a.csv", True), ("a.csv", False), ("a.parquet", True), ("a.jsonl", True)]
)
def test_the_dataset_and_the_rejected_rows_are_the_same(name, timed, tmp_path, monkeypatch):
    path = save(tmp_path / name, messy_log(timed))
    whole = read_dataset(path, rejected=tmp_path / "whole.csv")
    make_small(monkeypatch)
    parted = read_dataset(path, rejected=tmp_path / "parted.csv")

    assert (len(whole.shards.files), len(parted.shards.files)) == (1, 3)
    assert parted.summary == whole.summary
    assert (parted.schema, parted.fingerprint) == (whole.schema, whole.fingerprint)
    assert parted.events.basket.tolist() == whole.events.basket.tolist()
    assert (tmp_path / "parted.csv").read_text() == (tmp_path / "whole.csv").read_text()
    faults = {"no user", "unreadable value", "zero quantity"}
    assert {*whole.summary["rejected"]} == faults | (
        {"duplicate", "time far from all others"} if timed else set()
    )
    assert "teleport" in whole.summary["event_weights"]
    assert [*whole.summary["item_features"], *whole.summary["user_features"]] == [
        "title",
        "country",
    ]


@pytest.mark.parametrize("timed", [True, False])
def test_an_update_with_the_whole_log_is_the_same(timed, tmp_path, monkeypatch):
    rows = messy_log(timed)
    starts = [n for n, row in enumerate(rows) if row["user"]]
    late = slice(starts[300], starts[310]) if timed else slice(0, 0)
    first = save(tmp_path / "first.csv", rows[: late.start] + rows[late.stop : starts[800]])
    path = save(tmp_path / "all.csv", rows)

    def updated(name):
        old = read_dataset(first)
        end = int(old.events.time.max()) if timed else None
        stored = Stored(old, end, (), lambda ids: np.isin(ids.to_pylist(), ["7", "140"]))
        extension = read_extension(stored, path, {})
        write_rejected(tmp_path / name, extension.left_out)
        return extension, len(old.events), end

    whole, trained, end = updated("whole.csv")
    make_small(monkeypatch)
    parted = updated("parted.csv")[0]

    assert parted.known + len(parted.new) + parted.forgotten_events > trained > parted.known > 1500
    assert not timed or (parted.new.time < end).any()
    assert parted.forgotten_ids == {"7", "140"}
    assert (parted.known, parted.digest) == (whole.known, whole.digest)
    assert parted.dataset.summary == whole.dataset.summary
    assert parted.dataset.fingerprint == whole.dataset.fingerprint
    assert (tmp_path / "parted.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_a_shard_that_its_last_user_overfills_keeps_its_cells(monkeypatch):
    items = [n % 7 for n in range(60)]
    columns = {"user": [n // 4 for n in range(60)], "item": items}
    monkeypatch.setattr(shards, "SHARD_EVENTS", 30)

    dataset = read_dataset(pa.table(columns | {"title": [f"Thing {n}" for n in items]}))

    assert [len(shard) for shard in dataset.shards] == [32, 28]
    assert dataset.items.table["title"].to_pylist() == [f"Thing {n}" for n in range(7)]


def test_broken_rows_are_counted_over_all_batches_and_named_by_their_line(tmp_path, monkeypatch):
    rows = [{"user": n % 50, "item": n % 31, "rating": 1 + n % 5} for n in range(3000)]
    for row in rows[2000:2025]:
        row["rating"] = "good"
    make_small(monkeypatch)
    rejected = read_dataset(save(tmp_path / "few.csv", rows)).summary["rejected"]
    assert rejected == {"unreadable value": 25}
    for row in rows[2000::5]:
        row["rating"] = "good"
    with pytest.raises(InputError, match=r"220 of 3,000 rows are broken.*line 2002\."):
        read_dataset(save(tmp_path / "many.csv", rows))
