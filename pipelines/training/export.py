"""Writes the bundle, and proves that it gives the trained model's answers."""

import errno
import os
import shutil
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.errors import RecsysError
from recsys.export.saved_model import SavedModelRoot
from recsys.framework import tf
from recsys.garbage import collection_paused, trim_allocators
from recsys.pipelines.training.snapshot import Snapshot
from recsys.serving.bundle import manifest
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.load import open_bundle
from recsys.serving.bundle.users import write_users
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.refresh import catalogue_of
from recsys.serving.engine.rules import USUAL_K, ListOptions, Rules
from recsys.serving.engine.service import Service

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


def export(
    snapshot: Snapshot, metrics: Mapping[str, Any], target: Path, forgotten: Forgotten
) -> Service:
    """The bundle appears at `target` whole and checked, or not at all. Returns it, reloaded."""
    data, catalogue, draft = snapshot.data, snapshot.catalogue, target.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    config = catalogue.model.config
    snapshot.module.load(snapshot.all_weights)
    root = SavedModelRoot(
        snapshot.module, config.plans["rank"], snapshot.index, catalogue.ids, catalogue.listed
    )
    options = tf.saved_model.SaveOptions(["Scann"], experimental_custom_gradients=False)
    try:
        with collection_paused():
            signatures = root.signatures_to_save()
            tf.saved_model.save(root, str(draft / manifest.MODEL), signatures, options)
    except tf.errors.OpError as error:
        # TensorFlow has its own classes for the system's errors.
        if code := next((c for c in _UNWRITABLE if os.strerror(c) in error.message), None):
            raise OSError(code, os.strerror(code)) from error
        raise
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
            "behaviour": config,
            "index": snapshot.index_info,
            "metrics": {key: metrics[key] for key in IN_MANIFEST if key in metrics},
            "files": files,
        }
    )
    manifest.write_manifest(draft, contents)
    trim_allocators()  # The model is about to be in memory twice: a run's peak.
    bundle = open_bundle(draft, manifest.read_manifest(draft, verify=False))
    service = Service(bundle, RecommendationPipeline(catalogue_of(bundle), Rules()))
    _compare(snapshot, service)
    _sync(draft)
    shutil.rmtree(target, ignore_errors=True)
    draft.rename(target)
    return service


def _compare(snapshot: Snapshot, reloaded: Service) -> None:
    data, trained = snapshot.data, snapshot.pipeline(objective=snapshot.data.objectives[0])
    users = np.sort(data.active(data.last, CHECKED_USERS))
    ids: pa.Array = data.users.column(0).take(users).combine_chunks()
    reloaded.bundle.users.cache_bytes = 0
    expected = trained.lists(data.requests(users, data.last), ListOptions())
    found = reloaded.pipeline.lists(reloaded.requests(ids), ListOptions())
    if np.isnan(expected["score"]).any():
        raise RecsysError("The trained model gives NaN scores. Train with --debug to see where.")
    scores = np.zeros((2, len(users), USUAL_K), np.float32)
    for table, entries in zip(scores, (found, expected), strict=True):
        table[entries["request"], entries["rank"] - 1] = entries["score"]
    alike = np.isclose(scores[0], scores[1], rtol=1e-4, atol=1e-4).all(1)
    if not alike.all():
        raise RecsysError(
            f"The exported model differs from the trained one for {(~alike).sum()} of "
            f"{len(users)} users, so no bundle was written. If you gave a recipe, "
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
