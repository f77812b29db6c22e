"""The recipe in docs/nightly.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

import recsys
from recsys.data.synthetic import generate_shop

PAGE = Path(__file__).parents[3] / "docs" / "nightly.md"


def test_the_recipe_runs_as_written(tmp_path):
    generate_shop(users=150, items=60, events=2500).write(tmp_path)
    recipe = re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    result = subprocess.run(
        ["sh", "-c", recipe], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stderr
    lists, items = pd.read_parquet(tmp_path / "lists.parquet"), pd.read_csv(tmp_path / "items.csv")
    users = pd.read_csv(tmp_path / "events.csv")["user_id"]
    assert lists["user_id"].value_counts().to_dict() == dict.fromkeys(users, 10)
    sold_out = items["item_id"][items["stock"] == 0]
    assert len(sold_out) and not lists["item_id"].isin(sold_out).any()
    without_events = recsys.load(tmp_path / "store").recommend(where="stock > 0")
    assert lists["item_id"].tolist() == without_events["item_id"].to_pylist()
