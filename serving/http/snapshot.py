"""One model with one catalogue and one set of fresh events, answering requests as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from recsys.data.arrays import offsets_of
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.inputs import Inputs
from recsys.serving.engine.offer import catalogue_of, with_events
from recsys.serving.engine.results import Recommendations
from recsys.serving.engine.rules import USUAL_K, ListOptions, Rules
from recsys.serving.engine.service import Related, Service
from recsys.serving.engine.service_cache import ServiceCache
from recsys.serving.engine.user_items import UserItems, distinct
from recsys.serving.http.named_rules import NamedRules
from recsys.serving.http.recent import as_text, cleaned, recent_histories
from recsys.serving.http.schemas import (
    Event,
    ListRequest,
    RecommendRequest,
    SimilarRequest,
    TrendingRequest,
    User,
)
from recsys.serving.json_rows import json_rows, to_json

WARMED_GROUPS = 128
SQL_SECONDS = 1.0
"""How long the result of a rule's SQL is reused. It may depend on the clock."""


@dataclass(frozen=True)
class ListResponse:
    """The body, and what the metrics count of it."""

    body: bytes
    lists: Mapping[str, int]
    ignored: Counter[str] = field(default_factory=Counter)


class Snapshot:
    """Never changes, so a request that has begun on it can finish on it."""

    def __init__(self, inputs: Inputs, bundle: Bundle, rules: NamedRules, pool: Executor) -> None:
        self.inputs, self.bundle, self.version = inputs, bundle, bundle.manifest.version
        self._schema, self._rules, self._pool = bundle.manifest.data, rules, pool
        catalogue = catalogue_of(bundle, inputs.current_items)
        catalogue, fresh = with_events(bundle, catalogue, inputs.events, inputs.refresh_counts)
        self._catalogue = catalogue
        self._services = ServiceCache(bundle, catalogue, fresh)
        self.columns: list[str] = catalogue.table.column_names
        popularity = np.where(catalogue.listed, catalogue.item_scores("popular"), -np.inf)
        best = np.argsort(-popularity, kind="stable")[: min(3, catalogue.listed.sum())]
        self.popular_items: list[str] = catalogue.ids.take(best).to_pylist()

    def warm_up(self) -> None:
        """Take every path once: it fills the caches, and shows a model that cannot answer."""
        groups = zip(range(WARMED_GROUPS), self.bundle.users.ids(), strict=False)
        item = self._catalogue.ids[0].as_py()
        users = [User.model_construct(user_id=ids[0].as_py()) for _, ids in groups]
        users += [User(), User(recent_events=[Event.model_construct(item_id=item)])]
        if "rank_cart" in self.bundle.manifest.behaviour.plans:
            users.append(User.model_construct(cart=[item]))
        for rules in self._rules.each():
            if not rules.params:
                service = self._services.get(rules)
                options = ListOptions(max(USUAL_K, sum(rules.reserve.values())))
                self._for_users(service, users, options)
                service.related("similar", pa.array([item]), options)

    def recommend(self, request: RecommendRequest) -> ListResponse:
        rules = self._rules.chosen(request.filter, request.boost, request.reserve)
        rules = replace(rules, seen=request.seen or rules.seen, max_repeats=request.max_repeats)
        service, options = self._service(request, rules)
        k = request.k if "k" in request.model_fields_set else None
        return self._for_users(
            service, request.users, replace(options, k=k, explain=request.explain)
        )

    def similar(self, request: SimilarRequest) -> ListResponse:
        return self._related("similar", request)

    def together(self, request: SimilarRequest) -> ListResponse:
        return self._related("together", request)

    def trending(self, request: TrendingRequest) -> ListResponse:
        service, options = self._service(request, self._for_items(request))
        items = _items(service.trending(options), 1)[0]
        return ListResponse(to_json({"version": self.version, "items": items}), {"trending": 1})

    def _for_users(self, service: Service, users: list[User], options: ListOptions) -> ListResponse:
        ids = [None if user.user_id is None else str(user.user_id) for user in users]
        recent, ignored = recent_histories(users, self._schema, self._catalogue)
        requests = service.requests(
            cleaned(pa.array(ids, pa.string()), self._schema, "user"), recent
        )
        given = [(user.cart, user.candidates, user.exclude) for user in users]
        items = UserItems(*map(self._item_lists, zip(*given, strict=True)))
        found = service.recommend(requests, options, items, self._pool)
        ignored.update(found.ignored)
        flags = np.asarray(found.personalized, bool).tolist()
        results = [
            {"user_id": user, "items": listed, "personalized": flag}
            for user, listed, flag in zip(ids, _items(found, len(ids)), flags, strict=True)
        ]
        counts = {"personalized": sum(flags), "fallback": len(ids) - sum(flags)}
        return ListResponse(self._body(results, ignored), counts, ignored)

    def _related(self, kind: Related, request: SimilarRequest) -> ListResponse:
        service, options = self._service(request, self._for_items(request))
        ids = as_text(request.items)
        found = service.related(kind, cleaned(ids, self._schema, "item"), options)
        rows = zip(ids.to_pylist(), _items(found, len(ids)), strict=True)
        results = [{"item_id": item, "items": items} for item, items in rows]
        return ListResponse(self._body(results, {}), {kind: len(ids)})

    def _for_items(self, request: ListRequest) -> Rules:
        """No user is asking, so the server's `--seen` plays no part."""
        return replace(self._rules.chosen(request.filter), seen="auto")

    def _service(self, request: ListRequest, rules: Rules) -> tuple[Service, ListOptions]:
        """Of two limits on one column, the server's and the request's, the lower holds."""
        limits = {
            name: min(most, rules.max_per.get(name, most)) for name, most in request.max_per.items()
        }
        rules = replace(rules, max_per={**rules.max_per, **limits}, params=request.params)
        exclude = tuple(cleaned(as_text(request.exclude), self._schema, "item").to_pylist())
        options = ListOptions(request.k, exclude, tuple(request.columns), offset=request.offset)
        return self._services.get(rules, SQL_SECONDS), options

    def _item_lists(self, lists: Sequence[list[str | int] | None]) -> pa.LargeListArray | None:
        absent = np.array([each is None for each in lists])
        if absent.all():
            return None
        ids = as_text([item for each in lists for item in each or ()])
        offsets = offsets_of(np.array([len(each or ()) for each in lists]))
        items = cleaned(ids, self._schema, "item")
        return distinct(pa.LargeListArray.from_arrays(offsets, items, mask=pa.array(absent)))

    def _body(self, results: list[dict[str, Any]], ignored: Mapping[str, int]) -> bytes:
        more = {"ignored_events": ignored} if ignored else {}
        return to_json({"version": self.version, "results": results, **more})


def _items(found: Recommendations, requests: int) -> list[list[dict[str, Any]]]:
    """Each list's entries. Every column but the rank becomes a key of each entry."""
    entries = iter(json_rows(found.lines.drop_columns("rank")))
    return [
        list(islice(entries, n)) for n in np.bincount(found.request, minlength=requests).tolist()
    ]
