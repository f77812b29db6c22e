"""Writes the bundle, and proves that it gives the trained model's answers."""

import os
import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.errors import RecsysError
from recsys.models.export.saved_model import Quota, Standalone
from recsys.models.framework import tf
from recsys.pipelines.training.trainer import Workshop
from recsys.serving.bundle import manifest
from recsys.serving.bundle.load import open_bundle
from recsys.serving.bundle.users import write_users
from recsys.serving.engine.pipeline import RecommendationPipeline
from recsys.serving.engine.rules import Rules
from recsys.serving.engine.service import Service, catalogue_of

CHECKED_USERS = 200
IN_MANIFEST = ("data", "window", "users", "systems", "comparison", "verdict", "served")


def export(
    shop: Workshop, pipeline: RecommendationPipeline, metrics: dict[str, Any], target: Path
) -> Service:
    """The bundle appears at `target` whole and checked, or not at all. Returns it, reloaded."""
    data, draft = shop.data, target.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    behaviour = pipeline.catalogue.model.behaviour
    quota = Quota(behaviour.retrieved, behaviour.trending, behaviour.popular)
    root = Standalone(shop.graph, shop.index, pipeline.catalogue.ids, quota)
    options = tf.saved_model.SaveOptions(["Scann"], experimental_custom_gradients=False)
    tf.saved_model.save(root, str(draft / manifest.MODEL), root.signatures_to_save(), options)
    pq.write_table(pipeline.catalogue.table, draft / manifest.ITEMS)
    write_users(draft / manifest.USERS, data.users, data.log, data.described)
    files = manifest.checksums(draft)
    described = manifest.Manifest.model_validate(
        {
            "version": manifest.digest(files)[:12],
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "recsys": version("recsys-tfrs"),
            "data": data.schema,
            "behaviour": behaviour,
            "index": shop.index_info,
            "metrics": {key: metrics[key] for key in IN_MANIFEST if key in metrics},
            "files": files,
        }
    )
    manifest.write_manifest(draft, described)
    bundle = open_bundle(draft, manifest.read_manifest(draft, verify=False))
    service = Service(bundle, catalogue_of(bundle), Rules())
    _compare(shop, pipeline, service)
    _sync(draft)
    shutil.rmtree(target, ignore_errors=True)
    draft.rename(target)
    return service


def _compare(shop: Workshop, trained: RecommendationPipeline, reloaded: Service) -> None:
    data = shop.data
    users = np.sort(data.active(data.last, CHECKED_USERS))
    ids: pa.Array = data.users.column(0).take(users).combine_chunks()
    reloaded.bundle.users.cache_bytes = 0
    expected = trained.lists(data.queries(users, data.last), 10)
    found = reloaded.pipeline.lists(reloaded.queries(ids), 10)
    if np.isnan(expected.scores).any():
        raise RecsysError("The trained model gives NaN scores. Train with --debug to see where.")
    alike = np.isclose(found.scores, expected.scores, rtol=1e-4, atol=1e-4).all(1)
    if not alike.all():
        raise RecsysError(
            f"The exported model differs from the trained one for {(~alike).sum()} of "
            f"{len(users)} users, so no bundle was written. If you gave a history_encoder, "
            "check that it is not random outside training; otherwise run `recsys doctor`."
        )


def _sync(folder: Path) -> None:
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
