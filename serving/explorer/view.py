"""All that a page shows is in its address, so that any view can be shared."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field, model_validator

from recsys.serving.engine.rules import USUAL_K, Rules

MOST_PLACES = 100
"""More than anybody reads on a page."""
RULES = ("where", "boost", "reserve", "places", "max_per", "most", "max_repeats", "k")
"""The fields of the form that tries rules."""
MOMENT = ("objective", "context", "at")
"""Those of the form that says what a person's lists are for, and when they are asked."""


class View(BaseModel):
    """The query of an address. Fields have the names of the commands' options."""

    model_config = ConfigDict(frozen=True)

    user: str = ""
    """Empty for a new visitor."""
    event: list[str] = []
    """The item of each event that is being tried, oldest first."""
    kind: list[str] = []
    """The kind of each of these events."""
    cart: list[str] = []
    item: str = ""

    objective: str = ""
    context: list[Annotated[str, Field(pattern="^[^=]+=")]] = []
    """Each as `NAME=VALUE`."""
    at: str = ""
    """As a browser's field gives it, which is without seconds or a zone."""

    where: str = ""
    boost: str = ""
    reserve: str = ""
    places: int = Field(default=2, ge=1, le=MOST_PLACES)
    """For products that meet `reserve`."""
    max_per: str = ""
    most: int = Field(default=2, ge=1, le=MOST_PLACES)
    """With one value in the column `max_per`."""
    max_repeats: Annotated[int, Field(ge=0, le=MOST_PLACES)] | None = None
    k: int = Field(default=USUAL_K, ge=1, le=MOST_PLACES)

    placement: str = ""
    about: str = ""
    """The item that is asked about in that placement."""
    q: str = ""
    then: str = ""
    """What becomes of the product that a search finds: `why`, `cart` or `event:KIND`."""
    skip: int = Field(default=0, ge=0)
    """Events of a history, or products found, that were on earlier pages."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form also sends the fields that were left empty."""
        given = {
            n: value.strip() if isinstance(value, str) else value for n, value in given.items()
        }
        given["context"] = [pair for pair in given.get("context", ()) if pair]
        return {name: value for name, value in given.items() if value != ""}

    @model_validator(mode="after")
    def _events_have_kinds(self) -> Self:
        if len(self.event) != len(self.kind):
            raise ValueError("each `event` needs its `kind`")
        return self

    @property
    def rules(self) -> Rules:
        return Rules(
            objective=self.objective or None,
            where=self.where or None,
            max_per={self.max_per: self.most} if self.max_per else {},
            max_repeats=self.max_repeats,
            boost=self.boost or None,
            reserve={self.reserve: self.places} if self.reserve else {},
        )

    @property
    def context_values(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self.context)

    @property
    def time(self) -> str | None:
        """In UTC, as all times on the pages are."""
        return f"{self.at}:00Z" if re.fullmatch(r"[\d-]+T\d\d:\d\d", self.at) else self.at or None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def without(self, *names: str) -> Self:
        return self.but(**{name: type(self).model_fields[name].default for name in names})

    def kept(self) -> Self:
        """What goes along to other pages: the person, what they did, the moment and the rules."""
        return self.without("item", "placement", "about", "q", "then", "skip")

    def pairs(self) -> list[tuple[str, Any]]:
        given = self.model_dump(exclude_defaults=True).items()
        return [
            (n, each)
            for n, value in given
            for each in (value if isinstance(value, list) else [value])
        ]

    def url(self, path: str) -> str:
        return f"{path}?{urlencode(self.pairs())}".removesuffix("?")

    def person(self) -> str:
        """The page of the customer or the visitor."""
        return self.kept().url("/customer" if self.user else "/visitor")

    def customer(self, user: str) -> str:
        return self.without("event", "kind", "cart").but(user=user).person()

    def product(self, item: str, page: str = "/product") -> str:
        return self.kept().but(item=item).url(page)

    def why(self, placement: str, about: str) -> str:
        return self.kept().but(item=self.item, placement=placement, about=about).url("/why")

    def chosen(self, item: str, then: str) -> str:
        """Where a product leads that was picked for this purpose.

        >>> View(user="u1").chosen("p/1", "event:view")
        '/customer?user=u1&event=p%2F1&kind=view'
        """
        action, _, kind = then.partition(":")
        if action == "event":
            return self.but(event=[*self.event, item], kind=[*self.kind, kind]).person()
        if action == "cart":
            return self.but(cart=list(dict.fromkeys([*self.cart, item]))).person()
        return self.why(self.placement, item) if action == "why" else self.product(item)

    def undone(self, place: int) -> str:
        """The person's page without one of the events that are being tried."""
        event, kind = (each[:place] + each[place + 1 :] for each in (self.event, self.kind))
        return self.but(event=event, kind=kind).person()
