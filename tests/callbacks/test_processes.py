import json
import os
import sys
from pathlib import Path

import pytest

from tests import cli
from tests.callbacks import board
from tests.namespaces import isolated

PROGRAM = [sys.executable, "-m", "tests.callbacks.programs"]


def run(*command):
    environment = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}
    root = Path(__file__).parents[2]
    done = cli.finished(command, cwd=root, env=environment)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return {key: value for result in results for key, value in result.items()}


def test_keras_3_imported_after_the_callbacks_and_serving(tmp_path):
    logs = tmp_path / "logs"
    result = run(*PROGRAM, "keras_3", logs)

    quantised, _ = board.projected(logs.with_name("quantised"))["tower/table"]
    assert quantised.ravel() == pytest.approx(result.pop("vectors"), abs=0.01)
    assert result == {
        "loaded_for_serving": False,
        "keras_2_loaded": False,
        "watch": ["tower/table/embeddings", 12],
        "restored": True,
    }
    train = logs / "train"
    weights = ("tower/table/embeddings", "head/kernel", "head/bias")
    assert board.shown(train, "histograms").keys() == {f"{path}/histogram" for path in weights}
    assert board.steps(train, "batch_loss") == [2, 4, 5, 7, 9, 10]
    assert board.steps(train, "epoch_learning_rate") == [0, 1]
    assert board.shown(train)["vocabulary_size/ids"] == [(0, 4), (1, 4)]
    assert "MatMul" in board.operations(train)
    assert board.projected(logs)["tower/table"][0].shape == (4, 2)
    assert list(train.rglob("*.xplane.pb"))
    assert len((logs / "new" / "log.csv").read_text().splitlines()) == 3


def test_keras_2_can_be_chosen_afterwards_and_replicas_are_combined(tmp_path):
    result = run(*PROGRAM, "mirrored", tmp_path)

    assert result["loaded"] == []
    histograms = board.shown(tmp_path / "train", "histograms")
    [(_, buckets)] = histograms["norm/moving_mean/histogram"]
    assert [buckets[0, 0], buckets[-1, 1]] == pytest.approx(sorted(result["moving_mean"]))
    assert len(histograms) == 6
    assert board.steps(tmp_path / "train", "sequential/layer/mean") == [1, 2, 3]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Here Keras 3 is imported before the callbacks."""
    folder = tmp_path_factory.mktemp("tuned")
    return folder, run(*PROGRAM, "tuner", folder)


def test_where_keras_3_is_already_in_use_training_is_refused_with_the_remedy(tuned):
    _, result = tuned

    assert "set TF_USE_LEGACY_KERAS=1 before importing TensorFlow" in result["refusal"]
    assert not result["keras_2_loaded"]


def test_each_trial_of_keras_tuner_gets_a_folder_with_its_own_layers_summaries(tuned):
    folder, result = tuned

    rates = result["rates"]
    assert not result["keras_2_loaded"]
    assert sorted(rates.values()) == [0.25, 0.5] and not (folder / "logs/train").exists()
    for trial, rate in rates.items():
        logs = folder / "logs" / trial / "execution0"
        assert board.shown(logs / "train")["epoch_learning_rate"] == [(0, rate)]
        for phase in ("train", "validation"):
            scalars = board.shown(logs / phase)
            assert [scalars[tag] for tag in scalars if tag.endswith("mean")] == [[(2, 1), (4, 1)]]


@pytest.mark.cluster
def test_only_the_chief_writes_and_all_workers_stop_together(tmp_path):
    both = '"$@" 1 & "$@" 0 && wait $!'
    stops = run(*isolated("sh", "-c", both, "-", *PROGRAM, "worker", tmp_path))

    assert stops == {"0": [6, None], "1": [6, "loss"]}
    assert board.steps(tmp_path / "0/train", "norm/moving_mean/histogram", "histograms") == [0, 1]
    assert (tmp_path / "0/good.index").exists()
    assert not (tmp_path / "1").exists()
