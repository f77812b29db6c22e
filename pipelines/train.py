"""`recsys train`: from the user's files to a finished run. TensorFlow loads after the reading."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from recsys.config import Config, dump_config
from recsys.config.root import flat_settings
from recsys.data.periods import SplitDataset, split_dataset
from recsys.devices import GPU_REMEDY, describe_device, gpus_in_use, unusable_gpu
from recsys.errors import RecsysError
from recsys.evaluation import results
from recsys.evaluation.drift import Lineage
from recsys.ingest.read import read_dataset
from recsys.pipelines.progress import Progress
from recsys.pipelines.reporting.redaction import redact_run
from recsys.pipelines.run import Run
from recsys.pipelines.training.checkpoints import Checkpoints
from recsys.pipelines.training.distribute import is_chief, strategy_of
from recsys.pipelines.training.job import Job
from recsys.pipelines.training.run_folder import (
    CHECKPOINTS,
    LOGS,
    REJECTED_DRAFT,
    RunFolder,
    building_place,
    claim,
    forgotten_in,
)
from recsys.pipelines.training.state import StoredData, TrainingState
from recsys.serving.bundle.forgotten import Forgotten

if TYPE_CHECKING:
    from recsys.pipelines.training.context import Context


def train(job: Job, progress: Progress) -> Run:
    leads = is_chief(job)
    if job.recipe is not None:
        # Describing a recipe runs ops, after which no cluster can be joined.
        job = replace(job, strategy=strategy_of(job.config, job.strategy))
    if not leads:
        data = _read(job, progress, None).data
        checkpoints = Checkpoints(building_place(job.out) / CHECKPOINTS, job.resume, writes=False)
        context = _context(job, progress, checkpoints)

        from recsys.pipelines.training.stages import follow_chief

        follow_chief(data, context)
        return Run(job.out, {})
    with writing_run(job) as folder:
        return Run(job.out, _lead(job, progress, folder))


def check(job: Job, progress: Progress) -> list[dict[str, Any]]:
    """Pass one batch through both models and through export, and train nothing."""
    data = _read(job, progress, None).data
    context = _context(job, progress)
    with progress.stage("Building and checking the models"):
        from recsys.pipelines.training.dry_run import dry_run

        return dry_run(data, context)


def _lead(job: Job, progress: Progress, folder: RunFolder) -> dict[str, Any]:
    data, read, fingerprint, stored, forgotten, erased_ids = _read(
        job, progress, folder.work / REJECTED_DRAFT
    )
    if not begin_run(folder, job, fingerprint, data.config, progress):
        return json.loads((job.out / "metrics.json").read_bytes())
    redact_run(folder.work, erased_ids)
    context, search = start_tensorflow(job, progress, folder, read), None
    if job.tuner:
        data, search = job.tuner.choose(data, context)
        _write_config(folder, data.config)

    from recsys.pipelines.training.stages import run_stages

    metrics, model = run_stages(data, context, read, folder.work, forgotten)
    if search:
        metrics["search"] = search
    lineage = Lineage.of(metrics, data.end(data.last) if data.schema.timed else None)
    return finish_run(folder, metrics, TrainingState(stored, model, lineage), progress)


@contextmanager
def writing_run(job: Job) -> Iterator[RunFolder]:
    with claim(job.out, job.resume, job.overwrite) as folder:
        try:
            yield folder
        except OSError as error:
            raise RecsysError(
                f"{error.filename or job.out} cannot be written: {error.strerror or error}. "
                "Mend that, and go on with --resume."
            ) from error


def begin_run(
    folder: RunFolder, job: Job, fingerprint: str, config: Config, progress: Progress
) -> bool:
    """Once the data is read. False if the run is resumed, and nothing is left to do."""
    recipe = recipe_description(job, config)
    identity = {"data": fingerprint, "settings": flat_settings(config), "recipe": recipe}
    identity |= {"search": job.tuner.space} if job.tuner else {}
    if not folder.begin(identity, job.resume, job.overwrite):
        progress.notice(f"{job.out} is already finished.")
        return False
    (folder.work / REJECTED_DRAFT).replace(folder.work / "rejected.csv")
    _write_config(folder, config)
    return True


def _write_config(folder: RunFolder, config: Config) -> None:
    (folder.work / "config.toml").write_text(dump_config(config), encoding="utf-8")


def recipe_description(job: Job, config: Config) -> dict[str, str]:
    if job.recipe is None:
        return {}
    from recsys.recipe_description import describe

    return describe(job.recipe, config)


def start_tensorflow(
    job: Job, progress: Progress, folder: RunFolder, read: results.ReadFacts
) -> "Context":
    """Adds the device to `read`."""
    began = time.perf_counter()
    checkpoints = Checkpoints(
        folder.place / CHECKPOINTS, job.resume, True, folder.save, progress.notice
    )
    context = _context(job, progress, checkpoints, folder.work / LOGS, read["data"]["events"])
    read["seconds"]["start"] = round(time.perf_counter() - began, 2)
    read["device"] = describe_device(gpus_in_use())
    progress.notice(f"Training on the {read['device']}.")
    if warning := unusable_gpu():
        read["notices"].append(f"{warning} {GPU_REMEDY}")
        progress.notice(read["notices"][-1])
    return context


def finish_run(
    folder: RunFolder, metrics: results.RunMetrics, state: TrainingState, progress: Progress
) -> dict[str, Any]:
    """Write all that stands beside the bundle. Gives the content of `metrics.json`."""
    from recsys.pipelines.reporting.report import write_report

    began = time.perf_counter()
    with progress.stage("Writing the report"):
        state.save(folder.work)
        write_report(folder.work / "report.html", results.checked(metrics))
    metrics["seconds"]["report"] = round(time.perf_counter() - began, 2)
    text = json.dumps(metrics, indent=2, allow_nan=False)
    (folder.work / "metrics.json").write_text(text + "\n", encoding="utf-8")
    folder.finish()
    return json.loads(text)


class _Read(NamedTuple):
    data: SplitDataset
    facts: results.ReadFacts
    fingerprint: str
    stored: StoredData
    forgotten: Forgotten
    erased_ids: set[str]


def _read(job: Job, progress: Progress, rejected: Path | None) -> _Read:
    began = time.perf_counter()
    with progress.stage("Reading"):
        dataset = read_dataset(job.events, job.items, job.users, job.config, rejected)
        forgotten = forgotten_in(job.out)
        dataset, erased_ids = forgotten.left_out_of(dataset)
        data = split_dataset(dataset)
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
    return _Read(data, read, dataset.fingerprint, StoredData.of(dataset), forgotten, erased_ids)


def _context(
    job: Job,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
    logs: Path | None = None,
    events: int = 0,
) -> "Context":
    with progress.stage("Loading TensorFlow"):
        # First, since it selects the Keras that TensorFlow loads with.
        import recsys.framework  # noqa: F401
        from recsys.pipelines.training.board import Board
        from recsys.pipelines.training.context import Context, callbacks_by_model
        from recsys.recipe import Recipe
    return Context(
        recipe=job.recipe or Recipe(),
        callbacks=callbacks_by_model(job.callbacks),
        strategy=job.strategy,
        debug=job.debug,
        profile=job.profile,
        progress=progress,
        checkpoints=checkpoints,
        board=Board(logs, is_resumed=job.resume) if logs else None,
        is_chief=is_chief(job),
        events=events,
    )
