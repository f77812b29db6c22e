"""SQL expressions over the item columns. They can reach no file, and values are bound."""

from collections.abc import Mapping
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray
from recsys.errors import InputError

_POSITION = "recsys row"
_SETTINGS = """
    set temp_directory = '';
    set autoinstall_known_extensions = false;
    set autoload_known_extensions = false;
    set python_enable_replacements = false;
    set enable_external_access = false;
"""
"""In this order: DuckDB always lets a query read its temporary folder."""


def matching(items: pa.Table, condition: str, params: Mapping[str, Any] | None = None) -> BoolArray:
    """Which items meet a condition. One for which it is null does not."""
    found = _evaluate(items, condition, "BOOLEAN", params or {})
    return np.asarray(found.fill_null(False).to_numpy(), bool)


def numbers(items: pa.Table, expression: str, params: Mapping[str, Any]) -> np.ndarray:
    """A number for each item, or NaN where it is null."""
    return _evaluate(items, expression, "DOUBLE", params).to_numpy()


def parameters(expression: str) -> set[str]:
    """The names of its `$name` placeholders, in lower case as SQL compares them."""
    if "$" not in expression:
        return set()
    try:
        statement = duckdb.extract_statements(f"select ({expression}\n)")[0]
    except duckdb.Error:
        return set()  # Evaluating it gives the cause.
    return {name.lower() for name in statement.named_parameters}


def _evaluate(items: pa.Table, sql: str, kind: str, params: Mapping[str, Any]) -> pa.ChunkedArray:
    needed = parameters(sql)
    bound = {name.lower(): value for name, value in params.items() if name.lower() in needed}
    try:
        with duckdb.connect() as connection:
            connection.execute(_SETTINGS)
            duckdb.SQLExpression(sql)  # Raises unless it is exactly one expression.
            # Window functions and subqueries return rows in any order, so each has its position.
            connection.register("items", items.append_column(_POSITION, [np.arange(len(items))]))
            query = f'select cast(({sql}\n) as {kind}), "{_POSITION}" from items'
            found = connection.sql(query, params=bound).to_arrow_table()
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
    else:
        if np.array_equal(np.sort(found.column(1)), np.arange(len(items))):
            return found.column(0).take(np.argsort(found.column(1)))
        cause = "it does not give one answer for each item"
    noun = "condition" if kind == "BOOLEAN" else "expression"
    raise InputError(
        f"The {noun} {sql!r} cannot be used: {cause}. Write one SQL {noun} on the "
        f"item columns ({', '.join(items.column_names)}), with text in single quotes."
    )
