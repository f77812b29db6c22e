"""Programs that need a process of their own. The tests run them with `python -m`, by name."""

import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import recsys
from recsys.devices import without_grappler
from recsys.pipelines.progress import Progress, Task
from tests import cli, logs

SETTINGS = {"retrieval": {"epochs": 4}}
"""Those of the shared `films_run`."""


def train(out, events=None, settings=SETTINGS, **options):
    config = recsys.Config(**settings)
    return recsys.train(events or logs.films(), out=out, config=config, quiet=True, **options)


def at(title, epoch, action):
    """A quiet run acts at the end of a stage's epoch, before its checkpoint; at 0, at the start."""

    class Counting(Task):
        ended = 0

        def describe(self, text):
            self.ended += 1
            if self.ended == epoch:
                action()

    @contextmanager
    def stage(self, name, total=None):
        if name.startswith(title) and not epoch:
            action()
        yield Counting() if name.startswith(title) else Task()

    return mock.patch.object(Progress, "stage", stage)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed(out, title):
    with at(title, 2, die):
        train(out, resume=True)


def mirrored():
    from recsys.framework import tf

    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    from tests.pipelines.training.runs import judged, main_list_only

    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with without_grappler(), main_list_only():
        tested = judged(logs.films(), SETTINGS | {"ranker": {}}, strategy)
    curves = {"retrieval": tested.retrieval.fits[0].curve}
    print(json.dumps({"systems": tested.evaluation["systems"], "curves": curves}))


def worker(out, index, dies_in):
    """The ports are free, since `cluster` has a network of its own."""
    workers = {"worker": ["localhost:23001", "localhost:23002"]}
    place = {"cluster": workers, "task": {"type": "worker", "index": int(index)}}
    os.environ["TF_CONFIG"] = json.dumps(place)
    with at(dies_in, 2, die):
        train(out, settings=SETTINGS | {"train": {"strategy": "multi_worker"}}, resume=True)


def cluster(out):
    """Two workers, of which one is killed; then both again."""

    def started(index, dies_in="no stage"):
        return cli.started([sys.executable, "-m", __spec__.name, "worker", out, index, dies_in])

    with started(0), started(1, "Training retrieval") as victim:
        statuses = [victim.wait()]
    saved = [path.name for path in Path(out, "checkpoints").glob("*.npz")]
    logs = Path(out, "logs/retrieval/train")
    before = set(logs.glob("events.*"))
    with started(0) as chief, started(1) as other:
        statuses += [chief.wait(), other.wait()]
    writers = len(set(logs.glob("events.*")) - before)
    print(json.dumps({"statuses": statuses, "saved": saved, "writers": writers}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
