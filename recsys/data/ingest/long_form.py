"""Item and user tables with one row for each tag or feature, folded to one row for each id."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.ingest.formats.limits import COLUMNS
from recsys.data.ingest.infer import names
from recsys.data.ingest.parse.numbers import parse_numbers
from recsys.data.ingest.parse.text import DictColumn, encode, share
from recsys.data.requests import LIST_SEPARATOR


def fold(ids: DictColumn, columns: dict[str, DictColumn]) -> dict[str, DictColumn] | None:
    """Columns with a cell for each of `ids.values`, or None if the table is not in long form."""
    keys = {names.key(name): cells for name, cells in columns.items()}
    if set(keys) == {"feature", "value"} and len(keys["feature"].values) <= COLUMNS:
        kinds, cells = keys["feature"], keys["value"]
        return {
            name: _gather(
                ids, DictColumn(cells.values, np.where(kinds.codes == code, cells.codes, -1))
            )
            for code, name in enumerate(names.distinct_names(kinds.values.to_pylist()))
        }
    if len(columns) != 1 or (ids.codes >= 0).sum() < 1.2 * len(ids.values):
        return None
    ((name, cells),) = columns.items()
    # Several prices or titles of one item are corrections, of which the last counts.
    numeric = share(parse_numbers(cells.values).unreadable) < 0.5
    if names.rank(name, "title") is not None or (numeric and not names.key(name).endswith("id")):
        return None
    return {name: _gather(ids, cells)}


def _gather(ids: DictColumn, cells: DictColumn) -> DictColumn:
    """Each id's distinct cells: as lists, unless no id has more than one."""
    rows, cells = (ids.codes >= 0) & (cells.codes >= 0), cells.sorted()
    size = max(len(cells.values), 1)
    pairs = np.unique(ids.codes[rows].astype(np.int64) * size + cells.codes[rows])
    offsets = np.searchsorted(pairs // size, np.arange(len(ids.values) + 1)).astype(np.int32)
    lengths = np.diff(offsets)
    lists = pa.ListArray.from_arrays(
        offsets, cells.values.take(pairs % size), mask=pa.array(lengths == 0)
    )
    text = pc.binary_join(lists, LIST_SEPARATOR)
    if lengths.max(initial=0) > 1:
        text = pc.binary_join_element_wise("", text, LIST_SEPARATOR)
    return encode(text)
