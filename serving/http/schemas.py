"""The bodies of requests and responses, and the limits on them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_BODY_BYTES = 8 * 2**20
MAX_LISTS, MAX_EVENTS, MAX_K, MAX_EXCLUDED, MAX_TEXT = 1000, 1000, 1000, 10_000, 1024

Text = Annotated[str, Field(max_length=MAX_TEXT)]
Id = Annotated[Text | int, Field(description="Ids are text; a whole number stands for its digits.")]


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


class User(_Strict):
    """Who gets a list."""

    user_id: Id
    recent_events: list[Event] = Field(default_factory=list, max_length=MAX_EVENTS, fail_fast=True)


class ListRequest(_Strict):
    """What both kinds of request share."""

    k: int = Field(default=10, ge=1, le=MAX_K, description="The length of each list.")
    filter: Text | None = Field(
        default=None, description="A name given to `recsys serve --filter`."
    )
    exclude: list[Id] = Field(
        default_factory=list,
        max_length=MAX_EXCLUDED,
        fail_fast=True,
        description="Items that no list may hold.",
    )


class RecommendRequest(ListRequest):
    """Asks for each user's list."""

    users: list[User] = Field(max_length=MAX_LISTS, fail_fast=True)


class SimilarRequest(ListRequest):
    """Asks for each item's related items."""

    items: list[Id] = Field(max_length=MAX_LISTS, fail_fast=True)


class Scored(BaseModel):
    """One place in a list."""

    item_id: str
    score: float


class UserList(BaseModel):
    """A user's items, best first."""

    user_id: str
    items: list[Scored]
    personalized: bool = Field(description="False for the fallback list of an unknown user.")


class RecommendAnswer(BaseModel):
    """A list for each user, in the order asked."""

    version: str = Field(description="Names the model that answered.")
    results: list[UserList]
    ignored_events: dict[str, int] = Field(
        default_factory=dict, description="Recent events left out, by reason. Absent if none."
    )


class ItemList(BaseModel):
    """An item's related items, best first. An unknown item has none."""

    item_id: str
    items: list[Scored]


class SimilarAnswer(BaseModel):
    """A list for each item, in the order asked."""

    version: str
    results: list[ItemList]


class Health(BaseModel):
    """The server is ready."""

    status: Literal["ok"] = "ok"
    version: str = Field(description="Names the live model.")
    stale: bool = Field(description="A newer model or file cannot be used; the log says why.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
