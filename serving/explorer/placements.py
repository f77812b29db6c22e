"""The placements that pages show, and how the engine is asked for each."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from recsys.serving.engine.raw_requests import RequestSource
from recsys.serving.engine.results import by_reason
from recsys.serving.engine.rules import ListOptions, Rules, Seen
from recsys.serving.engine.service import Service
from recsys.serving.engine.timeline import LATEST
from recsys.serving.engine.trace import Trace
from recsys.serving.engine.user_items import PairTables, UserItems
from recsys.serving.explorer.audiences import Audiences, are_quick
from recsys.serving.explorer.view import View
from recsys.serving.http.recent import recent_histories
from recsys.serving.http.responder import Responder
from recsys.serving.http.schemas import Event, User

SQL_SECONDS = 60
"""How long the result of a rule's SQL is reused: long enough to click through a few pages."""


@dataclass(frozen=True)
class SitePlacement:
    """A placement, and the command that fills it."""

    name: str
    title: str
    purpose: str
    command: Literal["recommend", "similar", "together", "trending", "audience"] = "recommend"
    seen: Seen = "auto"

    def rules(self, view: View) -> Rules:
        """Those of the view's rules that bear on it."""
        if self.command == "audience":
            return Rules()
        rules = view.rules
        if self.command == "recommend":
            repeats = None if self.seen == "only" else rules.max_repeats
            return replace(rules, seen=self.seen, max_repeats=repeats)
        return Rules(where=rules.where, max_per=rules.max_per)

    def cart(self, view: View) -> list[str]:
        return view.cart if self is CART else []


FOR_YOU = SitePlacement("for_you", "For you", "What they are most likely to choose next")
DISCOVER = SitePlacement("discover", "Discover", "Only what is new to them", seen="exclude")
BUY_AGAIN = SitePlacement("buy_again", "Buy again", "Only what they have bought", seen="only")
CART = SitePlacement("cart", "Complete the cart", "What goes with the products in the cart")
SIMILAR = SitePlacement("similar", "Similar products", "Alternatives to it", "similar")
TOGETHER = SitePlacement("together", "Bought together", "What goes in the same basket", "together")
TRENDING = SitePlacement("trending", "Trending", "What people choose now", "trending")
AUDIENCE = SitePlacement("audience", "Audience", "Who is most likely to choose it", "audience")
OF_PRODUCTS = {
    each.name: each for each in (FOR_YOU, DISCOVER, BUY_AGAIN, CART, SIMILAR, TOGETHER, TRENDING)
}
"""Those that list products."""


class Lists:
    """Puts the questions of one view to the engine."""

    def __init__(self, responder: Responder, view: View, audiences: Audiences) -> None:
        self._services, self.view, self._audiences = responder.services, view, audiences
        self._manifest = manifest = responder.bundle.manifest
        self.objective = manifest.serving.objective(view.rules.objective)
        moment = RequestSource(manifest, PairTables(), view.context_values, view.time, "The time")
        self._context, self.notices = moment.shared, moment.notices
        self._step = int(self._services.steps(self._context.times(1))[0])
        self.plain = self._services.get(Rules(), step=self._step)
        self._user = pa.array([view.user], pa.string())
        # As a request's `recent_events`, which count for nobody else.
        events = [Event.model_construct(**each) for each in tried_events(view)]
        asking = [User.model_construct(recent_events=events)]
        self._tried, ignored = recent_histories(asking, manifest.data, self.plain)
        self.ignored = by_reason(ignored)
        self.stored = self.plain.requests(self._user, context=self._context)
        """What is known of the person at that time, without the events that are being tried."""

    def of_person(self) -> list[SitePlacement]:
        """Where people never come back to an item, For you has only new ones anyway."""
        has_history = self.stored.histories.lengths[0] > 0 or bool(self.view.event)
        more = [DISCOVER, BUY_AGAIN] if has_history and self.objective.repeats else []
        return [*[CART] * bool(self.view.cart), FOR_YOU, *more]

    def knows(self, user: str) -> bool:
        """At any time."""
        return bool(self._services.get(Rules()).requests(pa.array([user])).personalized[0])

    def of_product(self) -> list[SitePlacement]:
        """A bundle of format 1 has no model of baskets, and gives no reasons either."""
        has_few_users = are_quick(self.plain)
        return [SIMILAR, *[TOGETHER] * (self._manifest.format > 1), *[AUDIENCE] * has_few_users]

    def lines(self, placement: SitePlacement) -> pa.Table | None:
        """None while a large audience is being found."""
        service, options = self._service(placement), ListOptions(self.view.k)
        item = pa.array([self.view.item], pa.string())
        match placement.command:
            case "audience":
                return self._audiences.find(service, self.view.item, self.view.k)
            case "trending":
                found = service.trending(options)
            case "similar" | "together":
                found = service.related(placement.command, item, options)
            case "recommend":
                options = replace(options, explain=self._manifest.format > 1)
                cart = self._cart(placement)
                found = service.recommend_for(
                    self._user, options, cart, recent=self._tried, context=self._context
                )
        return found.lines

    def trace(self, placement: SitePlacement, item: str) -> Trace:
        service, options = self._service(placement), ListOptions(self.view.k, explain=True)
        if placement.command == "similar" or placement.command == "together":
            return service.trace_related(item, placement.command, self.view.item, options)
        if placement.command == "trending":
            return service.trace(item, service.requests(pa.array([""])), options)
        requests = service.requests(self._user, self._tried, self._context)
        return service.trace(item, requests, options, self._cart(placement))

    def _service(self, placement: SitePlacement) -> Service:
        step = self._step if placement.command == "recommend" else LATEST
        return self._services.get(placement.rules(self.view), SQL_SECONDS, step)

    def _cart(self, placement: SitePlacement) -> UserItems:
        cart = placement.cart(self.view)
        return UserItems(pa.array([cart], pa.large_list(pa.string())) if cart else None)


def tried_events(view: View) -> list[dict[str, Any]]:
    """As a request gives them. A log that does not name its events has one kind, the empty one."""
    pairs = zip(view.event, view.kind, strict=True)
    return [{"item_id": item} | ({"event": kind} if kind else {}) for item, kind in pairs]
