"""`recsys update`: brings a run up to newer events. TensorFlow loads after the reading."""

import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys import migrate
from recsys.config import Config, load_config
from recsys.data.dataset import Attributes, Dataset
from recsys.data.extension import NEW, ExtendedLog, Trained, prepare_update
from recsys.data.requests import USER_EMBEDDING
from recsys.errors import InputError
from recsys.evaluation import results
from recsys.evaluation.drift import PastUpdate
from recsys.ingest.later_tables import Extension, Stored, read_extension
from recsys.ingest.rejections import write_rejected
from recsys.messages import differences
from recsys.pipelines.progress import Progress
from recsys.pipelines.reporting.redaction import redact_run
from recsys.pipelines.run import Run
from recsys.pipelines.train import (
    begin_run,
    finish_run,
    recipe_description,
    start_tensorflow,
    writing_run,
)
from recsys.pipelines.training import run_folder
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.state import Parent, StoredData, TrainingState
from recsys.serving.bundle.forgotten import FORGOTTEN, Forgotten, redacted
from recsys.serving.bundle.manifest import ITEMS, USERS, digest, read_manifest
from recsys.serving.bundle.users import read_features
from recsys.serving.registry.locate import BUNDLE, RUN_MARKER, find_bundle, local_copy
from recsys.storage import Location


def update(source: Location, job: Job, progress: Progress) -> Run:
    """The settings are those of `source`, whatever `job.config` says. It may be `job.out`."""
    if job.unlisted_items not in (None, "hide", "offer"):
        raise InputError(f"unlisted_items is {job.unlisted_items!r}. Give 'hide' or 'offer'.")
    find_bundle(source)
    if not (source / RUN_MARKER).is_file():
        raise InputError(
            f"{source} is a bundle or a store, and holds only what serving needs. "
            "Give the run that `recsys train` or `recsys update` wrote."
        )
    if _is_same(source, job.out):
        job = replace(job, overwrite=job.overwrite or job.resume)
    else:
        run_folder.settle(source)
    with writing_run(job) as folder:
        return Run(job.out, _update(source, job, progress, folder))


def _update(
    source: Location, job: Job, progress: Progress, folder: run_folder.RunFolder
) -> dict[str, Any]:
    began = time.perf_counter()
    with progress.stage("Reading"):
        parent = _open(source, job)
        new = _read(parent, load_config(str(source / "config.toml")), job)
        write_rejected(folder.work / run_folder.REJECTED_DRAFT, new.extension.left_out)
        if read_manifest(source / BUNDLE, verify=False) != parent.manifest:
            raise InputError(f"{source} changed while it was read. Run the command again.")
    dataset, log = new.extension.dataset, new.log
    progress.data_read(dataset.summary)
    fingerprint = digest({"parent": parent.manifest.version, "data": dataset.fingerprint})
    if not begin_run(folder, job, fingerprint, dataset.config, progress):
        return json.loads((job.out / "metrics.json").read_bytes())
    redact_run(folder.work, new.extension.forgotten_ids)
    read: results.ReadFacts = {
        "format": results.FORMAT,
        "data": dataset.summary,
        "split": log.scored.describe_split(),
        "repeats": log.learned.repeats,
        "notices": [] if new.counts["new_events"] else ["There are no events that the run lacks."],
        "seconds": {"read": round(time.perf_counter() - began, 2)},
    }
    for notice in read["notices"]:
        progress.notice(notice)
    context = start_tensorflow(job, progress, folder, read)

    from recsys.pipelines.training.update_stages import run_update

    # An update is too short to gain from several machines.
    data = replace(log.learned, config=_in_one_process(dataset.config))
    log = replace(log, learned=data)
    metrics, model, scores = run_update(log, parent, new.counts, context, read, folder.work)
    span = max(0, data.end(NEW) - data.end(NEW - 1)) if data.schema.timed else None
    done = PastUpdate(digest=new.extension.digest, events=int(data.sizes[NEW]), span=span)
    state = TrainingState(StoredData.of(dataset), model, parent.state.lineage.after(done), scores)
    return finish_run(folder, metrics, state, progress)


