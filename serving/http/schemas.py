"""The bodies of requests and responses, and the limits on them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from recsys.errors import InputError
from recsys.plan import Reason
from recsys.serving.engine.rules import Seen

MAX_BODY_BYTES = 8 * 2**20
"""Holds a thousand users with a hundred recent events each."""
SMALL_BYTES = 2**18
"""A body or an answer up to this size is too cheap to need rationing."""
MAX_ENTRIES, MAX_ANSWER_BYTES = 250_000, 32 * 2**20
"""Of all lists of one answer. Making it takes about ten times its size in memory."""
MAX_LISTS, MAX_EVENTS, MAX_K, MAX_EXCLUDED = 1000, 1000, 1000, 10_000
MAX_TEXT, MAX_NAMES = 1024, 100
"""These six are far beyond what a page needs, and keep the work of one request to seconds."""
MAX_STEPS = 128
"""In time, of one request's users. For each, the items are counted again."""
MAX_VECTOR = 4096
"""Numbers in a user's feature, as many as the longest common embeddings have."""

# JSON has one kind of number, so 3.0 is a whole one.
_WHOLE = BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)
Count = Annotated[int, Field(ge=1, le=MAX_K), _WHOLE]
CountOrZero = Annotated[int, Field(ge=0, le=MAX_K), _WHOLE]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Id = Annotated[
    Text | int, _WHOLE, Field(description="Ids are text; a whole number stands for its digits.")
]
ItemIds = Annotated[list[Id], Field(max_length=MAX_EXCLUDED, fail_fast=True)]
Names = Text | Annotated[list[Text], Field(max_length=MAX_NAMES, fail_fast=True)]
Value = Text | bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | None
Context = Annotated[
    dict[Text, Value] | None,
    Field(
        max_length=MAX_NAMES, description="The moment, by the log's columns, such as the device."
    ),
]
Cell = Value | Annotated[list[Value], Field(max_length=MAX_VECTOR, fail_fast=True)]


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise InputError(
            f"The lists would have {count:,} places in all, and an answer may have "
            f"{MAX_ENTRIES:,}. Ask for fewer lists, or lower `k` or `offset`."
        )


def check_answer_size(size: int) -> None:
    if size > MAX_ANSWER_BYTES:
        raise InputError(
            f"The answer would be over {MAX_ANSWER_BYTES:,} bytes. Ask for fewer lists or "
            "`columns`, or lower `k`."
        )


