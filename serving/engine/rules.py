"""What a list may hold. Checking rules needs no TensorFlow."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal

import duckdb
import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray
from recsys.errors import InputError

Seen = Literal["auto", "exclude", "keep"]
Stage = Literal["final", "retrieval"]


@dataclass(frozen=True)
class Rules:
    """The options of `recommend` that hold for every user of a job."""

    seen: Seen = "auto"
    where: str | None = None
    max_per: Mapping[str, int] = field(default_factory=dict)
    stage: Stage = "final"
    exact: bool = False

    def __post_init__(self) -> None:
        if self.seen not in ("auto", "exclude", "keep"):
            raise InputError(f"seen cannot be {self.seen!r}. Use auto, exclude or keep.")
        if self.stage not in ("final", "retrieval"):
            raise InputError(f"stage cannot be {self.stage!r}. Use final or retrieval.")
        for column, most in self.max_per.items():
            check_count(f"The limit per {column!r}", most)


def check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
        raise InputError(f"{name} cannot be {count!r}. Give a whole number of 1 or more.")


def find_column(items: pa.Table, name: str) -> pa.ChunkedArray:
    """The item column of that name, in any case, as SQL would find it."""
    names = {column.lower(): column for column in items.column_names}
    if name in items.column_names or name.lower() in names:
        return items[name if name in items.column_names else names[name.lower()]]
    nearest = get_close_matches(name, items.column_names, 1, 0)[0]
    raise InputError(f"The items have no column {name!r}. Did you mean {nearest!r}?")


def matching(items: pa.Table, condition: str) -> BoolArray:
    """Which items meet an SQL condition. It is one expression, and it can reach no file."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    try:
        with duckdb.connect(config=settings) as connection:
            test = duckdb.SQLExpression(condition).cast("BOOLEAN")
            answers = connection.from_arrow(items).select(test).to_arrow_table().column(0)
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
    else:
        if len(answers) == len(items):
            return np.asarray(answers.fill_null(False).to_numpy(), bool)
        cause = "it does not give one answer for each item"
    raise InputError(
        f"The condition {condition!r} cannot be used: {cause}. Write one SQL condition on the "
        f"item columns ({', '.join(items.column_names)}), with text in single quotes."
    )
