"""The requests of a batch job or a Python call, by raw ids. Reading them needs no TensorFlow."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from recsys.data.arrays import Indices
from recsys.errors import InputError
from recsys.ingest.context import context_codes, find_context
from recsys.ingest.read import TableInput
from recsys.ingest.request_file import RequestFile, read_requests
from recsys.messages import quoted
from recsys.serving.bundle.manifest import Manifest
from recsys.serving.engine.request_context import (
    RequestContext,
    Values,
    check_context,
    request_times,
    require_times,
)
from recsys.serving.engine.results import Recommendations
from recsys.serving.engine.rules import ListOptions, Rules
from recsys.serving.engine.user_items import PairTables, UserItems

REQUEST_ID = "request_id"


@dataclass(frozen=True)
class RawRequests:
    """Every field has an entry for each request."""

    user_ids: pa.Array
    items: UserItems = field(default_factory=UserItems)
    context: RequestContext = field(default_factory=RequestContext)
    request_ids: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.user_ids)

    def take(self, places: Indices) -> Self:
        ids = None if self.request_ids is None else self.request_ids.take(places)
        items, context = self.items.take(places), self.context.take(places)
        return type(self)(self.user_ids.take(places), items, context, ids)

    def table(self, found: Recommendations) -> pa.Table:
        """Their lists, as the output has them."""
        table = found.for_users(self.user_ids)
        if self.request_ids is None:
            return table
        return table.add_column(0, REQUEST_ID, self.request_ids.take(found.request))


class RequestSource:
    """Makes requests of users' ids, or reads them from a file, with what all of them share."""

    def __init__(
        self, manifest: Manifest, pairs: PairTables, context: Values, at: object, at_name: str
    ) -> None:
        """The `context` and the time `at` hold for every request."""
        check_context(context, manifest)
        self._manifest, self.pairs, schema = manifest, pairs, manifest.data
        codes = context_codes([context], schema) if context else None
        self.shared = RequestContext(request_times([at], schema, at_name), codes)
        keys = [find_context(column.name, context) for column in schema.context]
        self._is_shared = np.array([key is not None for key in keys], bool)
        self.notices = self.shared.notices(manifest) + [
            f"The model does not know the {key} {quoted(context[key])}, and takes it as missing."
            for key, code in zip(keys, () if codes is None else codes[0], strict=False)
            if key and not code and context[key] not in (None, "")
        ]

    def of_users(self, ids: pa.Array) -> RawRequests:
        return RawRequests(ids, self.pairs.take(ids), self.shared.take(np.zeros(len(ids), int)))

    def read(self, data: TableInput, options: ListOptions) -> RawRequests:
        """The requests of a file. What the user should know joins `notices`."""
        if REQUEST_ID in options.columns:
            raise InputError(f"The item column {REQUEST_ID!r} cannot be added to these lists.")
        file = read_requests(data, self._manifest.data)
        self.notices += file.notices
        requests = self.of_users(file.user_ids.fill_null(""))  # Nobody has the empty id.
        time, codes = requests.context.time, requests.context.codes
        if time is None and (time := file.times) is not None:
            require_times(self._manifest.data, "The requests' time column")
            self.notices += RequestContext(time).notices(self._manifest)
        codes = file.context if codes is None else np.where(self._is_shared, codes, file.context)
        context = RequestContext(time, codes)
        return RawRequests(
            requests.user_ids, self._items(file, requests.items), context, file.request_ids
        )

    def _items(self, file: RequestFile, items: UserItems) -> UserItems:
        if file.item_ids is None:
            return items
        if items.candidates is not None:
            raise InputError(
                "The requests have an item column, and candidates are given too. Drop one of them."
            )
        ids, has_none = file.item_ids.take(file.candidates), pa.array(np.diff(file.offsets) == 0)
        lists = pa.LargeListArray.from_arrays(file.offsets, ids, mask=has_none)
        return replace(items, candidates=lists, scores_upcoming=True)


def rules_for(rules: Rules, requests: RawRequests | None, manifest: Manifest) -> Rules:
    """With the objective checked. A list that was shown is ranked whole, seen items included."""
    if rules.objective is not None:
        rules = replace(rules, objective=manifest.serving.objective(rules.objective).name)
    is_whole = requests is not None and requests.items.scores_upcoming and rules.seen == "auto"
    return replace(rules, seen="keep") if is_whole else rules
