import duckdb
import numpy as np
import pyarrow as pa
import pytest

from recsys.errors import InputError
from recsys.serving.engine.item_sql import matching

RNG = np.random.default_rng(0)
ITEMS = pa.table(
    {
        "item_id": [f"i{n}" for n in range(6000)],
        "price": RNG.permutation(6000),
        "labels": RNG.choice(["red sale", "blue", None], 6000),
    }
)


@pytest.mark.parametrize(
    "clause",
    [
        "qualify row_number() over (order by price) <= 5",
        "qualify price = max(price) over (partition by labels)",
        "where 'sale' in (select unnest(string_split(labels, ' ')))",
        "where price > (select avg(price) from items) -- dear ones",
        "where labels <> 'blue'",
    ],
)
def test_a_condition_admits_what_duckdb_selects(clause):
    with duckdb.connect() as connection:
        connection.register("items", ITEMS)
        expected = {
            row[0] for row in connection.sql(f"select item_id from items {clause}").fetchall()
        }

    found = ITEMS["item_id"].filter(matching(ITEMS, clause.partition(" ")[2]))

    assert set(found.to_pylist()) == expected != set()


@pytest.mark.parametrize(
    "condition",
    ["item_id in (from read_csv('.tmp/ids.csv'))", "true; select 1", "unnest([true, false])"],
)
def test_files_and_anything_but_one_answer_an_item_are_refused(condition, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".tmp").mkdir()
    (tmp_path / ".tmp/ids.csv").write_text("id\ni1\n")

    with pytest.raises(InputError, match="cannot be used"):
        matching(ITEMS, condition)
