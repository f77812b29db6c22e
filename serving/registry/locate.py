"""Finds the bundle that a run, a bundle or a store stands for. Needs no TensorFlow."""

import json
import os
from contextlib import suppress
from pathlib import Path

from recsys.errors import InputError
from recsys.serving.bundle.manifest import ITEMS, MANIFEST, MODEL
from recsys.serving.registry.cache import fetch
from recsys.serving.registry.store import STATE, live_bundle
from recsys.storage import Location, ObjectPath, parse_location

BUNDLE, RUN_MARKER, NEXT = "bundle", "run.json", ".next"
_WANTED = "Give the folder that `recsys train --out` or `recsys publish` wrote."


def locate(path: str | os.PathLike[str] | Location) -> Path:
    """The bundle's folder, or its local copy. `read_manifest` then tells whether it is whole."""
    return local_copy(find_bundle(path))


def local_copy(bundle: Location) -> Path:
    return fetch(bundle) if isinstance(bundle, ObjectPath) else bundle


def holds_model(place: Location) -> bool:
    """Whether it is a run, a bundle or a store, finished or not."""
    markers = (MANIFEST, RUN_MARKER, STATE, f"{BUNDLE}/{MANIFEST}")
    return any((place / name).is_file() for name in markers)


def find_bundle(path: str | os.PathLike[str] | Location) -> Location:
    """Where the bundle is kept."""
    folder = parse_location(path)
    try:
        names = {entry.name for entry in folder.iterdir()}
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. {_WANTED}") from None
    if STATE in names:
        return live_bundle(folder)
    # A new run replaces the old one object by object or, on a disk, by moving the old bundle away.
    may_lack_bundle = isinstance(folder, ObjectPath) or BUNDLE not in names
    if NEXT in names and may_lack_bundle and _is_finished(folder / NEXT):
        return folder / NEXT / BUNDLE
    is_uploading = (
        isinstance(folder, ObjectPath) and RUN_MARKER in names and not _is_finished(folder)
    )
    if BUNDLE in names and not is_uploading:
        return folder / BUNDLE
    if MANIFEST in names or {MODEL, ITEMS} <= names:
        return folder
    if names & {RUN_MARKER, "checkpoints"}:
        raise InputError(
            f"{folder} has no bundle: its training has not finished. Wait for it, or run the "
            "same `recsys train` command with --resume."
        )
    raise InputError(f"{folder} is not a run, a bundle or a store. {_WANTED}")


def _is_finished(run: Location) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads((run / RUN_MARKER).read_bytes())["finished"])
    return False
