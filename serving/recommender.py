"""The Python API of a trained model."""

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import Indices
from recsys.data.requests import RawFeatures, positions_in
from recsys.errors import InputError
from recsys.ingest.read import (
    TableInput,
    normalize_ids,
    read_items,
    read_pairs,
    read_table,
)
from recsys.messages import listing
from recsys.resources import cores
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.catalogue_checks import column_notices
from recsys.serving.engine.erasures import Erasures
from recsys.serving.engine.new_events import KnownLog
from recsys.serving.engine.raw_requests import RawRequests, RequestSource, rules_for
from recsys.serving.engine.refresh import catalogue_of
from recsys.serving.engine.request_context import Values, given_features
from recsys.serving.engine.results import Recommendations, by_reason
from recsys.serving.engine.rules import ListOptions, Rules, Seen, Stage, parse_reserve
from recsys.serving.engine.service import Related, Service
from recsys.serving.engine.service_cache import SQL_SECONDS, ServiceCache
from recsys.serving.engine.user_items import ItemsByUser, PairTables
from recsys.serving.given_ids import id_texts
from recsys.storage import parse_location

Ids = str | int | Iterable[str | int]
Pairs = TableInput | Mapping[str | int, Ids]
"""A table with a user and an item column, or each user's items."""
ENCODED_AT_ONCE = 4096
"""Users. It bounds the memory of their histories' vectors."""


