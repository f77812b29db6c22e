"""The Python API of a trained model."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.ingest.read import TableInput, normalize_ids, read_events, read_items
from recsys.errors import InputError
from recsys.serving.bundle.load import Bundle
from recsys.serving.engine.rules import Rules, Seen, Stage, check_count
from recsys.serving.engine.service import Service, catalogue_of, fresh_of

Ids = str | int | Iterable[str | int]
CACHED_RULES = 16


class Recommender:
    """Makes lists from a run, a bundle or a store. Get one from `recsys.load`."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._catalogue = catalogue_of(bundle)
        self._services: dict[str, Service] = {}

    @property
    def version(self) -> str:
        """Names the model: a hash of the bundle's files."""
        return self._bundle.manifest.version

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        events: TableInput | None = None,
        items: TableInput | None = None,
        seen: Seen = "auto",
        where: str | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude: Ids = (),
        stage: Stage = "final",
        exact: bool = False,
    ) -> pa.Table:
        """Return `user_id, item_id, score, rank, personalized` for these users, or for all.

        The options are those of `recsys recommend`. `exclude` names items that no list may hold.
        """
        check_count("k", k)
        service = self._service(Rules(seen, where, max_per or {}, stage, exact), items, events)
        parts = service.user_ids() if users is None else [self._ids("users", users)]
        excluded = self._ids("exclude", exclude).to_pylist()
        return pa.concat_tables(service.recommend(ids, k, excluded) for ids in parts)

    def similar(
        self,
        item_ids: Ids | None = None,
        k: int = 10,
        *,
        items: TableInput | None = None,
        where: str | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude: Ids = (),
        exact: bool = False,
    ) -> pa.Table:
        """Return `item_id, similar_item_id, score, rank` for these items, or for all."""
        check_count("k", k)
        service = self._service(Rules(where=where, max_per=max_per or {}, exact=exact), items, None)
        ids = service.item_ids() if item_ids is None else self._ids("item_ids", item_ids)
        unknown = ids.filter(service.catalogue.rows_of(ids.to_pylist()) < 0)
        if len(unknown):
            raise InputError(
                f"The model does not know the item {unknown[0].as_py()!r}. "
                "Check the id, or pass a catalogue that lists it as `items`."
            )
        return service.similar(ids, k, self._ids("exclude", exclude).to_pylist())

    def _ids(self, name: str, given: Any) -> pa.Array:
        """Distinct ids in the order given, read as a file's would be."""
        texts, role = _texts(name, given), "user" if name == "users" else "item"
        if not len(texts):
            return texts
        return pc.unique(pc.coalesce(normalize_ids(texts, self._bundle.manifest.data, role), texts))

    def _service(
        self, rules: Rules, items: TableInput | None, events: TableInput | None
    ) -> Service:
        schema = self._bundle.manifest.data
        if items is None and events is None:
            if len(self._services) > CACHED_RULES:
                self._services = {}
            service = self._services.get(repr(rules)) or Service(
                self._bundle, self._catalogue, rules
            )
            return self._services.setdefault(repr(rules), service)
        catalogue, fresh = self._catalogue, None
        notices: list[str] = []
        if items is not None:
            catalogue = catalogue_of(self._bundle, read_items(items, schema, notices))
        if events is not None:
            read = read_events(events, schema)
            fresh = fresh_of(catalogue, read)
            ignored = read.rejected | {"unknown item": fresh.unknown}
            counts = ", ".join(f"{count:,} ({why})" for why, count in ignored.items() if count)
            notices += [
                *read.notices,
                *([f"Fresh events were ignored: {counts}."] if counts else []),
            ]
        for notice in notices:
            warnings.warn(notice, stacklevel=3)
        return Service(self._bundle, catalogue, rules, fresh)


def _texts(name: str, given: Any) -> pa.Array:
    """Ids as text. The number 17850.0 is the id `17850`."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_pylist()
    elif isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    texts = []
    for value in given:
        if value is None or value != value:
            raise InputError(f"`{name}` holds a missing id. Leave it out.")
        is_whole = isinstance(value, float) and value.is_integer()
        texts.append(str(int(value) if is_whole else value))
    return pa.array(texts, pa.string())
