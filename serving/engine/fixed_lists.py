"""An arm that no model ranks: the lists of another system, or what is trending for everybody."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys.ingest.ranked_lists import read_ranked_lists
from recsys.serving.engine.arms import TRENDING
from recsys.serving.engine.inputs import Inputs
from recsys.serving.engine.results import Recommendations, moved
from recsys.serving.engine.rules import ListOptions, find_column
from recsys.serving.engine.user_items import ItemsByUser, UserItems

if TYPE_CHECKING:
    from recsys.serving.engine.service import Service


class FixedLists:
    """A user who has no list here, or who brings candidates, gets them as they are trending."""

    def __init__(self, source: str, inputs: Inputs) -> None:
        users = items = pa.array([], pa.string())
        if source != TRENDING:
            table = read_ranked_lists(source, inputs.manifest.data).table.sort_by("rank")
            users, items = (table[name].combine_chunks() for name in ("user_id", "item_id"))
        self.lists = ItemsByUser.of_pairs(users, items)
        self._places = {user: place for place, user in enumerate(self.lists.user_ids.to_pylist())}

    def recommend(
        self, service: "Service", ids: pa.Array, options: ListOptions, items: UserItems
    ) -> Recommendations:
        """As `Service.recommend_for`. An id must be empty if its user is erased."""
        cart, candidates, exclude = (
            [None] * len(ids) if lists is None else lists.to_pylist()
            for lists in (items.cart, items.candidates, items.exclude)
        )
        banned = [[*(one or ()), *(other or ())] for one, other in zip(cart, exclude, strict=True)]
        own = [
            self._own(service, user, {*options.exclude, *more}) if given is None else []
            for user, given, more in zip(ids.to_pylist(), candidates, banned, strict=True)
        ]
        has_own = np.array(list(map(bool, own)), bool)
        others = np.flatnonzero(~has_own)
        asked = UserItems(
            None,
            _lists(candidates, others),
            _lists([b or None for b in banned], others),
            scores_upcoming=items.scores_upcoming,
        )
        nobody = pa.repeat("", len(others))
        trending = service.without_objective().recommend_for(nobody, options, asked)
        owners, lines = _lines(service, own, options)
        request = np.concatenate([others[trending.request], owners])
        lines = pa.concat_tables([trending.lines, lines], promote_options="default")
        order = np.argsort(request, kind="stable")
        ignored = moved(trending.ignored, others)
        return Recommendations(request[order], lines.take(order), has_own, ignored)

    def _own(self, service: "Service", user_id: str, banned: set[str]) -> list[str]:
        """Less what is not on offer, or an arm would lose by listing what is sold out."""
        if user_id not in self._places:
            return []
        items = self.lists.items[self._places[user_id]].as_py()
        rows, pipeline = service.rows_of(items), service.pipeline
        if_unknown = pipeline.rules.where is None and not service.catalogue.is_current
        offered = np.where(rows < 0, if_unknown, pipeline.items.allowed[rows])
        return [i for i, kept in zip(items, offered, strict=True) if kept and i not in banned]


def _lists(lists: Sequence[list[str] | None], places: np.ndarray) -> pa.LargeListArray | None:
    chosen = pa.array([lists[place] for place in places], pa.large_list(pa.string()))
    return chosen if chosen.null_count < len(chosen) else None


def _lines(
    service: "Service", lists: list[list[str]], options: ListOptions
) -> tuple[np.ndarray, pa.Table]:
    """Each line's request, and the lines. The score is one over the rank."""
    pages = [each[options.offset : options.depth()] for each in lists]
    owners = np.repeat(np.arange(len(pages)), list(map(len, pages)))
    ranks = (np.arange(len(owners)) - np.searchsorted(owners, owners) + options.offset + 1).astype(
        np.int32
    )
    items = [item for page in pages for item in page]
    rows, table = service.rows_of(items), service.catalogue.table
    known = pa.array(rows, mask=rows < 0)
    columns = {name: find_column(table, name).take(known) for name in options.columns}
    scores = (1 / ranks).astype(np.float32)
    return owners, pa.table(
        {"item_id": pa.array(items, pa.string()), "score": scores, "rank": ranks, **columns}
    )
