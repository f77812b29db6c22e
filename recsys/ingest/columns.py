"""Ids, times and numbers of a table's columns, with messages that name the place."""

from dataclasses import replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.reading import DataConfig
from recsys.errors import InputError
from recsys.ingest.infer.roles import Roles
from recsys.io.header import SHAPE
from recsys.io.parse.ids import are_verbatim, are_wordy, clean_ids, missing_markers
from recsys.io.parse.lists import are_bracketed
from recsys.io.parse.numbers import Numbers, parse_numbers
from recsys.io.parse.text import DictColumn, as_text, encode, matches, sample, trimmed
from recsys.io.parse.times import OpenDateOrder, Times, is_date, parse_times
from recsys.io.table import RawTable
from recsys.messages import listing, quoted
from recsys.schema import DateOrder, DecimalMark, IdFormat, TimeFormat

_WITNESSES = 200  # The cells of each column that may prove a table's decimal mark.


def encode_ids(table: RawTable, name: str) -> DictColumn:
    """A column of ids as they are written."""
    column = table.columns[name]
    if pa.types.is_floating(column.type):
        exact = 2**53 if column.type == pa.float64() else 2**24  # The bits of their fractions.
        if (pc.max(pc.abs(column)).as_py() or 0) > exact:
            raise InputError(
                f"{table.name}, column {quoted(name)} holds ids as floats that are too large to be "
                "exact, which has ruined their last digits. Export the column again as text."
            )
    ids = encode(column)
    some = sample(ids.values)
    if are_bracketed(some) and not matches(some, r"^\{[-\w]+\}$").all():  # Those are GUIDs.
        raise InputError(
            f"{table.name}, column {quoted(name)} holds lists, not single ids. {SHAPE}"
        )
    return ids


def id_format(
    role: str, ids: DictColumn, listed: DictColumn | None, config: DataConfig
) -> IdFormat:
    """One format for the ids of the events and those of the table, so that they stay comparable."""
    missing = config.missing_ids
    if missing is None:
        in_table = missing_markers(listed) if listed else ()
        missing = tuple(word for word in missing_markers(ids) if word not in in_table)
    elif listed and role == "item":  # The id of all guests may also be that of a real item.
        missing = tuple(word for word in missing if not listed.is_in((word,)).any())
    verbatim = are_verbatim(*(each.values for each in (ids, listed) if each))
    ignored = [i for i in config.ignore_items if role == "item" and i not in config.keep_items]
    form = IdFormat(verbatim=verbatim, guarded=True)
    ignored = cleaned(encode(pa.array(ignored, pa.string())), form).values.to_pylist()
    return form.model_copy(update={"missing": missing, "ignored": tuple(ignored)})


def cleaned(ids: DictColumn, form: IdFormat) -> DictColumn:
    return ids.map(lambda values: clean_ids(values, form))


def read_id_column(
    table: RawTable, name: str, form: IdFormat, encoded: DictColumn | None = None
) -> DictColumn:
    """The cleaned ids. `encoded` is what `encode_ids` gives, if that is at hand."""
    ids = cleaned(encoded or encode_ids(table, name), form)
    if wordy := ids.values.filter(are_wordy(ids.values)).to_pylist():
        table.notices.append(
            f"In column {quoted(name)}, {listing(wordy)} is read as an id like any other. "
            "If it means that the id is unknown, list it in data.missing_ids."
        )
    return ids


def read_times(
    table: RawTable,
    roles: Roles,
    clock: str | None,
    known: TimeFormat | None,
    forced: DateOrder | None,
) -> Times | None:
    """`clock` is the column with the time of day, if the dates lack it."""
    if "time" not in roles:
        return None
    column, place = table.columns[roles["time"]], f"{table.name}, column {quoted(roles['time'])}"
    if clock:
        table.notices.append(f"The time of day is read from {quoted(clock)}.")
        dates = pc.replace_substring_regex(as_text(column), r"[ T]00:00[0:.]*$", "")
        clocks = trimmed(as_text(table.columns[clock])).fill_null("")
        column = pc.binary_join_element_wise(dates, clocks, " ")
    # Where trying each cell would take seconds, a column without any time is refused at once.
    cells = sample(column, 200) if len(column) > 10_000 else None
    if cells and parse_numbers(cells).unreadable.all() and not any(map(is_date, cells.to_pylist())):
        raise InputError(
            f"{place}: cells such as {quoted(cells[0])} are no times. "
            'Write them as 2024-01-31 09:30:00, or set data.time to another column or to "".'
        )
    try:
        times = parse_times(column, known, forced)
    except OpenDateOrder as error:
        remedy = "Write" if known else "Set data.date_order to dmy, mdy or ymd, or else: write"
        raise InputError(f"{place}: {error}. {remedy} the dates as 2024-01-31.") from None
    if times.open_zone:
        raise InputError(
            f"{place}: {quoted(times.open_zone)} does not tell the time zone. "
            "Write an offset such as -06:00 or a name such as America/Chicago."
        )
    return times


class NumberReader:
    """Reads the numbers of one table, whose columns settle each other's decimal mark."""

    def __init__(self, table: RawTable, given: DecimalMark | None) -> None:
        self.table, self.given = table, given
        self.texts = {name for name, c in table.columns.items() if c.type == pa.string()}

    @classmethod
    def thinned(cls, table: RawTable, given: DecimalMark | None) -> Self:
        """One that keeps only the cells it looks at, and so lets go of a large table."""
        columns = {
            name: pa.chunked_array([sample(column, _WITNESSES)])
            for name, column in table.columns.items()
            if column.type == pa.string()
        }
        return cls(replace(table, columns=columns, origins=[]), given)

    def read(self, name: str, text: pa.Array) -> Numbers:
        if name not in self.texts:
            return parse_numbers(text)
        numbers = parse_numbers(text, self.given or ".")
        if numbers.doubtful is None or self.given:
            return numbers
        # Some cells of the first columns are proof enough, however wide the table is.
        samples = (
            sample(self.table.columns[other], _WITNESSES) for other in sorted(self.texts)[:50]
        )
        proven = {n.mark for n in map(parse_numbers, samples) if not n.unreadable.any()}
        marks = [mark for mark in proven if mark]
        if len(marks) == 1:
            return parse_numbers(text, marks[0])
        if "," in numbers.doubtful and self.table.separator == ",":
            self.table.notices.append(
                f"In column {quoted(name)}, the comma of {quoted(numbers.doubtful)} is read as a "
                "thousands separator. If it is a decimal mark, set data.decimal."
            )
        elif "," in numbers.doubtful or self.table.separator == ";":
            raise InputError(
                f"{self.table.name}, column {quoted(name)}: {quoted(numbers.doubtful)} may have a "
                "decimal mark or a thousands separator, and no other number shows which. "
                "Set data.decimal to . or , or save the numbers without thousands separators."
            )
        return numbers
