"""SQL expressions over the item columns. They can reach no file, and values are bound."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray
from recsys.errors import InputError
from recsys.messages import listing, quoted

_POSITION = "recsys row"
_SETTINGS = """
    set global TimeZone = 'UTC';
    set global Calendar = 'gregorian';
    set temp_directory = '';
    set autoinstall_known_extensions = false;
    set autoload_known_extensions = false;
    set global python_enable_replacements = false;
    set enable_external_access = false;
"""
"""Item times are in UTC, whatever the machine's zone. The other settings must be in this order:
DuckDB always lets a query read its temporary folder."""
_SAMPLES = {
    "text": "text",
    "true or false": "true",
    "a date or a time": "2000-01-01",
    "a number": 1,
    "a list of texts": ["text"],
    "a list of numbers": [1],
}
"""Values that show which type a parameter needs. Each fails in the place of those after it."""


class ParameterError(InputError):
    """Names no SQL, cell or column, so a server can pass it on to the caller."""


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
    blank = dict.fromkeys(bound)

    def works(values: Mapping[str, Any]) -> bool:
        return not isinstance(_run(items, sql, kind, {**blank, **values}), str)

    found = _run(items, sql, kind, bound)
    if not isinstance(found, str):
        return found
    if bound and works({}):
        raise ParameterError(_wrong_parameter(bound, works))
    noun = "condition" if kind == "BOOLEAN" else "expression"
    raise InputError(
        f"The {noun} {sql!r} cannot be used: {found}. Write one SQL {noun} on the "
        f"item columns ({', '.join(items.column_names)}), with text in single quotes."
    )


def _wrong_parameter(given: Mapping[str, Any], works: Callable[[Mapping[str, Any]], bool]) -> str:
    """Found by trial, since DuckDB's own message quotes the cell that it could not convert."""
    for name, value in given.items():
        if not works({name: value}):
            kinds = (kind for kind, sample in _SAMPLES.items() if works({name: sample}))
            return f"params: {quoted(name)} must be {next(kinds, 'of another type')}."
    return f"params: the values of {listing(given)} do not go together. Check their types."


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Opening one takes far longer than a rule does. Each cursor has its own `items`."""
    return duckdb.connect().execute(_SETTINGS)


def _run(items: pa.Table, sql: str, kind: str, params: Mapping[str, Any]) -> pa.ChunkedArray | str:
    """A value for each item, or the cause of the failure."""
    try:
        with _database().cursor() as connection:
            duckdb.SQLExpression(sql)  # Raises unless it is exactly one expression.
            # Window functions and subqueries return rows in any order, so each has its position.
            connection.register("items", items.append_column(_POSITION, [np.arange(len(items))]))
            query = f'select cast(({sql}\n) as {kind}), "{_POSITION}" from items'
            found = connection.sql(query, params=params).to_arrow_table()
    except duckdb.Error as error:
        return str(error).splitlines()[0]
    positions = found.column(1).to_numpy()
    # They are nearly always in order already, which a stable sort sees in one pass.
    order = np.argsort(positions, kind="stable")
    if not np.array_equal(positions[order], np.arange(len(items))):
        return "it does not give one answer for each item"
    return found.column(0).take(order)
