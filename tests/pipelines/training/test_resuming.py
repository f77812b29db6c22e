"""A run that is killed, interrupted or out of disk goes on, and replaces no run before its end."""

import os
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import recsys
from recsys.pipelines.training.run_folder import claim
from tests import cli, logs
from tests.disks import full_disk
from tests.pipelines.training.programs import SETTINGS, at, train
from tests.pipelines.training.runs import metrics_of


def killed(out, title):
    """As in a user's program, where nothing has chosen Keras or silenced TensorFlow."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    plain["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTRAOP_THREADS"]  # The sums' order.
    program = [sys.executable, "-m", "tests.pipelines.training.programs", "killed"]
    done = cli.finished([*program, out, title], cwd=Path(__file__).parents[3], env=plain)
    assert (done.returncode, done.stdout + done.stderr) == (-signal.SIGKILL, "")


def press_ctrl_c():
    raise KeyboardInterrupt


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and ".next" not in path.parts]
    return {path: path.read_bytes() for path in files if path.name != ".lock"}


def test_a_run_that_is_broken_off_again_and_again_ends_as_an_unbroken_one(
    shop_run, films_run, films_model, tmp_path, capfd
):
    out = shutil.copytree(shop_run, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(recsys.InputError, match="--overwrite"):
        train(out)

    with at("Training retrieval", 2, press_ctrl_c), pytest.raises(KeyboardInterrupt):
        train(out, overwrite=True)
    with pytest.raises(recsys.InputError, match="seed was 0 and is 1"):
        train(out, settings=SETTINGS | {"seed": 1}, resume=True)
    with pytest.raises(recsys.InputError, match=r"the data.* has changed"):
        train(out, logs.films(seed=1), resume=True)
    with at("Training the ranker", 2, press_ctrl_c), pytest.raises(KeyboardInterrupt):
        train(out, resume=True)
    killed(out, "Updating on all")
    with (
        ExitStack() as disk,
        at("Exporting", 0, lambda: disk.enter_context(full_disk(100_000))),
        pytest.raises(recsys.RecsysError, match=r"File too large.*--resume"),
    ):
        train(out, resume=True)
    assert contents(out) == before
    assert len(list(out.glob(".next/checkpoints/*.npz"))) >= 3
    # A kill while the report is written leaves a bundle.
    shutil.copytree(shop_run / "bundle", out / ".next/bundle")

    resumed = train(out, resume=True)

    assert capfd.readouterr() == ("", "")
    assert recsys.load(out).recommend() == films_model.recommend()
    assert resumed.metrics["systems"] == metrics_of(films_run)["systems"]
    assert (out / "notes.txt").read_text() == "mine" and not (out / ".next").exists()
    assert train(out, resume=True) == resumed


def test_a_run_that_was_killed_while_reading_begins_again(tmp_path):
    for name in (".lock", "rejected.draft"):
        (tmp_path / name).touch()

    with at("Loading TensorFlow", 0, press_ctrl_c), pytest.raises(KeyboardInterrupt):
        train(tmp_path, resume=True)

    assert (tmp_path / "config.toml").exists()


def test_other_folders_and_other_writers_are_left_alone(tmp_path):
    (tmp_path / "logs").mkdir()
    with pytest.raises(recsys.InputError, match="is not a run"):
        train(tmp_path, overwrite=True)
    with pytest.raises(recsys.InputError, match=r"missing\.csv"):
        train(tmp_path / "run", tmp_path / "missing.csv")
    with (
        claim(tmp_path / "run", resume=False, overwrite=False),
        pytest.raises(recsys.InputError, match="Another process"),
    ):
        train(tmp_path / "run", overwrite=True)

    assert os.listdir(tmp_path) == ["logs"]
