"""SQL expressions over the item columns. They can reach no file, and values are bound."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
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
_idle: dict[int, list[duckdb.DuckDBPyConnection]] = {}
"""By the `id` of a table, for as long as that lives: cursors that have it as their `items`."""


class ParameterError(InputError):
    """Names no SQL, cell or column, so a server can pass it on to the caller."""


def matching(items: pa.Table, condition: str, params: Mapping[str, Any] | None = None) -> BoolArray:
    """Which items meet a condition. One for which it is null does not."""
    return np.ma.filled(_evaluate(items, condition, "BOOLEAN", params or {}), False)


def numbers(items: pa.Table, expression: str, params: Mapping[str, Any]) -> np.ndarray:
    """A number for each item, or NaN where it is null."""
    return np.ma.filled(_evaluate(items, expression, "DOUBLE", params), np.nan)


@lru_cache
def parameters(expression: str) -> set[str]:
    """The names of its `$name` placeholders, in lower case as SQL compares them."""
    if "$" not in expression:
        return set()
    try:
        statement = duckdb.extract_statements(f"select ({expression}\n)")[0]
    except duckdb.Error:
        return set()  # Evaluating it gives the cause.
    return {name.lower() for name in statement.named_parameters}


def _evaluate(items: pa.Table, sql: str, kind: str, params: Mapping[str, Any]) -> np.ndarray:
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


@contextmanager
def _cursor(items: pa.Table) -> Iterator[duckdb.DuckDBPyConnection]:
    """Registering a table takes as long as a rule does, and `params` may vary with each request."""
    if id(items) not in _idle:
        weakref.finalize(items, _idle.pop, id(items), None).atexit = False
    idle = _idle.setdefault(id(items), [])
    try:
        cursor = idle.pop()
    except IndexError:
        # Window functions and subqueries return rows in any order, so each has its position.
        numbered = items.append_column(_POSITION, [np.arange(len(items))])
        cursor = _database().cursor().register("items", numbered)
    yield cursor
    idle.append(cursor)


def _run(items: pa.Table, sql: str, kind: str, params: Mapping[str, Any]) -> np.ndarray | str:
    """A value for each item, or the cause of the failure."""
    try:
        with _cursor(items) as cursor:
            duckdb.SQLExpression(sql)  # Raises unless it is exactly one expression.
            query = f'select cast(({sql}\n) as {kind}), "{_POSITION}" from items'
            values, positions = cursor.execute(query, params).fetchnumpy().values()
    except duckdb.Error as error:
        return str(error).splitlines()[0]
    # They are nearly always in order already, which a stable sort sees in one pass.
    order = np.argsort(positions, kind="stable")
    if not np.array_equal(positions[order], np.arange(len(items))):
        return "it does not give one answer for each item"
    return values[order]
