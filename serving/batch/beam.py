"""Makes the parts of a plan on Apache Beam. Each worker loads the model once."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners import create_runner
from apache_beam.utils.shared import Shared

from recsys.errors import InputError, RecsysError
from recsys.serving.batch.local import Advance, LocalRunner
from recsys.serving.batch.output import input_files
from recsys.serving.batch.parts import PartFolder
from recsys.serving.batch.plan import JobSpec, Plan
from recsys.serving.batch.processes import ProcessRunner
from recsys.serving.batch.staging import with_files
from recsys.storage import parse_location

ON_THIS_MACHINE = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
# Beam's own DirectRunner would download a program, so that name also stands for the FnApiRunner.
_LOCAL_NAMES = ("fnapi", "direct", "switchingdirect")
# Beam knows this one only by its whole name.
_UNLISTED = {"dask": "apache_beam.runners.dask.dask_runner.DaskRunner"}
_NEEDED_MODULES = {
    "dask": "distributed",
    "dataflow": "apache_beam.runners.dataflow.internal.apiclient",
}
# Dataflow's default machine has one CPU and 3.75 GB, and on a larger one it would load the model
# once for each CPU. The user's own options come later, and so win.
_DATAFLOW = ("--machine_type=e2-standard-4", "--experiments=no_use_multiple_sdk_containers")

log = logging.getLogger("worker")


class MakePart(beam.DoFn):
    """Turns the number of a part into its file. Doing so twice is harmless."""

    def __init__(self, spec: JobSpec, parts: PartFolder) -> None:
        super().__init__()
        self._spec, self._parts, self._shared = spec, parts, Shared()

    def setup(self) -> None:
        self._runner: LocalRunner = self._shared.acquire(self._load)

    def process(self, number: int) -> None:
        self._runner.write(self._parts, number)

    def _load(self) -> LocalRunner:
        runner = LocalRunner(Plan(self._spec))
        if runner.plan.identity != self._parts.job:
            raise InputError("The model or an input file changed after the job had started.")
        _ = runner.services
        log.warning("Process %d loaded the model.", os.getpid())
        return runner


class BeamRunner:
    """Runs the pipeline. This process loads no TensorFlow unless it is a worker too."""

    def __init__(self, plan: Plan, name: str, workers: int | None, flags: Sequence[str]) -> None:
        self.plan = plan
        kind = name.rpartition(".")[2].lower().removesuffix("runner")
        is_local = kind in _LOCAL_NAMES
        self.name = ON_THIS_MACHINE if is_local else _UNLISTED.get(kind, name)
        _check_installed(kind)
        try:
            self._runner = ProcessRunner() if is_local and workers else create_runner(self.name)
        except (ValueError, ImportError, AttributeError, TypeError) as error:
            raise InputError(f"--runner cannot be {name!r}. {error}") from None
        self.flags = [*_parallelism(self.name, workers), *_defaults(self.name, flags), *flags]

    def fill(self, parts: PartFolder, numbers: list[int], advance: Advance) -> None:
        make = MakePart(self._portable_spec(), replace(parts, folder=parts.folder.absolute()))
        try:
            pipeline = beam.Pipeline(self._runner, PipelineOptions(self.flags))
            _ = pipeline | "Parts" >> beam.Create(numbers) | "Lists" >> beam.ParDo(make)
            _finish(pipeline.run())
        except RecsysError:
            raise
        except Exception as error:
            lines = [line for line in str(error).splitlines() if line.strip()] or [repr(error)]
            raise RecsysError(
                f"The Beam pipeline failed: {lines[-1]}\nRun the command again to go on from the "
                "finished parts; --verbose shows Beam's log."
            ) from error
        advance(sum(len(self.plan.ids(number)) for number in numbers))

    def _portable_spec(self) -> JobSpec:
        """Workers have another working folder, and a store may move on while they start."""
        spec = self.plan.spec
        files = {
            name: str(parse_location(path).absolute()) for name, path in input_files(spec).items()
        }
        run = self.plan.inputs.origin.absolute()
        return with_files(replace(spec, paths=replace(spec.paths, run=run)), files)


def _finish(job: Any) -> None:
    """A cluster's job outlives the command, and would go on writing and costing money."""
    try:
        job.wait_until_finish()
    except KeyboardInterrupt:
        try:
            job.cancel()
        except NotImplementedError:
            pass  # A runner in this process ends with it.
        except Exception as error:
            raise RecsysError(
                f"The Beam job could not be cancelled ({error}). Cancel it on the cluster."
            ) from error
        raise
    except Exception:
        # It may be only the connection to the job that failed.
        with suppress(Exception):
            job.cancel()
        raise


def _defaults(runner: str, flags: Sequence[str]) -> Sequence[str]:
    if "dataflow" in runner.lower():
        return _DATAFLOW
    # Dask would give the first 128 parts to a single worker.
    is_set = any(flag.startswith(("--dask_npartitions", "--dask_partition_size")) for flag in flags)
    return ["--dask_partition_size=1"] if "dask" in runner.lower() and not is_set else []


def _check_installed(kind: str) -> None:
    """Beam would name an extra of its own, and only at the launch."""
    if kind in _NEEDED_MODULES:
        try:
            import_module(_NEEDED_MODULES[kind])
        except ImportError:
            raise InputError(
                f"This runner needs the `{kind}` extra. In a clone, run: pip install '.[{kind}]'"
            ) from None


def _parallelism(runner: str, workers: int | None) -> list[str]:
    """What `--workers` is called on each runner."""
    if workers is None:
        return []
    if runner == ON_THIS_MACHINE:
        return [f"--direct_num_workers={workers}"]
    if "flink" in runner.lower():
        return [f"--parallelism={workers}"]
    if "dataflow" in runner.lower():
        # The first is only where autoscaling starts.
        return [f"--num_workers={workers}", f"--max_num_workers={workers}"]
    raise InputError(
        f"--workers has no meaning on {runner!r}. Set that runner's own options after `--`."
    )
