"""Several devices, and several workers."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import recsys
from tests import cli, logs
from tests.namespaces import isolated
from tests.pipelines.training.runs import metrics_of, ndcg, train

PROGRAM = [sys.executable, "-m", "tests.pipelines.training.programs"]


def last_line(command):
    environment = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}
    done = cli.finished(command, cwd=Path(__file__).parents[3], env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def check_like_one_process(ours, films_run):
    single = metrics_of(films_run)
    for system in ("final", "retrieval"):
        assert ndcg(ours, system) == pytest.approx(ndcg(single, system), rel=0.05)
    losses = [metrics["curves"]["retrieval"][1]["loss"] for metrics in (ours, single)]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_two_devices_train_as_well_as_one(films_run):
    check_like_one_process(json.loads(last_line([*PROGRAM, "mirrored"])), films_run)


def test_a_tpu_is_refused_with_the_cause(tmp_path):
    class Tpu(tf.distribute.TPUStrategy):
        """A real one needs the hardware."""

        extended = tf.distribute.get_strategy().extended

    with pytest.raises(recsys.InputError, match="only dense gradients"):
        train(logs.films(50), tmp_path / "run", strategy=object.__new__(Tpu))


@pytest.mark.cluster
def test_two_workers_go_on_after_one_is_killed_and_train_as_well_as_one(films_run, tmp_path):
    facts = json.loads(last_line(isolated(*PROGRAM, "cluster", tmp_path / "run")))

    assert facts.pop("statuses") == [-signal.SIGKILL, 0, 0]
    assert facts == {"saved": ["retrieval_0.npz"], "writers": 1}
    check_like_one_process(metrics_of(tmp_path / "run"), films_run)


def test_multi_worker_without_a_cluster_says_what_to_set(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)

    with pytest.raises(recsys.InputError, match="TF_CONFIG"):
        train(logs.films(50), tmp_path / "run", {"train": {"strategy": "multi_worker"}})
