"""`trending` reads only a bundle's counts."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys.serving.engine.fixed_lists import FixedLists
from recsys.serving.engine.rules import ListOptions, Rules
from recsys.serving.engine.user_items import UserItems
from tests.serving.jobs import without_tensorflow


def test_trending_needs_no_tensorflow_with_any_option(shop_run, model, items, tmp_path):
    today = pd.concat([items, items.iloc[:1].assign(item_id="new", price=1)])
    today.to_csv(tmp_path / "items.csv", index=False)
    end = pd.Timestamp(model._bundle.manifest.serving.end + 10**6, unit="us")
    events = {"user_id": [f"n{n}" for n in range(200)], "item_id": "new", "event": "purchase"}
    pd.DataFrame(events).assign(timestamp=end).to_csv(tmp_path / "events.csv", index=False)
    files = {name: tmp_path / f"{name}.csv" for name in ("items", "events")}
    options = "--where", "price < 40", "--max-per", "category=1", "--with", "price"

    done = without_tensorflow(
        "trending", shop_run, "--items", files["items"], "--events", files["events"], *options
    )

    assert done.returncode == 0, done.stderr
    found = pd.read_csv(io.StringIO(done.stdout))
    expected = model.trending(**files, where="price < 40", max_per={"category": 1})
    assert found.item_id[0] == "new"
    assert found.item_id.tolist() == expected["item_id"].to_pylist()
    assert found.score.tolist() == pytest.approx(expected["score"].to_pylist())


def test_trending_goes_by_the_counts_whatever_the_objective_is(feed_model):
    bundle = feed_model._bundle
    assert bundle.manifest.serving.objective().best_items != "trending"

    found = feed_model.trending(5)["score"].to_numpy()

    np.testing.assert_array_equal(found, np.sort(bundle.model.tables["trending"])[::-1][:5])


def test_so_does_an_experiments_trending_arm(feed_model):
    service, arm = feed_model._services.get(Rules()), FixedLists("trending", None)

    found = arm.recommend(service, pa.array(["u1"]), ListOptions(5), UserItems())

    assert found.lines["item_id"] == feed_model.trending(5)["item_id"]