class Recommender:
    """Makes lists from a run, a bundle or a store. Get one from `recsys.load`.

    Each method takes the options of the command of its name. `columns` stands for `--with`, and
    `params` gives the values of `$name` in SQL.
    """

    def __init__(self, bundle: Bundle, run: str | os.PathLike[str] | None = None) -> None:
        """Users who are later erased from the `run` that the bundle came from become unknown."""
        self._bundle, self._schema = bundle, bundle.manifest.data
        forgotten = bundle.users.forgotten
        self._erasures = None if run is None else Erasures(parse_location(run), forgotten)
        self._catalogue, self._pool = catalogue_of(bundle), ThreadPoolExecutor(cores())
        self._services = ServiceCache(bundle, self._catalogue, None, self._erasures)

    @property
    def version(self) -> str:
        """Names the model: a hash of the bundle's files."""
        return self._bundle.manifest.version

    def recommend(
        self,
        users: Ids | None = None,
        k: int | None = None,
        *,
        events: TableInput | None = None,
        items: TableInput | None = None,
        partial_items: bool = False,
        seen: Seen = "auto",
        where: str | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude: Ids = (),
        stage: Stage = "final",
        exact: bool = False,
        cart: Pairs | None = None,
        candidates: Pairs | None = None,
        exclude_pairs: Pairs | None = None,
        max_repeats: int | None = None,
        boost: str | None = None,
        reserve: Mapping[str, int] | str | None = None,
        params: Mapping[str, Any] | None = None,
        columns: str | Iterable[str] = (),
        explain: bool = False,
        offset: int = 0,
        refresh_counts: bool = True,
        objective: str | None = None,
        context: Values | None = None,
        at: str | float | date | np.datetime64 | None = None,
        requests: TableInput | None = None,
        features: Values | TableInput | None = None,
    ) -> pa.Table:
        """Return `user_id, item_id, score, rank, personalized`.

        Without `users`, for those who have a `cart` or `candidates`, or else for all. Without `k`,
        a list has 10 items, or all of the user's `candidates`. `reserve` gives each condition's
        number of places. `features` are `{column: value}`, that for each user, or a user table.
        """
        places = dict([parse_reserve(reserve)]) if isinstance(reserve, str) else reserve
        controls = max_repeats, boost, places or {}, params or {}
        rules = Rules(seen, where, max_per or {}, stage, exact, *controls, objective)
        options = ListOptions(k, (), _names(columns), explain, offset)
        given = {"cart": cart, "candidates": candidates, "exclude_pairs": exclude_pairs}
        pairs = PairTables(*(self._pairs(name, table) for name, table in given.items()))
        source = RequestSource(self._bundle.manifest, pairs, _context(context), at, "`at`")
        named = self._named(source, users, requests, options)
        if features is not None:
            named = self._with_features(source, named, features)
        _warn(source.notices, depth=3)
        rules = rules_for(rules, named, self._bundle.manifest)
        times = (source.shared if named is None else named.context).time
        asked = events, refresh_counts, None if named is None else named.items.scored
        services = self._cache(rules, items, partial_items, *asked, is_timed=times is not None)
        service = services.get(rules)
        options = replace(options, exclude=self._excluded(service, exclude))

        def lists() -> list[tuple[RawRequests, Recommendations]]:
            batches = map(source.of_users, service.user_ids()) if named is None else [named]
            return [
                (each, _recommend(services, rules, each, options, self._pool)) for each in batches
            ]

        parts = service.without_erased(lists)
        ignored = by_reason(*(found.ignored for _, found in parts))
        _warn((f"Ignored: {count:,} ({reason})." for reason, count in ignored.items()), depth=3)
        return pa.concat_tables(batch.table(found) for batch, found in parts)

    def similar(
        self,
        item_ids: Ids | None = None,
        k: int = 10,
        *,
        items: TableInput | None = None,
        partial_items: bool = False,
        where: str | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude: Ids = (),
        exact: bool = False,
        params: Mapping[str, Any] | None = None,
        columns: str | Iterable[str] = (),
    ) -> pa.Table:
        """Return `item_id, similar_item_id, score, rank`: the nearest items to these, or to all."""
        rules = Rules(where=where, max_per=max_per or {}, exact=exact, params=params or {})
        service = self._service(rules, items, partial_items)
        return self._related("similar", service, item_ids, k, exclude, columns)

    def together(
        self,
        item_ids: Ids | None = None,
        k: int = 10,
        *,
        items: TableInput | None = None,
        partial_items: bool = False,
        where: str | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude: Ids = (),
        exact: bool = False,
        params: Mapping[str, Any] | None = None,
        columns: str | Iterable[str] = (),
    ) -> pa.Table:
        """As `similar`, but what is bought with each item."""
        rules = Rules(where=where, max_per=max_per or {}, exact=exact, params=params or {})
        service = self._service(rules, items, partial_items)
        return self._related("together", service, item_ids, k, exclude, columns)

    def trending(
        self,
        k: int = 10,
        *,
        items: TableInput | None = None,
        partial_items: bool = False,
        where: str | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude: Ids = (),
        params: Mapping[str, Any] | None = None,
        columns: str | Iterable[str] = (),
        events: TableInput | None = None,
        refresh_counts: bool = True,
    ) -> pa.Table:
        """Return `item_id, score, rank`: what is chosen now."""
        rules = Rules(where=where, max_per=max_per or {}, params=params or {})
        service = self._service(rules, items, partial_items, events, refresh_counts)
        options = ListOptions(k, self._excluded(service, exclude), _names(columns))
        return service.trending(options).lines

    def audience(
        self,
        item_ids: Ids,
        k: int = 10,
        *,
        events: TableInput | None = None,
        items: TableInput | None = None,
        partial_items: bool = False,
        seen: Seen = "auto",
        where: str | None = None,
        exclude: Ids = (),
        columns: str | Iterable[str] = (),
        refresh_counts: bool = True,
    ) -> pa.Table:
        """Return `item_id, user_id, score, rank`: who is most likely to choose each item."""
        service = self._service(Rules(seen, where), items, partial_items, events, refresh_counts)
        options = ListOptions(k, self._excluded(service, exclude), _names(columns))
        return service.audience(self._known_items(service, item_ids), options, self._pool)

    def item_vectors(
        self, item_ids: Ids | None = None, *, items: TableInput | None = None
    ) -> pa.Table:
        """Return `item_id, vector`. Vectors have length 1, so a product of two is their cosine."""
        service = self._service(Rules(), items, partial_items=True)
        ids, catalogue = self._known_items(service, item_ids), service.catalogue
        return _vector_table("item_id", ids, catalogue.vectors(catalogue.rows_of(ids.to_pylist())))

    def user_vectors(
        self, users: Ids | None = None, *, events: TableInput | None = None
    ) -> pa.Table:
        """Return `user_id, vector`, whose product with an item's is the retrieval score.

        The vector of a user about whom nothing is known is null.
        """
        service, tables = self._service(Rules(), events=events), []
        model, new_items = service.catalogue.model, service.catalogue.new_items
        for group in service.user_ids() if users is None else [self._ids("users", users, "user")]:
            for start in range(0, max(len(group), 1), ENCODED_AT_ONCE):
                ids = group[start : start + ENCODED_AT_ONCE]
                requests = service.requests(ids)
                vectors = model.encode_query(requests, new_items)
                tables.append(_vector_table("user_id", ids, vectors, ~requests.personalized))
        return pa.concat_tables(tables)

    def _related(
        self,
        kind: Related,
        service: Service,
        item_ids: Ids | None,
        k: int,
        exclude: Ids,
        columns: Any,
    ) -> pa.Table:
        options = ListOptions(k, self._excluded(service, exclude), _names(columns))
        ids = self._known_items(service, item_ids)
        return service.related(kind, ids, options, self._pool).for_items(ids)

    def _known_items(self, service: Service, item_ids: Ids | None) -> pa.Array:
        ids = service.item_ids() if item_ids is None else self._ids("item_ids", item_ids)
        unknown = ids.filter(service.catalogue.rows_of(ids.to_pylist()) < 0)
        if len(unknown):
            raise InputError(
                f"The model does not know the item {unknown[0].as_py()!r}. "
                "Check the id, or pass a catalogue that lists it as `items`."
            )
        return ids

    def _excluded(self, service: Service, exclude: Ids) -> tuple[str, ...]:
        ids = self._ids("exclude", exclude)
        if unknown := ids.filter(service.catalogue.rows_of(ids.to_pylist()) < 0).to_pylist():
            _warn([f"`exclude` names unknown items: {listing(unknown)}."])
        return tuple(ids.to_pylist())

    def _ids(self, name: str, given: Any, role: str = "item") -> pa.Array:
        """Distinct ids in the order given, read as a file's would be."""
        return pc.unique(self._each_id(name, given, role))

    def _each_id(self, name: str, given: Any, role: str) -> pa.Array:
        texts = id_texts(name, given)
        return pc.coalesce(normalize_ids(texts, self._schema, role), texts) if len(texts) else texts

    def _pairs(self, name: str, given: Any) -> ItemsByUser | None:
        if given is None:
            return None
        if isinstance(given, Mapping):
            lists = [id_texts(name, each) for each in given.values()]
            users = id_texts(name, list(given)).take(
                np.repeat(np.arange(len(lists)), np.array([*map(len, lists)], int))
            )
            given = pa.table({"user_id": users, "item_id": pa.chunked_array(lists, pa.string())})
        elif isinstance(given, list | tuple | set):
            raise InputError(
                f"`{name}` must say whose items these are. Write it as {{user: items}}."
            )
        notices: list[str] = []
        pairs = ItemsByUser.of_pairs(*read_pairs(given, self._schema, notices))
        _warn(notices)
        return pairs

    def _named(
        self, source: RequestSource, users: Ids | None, requests: Any, options: ListOptions
    ) -> RawRequests | None:
        """The requests, unless they are those of all users."""
        if requests is not None and users is not None:
            raise InputError("`requests` says who gets a list. Leave out `users`.")
        if requests is not None:
            return source.read(requests, options)
        ids = source.pairs.user_ids if users is None else self._ids("users", users, "user")
        return None if ids is None else source.of_users(ids)

    def _with_features(
        self, source: RequestSource, named: RawRequests | None, given: Any
    ) -> RawRequests:
        """If nobody is named, those whose features are given get the lists."""
        if not isinstance(given, Mapping):
            listed, table = read_table(given, self._schema, "user")
            source.notices += listed.row_filter.table.notices
            ids, features = listed.ids, RawFeatures.of(table, self._schema.user_features)
        elif all(isinstance(each, Mapping) for each in given.values()):
            ids = self._each_id("features", list(given), "user")
            features = given_features(list(given.values()), self._schema)
        elif named is None:
            raise InputError("`features` must say whose they are. Write {user: {column: value}}.")
        else:
            ids = named.user_ids
            features = given_features([given] * len(ids), self._schema)
        named = source.of_users(ids.unique()) if named is None else named
        if not len(ids):
            return named
        places = positions_in(ids, named.user_ids)
        own = features.take(places)
        own.text[places < 0], own.numbers[places < 0] = "", np.nan
        return replace(named, context=replace(named.context, features=own))

    def _service(
        self,
        rules: Rules,
        items: TableInput | None = None,
        partial_items: bool = False,
        events: TableInput | None = None,
        refresh_counts: bool = True,
    ) -> Service:
        return self._cache(rules, items, partial_items, events, refresh_counts, depth=5).get(rules)

    def _cache(
        self,
        rules: Rules,
        items: TableInput | None,
        partial_items: bool,
        events: TableInput | None,
        refresh_counts: bool,
        candidates: pa.Array | None = None,
        *,
        is_timed: bool = False,
        depth: int = 4,
    ) -> ServiceCache:
        if items is None and events is None and candidates is None:
            return self._services
        notices: list[str] = []
        bundle, catalogue = self._bundle, self._catalogue
        current = None if items is None else read_items(items, self._schema, notices)
        known = KnownLog(bundle.manifest, bundle.users, self._catalogue.ids)
        read = None if events is None else known.read_new(events)
        if current is not None:
            catalogue = catalogue_of(bundle, current, partial=partial_items)
            trained, new = bundle.items.column_names, len(catalogue) - catalogue.known
            notices += column_notices(current, trained, self._schema, [rules], new)
        services = ServiceCache(
            bundle,
            catalogue,
            read,
            self._erasures,
            refresh_counts=refresh_counts,
            candidates=candidates,
        )
        if read is not None:
            rows = services.timeline(is_timed).catalogue.rows_of(read.item_ids.to_pylist())
            ignored = read.rejected | {"unknown item": int((rows[read.item] < 0).sum())}
            counts = ", ".join(f"{count:,} ({why})" for why, count in ignored.items() if count)
            notices += read.notices
            notices += [f"Fresh events were ignored: {counts}."] if counts else []
        _warn(notices, depth)
        return services