def _open(source: Location, job: Job) -> Parent:
    """What is quick to refuse comes first: a bundle in a bucket takes long to fetch."""
    state = TrainingState.load(source, read_manifest(source / BUNDLE, verify=False))
    _check_recipe(source, state.model.design.recipe, job)
    bundle = local_copy(source / BUNDLE)
    manifest = read_manifest(bundle)
    if USERS not in manifest.files:
        raise InputError(f"`recsys forget` has not finished with {source}. Run it again first.")
    return Parent(
        bundle, manifest, state, Forgotten.read(bundle) | run_folder.forgotten_in(job.out)
    )


def _check_recipe(source: Location, stored: dict[str, str], job: Job) -> None:
    given = recipe_description(job, load_config(str(source / "config.toml")))
    if not migrate.is_same_recipe(stored, given):
        cause = "; ".join(differences(stored, given)) if job.recipe else "none was given now"
        raise InputError(
            f"{source} was trained with another recipe: {cause}. "
            "Give `update` the recipe or history_encoder that `train` had, or train a new run."
        )


@dataclass(frozen=True)
class _NewData:
    extension: Extension
    log: ExtendedLog
    counts: results.UpdateCounts


def _read(parent: Parent, config: Config, job: Job) -> _NewData:
    serving, items = parent.manifest.serving, pq.ParquetFile(parent.bundle / ITEMS).read()
    stored = _stored_dataset(parent, items, config)
    # Users may have been erased only from the run that this one replaces. Items keep their rows.
    old = replace(parent.forgotten.left_out_of(stored)[0], items=stored.items)
    digests = [each.digest for each in parent.state.lineage.latest]
    given = {"item": job.items, "user": job.users}
    extension = read_extension(
        Stored(old, serving.end, digests, parent.forgotten.has),
        job.events,
        {role: table for role, table in given.items() if table is not None},
        job.unlisted_items,
    )
    dataset, new = extension.dataset, extension.new
    notices = dataset.summary["notices"]
    notices[:] = [redacted(notice, extension.forgotten_ids) for notice in notices]
    if extension.forgotten_events:
        dataset.summary["rejected"][FORGOTTEN] = extension.forgotten_events
    trained = Trained(
        item_ids=items.column(0).combine_chunks(),
        users=old.users,
        end=serving.end,
        window=serving.window,
        horizon=serving.horizon,
        by_session=serving.by_session,
        repeats=serving.repeats,
        tasks=serving.tasks,
    )
    counts: results.UpdateCounts = {
        "new_events": len(new),
        "late_events": 0 if new.time is None else int(np.sum(new.time <= (serving.end or 0))),
        "known_events": extension.known,
        "new_users": len(dataset.users.table) - len(old.users.table),
        "new_items": len(dataset.items.table) - len(items),
    }
    return _NewData(extension, prepare_update(dataset, new, trained), counts)


def _stored_dataset(parent: Parent, items: pa.Table, config: Config) -> Dataset:
    stored, manifest = parent.state.data, parent.manifest
    users, has_features = read_features(parent.bundle / USERS)
    users = users.select([name for name in users.column_names if name != USER_EMBEDDING])
    of_users = tuple(name for name in stored.from_log["user"] if name in users.column_names)
    table, listed = items.sort_by("item_id"), np.ones(len(items), bool)
    return Dataset(
        shards=stored.shards,
        items=Attributes(table, stored.item_features, listed, stored.from_log["item"]),
        users=Attributes(users, users, has_features, of_users),
        schema=manifest.data,
        config=config,
        summary=manifest.metrics["data"],
        fingerprint=manifest.version,
    )


def _in_one_process(config: Config) -> Config:
    if config.train.strategy != "multi_worker":
        return config
    return config.model_copy(update={"train": config.train.model_copy(update={"strategy": "auto"})})


def _is_same(one: Location, other: Location) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.resolve() == other.resolve()
    return one == other