class _Strict(BaseModel):
    """A misspelled key is refused, since ignoring it would give a wrong list silently."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Event(_Strict):
    """An event that the model was not trained on."""

    item_id: Id
    time: Text | float | None = Field(
        default=None,
        description="ISO 8601 or Unix time. Unset: right after the latest event "
        "of this user or of the model, whatever the clock says.",
    )
    event: Text | None = Field(default=None, description="The kind of event, as named in the log.")
    value: float | None = Field(default=None, description="The rating or quantity, as in the log.")
    context: Context = None


class LoggedEvent(Event):
    """What a user did."""

    user_id: Id
    time: Text | float | None = Field(
        default=None, description="ISO 8601 or Unix time. Unset: now."
    )
    value: float | None = Field(
        default=None, description="The rating or quantity, as in the log, or the amount of a sale."
    )
    request_id: Text | None = Field(default=None, description="Of the list that showed the item.")
    event_id: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)] | int | None = Field(
        default=None, description="An event with this id counts once, however often it is sent."
    )


class EventsRequest(_Strict):
    """Events for the log."""

    events: list[LoggedEvent] = Field(max_length=MAX_EVENTS, fail_fast=True)


class User(_Strict):
    """Who gets a list."""

    user_id: Id | None = Field(default=None, description="Unset for an anonymous visitor.")
    recent_events: list[Event] = Field(default_factory=list, max_length=MAX_EVENTS, fail_fast=True)
    cart: Annotated[list[Id], Field(max_length=MAX_EVENTS, fail_fast=True)] | None = Field(
        default=None, description="The list completes these items, and holds none of them."
    )
    candidates: ItemIds | None = Field(default=None, description="The list orders only these.")
    exclude: ItemIds | None = Field(default=None, description="Items that this list may not hold.")
    context: Context = None
    time: Text | float | None = Field(
        default=None,
        description="ISO 8601 or Unix time. It gives the hour and the weekday, and the list sees "
        "no event from then on. Unset: after all events, at no particular hour.",
    )
    features: dict[Text, Cell] | None = Field(
        default=None,
        max_length=MAX_NAMES,
        description="By the user table's columns. They take the place of the stored ones.",
    )


class ListRequest(_Strict):
    """What all kinds of request share."""

    k: Count = Field(default=10, description="The length of each list.")
    filter: Names | None = Field(
        default=None, description="Names given to `recsys serve --filter`."
    )
    params: dict[Text, Value | Annotated[list[Value], Field(max_length=MAX_K, fail_fast=True)]] = (
        Field(
            default_factory=dict,
            max_length=MAX_NAMES,
            description="The value of each `$name` in SQL.",
        )
    )
    exclude: ItemIds = Field(default_factory=list, description="Items that no list may hold.")
    max_per: dict[Text, Count] = Field(
        default_factory=dict,
        max_length=MAX_NAMES,
        description="By column: the most items with one value.",
    )
    offset: CountOrZero = Field(default=0, description="Places to skip.")
    columns: list[Text] = Field(
        default_factory=list,
        max_length=MAX_NAMES,
        fail_fast=True,
        description="Item columns to add: the title, and those of `recsys serve --with`.",
    )


_CONTRADICTION: dict[str, Any] = {
    "properties": {"seen": {"const": "only"}, "max_repeats": {"const": 0}},
    "required": ["seen", "max_repeats"],
}


class RecommendRequest(ListRequest):
    """Asks for each user's list. Without `k`, a user's own candidates are not cut."""

    model_config = ConfigDict(json_schema_extra={"not": _CONTRADICTION})
    users: list[User] = Field(max_length=MAX_LISTS, fail_fast=True)
    objective: Text | None = Field(
        default=None, description="The kind of event that the lists are for, or `rating`."
    )
    seen: Seen | None = Field(default=None, description="Unset: as the server was started.")
    max_repeats: CountOrZero | None = Field(
        default=None, description="The most of the user's own items."
    )
    boost: Names | None = Field(default=None, description="Names given to `recsys serve --boost`.")
    reserve: Names | None = Field(
        default=None, description="Names given to `recsys serve --reserve`."
    )
    explain: bool = Field(default=False, description="Add `reason` and `reason_item_id`.")


class SimilarRequest(ListRequest):
    """Asks for each item's related items."""

    items: list[Id] = Field(max_length=MAX_LISTS, fail_fast=True)


class TrendingRequest(ListRequest):
    """Asks for what is chosen now."""


class Entry(BaseModel):
    """One place in a list. The `columns` that were asked for are further keys."""

    model_config = ConfigDict(extra="allow")
    item_id: str
    score: float | None = Field(
        description="Null for a candidate that the model does not know. One over the rank under "
        "a boost that reads a column which callers may not see."
    )
    reason: Reason | None = None
    reason_item_id: str | None = None


class _List(BaseModel):
    request_id: str | None = Field(
        default=None, description="Names the list in the log. Absent without `--log`."
    )


class TrendingAnswer(_List):
    """The items, best first."""

    version: str
    items: list[Entry]


class UserList(_List):
    """A user's items, best first."""

    user_id: str | None
    items: list[Entry]
    personalized: bool = Field(description="False for the fallback list of an unknown user.")
    arm: str | None = Field(default=None, description="Absent without `--arm` or a `user_id`.")
    version: str | None = Field(default=None, description="Of the arm's model. Null for a file.")


class RecommendAnswer(BaseModel):
    """A list for each user, in the order asked."""

    version: str = Field(description="Names the model that answered.")
    results: list[UserList]
    ignored_events: dict[str, int] = Field(
        default_factory=dict,
        description="Recent events and given items left out, by reason. Absent if none.",
    )
    notices: list[str] = Field(
        default_factory=list, description="What else the caller should know. Absent if nothing."
    )


class ItemList(_List):
    """An item's related items, best first. One of `unknown_items` has none."""

    item_id: str
    items: list[Entry]


class SimilarAnswer(BaseModel):
    """A list for each item, in the order asked."""

    version: str
    results: list[ItemList]
    unknown_items: list[str] = Field(
        default_factory=list,
        description="The ids that neither the model nor the catalogue has. Absent if none.",
    )


class EventsAnswer(BaseModel):
    """The events are on the disk."""

    accepted: int
    duplicates: int = Field(description="Their `event_id` was there already.")
    forgotten: int = Field(description="Their user is erased, so they were dropped.")
    unknown: dict[str, int] = Field(
        description="Kept for the next update, but of an item or a kind that the model lacks."
    )


class Health(BaseModel):
    """The server is ready."""

    status: Literal["ok"] = "ok"
    version: str = Field(description="Names the live model.")
    stale: bool = Field(description="A newer model or file cannot be used; the log says why.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
