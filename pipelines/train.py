"""`recsys train`: from the user's files to a finished run. TensorFlow loads after the reading."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys.config import dump_config
from recsys.config.root import flat_settings
from recsys.data.ingest.read import read_dataset
from recsys.data.periods import SplitDataset, prepare
from recsys.devices import GPU_REMEDY, describe_device, gpus_in_use, unusable_gpu
from recsys.errors import RecsysError
from recsys.evaluation import results
from recsys.pipelines.progress import Progress
from recsys.pipelines.run import Run
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.training.distribute import is_chief, strategy_of
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.run_folder import CHECKPOINTS, LOGS, RunFolder, building_place, claim

if TYPE_CHECKING:
    from recsys.pipelines.training.fit import Context


def train(job: Job, progress: Progress) -> Run:
    if not is_chief(job):
        data, _, _ = _read(job, progress, None)
        checkpoints = Checkpoints(building_place(job.out) / CHECKPOINTS, job.resume, writes=False)
        context = _context(data, job, progress, checkpoints, Path(os.devnull))

        from recsys.pipelines.training.stages import follow_chief

        follow_chief(data, context)
        return Run(job.out, {})
    with claim(job.out, job.resume, job.overwrite) as folder:
        try:
            return Run(job.out, _lead(job, progress, folder))
        except OSError as error:
            raise RecsysError(
                f"{error.filename or job.out} cannot be written: {error.strerror or error}. "
                "Mend that, and go on with --resume."
            ) from error


def check(job: Job, progress: Progress) -> list[dict[str, Any]]:
    """Pass one batch through both models and through export, and train nothing."""
    data, _, _ = _read(job, progress, None)
    with progress.stage("Building and checking the models"):
        from recsys.pipelines.training.preflight import build_checked

        return build_checked(data, job, strategy_of(job), exports=True)[-1]


def _lead(job: Job, progress: Progress, folder: RunFolder) -> dict[str, Any]:
    rejected = folder.work / "rejected.draft"
    data, read, fingerprint = _read(job, progress, rejected)
    encoder = (
        getattr(job.history_encoder, "__qualname__", "custom") if job.history_encoder else None
    )
    settings = flat_settings(data.config) | {"history_encoder": encoder}
    if not folder.begin({"data": fingerprint, "settings": settings}, job.resume, job.overwrite):
        progress.notice(f"{job.out} is already finished.")
        return json.loads((job.out / "metrics.json").read_bytes())
    rejected.replace(folder.work / "rejected.csv")
    (folder.work / "config.toml").write_text(dump_config(data.config), encoding="utf-8")
    began = time.perf_counter()
    checkpoints = Checkpoints(folder.place / CHECKPOINTS, job.resume, True, folder.save)
    context = _context(data, job, progress, checkpoints, folder.work / LOGS)

    from recsys.pipelines.training.stages import run_stages

    read["seconds"]["start"] = round(time.perf_counter() - began, 2)
    read["device"] = describe_device(gpus_in_use())
    progress.notice(f"Training on the {read['device']}.")
    if warning := unusable_gpu():
        read["notices"].append(f"{warning} {GPU_REMEDY}")
        progress.notice(read["notices"][-1])
    metrics = results.checked(run_stages(data, context, read))

    from recsys.pipelines.reporting.report import write_report

    began = time.perf_counter()
    with progress.stage("Writing the report"):
        write_report(folder.work / "report.html", metrics)
    metrics["seconds"]["report"] = round(time.perf_counter() - began, 2)
    text = json.dumps(metrics, indent=2, allow_nan=False)
    (folder.work / "metrics.json").write_text(text + "\n", encoding="utf-8")
    folder.finish()
    return json.loads(text)


def _read(
    job: Job, progress: Progress, rejected: Path | None
) -> tuple[SplitDataset, results.ReadFacts, str]:
    """The prepared log, the first part of the metrics, and the data's fingerprint."""
    began = time.perf_counter()
    with progress.stage("Reading"):
        dataset = read_dataset(job.events, job.items, job.users, job.config, rejected)
        data = prepare(dataset)
    progress.data_read(dataset.summary)
    notices = [notice for notice in (data.split.notice, data.leak_notice) if notice]
    for notice in notices:
        progress.notice(notice)
    read: results.ReadFacts = {
        "format": results.FORMAT,
        "data": dataset.summary,
        "split": data.describe_split(),
        "repeats": data.repeats,
        "notices": notices,
        "seconds": {"read": round(time.perf_counter() - began, 2)},
    }
    return data, read, dataset.fingerprint


def _context(
    data: SplitDataset, job: Job, progress: Progress, checkpoints: Checkpoints, logs: Path
) -> "Context":
    with progress.stage("Loading TensorFlow"):
        # First, since it selects the Keras that TensorFlow loads with.
        import recsys.models.framework  # noqa: F401
        from recsys.pipelines.training.fit import Context
    return Context(replace(job, config=data.config), progress, checkpoints, logs, is_chief(job))
