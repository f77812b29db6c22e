import pandas as pd
import pytest

import recsys


@pytest.fixture(scope="session")
def model(shop_run):
    return recsys.load(shop_run)


@pytest.fixture(scope="session")
def films(films_run):
    return recsys.load(films_run)


@pytest.fixture(scope="session")
def items(shop):
    return pd.read_csv(shop / "items.csv").set_index("item_id", drop=False).rename_axis(None)


@pytest.fixture(scope="session")
def seen(shop):
    return pd.read_csv(shop / "events.csv").groupby("user_id").item_id.agg(set)
