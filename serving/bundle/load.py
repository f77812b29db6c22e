"""Opens a bundle."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.errors import InputError
from recsys.resources import limit_threads
from recsys.serving.bundle.manifest import COUNTS, ITEMS, MODEL, USERS, Manifest, read_manifest
from recsys.serving.bundle.model import CountedModel, Model
from recsys.serving.bundle.users import UserFile


@dataclass(frozen=True)
class Bundle:
    """All that serving needs."""

    manifest: Manifest
    model: Model
    items: pa.Table
    """A row for each of the model's item rows; the first column is `item_id`."""
    users: UserFile


def open_bundle(folder: Path, manifest: Manifest, *, counts_only: bool = False) -> Bundle:
    """Load a bundle that `read_manifest` has checked, and refuse it if it has changed since.

    With `counts_only`, it may be able to answer nothing but `trending`.
    """
    before = _stamp(folder)
    try:
        return _load(folder, manifest, counts_only)
    finally:
        # Also after a failure, which the change then explains.
        if _stamp(folder) != before or not _still_holds(folder, manifest):
            raise InputError(
                f"The bundle {folder} changed after this command had started. Run it again. "
                "A store avoids this, since only `forget` changes its versions."
            )


def _stamp(folder: Path) -> object:
    """Differs even after the folder was exchanged for another and put back."""
    with suppress(OSError):
        return folder.stat().st_ino, folder.stat().st_ctime_ns
    return None


def _still_holds(folder: Path, manifest: Manifest) -> bool:
    with suppress(InputError, OSError):
        return read_manifest(folder).files == manifest.files
    return False


def _load(folder: Path, manifest: Manifest, counts_only: bool) -> Bundle:
    limit_threads()
    if counts_only and COUNTS in manifest.files:
        model: Model = CountedModel(folder / COUNTS, manifest.serving)
    else:
        needs_scann = manifest.index.kind == "scann"
        model = Model.load(folder / MODEL, manifest.serving, needs_scann=needs_scann)
    with pq.ParquetFile(folder / ITEMS) as file:
        items = file.read()
    return Bundle(manifest, model, items, UserFile(folder / USERS, manifest.user_features))