def _recommend(
    services: ServiceCache,
    rules: Rules,
    requests: RawRequests,
    options: ListOptions,
    pool: Executor,
) -> Recommendations:
    def make(step: int, places: Indices) -> Recommendations:
        service, own = services.get(rules, SQL_SECONDS, step), requests.take(places)
        return service.recommend_for(
            own.user_ids, options, own.items, context=own.context, pool=pool
        )

    return services.by_step(requests.context.times(len(requests)), make)


def _context(given: Any) -> Values:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and (value is None or np.isscalar(value))
        for name, value in given.items()
    ):
        raise InputError(f"`context` cannot be {given!r}. Write it as in {{'device': 'phone'}}.")
    return given


def _warn(notices: Iterable[str], depth: int = 4) -> None:
    """`depth` calls up is the user's own line."""
    for notice in notices:
        warnings.warn(notice, stacklevel=depth)


def _names(columns: Any) -> tuple[str, ...]:
    names = (
        list(columns)
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [columns]
    )
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"`columns` cannot be {columns!r}. Give the names of item columns.")
    return tuple(names)


def _vector_table(key: str, ids: pa.Array, vectors: np.ndarray, missing: Any = None) -> pa.Table:
    mask = None if missing is None else pa.array(missing)
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1], mask=mask)
    return pa.table({key: ids, "vector": lists})
