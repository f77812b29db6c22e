"""Tells cheaply whether the model or a file has changed."""

import glob
import time
from contextlib import suppress
from pathlib import Path

from recsys.errors import RecsysError
from recsys.serving.bundle.manifest import MANIFEST
from recsys.serving.engine.inputs import InputPaths
from recsys.serving.registry.locate import find_bundle
from recsys.storage import (
    DatabaseTable,
    ObjectPath,
    Place,
    files_in,
    list_matches,
    parse_place,
    stamp_of,
)

TABLES_EVERY = 60
"""Seconds. PostgreSQL has no cheap sign of a change, so a table is read again by the clock."""

Signatures = dict[str, object]
"""For `model`, `events` and `items`, something that differs after a change."""


class Tick(int):
    """The signature of a table. That it has moved on says nothing against what was just read."""


def signatures_of(paths: InputPaths) -> Signatures:
    signatures: Signatures = dict.fromkeys(("model", "events", "items"))
    with suppress(RecsysError, OSError):
        manifest = find_bundle(paths.run) / MANIFEST
        signatures["model"] = manifest, stamp_of(manifest)
    for name, pattern in (("events", paths.events), ("items", paths.items)):
        with suppress(RecsysError, OSError):
            signatures[name] = None if pattern is None else _signature(parse_place(pattern))
    return signatures


def _signature(place: Place) -> object:
    if isinstance(place, DatabaseTable):
        return Tick(time.monotonic() // TABLES_EVERY)
    if isinstance(place, ObjectPath):
        found = list_matches(place)
        return {name: found.tags[name] for name in found.matches}
    paths = [place] if place.exists() else map(Path, glob.glob(str(place), recursive=True))
    return {path: files_in(path) if path.is_dir() else stamp_of(path) for path in paths}
