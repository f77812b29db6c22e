"""A request's own candidates that the model does not know: they end its list."""

import numpy as np
import pyarrow as pa

from recsys.data.arrays import BoolArray, pair_keys
from recsys.data.requests import positions_in
from recsys.serving.engine.results import Recommendations
from recsys.serving.engine.rules import ListOptions
from recsys.serving.engine.user_items import UserItems, owners


def with_unknown_candidates(
    found: Recommendations, items: UserItems, unknown: BoolArray, options: ListOptions
) -> Recommendations:
    """Add them in the order given, without a score, unless they are excluded or in the cart."""
    if items.candidates is None or not unknown.any():
        return found
    ids, requests = items.candidates.flatten().filter(unknown), owners(items.candidates)[unknown]
    kept = positions_in(pa.array(options.exclude, pa.string()), ids) < 0
    for lists in (items.cart, items.exclude):
        if lists is not None:
            codes = positions_in(ids, lists.flatten())
            banned = pair_keys(owners(lists), codes)[codes >= 0]
            kept &= ~np.isin(pair_keys(requests, positions_in(ids, ids)), banned)
    ids, requests = ids.filter(kept), requests[kept]
    before = np.bincount(found.request, minlength=len(items.candidates))[requests]
    ranks = before + np.arange(len(requests)) - np.searchsorted(requests, requests) + 1
    fits = ranks <= options.depth(len(ids) + len(found.request))
    added = pa.table({"item_id": ids, "rank": ranks.astype(np.int32)}).filter(fits)
    request = np.concatenate([found.request, requests[fits]])
    order = np.argsort(request, kind="stable")
    lines = pa.concat_tables([found.lines, added], promote_options="default")
    return Recommendations(request[order], lines.take(order))
