"""One model with one catalogue and one set of fresh events, answering requests as JSON."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import BoolArray, Indices, LongArray, offsets_of
from recsys.errors import InputError
from recsys.ingest.context import context_codes
from recsys.messages import listing
from recsys.serving.bundle.forgotten import FORGOTTEN
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.fixed_lists import FixedLists
from recsys.serving.engine.inputs import Inputs
from recsys.serving.engine.item_sql import ParameterError
from recsys.serving.engine.raw_requests import rules_for
from recsys.serving.engine.request_context import (
    RequestContext,
    given_features,
    request_times,
)
from recsys.serving.engine.results import Ignored, Recommendations, by_reason, ignored_for
from recsys.serving.engine.rules import USUAL_K, ListOptions, Rules
from recsys.serving.engine.service import Related, Service
from recsys.serving.engine.service_cache import SQL_SECONDS, ServiceCache
from recsys.serving.engine.timeline import LATEST
from recsys.serving.engine.user_items import UserItems, distinct
from recsys.serving.http.named_rules import NamedRules, names_in, with_null_params
from recsys.serving.http.public_columns import PublicColumns
from recsys.serving.http.recent import as_text, cleaned, recent_histories
from recsys.serving.http.schemas import (
    MAX_STEPS,
    Event,
    ListRequest,
    RecommendRequest,
    SimilarRequest,
    TrendingRequest,
    User,
    check_answer_size,
    check_entries,
)
from recsys.serving.json_rows import json_rows, to_json

WARMED_GROUPS = 128
"""Row groups of stored users that a new model reads ahead: two million, or it would start late."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListResponse:
    """The answer, and what the metrics count of it."""

    content: dict[str, Any]
    lists: Mapping[str, int]
    ignored: Ignored = field(default_factory=Counter)
    notices: Sequence[str] = ()

    @classmethod
    def of_users(
        cls, version: str, results: list[dict[str, Any]], ignored: Ignored, notices: Sequence[str]
    ) -> Self:
        personal = sum(result["personalized"] for result in results)
        lists = {"personalized": personal, "fallback": len(results) - personal}
        return cls({"version": version, "results": results}, lists, ignored, notices)

    def part(self, start: int, stop: int) -> Self:
        """For some of its users."""
        own = {(n - start, why): c for (n, why), c in self.ignored.items() if start <= n < stop}
        version, results = self.content["version"], self.results[start:stop]
        return self.of_users(version, results, Counter(own), self.notices)

    @property
    def results(self) -> list[dict[str, Any]]:
        """The answer of `trending` is its only list."""
        return self.content.get("results", [self.content])

    @cached_property
    def body(self) -> bytes:
        notices = list(dict.fromkeys(self.notices))
        remarks = {"ignored_events": by_reason(self.ignored), "notices": notices}
        body = to_json(self.content | {key: said for key, said in remarks.items() if said})
        check_answer_size(len(body))
        return body


