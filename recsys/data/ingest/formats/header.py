"""Finding the separator and the header from the first rows of a file."""

import re
from collections import Counter
from dataclasses import dataclass

from recsys.config.reading import DataConfig
from recsys.data.ingest.formats.limits import check_columns
from recsys.data.ingest.formats.records import Dialect, has_digit
from recsys.data.ingest.infer.names import distinct_names, names_an_id, rank, spelling
from recsys.data.ingest.parse.text import BLANKS, quoted
from recsys.data.ingest.parse.times import is_date
from recsys.errors import InputError

IntArray = list[list[str]]

SAMPLE_ROWS = 200
ONE_COLUMN = "\x1e"
"""The separator of a file that has none."""
SHAPE = (
    "Expected is one row per event, with a column for the user and one for the item, "
    "such as `user_id,item_id,timestamp`."
)
_SEPARATORS = ("::", "\t", ";", ",", "|", "\x01")
_TITLE_ROWS = 30
_INK = re.compile(rb"[^ \t\n]")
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
    id_list: bool = False
    """The file may be bare ids, in which spaces and commas separate nothing."""

    def marks_header(self, cell: str) -> bool:
        cell = cell.strip(BLANKS)
        return len(cell) < 200 and (
            spelling(cell) in map(spelling, self.names) or names_an_id(cell)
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

    def notices(self, file: str, rows: IntArray) -> list[str]:
        titles = [row for row in rows[: max(self.skip - 1, 0)] if _filled(row)]
        if not titles:
            return []
        first = " ".join(titles[0]).strip()
        return [f"{file}: {len(titles)} lines above the header are skipped, from {quoted(first)}."]


def choose_dialect(block: bytes, file: str, hints: Hints) -> Dialect:
    """The separator that gives a header with known names, or else rows of one width."""
    quote = "'" if re.match(rb"'[^'\n]*'[,;\t|]'", block) else '"'
    if hints.config.separator:
        return Dialect(hints.config.separator, quote)
    scores = {s: _score(Dialect(s, quote), block, hints) for s in _SEPARATORS}
    best = max(scores, key=lambda s: (scores[s], s == _first_separator(block)))
    named, steady = scores[best]
    first = first_rows(Dialect(ONE_COLUMN), block)[0]
    if named or (steady >= (1 if hints.id_list else 0.5) and not _is_list(first, hints)):
        return Dialect(best, quote)
    named, steady = _score(Dialect(" "), block, hints)
    if named > 1 and steady >= 0.8:
        return Dialect(" ")
    if hints.id_list or _is_list(first, hints):
        return Dialect(ONE_COLUMN)
    if steady >= 0.95:
        return Dialect(" ")
    if sum(len(re.split(r"[ ,;\t|]+", row[0].strip())) > 2 for row in first) > len(first) / 2:
        raise InputError(
            f"{file} is not a table: its lines hold different numbers of values, as in a file "
            f"with one line per user. {SHAPE} If it is one, set data.separator."
        )
    return Dialect(ONE_COLUMN)


def first_rows(dialect: Dialect, block: bytes) -> tuple[IntArray, list[int]]:
    """The first rows that are not blank, and the position after each."""
    rows: IntArray = []
    ends: list[int] = []
    position = 0
    while len(rows) < SAMPLE_ROWS and position < 2**20 + (ends[0] if ends else len(block)):
        if not (found := _INK.search(block, position)):
            break
        record = dialect.split(block, block.rfind(b"\n", 0, found.start()) + 1)
        rows.append(record.cells)
        ends.append(position := record.end)
    return rows, ends


def find_layout(rows: IntArray, file: str, hints: Hints) -> Layout:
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
    if width > len(names) and not any(_filled(row[len(names) :]) for row in full):
        names += [""] * (width - len(names))
    elif width == len(names) + 1 and [row[0] for row in full[:2]] == ["1", "2"] and _counts(full):
        names.insert(0, "")  # R writes row numbers under no heading.
    elif width < len(names) and not _filled(names[width:]):
        names = names[:width]
    return Layout(distinct_names(names), first, top + 1)


def _first_separator(block: bytes) -> str | None:
    """Settles a tie, as in `1|Thing, The|1982`: the first cell is seldom one that holds another."""
    found = re.search("|".join(map(re.escape, _SEPARATORS)).encode(), block[:1000])
    return found[0].decode() if found else None


def _counts(rows: IntArray) -> bool:
    return all(row[0] == str(number) for number, row in enumerate(rows, 1))


def _is_list(rows: IntArray, hints: Hints) -> bool:
    """Whether one of the first lines is nothing but the heading of an id column."""
    return any(
        re.fullmatch(r"[\w.:-]+( \w+)?", row[0].strip()) and hints.marks_header(row[0])
        for row in rows[: _TITLE_ROWS if hints.id_list else 1]
    )


def _score(dialect: Dialect, block: bytes, hints: Hints) -> tuple[int, float]:
    if dialect.separator.encode() not in block[: 2**20]:
        return 0, 0.0
    rows = first_rows(dialect, block)[0]
    if not rows:
        return 0, 0.0
    top = _header_row(rows, hints)
    named = sum(map(hints.marks_header, rows[top])) if len(rows[top]) > 1 else 0
    rows = rows[top:] if named else rows
    width = _usual_width(rows)
    steady = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
    return (named if width > 1 else 0), steady if hints.id_list else round(steady, 1)


def _header_row(rows: IntArray, hints: Hints) -> int:
    """The row that is the header if there is one."""
    width = _usual_width([row for row in rows if _filled(row)] or rows)
    early = rows[:_TITLE_ROWS]
    if width == 1:
        return _heading_row(early, hints)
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


def _heading_row(rows: IntArray, hints: Hints) -> int:
    """In one column, only what cannot be an id counts as a title above the heading."""
    for index, row in enumerate(rows):
        if hints.marks_header(row[0]):
            return index
        if not re.search(r"^#|^```|\S \S", row[0]) and _filled(row):
            break
    return 0


def _names_columns(row: list[str], hints: Hints) -> bool:
    """Known names decide, unless the row also holds data, like a film called `Story` of 1995."""
    known = sum(map(hints.marks_header, row))
    return known > 1 or (known == 1 and not any(map(_is_value, row[:3])))


def _is_header(first: list[str], body: IntArray, hints: Hints) -> bool:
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
    cell = cell.strip(BLANKS)
    return len(cell) < 80 and has_digit(cell) and bool(_NUMBER.fullmatch(cell) or is_date(cell))


def _usual_width(rows: IntArray) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _filled(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip(BLANKS))
