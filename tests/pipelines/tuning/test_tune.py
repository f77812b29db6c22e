import json

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.plugins.hparams import metadata

import recsys
from recsys.config import load_config
from recsys.features import DEFAULT_FEATURES, ItemFeature
from recsys.pipelines import train as training
from recsys.pipelines.training import stages
from recsys.pipelines.training.run_folder import RESULTS, claim
from recsys.pipelines.tuning import study
from recsys.pipelines.tuning.space import DEFAULT_SPACE, checked_space, parse_tries, settings_of
from tests import logs
from tests.pipelines.training.runs import main_list_only
from tests.serving import jobs


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(name) or function(*given))
    return calls


def hparams_of(folder):
    events = (e for f in folder.iterdir() for e in tf.compat.v1.train.summary_iterator(str(f)))
    values = {value.tag: value for event in events for value in event.summary.value}
    content = values[metadata.SESSION_START_INFO_TAG].metadata.plugin_data.content
    return metadata.parse_session_start_info_plugin_data(content).hparams, values.keys()


@main_list_only()
def test_a_search_with_a_recipe_recovers_from_poor_settings(tmp_path, monkeypatch):
    counted, epochs = [], []

    def sales(known):
        counted.append(known.total().sum())
        return known.total()

    readings = counting(monkeypatch, training, "read_dataset")
    tests = counting(monkeypatch, stages, "test")
    # Where counts tell all, as here, useless towers do not trail. So the second trial is told to.
    monkeypatch.setattr(study, "is_poor", lambda curve, is_done, earlier: bool(earlier))
    callback = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: epochs.append(n))
    poor = {"epochs": 2, "learning_rate": 1e-7}

    run = recsys.tune(
        logs.films(users=200, items=60),
        out=tmp_path,
        tries={"retrieval.learning_rate": [1e-7]},
        config=recsys.Config(retrieval=poor, ranker={"epochs": 2}),
        recipe=recsys.Recipe(features=[*DEFAULT_FEATURES, ItemFeature("sales", sales)]),
        callbacks={"ranker": [callback]},
        quiet=True,
    )

    search, settings = run.metrics["search"], load_config(tmp_path / "config.toml").retrieval
    ends = [(trial["state"], trial["epochs"]) for trial in search["trials"]]
    assert ends == [("complete", 2), ("pruned", 1)]
    assert (search["winner"], settings.learning_rate, settings.epochs) == (1, 0.002, 2)
    chosen = run.metrics["served"]
    assert search["trials"][0]["validation"] == pytest.approx(chosen["validation"][chosen["name"]])
    assert len(readings) == len(tests) == 1 and epochs == [0, 1]
    # Once for all trials, and once for the winner, who alone goes on to the later events.
    windows = run.metrics["split"]["validation_windows"]
    assert counted[:windows] == counted[windows:-2] and counted[-2] > counted[windows - 1]
    assert {path.name for path in tmp_path.iterdir()} - {".lock"} == {*RESULTS, "run.json"}
    (first, figures), (second, _) = (hparams_of(tmp_path / f"logs/trials/{n}") for n in (1, 2))
    assert "validation/ndcg@10" in figures and second["trial"].string_value == "pruned"
    assert [row["retrieval.learning_rate"].number_value for row in (first, second)] == [0.002, 1e-7]

    monkeypatch.setattr(training, "train", lambda job, progress: run)
    shown = jobs.succeeds("tune", "events.csv", "--out", tmp_path).out
    assert "pruned" in shown and "retrieval.learning_rate=1e-07" in shown and "Verdict" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--try dim=64", "Did you mean 'retrieval.dim'"),
        ("--try retrieval.dim", "needs a list of values"),
        ("--try retrieval.dim=64,wide", "cannot be 'wide'"),
        ("--try retrieval.dropout=0,1", "less than 1"),
        ("--try retrieval.dim=32 --try retrieval.dim=64", "twice"),
        ("--try seed=1,2", "cannot be tried"),
        ("--try split.days=7,14", "cannot be tried"),
        ("--trials 0", "--trials cannot be 0"),
        ("--minutes nan", "--minutes cannot be nan"),
        ("--set train.strategy=multi_worker", "one machine"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_read(options, message, tmp_path):
    done = jobs.recsys("tune", "absent.csv", "--out", tmp_path / "run", *options.split())

    assert done.status == 2 and message in done.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "tries", [["retrieval.dim=64"], {"retrieval.dim": 64}, {"retrieval": [{"dim": 64}]}]
)
def test_so_it_is_in_python(tries, tmp_path):
    with pytest.raises(recsys.InputError, match=r"retrieval\.dim"):
        recsys.tune("absent.csv", out=tmp_path, tries=tries)


def test_values_are_taken_as_they_are_typed():
    typed = parse_tries(["ranker.learning_rate=.03,1e-2,0.01,", " retrieval.dim = [128, 64]"])
    space = {"retrieval.dim": [64, 128], "ranker.learning_rate": [0.01, 0.03]}

    assert json.dumps(checked_space(typed)) == json.dumps(space)
    assert checked_space({key: np.array(values) for key, values in space.items()}) == space


def test_the_default_space_holds_the_defaults():
    defaults = settings_of(recsys.Config(retrieval={"dim": 128}), DEFAULT_SPACE)

    assert all(value in DEFAULT_SPACE[key] for key, value in defaults.items())


@pytest.mark.parametrize(
    ("begun", "resumed"),
    [({"search": {"a": [1]}}, {}), ({}, {"search": {"a": [1]}}), ({"search": {"a": [1]}},) * 2],
)
def test_only_the_same_search_is_resumed(begun, resumed, tmp_path):
    identity = {"data": "digest", "settings": {}, "recipe": {}}
    with claim(tmp_path, False, False) as folder:
        folder.begin(identity | begun, False, False)
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/search.npz").touch()

    with claim(tmp_path, True, False) as folder:
        if begun == resumed:
            assert folder.begin(identity | resumed, True, False) and folder.has_checkpoints
        else:
            with pytest.raises(recsys.InputError, match="it was begun as"):
                folder.begin(identity | resumed, True, False)
