"""A file or folder is read whole and right, or refused with the cause."""

import io
import json

import openpyxl
import pyarrow as pa
import pytest

from recsys.config import Config
from recsys.data.ingest.read import read_dataset, read_events, read_items
from recsys.errors import InputError
from tests.data.ingest.forms import FORMS, ROWS, arrow, cells, delimited, save


def digest(*inputs):
    return read_dataset(*inputs).summary["digest"]


@pytest.mark.parametrize("pattern", ["", "/*/*/*.csv", "/**/*.csv"])
def test_a_lone_partition_gives_its_column(pattern, tmp_path):
    save(tmp_path, "user,item\n1,1\n1,2\n", "shop=uk/event=purchase/0.csv")

    assert read_dataset(f"{tmp_path}{pattern}").events.weight.tolist() == [4, 4]


def test_linked_folders_are_read_once(tmp_path):
    save(tmp_path, delimited(cells(ROWS[:5])), "log/own/0.csv")
    save(tmp_path, delimited(cells(ROWS[5:])), "elsewhere/0.csv")
    for name, target in {"linked": "../elsewhere", "again": "own", "circle": "."}.items():
        (tmp_path / "log" / name).symlink_to(target)
    summary = read_dataset(tmp_path / "log").summary

    assert (summary["rows_read"], summary["digest"]) == (len(ROWS), digest(arrow(ROWS)))
    (tmp_path / "log/broken").symlink_to("../gone")
    with pytest.raises(InputError, match="broken: No such file"):
        read_dataset(tmp_path / "log")


def test_a_table_that_is_skipped_for_its_name_is_named(tmp_path):
    for name in ("a.csv", "_b.csv", "_SUCCESS"):
        save(tmp_path, delimited(cells(ROWS)), name)

    assert "'_b.csv' is skipped" in read_dataset(tmp_path).events.notices[0]


@pytest.mark.parametrize("pattern", ["", "/data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_tables_with_a_log_of_deletions_are_refused(pattern, marker, name, tmp_path):
    save(tmp_path, FORMS["parquet"](ROWS), "data/0.parquet")
    save(tmp_path, "{}", marker)

    with pytest.raises(InputError, match=name):
        read_dataset(f"{tmp_path}{pattern}")


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_both_forms_of_arrow_ipc(writer, tmp_path):
    with writer(tmp_path / "log", arrow(ROWS).schema) as sink:
        sink.write_table(arrow(ROWS), 5)

    assert digest(tmp_path / "log") == digest(arrow(ROWS))


def test_a_far_cell_that_is_only_coloured_is_no_obstacle(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(FORMS["xlsx"](ROWS)))
    book["Data"]["XFD1048576"].fill = openpyxl.styles.PatternFill("solid", "FFFF00")
    book.save(tmp_path / "log.xlsx")

    assert digest(tmp_path / "log.xlsx") == digest(arrow(ROWS))


def test_quotes_around_lines_that_look_like_rows_are_named(tmp_path):
    path = save(tmp_path, 'user,item,note\nu1,i1,ok\nu1,i2,"see:\nu2,i3,x\nu3,i4,y"\n')

    assert "line 3: a quote opens here" in read_dataset(path).events.notices[0]


@pytest.mark.parametrize("as_json", [True, False])
def test_a_record_with_several_items_is_an_event_for_each(as_json, tmp_path):
    records = [
        {"user": "a", "tags": [{"key": "x"}], "shop": {"items": items}}
        for items in ([], [{"item_id": "p"}], None, [{"item_id": "q"}, {"item_id": "r"}])
    ]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    events = read_dataset(
        save(tmp_path, lines) if as_json else pa.Table.from_pylist(records)
    ).events

    assert events.item_ids.take(events.item).to_pylist() == ["p", "q", "r"]
    assert events.rejected == {"no item": 2}


def test_a_named_encoding_and_separator_are_for_the_files_that_need_them(tmp_path):
    log = "\n".join(["user~item", "Юля~чай", "Юля~мёд"])
    config = Config(data={"separator": "~", "encoding": "cp1251"})
    items = save(tmp_path, "\n".join(["item,price", "чай,1", "мёд,2"]), "items")
    dataset = read_dataset(save(tmp_path, log.encode("cp1251")), items, config=config)

    assert dataset.items.listed.tolist() == [True, True]
    for later in (log.encode("cp1251"), log.replace("~", ","), log.encode("utf-16")):
        events = read_events(save(tmp_path, later), dataset.schema)
        assert events.item_ids.to_pylist() == ["мёд", "чай"]


def test_a_web_page_is_no_catalogue(tmp_path):
    page = save(tmp_path, "<!DOCTYPE html>\n<title>503</title>\n<h1>Unavailable</h1>\n")

    with pytest.raises(InputError, match="web page"):
        read_items(page, read_dataset(arrow(ROWS)).schema)
