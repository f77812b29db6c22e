"""One model with one catalogue and one set of fresh events, answering requests as JSON."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from recsys.data.arrays import FloatArray, IntArray
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.inputs import Inputs
from recsys.serving.engine.rules import Rules
from recsys.serving.engine.service import Service, catalogue_of, fresh_of
from recsys.serving.http.recent import as_text, cleaned, recent_histories
from recsys.serving.http.schemas import Event, ListRequest, RecommendRequest, SimilarRequest, User
from recsys.serving.json_rows import json_rows, to_json

WARMED_GROUPS = 128


@dataclass(frozen=True)
class ListResponse:
    """The body, and what the metrics count of it."""

    body: bytes
    lists: Mapping[str, int]
    ignored: Counter[str] = field(default_factory=Counter)


class Snapshot:
    """Never changes, so a request that has begun on it can finish on it."""

    def __init__(
        self, inputs: Inputs, bundle: Bundle, filters: Mapping[str | None, Rules], pool: Executor
    ) -> None:
        self.inputs, self.bundle, self.version = inputs, bundle, bundle.manifest.version
        self._schema, self._pool = bundle.manifest.data, pool
        self._catalogue = catalogue = catalogue_of(bundle, inputs.current_items)
        fresh = None if inputs.events is None else fresh_of(catalogue, inputs.events)
        self._services = {
            name: Service(bundle, catalogue, rules, fresh) for name, rules in filters.items()
        }
        popularity = np.where(catalogue.listed, catalogue.item_scores("popular"), -np.inf)
        best = np.argsort(-popularity, kind="stable")[: min(3, catalogue.listed.sum())]
        self.popular_items: list[str] = catalogue.ids.take(best).to_pylist()

    def warm_up(self) -> None:
        """Take every path once: it fills the caches, and shows a model that cannot answer."""
        groups = zip(range(WARMED_GROUPS), self.bundle.users.ids(), strict=False)
        item = self._catalogue.ids[0].as_py()
        users = [User.model_construct(user_id=ids[0].as_py()) for _, ids in groups]
        event = Event.model_construct(item_id=item)
        users += [User(user_id=""), User(user_id="", recent_events=[event])]
        for name in self._services:
            self.recommend(RecommendRequest(users=users, filter=name))
            self.similar(SimilarRequest.model_construct(items=[item], filter=name))

    def recommend(self, request: RecommendRequest) -> ListResponse:
        service, exclude = self._service(request)
        ids = as_text([user.user_id for user in request.users])
        recent, ignored = recent_histories(request.users, self._schema, self._catalogue)
        requests = service.requests(cleaned(ids, self._schema, "user"), recent)
        lists = service.lists(requests, request.k, exclude, self._pool)
        rows = zip(
            ids.to_pylist(),
            self._items(lists.rows, lists.scores),
            lists.personalized.tolist(),
            strict=True,
        )
        results = [
            {"user_id": user, "items": items, "personalized": flag} for user, items, flag in rows
        ]
        personalized = int(lists.personalized.sum())
        counts = {"personalized": personalized, "fallback": len(ids) - personalized}
        return ListResponse(self._body(results, ignored), counts, ignored)

    def similar(self, request: SimilarRequest) -> ListResponse:
        service, exclude = self._service(request)
        ids = as_text(request.items)
        found = service.neighbours(cleaned(ids, self._schema, "item"), request.k, exclude)
        rows = zip(ids.to_pylist(), self._items(*found), strict=True)
        results = [{"item_id": item, "items": items} for item, items in rows]
        return ListResponse(self._body(results, {}), {"similar": len(ids)})

    def _service(self, request: ListRequest) -> tuple[Service, list[str]]:
        exclude = cleaned(as_text(request.exclude), self._schema, "item")
        return self._services[request.filter], exclude.to_pylist()

    def _items(self, rows: IntArray, scores: FloatArray) -> list[list[dict[str, Any]]]:
        """Each list's entries. Every column of the table becomes a key of each entry."""
        filled = rows >= 0
        table = pa.table(
            {"item_id": self._catalogue.ids.take(rows[filled]), "score": scores[filled]}
        )
        entries = iter(json_rows(table))
        return [list(islice(entries, length)) for length in filled.sum(axis=1).tolist()]

    def _body(self, results: list[dict[str, Any]], ignored: Mapping[str, int]) -> bytes:
        more = {"ignored_events": ignored} if ignored else {}
        return to_json({"version": self.version, "results": results, **more})