class Responder:
    """Never changes, so a request that has begun on it can finish on it."""

    def __init__(
        self,
        inputs: Inputs,
        bundle: Bundle,
        catalogue: Catalogue,
        rules: NamedRules,
        pool: Executor,
    ) -> None:
        """`catalogue` is as it stands before the fresh events, so that it outlasts them."""
        self.inputs, self.bundle, self.catalogue = inputs, bundle, catalogue
        self.version, self._schema = bundle.manifest.version, bundle.manifest.data
        self._rules, self._pool = rules, pool
        self.services = ServiceCache(
            bundle, catalogue, inputs.events, inputs.erasures, refresh_counts=inputs.refresh_counts
        )
        self._counted = self.services.catalogue
        self.columns = PublicColumns(self._counted, [self._schema.title, *rules.columns])
        self._private_boosts = {
            name
            for name, sql in rules.boosts.items()
            if not self.columns.suffice_for(with_null_params(Rules(boost=sql)))
        }

    def popular_items(self, count: int) -> list[str]:
        listed = np.flatnonzero(self._counted.listed)
        best = np.argsort(-self._counted.item_scores("popular")[listed], kind="stable")[:count]
        return self._counted.ids.take(listed[best]).to_pylist()

    def warm_up(self, *, stored_users: bool, timed: bool = False) -> None:
        """Take every path once: it fills the caches, and shows a model that cannot answer."""
        firsts = self.bundle.users.first_ids[: WARMED_GROUPS if stored_users else 0]
        item = self._counted.ids[0].as_py()
        users = [User.model_construct(user_id=first) for first in firsts]
        users += [User(), User(recent_events=[Event.model_construct(item_id=item)])]
        if "rank_cart" in self.bundle.manifest.serving.plans:
            users.append(User.model_construct(cart=[item]))
        for rules in self._rules.each():
            if not rules.params:
                service = self.services.get(rules)
                options = ListOptions(max(USUAL_K, sum(rules.reserve.values())))
                self._for_users(service, users, options, RequestContext())
                service.related("similar", pa.array([item]), options)
        if timed:
            now = np.array([time.time_ns() // 1000])
            self.services.get(Rules(), step=int(self.services.steps(now)[0]))
            self.services.was_timed = False

    def knows(self, item_ids: list[str]) -> BoolArray:
        return self._counted.rows_of(item_ids) >= 0

    def is_erased(self, ids: pa.Array) -> BoolArray:
        return self.inputs.forgotten.has(ids) | self.inputs.erasures.current().has(ids)

    def times_of(self, users: Sequence[User]) -> LongArray | None:
        return request_times([user.time for user in users], self._schema, "users.{}.time")

    def _context_of(self, users: Sequence[User]) -> RequestContext:
        schema, contexts = self._schema, [user.context for user in users]
        features = [user.features for user in users]
        return RequestContext(
            self.times_of(users),
            context_codes(contexts, schema) if any(contexts) else None,
            given_features(features, schema) if any(features) else None,
        )

    def recommend(self, request: RecommendRequest, fixed: FixedLists | None = None) -> ListResponse:
        """With `fixed`, those lists take the place of the model's."""
        users, k = request.users, request.k if "k" in request.model_fields_set else None
        check_size(request)
        rules = self._rules.chosen(request.filter, request.boost, request.reserve)
        rules = replace(rules, seen=request.seen or rules.seen, max_repeats=request.max_repeats)
        rules = rules_for(replace(rules, objective=request.objective), None, self.bundle.manifest)
        rules, options = self._asked(request, rules)
        options, context = replace(options, k=k, explain=request.explain), self._context_of(users)
        times = context.times(len(users))
        if len(np.unique(self.services.steps(times))) > MAX_STEPS:
            raise InputError(
                f"The users' times fall into more than {MAX_STEPS} steps of the fresh events. Send "
                "them in order of time, in several requests."
            )

        def make(step: int, places: Indices) -> Recommendations:
            own, service = [users[place] for place in places], self._service(rules, step)
            return self._for_users(service, own, options, context.take(places), fixed)

        found = self.services.by_step(times, make)
        if self._private_boosts.intersection(names_in(request.boost)):
            found = _scored_by_rank(found)
        flags = np.asarray(found.personalized, bool).tolist()
        lists = self._lists(found, len(users), request.columns)
        results = [
            {"user_id": user, "items": items, "personalized": flag}
            for user, items, flag in zip(user_ids(users), lists, flags, strict=True)
        ]
        notices = context.notices(self.bundle.manifest)
        return ListResponse.of_users(self.version, results, found.ignored, notices)

    def similar(self, request: SimilarRequest) -> ListResponse:
        return self._related("similar", request)

    def together(self, request: SimilarRequest) -> ListResponse:
        return self._related("together", request)

    def trending(self, request: TrendingRequest) -> ListResponse:
        rules, options = self._asked(request, self._for_items(request))
        (items,) = self._lists(self._service(rules).trending(options), 1, request.columns)
        return ListResponse(self._content(items=items), {"trending": 1})

    def _for_users(
        self,
        service: Service,
        users: list[User],
        options: ListOptions,
        context: RequestContext,
        fixed: FixedLists | None = None,
    ) -> Recommendations:
        """Its `ignored` also has the recent events that were left out."""
        recent, ignored = recent_histories(users, self._schema, service)
        ids = cleaned(pa.array(user_ids(users), pa.string()), self._schema, "user")
        if recent is not None:
            gone = self.is_erased(ids)[recent.owner]
            ignored += ignored_for(FORGOTTEN, recent.owner[gone])
            recent = recent.select(~gone)
        given = [(user.cart, user.candidates, user.exclude) for user in users]
        items = UserItems(*map(self._item_lists, zip(*given, strict=True)))
        if fixed is None:
            found = service.recommend_for(
                ids, options, items, recent=recent, context=context, pool=self._pool
            )
        else:
            found = fixed.recommend(
                service, pc.if_else(self.is_erased(ids), "", ids), options, items
            )
        return replace(found, ignored=ignored + found.ignored)

    def _related(self, kind: Related, request: SimilarRequest) -> ListResponse:
        check_entries(len(request.items) * (request.offset + request.k))
        rules, options = self._asked(request, self._for_items(request))
        service, given = self._service(rules), as_text(request.items)
        ids = cleaned(given, self._schema, "item")
        found = service.related(kind, ids, options, self._pool)
        lists = self._lists(found, len(ids), request.columns)
        rows = zip(given.to_pylist(), lists, strict=True)
        results = [{"item_id": item, "items": items} for item, items in rows]
        unknown = given.filter(self._counted.rows_of(ids.to_pylist()) < 0).to_pylist()
        more = {"unknown_items": unknown} if unknown else {}
        return ListResponse(self._content(results=results, **more), {kind: len(ids)})

    def _for_items(self, request: ListRequest) -> Rules:
        """No user is asking, so the server's `--seen` plays no part."""
        return replace(self._rules.chosen(request.filter), seen="auto")

    def _asked(self, request: ListRequest, rules: Rules) -> tuple[Rules, ListOptions]:
        """Of two limits on one column, the server's and the request's, the lower holds."""
        self.columns.check("columns", request.columns)
        # A limit shows which items share a value.
        self.columns.check("max_per", request.max_per, also=rules.max_per)
        limits = {
            name: min(most, rules.max_per.get(name, most)) for name, most in request.max_per.items()
        }
        rules = replace(rules, max_per={**rules.max_per, **limits}, params=request.params)
        exclude = tuple(cleaned(as_text(request.exclude), self._schema, "item").to_pylist())
        return rules, ListOptions(request.k, exclude, offset=request.offset)

    def _service(self, rules: Rules, step: int = LATEST) -> Service:
        try:
            return self.services.get(rules, SQL_SECONDS, step)
        except ParameterError:
            raise
        except InputError as error:
            # Its text may hold SQL, cells and the names of private columns.
            log.warning("A request's rules cannot be used: %r", str(error))
            cause = f"with these values of {listing(rules.params)}" if rules.params else "today"
            raise InputError(
                f"The rules cannot be applied to the items {cause}. The server's log says why."
            ) from None

    def _item_lists(self, lists: Sequence[list[str | int] | None]) -> pa.LargeListArray | None:
        absent = np.array([each is None for each in lists])
        if absent.all():
            return None
        ids = as_text([item for each in lists for item in each or ()])
        offsets = offsets_of(np.array([len(each or ()) for each in lists]))
        items = cleaned(ids, self._schema, "item")
        return distinct(pa.LargeListArray.from_arrays(offsets, items, mask=pa.array(absent)))

    def _lists(
        self, found: Recommendations, count: int, columns: list[str]
    ) -> list[list[dict[str, Any]]]:
        """The entries of each of `count` lists."""
        cells = self.columns.cells(found.lines["item_id"], columns) if columns else []
        entries = json_rows(found.lines.drop_columns("rank"))
        for entry, more in zip(entries, cells, strict=False):
            entry |= more
        left = iter(entries)
        return [list(islice(left, n)) for n in np.bincount(found.request, minlength=count).tolist()]

    def _content(self, **content: object) -> dict[str, Any]:
        return {"version": self.version, **content}


def check_size(request: RecommendRequest) -> None:
    depth, is_cut = request.offset + request.k, "k" in request.model_fields_set
    users = request.users
    check_entries(sum(depth if is_cut or not u.candidates else len(u.candidates) for u in users))


def user_ids(users: list[User]) -> list[str | None]:
    return [None if user.user_id is None else str(user.user_id) for user in users]


def _scored_by_rank(found: Recommendations) -> Recommendations:
    """An item's scores with and without a boost would give the factor away, and so a margin."""
    lines, place = found.lines, found.lines.column_names.index("score")
    unscored = lines["score"].is_null().to_numpy()
    scores = pa.array(1 / lines["rank"].to_numpy(), pa.float32(), mask=unscored)
    return replace(found, lines=lines.set_column(place, "score", scores))
