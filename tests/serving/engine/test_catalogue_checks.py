"""A later catalogue that lacks, renames or blanks a column."""

import pandas as pd
import pyarrow as pa
import pytest

import recsys
from recsys.errors import InputError
from recsys.schema import Feature, Schema
from recsys.serving.engine.catalogue_checks import check_successor, rule_columns
from recsys.serving.engine.inputs import InputPaths, Inputs
from recsys.serving.engine.rules import Rules

SCHEMA = Schema(columns={}, item_features=(Feature(name="brand", type="category"),))
RULES = [Rules(where="stock > 0 or sale > 0")]
SERVED = {
    "item_id": ["a", "b", "c"],
    "brand": ["x"] * 3,
    "stock": [1, 2, 3],
    "sale": [1, None, None],
}


def test_the_columns_that_rules_name():
    rules = Rules(
        where="\"On Sale\" and lower(Brand) = 'stock' and 1 < $price", max_per={"size": 1}
    )
    columns = ["on sale", "brand", "stock", "price", "Size", "lower"]

    assert rule_columns([rules], columns) == ["on sale", "brand", "Size"]


@pytest.mark.parametrize(
    ("change", "new", "refusal"),
    [
        ({"stock": [None] * 3}, 0, "'stock'"),
        ({"stock": None, "stock_level": [1, 2, 3]}, 0, "'stock'"),
        ({"brand": None}, 1, "'brand'"),
        ({"item_id": ["Bad", "Gateway", "502"]}, 3, "all unknown"),
        ({"brand": None}, 0, None),
        ({"stock": [0] * 3, "sale": [None] * 3}, 0, None),
    ],
)
def test_a_failed_export_does_not_replace_the_served_catalogue(change, new, refusal):
    current = pa.table({name: cells for name, cells in (SERVED | change).items() if cells})
    try:
        message = check_successor(current, pa.table(SERVED), SCHEMA, RULES, new)
    except InputError as error:
        message = str(error)

    assert refusal in message if refusal else message is None


def test_commands_and_python_name_a_renamed_column(shop, shop_run, tmp_path):
    items = pd.read_csv(shop / "items.csv").rename(columns={"stock": "left", "category": "aisle"})
    items.loc[0, "item_id"] = "new"
    items.to_csv(path := tmp_path / "items.csv", index=False)
    notices = Inputs.read(InputPaths(shop_run, items=str(path))).notices([Rules(where="stock > 0")])

    with pytest.warns(UserWarning) as caught:
        recsys.load(shop_run).recommend("u001", items=path, where="stock > 0")

    assert [str(warning.message) for warning in caught] == notices[1:]
    assert "no column 'stock'" in notices[1]
    assert "under 'category'" in notices[2] and "'aisle'" in notices[2]
