"""Lists by raw ids, for one bundle with one set of fresh events, catalogue and rules."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import Indices, IntArray, LongArray
from recsys.data.histories import Histories
from recsys.data.requests import ItemLists, Requests, positions_in
from recsys.data.tasks import Objective
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.audience import Audience
from recsys.serving.engine.erasures import Erasures
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.reasons import REASONS
from recsys.serving.engine.request_context import RequestContext
from recsys.serving.engine.results import Entries, Ignored, Recommendations, ignored_for
from recsys.serving.engine.rules import ListOptions, Seen, find_column
from recsys.serving.engine.timeline import Timeline
from recsys.serving.engine.trace import Trace, trace
from recsys.serving.engine.unknown_items import with_unknown_candidates
from recsys.serving.engine.user_items import UserItems, owners

Related = Literal["similar", "together"]
T = TypeVar("T")

BATCH_CANDIDATES = 50_000
"""Users are served in batches of about this many candidates, for any `k`. More are slower."""
OTHER_CANDIDATES = 180
"""About how many the sources propose to a user, beside the `k` from retrieval."""
FEWEST_ALIKE, SLACK, LONG = 64, 14, 64
"""A batch costs as much as 40 more users do; past `LONG` events, candidates stop growing."""


def batches_alike(lengths: LongArray, most: int) -> list[Indices]:
    """Groups users by the length of their histories, since a batch is padded to its longest."""
    order = np.argsort(lengths, kind="stable")
    rising, edges = np.minimum(lengths[order], LONG), [0]
    while (start := edges[-1]) < len(order):
        alike = int(np.searchsorted(rising, 2 * rising[start] + SLACK, "right"))
        edges.append(min(max(alike, start + FEWEST_ALIKE), start + most))
    return [order[start:stop] for start, stop in pairwise(edges)]


class Service:
    """Build it once for a set of rules, and ask it often. Safe to share between threads."""

    def __init__(
        self,
        bundle: Bundle,
        pipeline: RecommendationPipeline,
        timeline: Timeline | None = None,
        erasures: Erasures | None = None,
    ) -> None:
        """The pipeline's catalogue is that of one step of the `timeline`."""
        self.bundle, self.pipeline = bundle, pipeline
        self.catalogue, self._schema = pipeline.catalogue, bundle.manifest.data
        self._timeline = timeline or Timeline(bundle, self.catalogue, refresh_counts=False)
        self._erasures = erasures

    def with_seen(self, seen: Seen) -> "Service":
        """Shares this one's searches, which are dear to build and the same for any `seen`."""
        pipeline = copy(self.pipeline)
        pipeline.rules = replace(pipeline.rules, seen=seen)
        return Service(self.bundle, pipeline, self._timeline, self._erasures)

    def without_objective(self) -> "Service":
        """For which somebody unknown gets what is trending, whatever the run's lists are for."""
        pipeline = copy(self.pipeline)
        pipeline.objective, pipeline.log_values = Objective(), None
        return Service(self.bundle, pipeline, self._timeline, self._erasures)

    def erased(self) -> Forgotten:
        """The users whom `forget` has erased since the bundle was loaded."""
        return Forgotten() if self._erasures is None else self._erasures.current()

    def without_erased(self, make: Callable[[], T]) -> T:
        """Call `make` again whenever somebody was erased while it worked."""
        erased = self.erased()
        while True:
            made, before = make(), erased
            if (erased := self.erased()) is before or erased == before:
                return made

    def user_ids(self) -> Iterator[pa.Array]:
        """Every known user once, in parts: the bundle's, then those with only fresh events."""
        others = self._timeline.fresh.user_ids
        for ids in self.bundle.users.ids():
            others = others.filter(pc.invert(pc.is_in(others, value_set=ids)))
            yield ids.filter(~self.erased().has(ids))
        if len(others := others.filter(~self.erased().has(others))):
            yield others

    def item_ids(self) -> pa.Array:
        return self.catalogue.ids.filter(self.catalogue.listed)

    def rows_of(self, ids: Sequence[str], *, upcoming: bool = False) -> IntArray:
        """Each item's row; -1 if it is unknown or, unless `upcoming`, not known yet."""
        # All steps have the same rows, and so can share one dictionary of them.
        rows, is_upcoming = self._timeline.catalogue.rows_of(ids), self.catalogue.is_upcoming
        return rows if upcoming or is_upcoming is None else np.where(is_upcoming[rows], -1, rows)

    def requests(
        self, ids: pa.Array, recent: Histories | None = None, context: RequestContext | None = None
    ) -> Requests:
        """What is known of these users. `recent` has a history of further events for each."""
        if erased := self.erased():
            ids = pc.if_else(erased.has(ids), "", ids)  # Nobody has the empty id.
        requests, _ = self.bundle.users.lookup(ids)
        if context is not None:
            requests = context.applied(requests, self.bundle.manifest.serving.tasks)
        return self._timeline.extended(requests, ids, recent, self.catalogue.end)

    def recommend_for(
        self,
        ids: pa.Array,
        options: ListOptions,
        items: UserItems | None = None,
        *,
        recent: Histories | None = None,
        context: RequestContext | None = None,
        pool: Executor | None = None,
    ) -> Recommendations:
        """These users' lists. One who is erased by the time they are finished counts as unknown."""
        return self.without_erased(
            lambda: self.recommend(self.requests(ids, recent, context), options, items, pool)
        )

    def recommend(
        self,
        requests: Requests,
        options: ListOptions,
        items: UserItems | None = None,
        pool: Executor | None = None,
    ) -> Recommendations:
        """Several batches run on the `pool`, if there is one."""
        items = items or UserItems()
        requests = self._with_items(requests, items, options)
        entries = self._in_batches(requests, options, self.pipeline.lists, pool)
        found = self._named(entries, options)
        ignored = _unknown("unknown item in a cart", items.cart, requests.cart)
        # Nothing shows that an unknown item meets a condition, or that it is the user's own.
        if self.pipeline.rules.where is None and self.pipeline.rules.seen != "only":
            never = replace(options, exclude=(*options.exclude, *self._schema.item_ids.ignored))
            unknown = self._rows(items.candidates, upcoming=items.scores_upcoming) < 0
            found = with_unknown_candidates(found, items, unknown, never)
        else:
            ignored += _unknown("unknown candidate", items.candidates, requests.candidates)
        return replace(_paged(found, options), personalized=requests.personalized, ignored=ignored)

    def trending(self, options: ListOptions) -> Recommendations:
        """What is chosen now."""
        self._check(options)
        nobody = self._carts(np.full(1, -1, np.int32))
        found = self.without_objective().pipeline.lists(nobody, options)
        return _paged(self._named(found, options), options)

    def related(
        self, kind: Related, ids: pa.Array, options: ListOptions, pool: Executor | None = None
    ) -> Recommendations:
        """Similar items, or those chosen together, for each id; none for an unknown one."""
        self._check(options, "together" if kind == "together" else None)
        rows = self.catalogue.rows_of(ids.to_pylist())
        known = np.flatnonzero(rows >= 0)
        lists = partial(self.pipeline.lists, of_cart="together")
        make = self.pipeline.similar if kind == "similar" else lists
        entries = self._in_batches(self._carts(rows[known]), options, make, pool).moved(known)
        return _paged(self._named(entries, options), options)

    def audience(
        self, ids: pa.Array, options: ListOptions, pool: Executor | None = None
    ) -> pa.Table:
        """The users most likely to choose each item. They are read in parts."""
        self._check(options)
        rows = self.catalogue.rows_of(ids.to_pylist())
        wanted = (
            (rows >= 0)
            & self.pipeline.items.allowed[rows]
            & (positions_in(pa.array(options.exclude, pa.string()), ids) < 0)
        )
        audience = Audience(self.catalogue, rows[wanted], self.pipeline.rules.seen)
        entries, users = self.without_erased(
            lambda: audience.best(self.user_ids(), self.requests, options.depth(), pool)
        )
        found = self._named(entries, options)
        return found.lines.add_column(1, "user_id", users)

    def trace(
        self, item: str, request: Requests, options: ListOptions, items: UserItems | None = None
    ) -> Trace:
        """What becomes of a known item in the list that `recommend` makes for one request."""
        request = self._with_items(request, items or UserItems(), options)
        return trace(self.pipeline, self.pipeline.group(request, options), options, item)

    def trace_related(self, item: str, kind: Related, of: str, options: ListOptions) -> Trace:
        """Likewise, in the list that `related` makes for the known item `of`."""
        self._check(options, "together" if kind == "together" else None)
        together = partial(self.pipeline.group, of_cart="together")
        group = self.pipeline.similar_group if kind == "similar" else together
        request = self._carts(self.catalogue.rows_of([of]))
        return trace(self.pipeline, group(request, options), options, item)

    def _with_items(self, requests: Requests, items: UserItems, options: ListOptions) -> Requests:
        cart, exclude = self._lists(items.cart), self._lists(items.exclude, upcoming=True)
        candidates = self._lists(items.candidates, upcoming=items.scores_upcoming)
        requests = replace(requests, cart=cart, candidates=candidates, exclude=exclude)
        self._check(options, "cart" if requests.has_cart.any() else None)
        return requests

    def _check(self, options: ListOptions, placement: str | None = None) -> None:
        options.check(self.pipeline.rules, self.catalogue.table)
        self.bundle.manifest.require(placement, "explain" if options.explain else None)

    def _carts(self, rows: IntArray) -> Requests:
        cart = ItemLists.of(np.arange(len(rows)), rows, np.ones(len(rows), bool))
        return Requests.anonymous(cart, self.bundle.manifest.user_features)

    def _rows(self, lists: pa.LargeListArray | None, *, upcoming: bool) -> IntArray:
        return self.rows_of([] if lists is None else lists.flatten().to_pylist(), upcoming=upcoming)

    def _lists(
        self, lists: pa.LargeListArray | None, *, upcoming: bool = False
    ) -> ItemLists | None:
        if lists is None:
            return None
        rows = self._rows(lists, upcoming=upcoming)
        return ItemLists.of(owners(lists), rows, lists.is_valid().to_numpy(zero_copy_only=False))

    def _in_batches(
        self,
        requests: Requests,
        options: ListOptions,
        make: Callable[[Requests, ListOptions], Entries],
        pool: Executor | None = None,
    ) -> Entries:
        def serve(places: Indices) -> Entries:
            return make(requests.take(places), options).moved(places)

        lengths = requests.histories.lengths
        widest = min(options.depth(), self.pipeline.qualifying)
        if requests.candidates is not None:
            widest = max(widest, requests.candidates.lengths.max(initial=0))
        if self.pipeline.rules.seen == "only":
            widest = max(widest, min(lengths.max(initial=0), self.pipeline.qualifying))
        batches = batches_alike(lengths, max(1, BATCH_CANDIDATES // (widest + OTHER_CANDIDATES)))
        parts = pool.map(serve, batches) if pool and len(batches) > 1 else map(serve, batches)
        return Entries.joined(list(parts))

    def _named(self, entries: Entries, options: ListOptions) -> Recommendations:
        ids, rows = self.catalogue.ids, entries["row"]
        columns = {"item_id": ids.take(rows), "score": entries["score"], "rank": entries["rank"]}
        if options.explain:
            causes = entries["reason_row"]
            columns["reason"] = pa.array(REASONS).take(entries["reason"])
            columns["reason_item_id"] = ids.take(pa.array(causes, mask=causes < 0))
        columns |= {n: find_column(self.catalogue.table, n).take(rows) for n in options.columns}
        return Recommendations(entries["request"], pa.table(columns))


def _paged(found: Recommendations, options: ListOptions) -> Recommendations:
    if not options.offset:
        return found
    kept = found.lines["rank"].to_numpy() > options.offset
    return Recommendations(found.request[kept], found.lines.filter(kept))


def _unknown(reason: str, ids: pa.LargeListArray | None, known: ItemLists | None) -> Ignored:
    if ids is None or known is None:
        return Ignored()
    lacking = ids.value_lengths().fill_null(0).to_numpy() - known.lengths
    return ignored_for(reason, np.repeat(np.arange(len(ids)), lacking))
