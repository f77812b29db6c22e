"""What each page shows. Its template has the words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys.data.details import RATING
from recsys.data.event_kinds import event_names
from recsys.data.requests import LIST_SEPARATOR, number_columns
from recsys.errors import InputError
from recsys.messages import quoted
from recsys.serving.explorer import commands, placements, wording
from recsys.serving.explorer.placements import Lists, SitePlacement
from recsys.serving.explorer.search import ProductSearch
from recsys.serving.http.recent import cleaned
from recsys.serving.http.startup import Sources

PAGE_LENGTH = 15
"""Events of a history, or products found: about as tall as a list of ten with its reasons."""
SAMPLE_CUSTOMERS = 12
"""On the first page, for somebody who knows no id."""
SHOWN_ATTRIBUTES = 3
"""Under a title in a list, where they should fit on a line."""


class NotFound(InputError):
    """The address names a customer, a product or a placement that there is not."""


@dataclass(frozen=True)
class Page:
    """A template with its values, or else the address to go on to."""

    template: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    status: int = 200
    redirect: str = ""


@dataclass(frozen=True)
class Product:
    id: str
    title: str
    attributes: dict[str, str]
    summary: list[str]
    is_offered: bool


class PastEvent(NamedTuple):
    product: Product
    kind: str
    weight: float
    rating: str
    time: str


class Pages:
    """The pages at one address's view. Each public method that returns a `Page` is a route."""

    def __init__(self, lists: Lists, search: ProductSearch, sources: Sources) -> None:
        self._lists, self._search, self._sources, self._view = lists, search, sources, lists.view
        self._bundle, self._catalogue = lists.plain.bundle, lists.plain.catalogue
        self._schema = self._bundle.manifest.data

    def home(self) -> Page:
        ids = next(self._lists.plain.user_ids(), pa.array([], pa.string()))
        sample = ids[:: max(1, len(ids) // SAMPLE_CUSTOMERS)][:SAMPLE_CUSTOMERS]
        sample = sample.filter(self._lists.plain.requests(sample).personalized)
        products = int(self._catalogue.listed.sum())
        return self._page(
            "home", [placements.TRENDING], customers=sample.to_pylist(), products=products
        )

    def search(self) -> Page:
        view = self._view
        exact = self._catalogue.rows_of([self._id(view.q, "item")])
        found = self._search.find(view.q)
        rows = np.concatenate([exact[exact >= 0], found[found != exact[0]]])
        user = self._id(view.q, "user")
        is_customer = not view.then and self._lists.knows(user)
        if is_customer and not len(rows):
            return Page(redirect=view.customer(user))
        if not is_customer and (len(rows) == 1 or (view.then and exact[0] >= 0)):
            return Page(redirect=view.chosen(self._catalogue.ids[rows[0]].as_py(), view.then))
        products = self._products(rows[view.skip : view.skip + PAGE_LENGTH])
        customer = user if is_customer else None
        return self._page("search", customer=customer, products=products, total=len(rows))

    def customer(self) -> Page:
        """Also the page of a new visitor, who has no id."""
        self._check_customer()
        return self._page(
            "customer",
            self._lists.of_person(),
            history=self._history(),
            total=len(self._lists.stored.histories.item),
            attributes=self._user_attributes(),
            tried=list(map(self._product, self._view.event)),
            cart=list(map(self._product, self._view.cart)),
            ignored=self._lists.ignored,
        )

    def product(self) -> Page:
        product = self._product(self._view.item)
        return self._page("product", self._lists.of_product(), product=product)

    def audience(self) -> Page:
        return self._page("audience", [placements.AUDIENCE], product=self._product(self._view.item))

    def why(self) -> Page:
        view = self._view
        if (placement := placements.OF_PRODUCTS.get(view.placement)) is None:
            raise NotFound(
                f"There is no list {quoted(view.placement)}. Ask from a list's own page."
            )
        self._check_customer()
        is_related = placement.command in ("similar", "together")
        owner, product = self._product(view.item) if is_related else None, self._product(view.about)
        page = self._page("why", [placement], product=product, owner=owner, trace=None)
        if page.status == 200:
            page.values["trace"] = self._lists.trace(placement, product.id)
        return page

    def _page(self, template: str, shown: Sequence[SitePlacement] = (), **values: Any) -> Page:
        lists = [self._list(placement) for placement in shown]
        errors = list(dict.fromkeys(each["error"] for each in lists if each["error"]))
        values |= {
            "lists": lists,
            "errors": errors,
            "columns": self._catalogue.table.column_names,
            "examples": self._examples(),
            "kinds": wording.event_kinds(self._schema.weighting),
            "users": len(self._bundle.users),
            "page_length": PAGE_LENGTH,
            "objective": self._lists.objective,
            "notices": self._lists.notices,
        }
        is_waiting = any(each.get("lines", ()) is None for each in lists)
        return Page(template, values, 422 if errors else 202 if is_waiting else 200)

    def _list(self, placement: SitePlacement) -> dict[str, Any]:
        """A rule that cannot be used leaves the rest of the page, with the form to correct it."""
        try:
            found = self._lists.lines(placement)
        except InputError as error:
            return {"placement": placement, "error": str(error)}
        lines = None if found is None else found.to_pylist()
        for line in lines or ():
            line |= self._of_customer(line) if "user_id" in line else self._of_product(line)
        asked = self._sources, placement, self._view
        same = {"command": commands.command(*asked), "request": commands.request(*asked)}
        return {"placement": placement, "error": None, "lines": lines, **same}

    def _history(self) -> list[PastEvent]:
        """A page of events, the latest first."""
        events, skip = self._lists.stored.histories, self._view.skip
        events = events.select(events.later_events() < skip + PAGE_LENGTH)
        events = events.select(events.later_events() >= skip)
        ratings = events.details.get(RATING, np.full(len(events.item), np.nan)).tolist()
        columns = (
            self._products(events.item),
            event_names(events, self._schema),
            events.weight.tolist(),
            ["" if np.isnan(rating) else f"{rating:g}" for rating in ratings],
            [wording.event_time(time, self._schema) for time in events.time.tolist()],
        )
        return list(map(PastEvent, *columns))[::-1]

    def _of_product(self, line: dict[str, Any]) -> dict[str, Product | None]:
        item, cause = line["item_id"], line.get("reason_item_id")
        named = None if cause in (None, item) else self._product(cause)
        return {"product": self._product(item), "cause": named}

    def _of_customer(self, line: dict[str, Any]) -> dict[str, object]:
        events = self._lists.plain.requests(pa.array([line["user_id"]])).histories
        latest = wording.event_time(int(events.time[-1]), self._schema) if len(events.time) else ""
        knows = self._catalogue.rows_of([line["item_id"]])[0] in events.item
        return {"knows": knows, "latest": latest}

    def _check_customer(self) -> None:
        """An erased customer must look like one who never was."""
        if self._view.user and not self._lists.knows(self._view.user):
            raise NotFound(
                f"Nothing is known of the customer {quoted(self._view.user)}. "
                "Such a person gets the lists of a new visitor."
            )

    def _id(self, text: str, role: str) -> str:
        return str(cleaned(pa.array([text]), self._schema, role)[0].as_py())

    def _product(self, item_id: str) -> Product:
        if (rows := self._catalogue.rows_of([item_id]))[0] < 0:
            raise NotFound(f"There is no product {quoted(item_id)}. Search for part of its title.")
        return self._products(rows)[0]

    def _products(self, rows: np.ndarray) -> list[Product]:
        brief = [each for each in self._schema.item_features if each.type not in ("text", "vector")]
        products = []
        for row in rows.tolist():
            (values,) = self._catalogue.table.slice(row, 1).to_pylist()
            cells = {name: wording.cell(value) for name, value in values.items()}
            item_id, title = cells["item_id"], cells.pop(self._schema.title or "", "")
            summary = [
                f"{each.name}\N{NO-BREAK SPACE}{cells[each.name]}"
                if each.is_numeric
                else cells[each.name]
                for each in brief
                if cells.get(each.name)
            ][:SHOWN_ATTRIBUTES]
            is_offered = bool(self._catalogue.listed[row])
            products.append(Product(item_id, title.strip() or item_id, cells, summary, is_offered))
        return products

    def _user_attributes(self) -> dict[str, str]:
        raw, features = self._lists.stored.features, self._bundle.manifest.user_features
        names = [each.name for each in features if not each.is_numeric]
        cells = {
            n: text.replace(LIST_SEPARATOR, ", ")
            for n, text in zip(names, raw.text[0], strict=True)
        }
        for feature, span in number_columns(features).items():
            if feature.type == "number":
                # By way of text, or the float32 0.1 would show as 0.100000001490116.
                cells[feature.name] = wording.cell(float(str(raw.numbers[0, span.start])))
        return {name: text for name, text in cells.items() if text}

    def _examples(self) -> dict[str, str]:
        """A rule of each kind that works on this catalogue, for people who write little SQL."""
        (first,) = self._catalogue.table.slice(0, 1).to_pylist()
        groups = [each.name for each in self._schema.item_features if each.type == "category"]
        name = next(
            n
            for n in (*groups, self._schema.title or "", "item_id")
            if wording.cell(first.get(n)).strip()
        )
        column, value = name.replace('"', '""'), str(first[name]).replace("'", "''")
        test = f"ilike '%{value.split()[0]}%'" if name == self._schema.title else f"= '{value}'"
        condition = f'"{column}" {test}'
        return {"where": condition, "boost": f"if({condition}, 3, 1)", "reserve": condition}
