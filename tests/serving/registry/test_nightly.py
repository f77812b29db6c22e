"""The recipes in docs/nightly.md."""

import csv
import os
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import recsys
from recsys.data.synthetic import generate_shop
from recsys.storage import files_in
from tests import cli
from tests.services import PASSWORD

PAGE = Path(__file__).parents[3] / "docs" / "nightly.md"


def run_recipe(number, folder, **variables):
    recipe = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[number]
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = cli.finished(["sh", "-c", recipe], cwd=folder, env=os.environ | variables)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nightly")
    generate_shop(users=150, items=60, events=2500).write(folder)
    run_recipe(0, folder)
    return folder


def test_the_recipe_runs_as_written(local):
    lists, items = pd.read_parquet(local / "lists.parquet"), pd.read_csv(local / "items.csv")
    users = pd.read_csv(local / "events.csv")["user_id"]
    assert lists["user_id"].value_counts().to_dict() == dict.fromkeys(users, 10)
    sold_out = items["item_id"][items["stock"] == 0]
    assert len(sold_out) and not lists["item_id"].isin(sold_out).any()
    without_events = recsys.load(local / "store").recommend(where="stock > 0")
    assert lists["item_id"].tolist() == without_events["item_id"].to_pylist()


def test_the_second_night_updates(local, tmp_path):
    folder = shutil.copytree(local, tmp_path / "night")
    with (folder / "events.csv").open("a") as log:
        log.write("newcomer,p01,2025-07-01 09:00:00,view\n")

    shown = run_recipe(0, folder)

    assert "Training retrieval" not in shown and "Version 2" in shown
    assert recsys.load(folder / "store").recommend("newcomer")["personalized"][0].as_py()


def test_from_postgres_through_s3_it_gives_the_same_lists(local, database, bucket, tmp_path):
    types = {"timestamp": "timestamptz", "stock": "integer", "price": "numeric(8, 2)"}
    database.sql.execute("SET timezone = 'UTC'")
    for table in ("events", "items"):
        text = (local / f"{table}.csv").read_text()
        names = next(csv.reader(text.splitlines()))
        columns = ", ".join(f'"{name}" {types.get(name, "text")}' for name in names)
        database.sql.execute(f"CREATE TABLE {table} ({columns})")
        with database.sql.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(text)

    shown = run_recipe(1, tmp_path, DB=database.url("").rstrip("#"), BUCKET=str(bucket))

    rows = database.sql.execute("SELECT * FROM lists ORDER BY user_id, rank").fetchall()
    expected = pd.read_parquet(local / "lists.parquet")
    assert pd.DataFrame(rows, columns=expected.columns).astype(expected.dtypes).equals(expected)
    stored = {name: (bucket / name).read_bytes() for name in files_in(bucket)}
    assert {"runs/nightly/report.html", "store/store.json"} < stored.keys() and not os.listdir(
        tmp_path
    )
    assert not any(PASSWORD.encode() in content for content in [shown.encode(), *stored.values()])
