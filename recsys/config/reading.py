"""Settings for reading the user's tables."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from recsys.config.section import Section
from recsys.schema import DateOrder, DecimalMark, FeatureType, ValueKind

Id = Annotated[str, Field(coerce_numbers_to_str=True)]
Unlisted = Literal["hide", "offer"]


class DataConfig(Section):
    """Which column plays which role. Unset roles are inferred; `""` says that there is none."""

    user: str | None = Field(default=None, description="The column that says who acted.")
    item: str | None = Field(default=None, description="The column that says on what.")
    time: str | None = Field(default=None, description="The column that says when.")
    event: str | None = Field(default=None, description="The column that names the event.")
    value: str | None = Field(default=None, description="The column with a rating or quantity.")
    status: str | None = Field(
        default=None, description="The column that says if an order was refunded or failed."
    )
    basket: str | None = Field(
        default=None, description="The column that groups events into an order or a session."
    )
    request: str | None = Field(
        default=None, description="The column that groups impressions into the list that was shown."
    )
    position: str | None = Field(
        default=None, description="The column with an impression's place in its list, from 0 or 1."
    )
    context: tuple[str, ...] | None = Field(
        default=None, description="The columns that describe the moment, such as the device."
    )
    title: str | None = Field(default=None, description="The column that names an item.")
    hidden: tuple[str, ...] | None = Field(
        default=None, description="The item columns that mark items which no list may hold."
    )
    unlisted_items: Unlisted | None = Field(
        default=None,
        description="Whether to `hide` or `offer` the items that the item table lacks. Unset: "
        "hide, and refuse a table that lacks most of what sells.",
    )
    event_weights: dict[str, Annotated[float, Field(ge=-1000, le=1000)]] = Field(
        default={},
        description="Event name to weight: 1 is a plain event, 0 is neutral, below 0 is negative.",
    )
    value_kind: ValueKind | None = Field(
        default=None,
        description="What the value column holds: a `rating`, a `quantity`, a `sign` (-1, 0, 1) "
        "or `progress`.",
    )
    rating_scale: tuple[float, float] | None = Field(
        default=None, description="The lowest and the highest rating, such as `[1, 5]`."
    )
    date_order: DateOrder | None = Field(
        default=None, description="How to read 01/02/24 in the events: `dmy`, `mdy` or `ymd`."
    )
    decimal: DecimalMark | None = Field(
        default=None, description="The decimal mark, `.` or `,`, where numbers do not show it."
    )
    missing_ids: tuple[Id, ...] | None = Field(
        default=None, description="Ids that stand for an unknown user or item, such as `guest`."
    )
    ignore_items: tuple[Id, ...] = Field(
        default=(), description="Ids that are no products, such as postage. They are left out."
    )
    keep_items: tuple[Id, ...] = Field(
        default=(), description="Ids that are products, though they look like postage or a fee."
    )
    separator: str | None = Field(
        default=None,
        pattern=r'^[^\n\r"\x00]{1,4}$',
        description="What separates the cells of the event files.",
    )
    header: bool | None = Field(default=None, description="Whether the event files have a header.")
    encoding: str | None = Field(
        default=None, description="The encoding of text that is not Unicode, such as `cp1251`."
    )
    max_broken: float = Field(
        default=0.05, ge=0, le=1, description="The share of broken rows past which reading stops."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("no such encoding is known") from None
        return encoding

    @field_validator("rating_scale")
    @classmethod
    def _rising_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[1] <= max(scale[0], 0):
            raise ValueError("the highest rating must be above the lowest, and above 0")
        return scale


class FeaturesConfig(Section):
    """How the other columns are used."""

    types: dict[str, FeatureType] = Field(
        default={}, description="Column to `category`, `list`, `number`, `text` or `vector`."
    )
    ignore: tuple[str, ...] = Field(default=(), description="Columns that the models leave out.")
