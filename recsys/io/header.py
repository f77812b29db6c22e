"""Finding the separator and the header from the first rows of a file."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

from recsys.config.reading import DataConfig
from recsys.errors import InputError
from recsys.io.dialect import NO_SEPARATOR, Dialect, has_digit
from recsys.io.limits import check_columns
from recsys.io.names import distinct_names, names_an_id, rank, spelling
from recsys.io.parse.text import BLANKS
from recsys.io.parse.times import is_date
from recsys.io.table import RawTable
from recsys.messages import quoted

Rows = list[list[str]]

SAMPLE_ROWS = 200  # Enough that titles and a few broken rows are outvoted.
SHAPE = (
    "Expected is one row per event, with a column for the user and one for the item, "
    "such as `user_id,item_id,timestamp`."
)
_SEPARATORS = ("::", "\t", ";", ",", "|", "\x01")
_TITLE_ROWS = 30  # A report's preamble fits on a screen.
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Hints:
    """What the caller knows about a file before it is opened."""

    config: DataConfig
    names: tuple[str, ...] = ()
    """Column names that mark a header, besides the usual ones."""
    header: bool | None = None
    roles: tuple[str, ...] = ("user", "item")
    """The ids that the table should have."""
    separator: str | None = None
    """One that another file of the user's has, to be tried besides the usual ones."""
    id_list: bool = False
    """The file may be bare ids, in which spaces and commas separate nothing."""

    def marks_header(self, cell: str) -> bool:
        cell = cell.strip(BLANKS)
        is_short = len(cell) < 200  # What is longer is no heading, and slow to judge.
        return is_short and (spelling(cell) in map(spelling, self.names) or names_an_id(cell))

    @property
    def columns(self) -> list[str]:
        """All columns that are asked for by name."""
        roles = {"time", "event", "value", "status", "basket", "request", "position", "title"}
        given = self.config.model_dump(include=roles).values()
        return [*self.names, *filter(None, given), *(self.config.context or ())]

    def holds_items(self, name: str, fields: Iterable[str], others: Iterable[str]) -> bool:
        """Whether a list of objects with these fields is the items of an event.

        It is not if one of the `others`, the event's own columns, names its item.
        """
        wanted = {*map(spelling, self.names)}
        columns = [f"{name}.{field}" for field in fields]
        return (
            len(self.roles) > 1
            and any(spelling(c) in wanted or rank(c, "item") is not None for c in columns)
            and not any(rank(c, "item") in range(4) for c in others)  # The two tiers of ids.
        )

    def fit(self, columns: list[str]) -> int:
        """How well a sheet with these columns fits: it has the wanted ids and no others."""
        return sum(
            (2 if role in self.roles else -1)
            for role in ("user", "item")
            if any(rank(column, role) is not None for column in columns)
        ) + sum(column in self.names for column in columns)


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: list[str] | None
    skip: int
    """How many rows stand before the data, the header included."""
    notices: tuple[str, ...] = ()

    def apply(self, table: RawTable) -> RawTable:
        return replace(table, headed=self.header is not None, notices=list(self.notices))


def choose_dialect(lines: list[str], file: str, hints: Hints) -> Dialect:
    """The separator that gives a header with known names, or else rows of one width."""
    start = "\n".join(lines[:SAMPLE_ROWS])
    quote = "'" if re.match(r"'[^'\n]*'[,;\t|]'", start) else '"'
    if hints.config.separator:
        return Dialect(hints.config.separator, quote)
    # A tie, as in `1|Thing, The|1982`, goes to the separator that comes first.
    found = sorted(
        (s for s in (hints.separator, *_SEPARATORS) if s and s in start), key=start.index
    )
    scores = {s: _score(Dialect(s, quote), lines, hints) for s in found or ","}
    best = max(scores, key=lambda s: scores[s])
    named, steady = scores[best]
    rows = Dialect(NO_SEPARATOR).first_rows(lines, SAMPLE_ROWS)
    cells = [row[0].strip() for row in rows.values()]
    is_list = any(
        re.fullmatch(r"[\w.:-]+( \w+)?", cell) and hints.marks_header(cell)
        for cell in cells[: _TITLE_ROWS if hints.id_list else 1]
    )
    if named or (steady >= (1 if hints.id_list else 0.5) and not is_list):
        return Dialect(best, quote)
    # Any text has spaces, so they take more proof than the half of the rows that others need.
    named, steady = _score(Dialect(" "), lines, hints)
    if (named > 1 and steady >= 0.8) or (steady >= 0.95 and not (hints.id_list or is_list)):
        return Dialect(" ")
    ragged = sum(len(re.split(r"[ ,;\t|]+", cell, maxsplit=2)) > 2 for cell in cells)
    if ragged > len(cells) / 2 and not (hints.id_list or is_list):
        raise InputError(
            f"{file} is not a table: its lines hold different numbers of values, as in a file "
            f"with one line per user. {SHAPE} If it is one, set data.separator."
        )
    return Dialect(NO_SEPARATOR)


