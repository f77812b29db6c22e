"""Columns of true and false that say what an event was, such as `is_click` and `is_purchase`."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.data.ingest.formats.table import RawTable
from recsys.data.ingest.infer import names
from recsys.data.ingest.infer.event_names import PLAIN, usual_weight
from recsys.data.ingest.parse.text import DictColumn, encode, matches, sample

TRUE, FALSE = r"(?i)^(1(\.0+)?|true|t|yes|y)$", r"(?i)^(0(\.0+)?|false|f|no|n)$"
NO_FLAG = "no_flag"
"""The name of an event on which no flag is set."""


def flag_name(column: str) -> str:
    return re.sub(r"^(is|has|was|did)_|_flag$", "", "_".join(names.words(column.split(".")[-1])))


def is_flag(column: pa.ChunkedArray | pa.Array) -> bool:
    def fits(cells: pa.Array) -> bool:
        return bool(matches(cells, f"{TRUE}|{FALSE}").all())

    return fits(sample(column, 200)) and fits(encode(column).values)


def is_set(column: pa.ChunkedArray | pa.Array) -> NDArray[np.bool_]:
    cells = encode(column)
    return cells.spread(matches(cells.values, TRUE), False)


def event_flags(table: RawTable, columns: list[str]) -> tuple[str, ...]:
    """The flags among `columns` that are named as events, if there are several."""
    named = [c for c in columns if usual_weight(flag_name(c)) is not None]
    flags = tuple(column for column in named if is_flag(table.columns[column]))
    return flags if sum(is_set(table.columns[column]).any() for column in flags) > 1 else ()


def unflagged_weight(flags: tuple[str, ...]) -> float:
    """Beside a flag for clicks a row without any was only shown. Otherwise it is the click."""
    return float(all(usual_weight(flag_name(column)) != PLAIN for column in flags))


def flagged_events(table: RawTable, flags: tuple[str, ...]) -> DictColumn:
    """Each row is the event of its strongest flag, and a negative one outweighs all others."""

    def strength(column: str) -> float:
        weight = usual_weight(flag_name(column)) or 0.0
        return np.inf if weight < 0 else weight

    ordered, codes = sorted(flags, key=strength), np.zeros(len(table), np.int32)
    for code, column in enumerate(ordered, 1):
        codes[is_set(table.columns[column])] = code
    kinds = encode(pa.array([NO_FLAG, *map(flag_name, ordered)]))
    return kinds.take(codes)
