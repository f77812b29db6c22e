"""Opens a bundle."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.serving.bundle.manifest import ITEMS, MODEL, USERS, Manifest
from recsys.serving.bundle.model import Model
from recsys.serving.bundle.users import UserFile


@dataclass(frozen=True)
class Bundle:
    """All that serving needs."""

    manifest: Manifest
    model: Model
    items: pa.Table
    """A row for each of the model's item rows; the first column is `item_id`."""
    users: UserFile


def open_bundle(folder: Path, manifest: Manifest) -> Bundle:
    """Load a bundle that `read_manifest` has checked."""
    needs_scann = manifest.index.kind == "scann"
    model = Model.load(folder / MODEL, manifest.behaviour, needs_scann=needs_scann)
    with pq.ParquetFile(folder / ITEMS) as file:
        items = file.read()
    return Bundle(manifest, model, items, UserFile(folder / USERS, manifest.data.user_features))
