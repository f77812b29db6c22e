"""The account of rows that are left out."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from recsys.errors import InputError
from recsys.io.csv import WRONG_WIDTH
from recsys.io.json import NOT_A_RECORD
from recsys.io.parse.ids import RUINED
from recsys.io.parse.text import DictColumn, encode_exactly, matches
from recsys.io.spreadsheet import defuse_formulas
from recsys.io.table import LeftOut, RawTable

NO_USER = "no user"
NO_ITEM = "no item"
IGNORED = "in data.ignore_items"
BAD_TIME = "missing or unreadable time"
BAD_VALUE = "unreadable value"
OFF_SCALE = "rating outside the scale"
UNKNOWN_EVENT = "unknown event"
STRAY = "time far from all others"
FUTURE = "time in the future"
ZERO = "zero quantity"
DUPLICATE = "duplicate"
MERGED = "one event with another row of its user, item and time"
RUINED_ID = "id ruined by a spreadsheet, as in 1.23E+11"
TOTAL = "row of totals"
REPEATED_ID = "id listed again further down"

_REMEDIES = {
    WRONG_WIDTH: "Put cells that hold the separator in quotes, or set data.separator. Each "
    "row needs the same columns, so a file with one line per user must become one row per event",
    NOT_A_RECORD: "Write each record as one JSON object",
    BAD_TIME: 'Write times as 2024-01-31 09:30:00, or set data.time to another column or to ""',
    BAD_VALUE: 'Write numbers there, or set data.value to another column or to ""',
    RUINED_ID: "Different ids have become one, so export the column again as text",
    OFF_SCALE: "Set data.rating_scale or data.value_kind",
}
"""The reasons that make a row broken. The others are normal in a log."""
_ALWAYS_TOLERATED = 2  # An export's footer.


class RowFilter:
    """Gives each row of a table the first reason that leaves it out."""

    def __init__(self, table: RawTable) -> None:
        self.table = table
        self.kept = np.ones(len(table), bool)
        self.left_out = list(table.left_out)

    def drop(self, rows: NDArray[np.bool_], reason: str) -> None:
        self.left_out += self.table.locate(rows & self.kept, reason)
        self.kept &= ~rows

    def drop_without_id(self, ids: DictColumn, role: str) -> None:
        self.drop(ids.codes < 0, NO_ITEM if role == "item" else NO_USER)
        is_ruined = ids.counts() > 0  # A batch uses few of a large log's ids.
        is_ruined[is_ruined] = matches(ids.values.filter(is_ruined), RUINED)
        self.drop(ids.spread(is_ruined, False), RUINED_ID)

    def counts(self) -> dict[str, int]:
        return count_reasons(self.left_out)

    def notices(self, *unremarkable: str) -> list[str]:
        counts = {why: count for why, count in self.counts().items() if why not in unremarkable}
        reasons = ", ".join(f"{count:,} ({why})" for why, count in counts.items())
        return [f"{self.table.name}: rows left out: {reasons}."] if counts else []

    def check(self, limit: float) -> None:
        check_broken(self.table.name, self.left_out, self.table.rows_read, limit)


def count_reasons(left_out: Iterable[LeftOut]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for rows in left_out:
        counts[rows.reason] += len(rows.lines)
    return dict(sorted(counts.items()))


def check_broken(name: str, left_out: list[LeftOut], total: int, limit: float) -> None:
    """Stop if too many of `total` rows are broken. A footer or two never stops a small file."""
    broken = {reason: n for reason, n in count_reasons(left_out).items() if reason in _REMEDIES}
    count = sum(broken.values())
    if count <= limit * total or (limit and count <= _ALWAYS_TOLERATED < total - count):
        return
    reason = max(broken, key=lambda name: broken[name])
    first = next(rows for rows in left_out if rows.reason == reason)
    raise InputError(
        f"{name}: {count:,} of {total:,} rows are broken, more than the "
        f"{limit * 100:g}% that data.max_broken allows. The main cause is: {reason}, first in "
        f"{first.file}, line {first.lines[0]}. {_REMEDIES[reason]}."
    )


def write_rejected(path: Path, left_out: list[LeftOut]) -> None:
    """Each file's rows, in the order of their lines."""
    files = encode_exactly(pa.array([rows.file for rows in left_out], pa.string()))
    lines = np.concatenate([np.empty(0, np.uint32), *(rows.lines for rows in left_out)])
    groups = np.repeat(np.arange(len(left_out), dtype=np.int32), [len(r.lines) for r in left_out])
    order = np.lexsort([lines, files.codes[groups]])
    texts = defuse_formulas(files.decode())[0], pa.array([r.reason for r in left_out], pa.string())
    # As dictionaries, the texts are spelled out for only some of the rows at a time.
    file, reason = (pa.DictionaryArray.from_arrays(groups[order], each) for each in texts)
    table = pa.table({"file": file, "line": lines[order], "reason": reason})
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            csv.write_csv(table, stream, csv.WriteOptions(quoting_header="none"))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Choose a folder that can be written."
        ) from None
