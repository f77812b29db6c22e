"""The one path that makes a list. Evaluation, batch, HTTP and Python all come through here."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recsys.data.arrays import Indices, IntArray, LongArray, find, pair_keys
from recsys.data.histories import Histories
from recsys.data.requests import ItemLists, Requests
from recsys.plan import Placement
from recsys.serving.bundle.model import CandidateFilter, Ranked
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.catalogue_checks import check_rules
from recsys.serving.engine.limits import ListLimits
from recsys.serving.engine.purchases import own_items
from recsys.serving.engine.reasons import explain
from recsys.serving.engine.request_group import RequestGroup
from recsys.serving.engine.results import Entries
from recsys.serving.engine.rules import ItemRules, ListOptions, Rules, Seen
from recsys.serving.engine.search import Searches
from recsys.serving.engine.selection import Reserve, Selection, select


class RecommendationPipeline:
    """Makes lists from one catalogue under one set of rules. Safe to share between threads."""

    def __init__(self, catalogue: Catalogue, rules: Rules, items: ItemRules | None = None) -> None:
        self.catalogue, self.rules, self._model = catalogue, rules, catalogue.model
        check_rules(rules, catalogue.blanked)
        self.items = items = items or ItemRules.of(catalogue.table, catalogue.listed, rules)
        self.objective = self._model.config.objective(rules.objective)
        self.log_values = catalogue.log_values(self.objective)
        self.qualifying = int(items.allowed.sum())
        self._kept: dict[tuple[bool, bool], tuple[Searches, list[Reserve]]] = {}
        self._limits = None
        if rules.max_per or rules.reserve or rules.max_repeats is not None:
            self._limits = ListLimits(catalogue.table, rules, items.allowed)

    def lists(
        self, requests: Requests, options: ListOptions, of_cart: Placement = "cart"
    ) -> Entries:
        """A list for each request; for one of which nothing is known, the best for anybody."""
        parts = []
        for places in _alike(requests):
            alike = requests if len(places) == len(requests) else requests.take(places)
            has_lists = alike.exclude is not None or alike.candidates is not None
            has_moments = alike.time is not None or alike.has_context[0]
            if alike.personalized[0] or has_lists or has_moments:
                parts.append(self._cut(self.group(alike, options, of_cart), options).moved(places))
            else:
                anybody = self.group(alike.take(np.arange(1)), options)
                parts.append(self._cut(anybody, options).repeated(places))
        return Entries.joined(parts)

    def similar(self, requests: Requests, options: ListOptions) -> Entries:
        """The items nearest to the one item of each request's cart."""
        return self._cut(self.similar_group(requests, options), options)

    def candidates(self, requests: Requests, of_cart: Placement = "cart") -> Ranked:
        """Personalised requests' candidates, with their sources, features and every score."""
        group = self.group(requests, ListOptions(), of_cart)
        found = replace(group, with_sources=True).candidates(0)
        if found.ranked is None:
            raise ValueError("Only the final stage ranks.")
        return replace(found.ranked, scores=found.scores)

    def group(
        self, requests: Requests, options: ListOptions, of_cart: Placement = "cart"
    ) -> RequestGroup:
        """For requests that are alike in what they hold."""
        config, seen, rules = self._model.config, requests.histories, self.rules
        is_cart = requests.cart is not None and bool(requests.has_cart.all())
        objective, given = None if is_cart else self.objective, self._given(requests)
        if is_cart or self.objective.task == "rating":
            requests = replace(requests, context=None)
        searches, _ = self._searches(objective is not None, given is not None)
        eligible = self._eligible(requests, options, searches)
        group = RequestGroup(searches, eligible, requests, seen, given=given, objective=objective)
        # Only these rankers have learned from requests without a history.
        is_ranked = self.objective.task != "catalogue" or requests.has_context.any()
        if len(requests) and not (is_ranked or requests.personalized[0]):
            return group
        placement: Placement = (
            "discover" if rules.seen == "exclude" and config.repeats else "recommend"
        )
        if is_cart:
            # The ranker of carts learned from carts alone.
            blank = requests.features.blank()
            requests = replace(
                requests, histories=_as_events(requests, self.catalogue.end), features=blank
            )
            placement = of_cart
        queries = self._model.encode_query(requests, self.catalogue.new_items)
        used = placement if rules.stage == "final" else None
        return replace(group, requests=requests, queries=queries, placement=used)

    def similar_group(self, requests: Requests, options: ListOptions) -> RequestGroup:
        cart = _as_events(requests, self.catalogue.end)
        searches, _ = self._searches(False, False)
        eligible = self._eligible(requests, options, searches)
        queries = self.catalogue.vectors(cart.item)
        return RequestGroup(searches, eligible, requests, cart, queries)

    def select(self, group: RequestGroup, options: ListOptions, reserves: bool = True) -> Selection:
        own = group.requests.candidates
        given = int(own.lengths.max()) if own is not None and own.given.any() else None
        k = max(1, min(options.depth(given), self.qualifying))
        _, reserved = self._searches(group.objective is not None, group.given is not None)
        found = select(group, k, self._limits, reserved if reserves else ())
        return found.paged(options.offset)

    def _cut(self, group: RequestGroup, options: ListOptions) -> Entries:
        selection = self.select(group, options)
        columns = {"row": selection.rows, "score": selection.scores}
        if options.explain:
            columns["reason"], columns["reason_row"] = explain(group, selection)
        return Entries.of(columns)

    def _searches(self, for_objective: bool, are_given: bool) -> tuple[Searches, list[Reserve]]:
        """Over the allowed items, and over those of each reserve."""
        items, upcoming = self.items, self.catalogue.is_upcoming
        is_special = self.log_values is not None or self.objective.best_items != "trending"
        key = for_objective and is_special, are_given and upcoming is not None
        if key not in self._kept:
            boosts = [
                b for b in (items.log_boost, self.log_values if key[0] else None) if b is not None
            ]
            boost = np.sum(boosts, 0) if boosts else None
            fallback = self.objective.best_items if key[0] else "trending"
            is_out = upcoming is None or are_given or ~upcoming
            own, *others = (
                Searches(self.catalogue, rows & is_out, boost, self.rules.exact, fallback)
                for rows in (items.allowed, *items.reserved)
            )
            self._kept[key] = own, list(map(Reserve, self.rules.reserve.values(), others))
        return self._kept[key]

    def _eligible(
        self, requests: Requests, options: ListOptions, searches: Searches
    ) -> CandidateFilter:
        allowed, objective, seen = searches.allowed, self.objective, self.rules.seen
        is_given = requests.candidates is not None and requests.candidates.given.any()
        if seen == "auto" and is_given and objective.task != "catalogue":
            seen = "keep"  # It was trained on lists that hold seen items too.
        if options.exclude:
            rows, allowed = self.catalogue.rows_of(options.exclude), allowed.copy()
            allowed[rows[rows >= 0]] = False
        banned = [ruled_out(objective.seen(requests.histories), seen, objective.repeats)]
        banned += [lists.keys() for lists in (requests.cart, requests.exclude) if lists is not None]
        return CandidateFilter(allowed, np.sort(np.concatenate(banned)))

    def _given(self, requests: Requests) -> IntArray | None:
        """The only candidates: those that came with the request, or the user's own, or both."""
        lists = requests.candidates
        rows = lists.padded() if lists is not None and lists.given.any() else None
        if self.rules.seen != "only":
            return rows
        last = own_items(requests.histories, self.catalogue.weighting)
        own = ItemLists.of(last.owner, last.item, np.ones(len(last), bool))
        if rows is None:
            return own.padded()
        return np.where(
            find(own.keys(), pair_keys(np.arange(len(rows))[:, None], rows))[1], rows, -1
        )


def ruled_out(histories: Histories, seen: Seen, repeats: bool) -> LongArray:
    """The keys of the users' own items that `--seen` leaves out."""
    if seen == "exclude" or (seen == "auto" and not repeats):
        return histories.keys()
    if seen == "keep" or not (histories.weight < 0).any():
        return np.empty(0, np.int64)
    last = histories.last_feedback()
    return last.keys()[last.weight < 0]


def _alike(requests: Requests) -> Iterator[Indices]:
    kinds = requests.personalized + 2 * requests.has_cart + 8 * requests.has_context
    if requests.candidates is not None:
        kinds += 4 * requests.candidates.given
    return (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))


def _as_events(requests: Requests, end: int | None) -> Histories:
    """Each cart as plain events at the end of the log."""
    if requests.cart is None:
        return Histories.empty(len(requests))
    count = len(requests.cart.rows)
    times, weights = np.full(count, end or 0, np.int64), np.ones(count, np.float32)
    return Histories(requests.cart.offsets, requests.cart.rows, times, weights)
