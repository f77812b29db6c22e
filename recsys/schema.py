"""What was learned about the user's tables. A bundle stores it, to read later files alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

FeatureType = Literal["category", "list", "number", "text", "vector"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
ValueKind = Literal["rating", "quantity", "sign", "progress"]


class Record(BaseModel):
    """An immutable part of a stored format."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Feature(Record):
    """A column of the item or user table that the models use."""

    name: str
    type: FeatureType
    separator: str | None = None
    """What stands between the elements of a list in a cell."""
    length: int | None = None
    """How many numbers a vector has."""

    @property
    def is_numeric(self) -> bool:
        return self.type in ("number", "vector")


class TimeFormat(Record):
    """What a time on its own may leave open."""

    date_order: DateOrder | None = None
    counter: bool = False
    """Numbers give an order but no date, and are taken as seconds."""
    ahead: bool = False
    """The log itself lies in the future, so later events may too."""


class Weighting(Record):
    """How an event's name and value make its weight."""

    events: dict[str, float] = {}
    """By the name in lower case, with `_` between its words."""
    value_kind: ValueKind | None = None
    rating_scale: tuple[float, float] | None = None
    """The lowest and the highest rating."""
    unrated: float | None = None
    """The value that stands for an event without a rating."""
    valueless: tuple[str, ...] = ()
    """Events whose value 0 only fills the cell."""
    rated: tuple[str, ...] = ()
    """Where one column holds the values of all kinds of event, those whose value counts."""
    flags: tuple[str, ...] = ()
    """Columns of true and false that name the events, in place of an event column."""
    refunds: tuple[str, ...] = ()
    """Columns that say how much of a line went back."""


class IdFormat(Record):
    """How the ids of users or of items are written."""

    verbatim: bool = False
    """An ending `.0` is part of an id, and no trace of a float."""
    guarded: bool = False
    """An apostrophe before `+`, `-`, `=` or `@` guards against spreadsheets, and is left off."""
    missing: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Ids that are left out of every file and request."""
    table_column: str | None = None
    """The id column of the item or user table."""
    table_header: tuple[str, ...] = ()


class ContextColumn(Record):
    """A column that describes the moment of an event. Its codes count from 1."""

    name: str
    values: tuple[str, ...] = ()
    """Of a column of categories, in the order of their codes."""
    edges: tuple[float, ...] = ()
    """Of a column of numbers: where one code ends and the next begins."""

    @property
    def size(self) -> int:
        """How many codes it has, with the 0 of a missing or unknown value."""
        return 1 + (len(self.values) or len(self.edges) + 1)


class Schema(Record):
    """The roles of the columns, and what the events mean."""

    columns: dict[str, str]
    """Role, such as `user` or `time`, to column name. Absent roles are left out."""
    title: str | None = None
    """The column of the item table that names an item."""
    hidden: tuple[str, ...] = ()
    """The item columns that mark items which no list may hold."""
    item_features: tuple[Feature, ...] = ()
    user_features: tuple[Feature, ...] = ()
    header: tuple[str, ...] = ()
    """All columns of the event log, by which a later file without a header is read."""
    user_ids: IdFormat = IdFormat()
    item_ids: IdFormat = IdFormat()
    time_format: TimeFormat = TimeFormat()
    weighting: Weighting = Weighting()
    details: tuple[str, ...] = ()
    """Which of `recsys.data.details` the events have. None, in a run of an earlier release."""
    kinds: tuple[str, ...] = ()
    """The names of the events, as `Weighting.events` has them."""
    context: tuple[ContextColumn, ...] = ()
    first_position: int = 1
    """What the log writes for the top of a list."""
    encoding: str | None = None
    separator: str | None = None
    decimal: DecimalMark | None = None
    max_broken: float = 0.05

    def id_format(self, role: str) -> IdFormat:
        return self.item_ids if role == "item" else self.user_ids

    @property
    def timed(self) -> bool:
        return "time" in self.columns

    @property
    def value_is_amount(self) -> bool:
        """Whether the `value` that a caller sends with an event is its amount."""
        amount = self.columns.get("amount")
        return amount is not None and self.columns.get("value", amount) == amount
