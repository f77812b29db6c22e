"""Writes the bundle, and proves that it gives the trained model's answers."""

import errno
import os
import shutil
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.data.periods import SplitDataset
from recsys.errors import RecsysError
from recsys.export.saved_model import SavedModelRoot
from recsys.framework import tf
from recsys.garbage import collection_paused
from recsys.pipelines.training.snapshot import Snapshot
from recsys.serving.bundle import manifest
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.load import open_bundle
from recsys.serving.bundle.users import write_users
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.refresh import catalogue_of
from recsys.serving.engine.results import Entries
from recsys.serving.engine.rules import USUAL_K, ListOptions, Rules
from recsys.serving.engine.service import Service
from recsys.serving.registry.locate import BUNDLE

CHECKED_USERS = 200
"""One batch, which has users of most kinds."""
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
IN_MANIFEST = (
    "data",
    "split",
    "window",
    "users",
    "systems",
    "comparison",
    "verdict",
    "served",
    "update",
)


@dataclass(frozen=True)
class Draft:
    """A bundle that is written but not checked. It holds no model, so the trained one can go."""

    folder: Path
    data: SplitDataset
    user_ids: pa.Array
    expected: Entries
    """The trained model's lists for those users."""

    def checked(self) -> Service:
        """The bundle appears whole and checked, or not at all. Returns it, reloaded."""
        folder, target = self.folder, self.folder.with_suffix("")
        bundle = open_bundle(folder, manifest.read_manifest(folder, verify=False))
        bundle.users.cache_bytes = 0
        service = Service(bundle, RecommendationPipeline(catalogue_of(bundle), Rules()))
        found = service.pipeline.lists(service.requests(self.user_ids), ListOptions())
        _compare(found, self.expected, len(self.user_ids))
        _sync(folder)
        shutil.rmtree(target, ignore_errors=True)
        folder.rename(target)
        return service


def write_draft(
    snapshot: Snapshot, metrics: Mapping[str, Any], run: Path, forgotten: Forgotten
) -> Draft:
    data, catalogue, draft = snapshot.data, snapshot.catalogue, run / f"{BUNDLE}.draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    _save_model(snapshot, draft / manifest.MODEL)
    pq.write_table(catalogue.table, draft / manifest.ITEMS)
    np.savez(draft / manifest.COUNTS, allow_pickle=False, **catalogue.model.counted)
    histories, shown = data.shards.until(data.last), data.shown_until(data.last)
    write_users(draft / manifest.USERS, data.users, histories, data.has_features, forgotten, shown)
    files = manifest.checksums(draft)
    contents = manifest.Manifest.model_validate(
        {
            "version": manifest.digest(files)[:12],
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "recsys": version("recsys-tfrs"),
            "data": data.schema,
            "behaviour": catalogue.model.config,
            "index": snapshot.index_info,
            "metrics": {key: metrics[key] for key in IN_MANIFEST if key in metrics},
            "files": files,
        }
    )
    manifest.write_manifest(draft, contents)
    users = np.sort(data.active(data.last, CHECKED_USERS))
    trained = snapshot.pipeline(objective=data.objectives[0])
    expected = trained.lists(data.requests(users, data.last), ListOptions())
    return Draft(draft, data, data.users.column(0).take(users).combine_chunks(), expected)


def _save_model(snapshot: Snapshot, folder: Path) -> None:
    catalogue, module = snapshot.catalogue, snapshot.module
    plan = catalogue.model.config.plans["rank"]
    options = tf.saved_model.SaveOptions(["Scann"], experimental_custom_gradients=False)
    try:
        with module.holding(snapshot.all_weights), collection_paused():
            root = SavedModelRoot(module, plan, snapshot.index, catalogue.ids, catalogue.listed)
            tf.saved_model.save(root, str(folder), root.signatures_to_save(), options)
    except tf.errors.OpError as error:
        # TensorFlow has its own classes for the system's errors.
        if code := next((c for c in _UNWRITABLE if os.strerror(c) in error.message), None):
            raise OSError(code, os.strerror(code)) from error
        raise


def _compare(found: Entries, expected: Entries, users: int) -> None:
    if np.isnan(expected["score"]).any():
        raise RecsysError("The trained model gives NaN scores. Train with --debug to see where.")
    scores = np.zeros((2, users, USUAL_K), np.float32)
    for table, entries in zip(scores, (found, expected), strict=True):
        table[entries["request"], entries["rank"] - 1] = entries["score"]
    alike = np.isclose(scores[0], scores[1], rtol=1e-4, atol=1e-4).all(1)
    if not alike.all():
        raise RecsysError(
            f"The exported model differs from the trained one for {(~alike).sum()} of "
            f"{users} users, so no bundle was written. If you gave a recipe, "
            "check that no part is random outside training; otherwise run `recsys doctor`."
        )


def _sync(folder: Path) -> None:
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # Some file systems cannot sync a folder.
            with suppress(OSError) if path.is_dir() else nullcontext():
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
