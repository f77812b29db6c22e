"""Lists by raw ids, for one bundle with one set of fresh events, catalogue and rules."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import FloatArray, Indices, IntArray, LongArray
from recsys.data.dataset import Events
from recsys.data.histories import Histories
from recsys.data.requests import Requests
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.fresh_events import FreshEvents
from recsys.serving.engine.pipeline import RecommendationPipeline, Recommendations
from recsys.serving.engine.rules import Rules
from recsys.serving.engine.search import TopK, nothing

BATCH_CANDIDATES = 100_000
"""Users are served in batches of about this many candidates, which bounds memory for any `k`."""
FEWEST_ALIKE, SLACK, LONG = 64, 14, 64
"""A batch costs as much as 40 more users do; past `LONG` events, candidates stop growing."""

LIST_COLUMNS = pa.schema(
    [
        ("user_id", pa.string()),
        ("item_id", pa.string()),
        ("score", pa.float32()),
        ("rank", pa.int32()),
        ("personalized", pa.bool_()),
    ]
)
SIMILAR_COLUMNS = pa.schema(
    [
        ("item_id", pa.string()),
        ("similar_item_id", pa.string()),
        ("score", pa.float32()),
        ("rank", pa.int32()),
    ]
)


def catalogue_of(bundle: Bundle, current_items: pa.Table | None = None) -> Catalogue:
    """The bundle's own items, or today's as `read_items` gives them."""
    catalogue = Catalogue.of(bundle.model, bundle.items)
    if current_items is None:
        return catalogue
    return catalogue.replaced(current_items, bundle.manifest.data.item_features)


def fresh_of(catalogue: Catalogue, events: Events) -> FreshEvents:
    return FreshEvents.of(events, catalogue.rows_of(events.item_ids.to_pylist()))


def batches_alike(lengths: LongArray, most: int) -> list[Indices]:
    """Groups users by the length of their histories, since a batch is padded to its longest."""
    order = np.argsort(lengths, kind="stable")
    rising, edges = np.minimum(lengths[order], LONG), [0]
    while (start := edges[-1]) < len(order):
        alike = int(np.searchsorted(rising, 2 * rising[start] + SLACK, "right"))
        edges.append(min(max(alike, start + FEWEST_ALIKE), start + most))
    return [order[start:stop] for start, stop in pairwise(edges)]


class Service:
    """Build it once for a job or a filter, and ask it often. Safe to share between threads."""

    def __init__(
        self, bundle: Bundle, catalogue: Catalogue, rules: Rules, fresh: FreshEvents | None = None
    ) -> None:
        self.bundle, self.catalogue, self.fresh = bundle, catalogue, fresh
        self.pipeline = RecommendationPipeline(catalogue, rules)

    def user_ids(self) -> Iterator[pa.Array]:
        """Every known user once, in parts: the bundle's, then those with only fresh events."""
        others = self.fresh.user_ids if self.fresh else pa.array([], pa.string())
        for ids in self.bundle.users.ids():
            others = others.filter(pc.invert(pc.is_in(others, value_set=ids)))
            yield ids
        if len(others):
            yield others

    def item_ids(self) -> pa.Array:
        return self.catalogue.ids.filter(self.catalogue.listed)

    def requests(self, ids: pa.Array, recent: Histories | None = None) -> Requests:
        """What is known of these users. `recent` has a history of further events for each."""
        requests, _ = self.bundle.users.lookup(ids)
        histories, end = requests.histories, self.bundle.manifest.behaviour.end
        if self.fresh is not None:
            histories = histories.extended(self.fresh.take(ids), end)
        if recent is not None:
            histories = histories.extended(recent, end)
        return replace(requests, histories=histories)

    def lists(
        self, requests: Requests, k: int, exclude: Sequence[str] = (), pool: Executor | None = None
    ) -> Recommendations:
        """Several batches run on the `pool`, if there is one."""
        excluded = self._known_rows(exclude)
        rows, scores = nothing(len(requests), max(1, min(k, self.pipeline.qualifying)))
        personalized = np.zeros(len(requests), bool)

        def serve(users: Indices) -> Recommendations:
            return self.pipeline.lists(requests.take(users), k, excluded)

        batches = batches_alike(requests.histories.lengths, self._batch_size(k))
        parts = pool.map(serve, batches) if pool and len(batches) > 1 else map(serve, batches)
        for users, part in zip(batches, parts, strict=True):
            rows[users], scores[users] = part.rows, part.scores
            personalized[users] = part.personalized
        return Recommendations(rows, scores, personalized)

    def neighbours(self, ids: pa.Array, k: int, exclude: Sequence[str] = ()) -> TopK:
        """Similar items for each id; none for an id that the catalogue does not know."""
        asked, excluded = self.catalogue.rows_of(ids.to_pylist()), self._known_rows(exclude)
        known = np.flatnonzero(asked >= 0)
        rows, scores = nothing(len(ids), max(1, min(k, self.pipeline.qualifying)))
        size = self._batch_size(k)
        for start in range(0, len(known), size):
            places = known[start : start + size]
            rows[places], scores[places] = self.pipeline.similar(asked[places], k, excluded)
        return rows, scores

    def recommend(self, ids: pa.Array, k: int, exclude: Sequence[str] = ()) -> pa.Table:
        lists = self.lists(self.requests(ids), k, exclude)
        owners, columns = self._columns(ids, lists.rows, lists.scores)
        return pa.table([*columns, lists.personalized[owners]], schema=LIST_COLUMNS)

    def similar(self, ids: pa.Array, k: int, exclude: Sequence[str] = ()) -> pa.Table:
        _, columns = self._columns(ids, *self.neighbours(ids, k, exclude))
        return pa.table(columns, schema=SIMILAR_COLUMNS)

    def _known_rows(self, ids: Sequence[str]) -> IntArray:
        rows = self.catalogue.rows_of(ids)
        return rows[rows >= 0]

    def _batch_size(self, k: int) -> int:
        return max(1, BATCH_CANDIDATES // (min(k, self.pipeline.qualifying) + 180))

    def _columns(
        self, ids: pa.Array, rows: IntArray, scores: FloatArray
    ) -> tuple[np.ndarray, list[object]]:
        owners, places = np.nonzero(rows >= 0)
        items = self.catalogue.ids.take(rows[owners, places])
        ranks = (places + 1).astype(np.int32)
        return owners, [ids.take(owners), items, scores[owners, places], ranks]