def find_layout(rows: Rows, file: str, hints: Hints) -> Layout:
    """Tell title rows, header and data apart."""
    top = _header_row(rows, hints)
    first, body = rows[top], [row for row in rows[top + 1 :] if _filled(row)]
    width = _usual_width(body) if body else len(first)
    check_columns(max(width, len(first)), file)
    headed = _is_header(first, body, hints) if hints.header is None else hints.header
    if not headed:
        return Layout(distinct_names([""] * _usual_width([first, *body])), None, 0)
    names = [re.sub(r"^# *(?=\w)", "", first[0]), *first[1:]]
    full = [row for row in body if len(row) == width]
    numbered = all(row[0] == str(number) for number, row in enumerate(full, 1))
    if width > len(names) and not any(_filled(row[len(names) :]) for row in full):
        names += [""] * (width - len(names))
    elif width == len(names) + 1 and len(full) > 1 and numbered:
        names.insert(0, "")  # R writes row numbers under no heading.
    elif width < len(names) and not _filled(names[width:]):
        names = names[:width]
    titles = [" ".join(row).strip() for row in rows[:top] if _filled(row)]
    skipped = f"{file}: {len(titles)} lines above the header are skipped"
    notices = tuple(f"{skipped}, from {quoted(title)}." for title in titles[:1])
    return Layout(distinct_names(names), first, top + 1, notices)


def _score(dialect: Dialect, lines: list[str], hints: Hints) -> tuple[int, float]:
    """How many known names the header has, and the share of rows with the usual width."""
    rows = list(dialect.first_rows(lines, SAMPLE_ROWS).values())
    if not rows:
        return 0, 0.0
    top = _header_row(rows, hints)
    named = sum(map(hints.marks_header, rows[top])) if len(rows[top]) > 1 else 0
    rows = rows[top:] if named else rows
    width = _usual_width(rows)
    steady = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
    return (named if width > 1 else 0), steady if hints.id_list else round(steady, 1)


def _header_row(rows: Rows, hints: Hints) -> int:
    """The row that is the header if there is one."""
    width = _usual_width([row for row in rows if _filled(row)] or rows)
    early = rows[:_TITLE_ROWS]
    if width == 1:
        # Only what cannot be an id counts as a title above the heading.
        titles = takewhile(lambda r: re.search(r"^#|^```|\S \S", r[0]) or not _filled(r), early)
        places = range(min(len(list(titles)) + 1, len(early)))
        return next((index for index in places if hints.marks_header(early[index][0])), 0)
    fullest = max(_filled(row) for row in early)
    wide = [i for i, row in enumerate(early) if _filled(row) >= min(2, width, fullest)]
    for index in wide:
        row = early[index]
        if _filled(row) > fullest / 2 and _names_columns(row, hints):
            return index
        if len(row) == width and _filled(row) == fullest:
            break
    full = [index for index in wide if len(early[index]) >= width - 1]
    return next((i for i in full if _filled(early[i]) > fullest / 2), (wide or [0])[0])


def _names_columns(row: list[str], hints: Hints) -> bool:
    """Known names decide, unless the row also holds data, like a film called `Story` of 1995."""
    known = sum(map(hints.marks_header, row))
    return known > 1 or (known == 1 and not any(map(_is_value, row[:3])))


def _is_header(first: list[str], body: Rows, hints: Hints) -> bool:
    if _names_columns(first, hints):
        return True
    if len(first) == 1 or any(map(_is_value, first)):
        return False
    columns = [[row[i] for row in body if len(row) > i and row[i]] for i in range(len(first))]
    if any(cell in column for cell, column in zip(first, columns, strict=True)):
        return False
    if any(rank(cell, role) is not None for cell in first for role in ("time", "value", "title")):
        return True
    return any(
        column and (all(map(_is_value, column[:5])) or _lacks_digits(cell, column))
        for cell, column in zip(first, columns, strict=True)
    ) or not any(map(has_digit, first))


def _lacks_digits(cell: str, column: list[str]) -> bool:
    return bool(cell) and not has_digit(cell) and all(map(has_digit, column))


def _is_value(cell: str) -> bool:
    """A number or a date, which is never as long as a line."""
    cell = cell.strip(BLANKS)
    return len(cell) < 80 and has_digit(cell) and bool(_NUMBER.fullmatch(cell) or is_date(cell))


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _filled(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip(BLANKS))
