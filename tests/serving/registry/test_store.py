"""`recsys publish`, the gate and `recsys rollback`."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from recsys.errors import InputError
from recsys.serving.bundle.manifest import USERS, read_manifest
from recsys.serving.registry.locate import locate
from recsys.serving.registry.store import folder_of, read_state
from tests import cli
from tests.namespaces import in_namespaces
from tests.serving.jobs import copy_of, recsys, succeeds, without_tensorflow


@pytest.fixture
def bundle(shop_run, tmp_path):
    """Makes bundles that pass the gate, but for the given figures."""

    def make(name, verdict="better", recall=0.97, coverage=0.6, users=400, data=()):
        def change(_, manifest):
            metrics = manifest["metrics"]
            metrics |= {"verdict": verdict, "users": users}
            metrics["data"] |= {"events": 1000, "users": 100, "items": 50} | dict(data)
            metrics["systems"]["final"]["coverage@10"]["value"] = coverage
            metrics["systems"]["final"]["ndcg@10"]["value"] = 0.0123
            manifest["index"] |= {"recall": recall, "target": 0.95}

        return copy_of(shop_run, tmp_path / name, change)

    return make


@pytest.fixture
def store(bundle, tmp_path):
    succeeds("publish", bundle("a"), tmp_path / "store")
    return tmp_path / "store"


def live(store):
    return read_manifest(locate(store)).version


def test_publish_and_rollback_walk_through_the_versions(bundle, store):
    second = bundle("b")
    assert "Version 2 (model copy-b) is live" in succeeds("publish", second, store).out
    shutil.rmtree(second)
    assert live(store) == "copy-b"
    assert "in place of version 2" in succeeds("rollback", store).out
    assert live(store) == "copy-a"

    assert "Version 3" in succeeds("publish", bundle("c"), store).out
    succeeds("rollback", store)
    assert live(store) == "copy-a", "a version that was rolled back never comes back"
    result = recsys("rollback", store)
    assert result.status == 2 and "no earlier version" in result.err
    assert live(store.rename(store.with_name("moved"))) == "copy-a"


def test_only_the_latest_versions_are_kept(bundle, store):
    for name in "bcd":
        succeeds("publish", bundle(name), store, "--keep", 2)
    assert sorted(os.listdir(store / "versions")) == ["000003", "000004"]


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ({"verdict": "worse"}, "ndcg@10 is 0.0123 against"),
        ({"recall": 0.94}, "recall of 0.940, below the target 0.950"),
        ({"data": {"events": 499}}, "499 events, where the live version has 1,000"),
        ({"data": {"users": 49}}, "49 users"),
        ({"data": {"items": 24}}, "24 items"),
        ({"coverage": 0.29}, "29.0% of the catalogue"),
    ],
)
def test_the_gate_refuses_with_the_figures_unless_forced(figures, message, bundle, store):
    bad = bundle("bad", **figures)
    result = recsys("publish", bad, store)

    assert result.status == 3 and message in result.err
    assert live(store) == "copy-a" and os.listdir(store / "versions") == ["000001"]
    succeeds("publish", bad, store, "--force")
    assert live(store) == "copy-bad"


@pytest.mark.parametrize(
    "figures",
    [
        {"verdict": "unclear"},
        {"recall": 0.95},
        {"data": {"events": 500}},
        {"coverage": 0.1, "users": 40},
        {"coverage": None, "users": 0, "verdict": "unclear"},
    ],
)
def test_the_gate_passes_what_is_not_clearly_bad(figures, bundle, store):
    succeeds("publish", bundle("fair", **figures), store)
    assert live(store) == "copy-fair"


def test_a_refused_first_run_makes_no_store(bundle, tmp_path):
    result = without_tensorflow("publish", bundle("bad", verdict="worse"), tmp_path / "store")
    assert result.returncode == 3 and not (tmp_path / "store").exists()


def test_a_damaged_bundle_is_neither_published_nor_rolled_back_to(bundle, store):
    succeeds("publish", bundle("b"), store)
    (folder_of(store, 1) / USERS).write_bytes(b"cut")
    for command in (["publish", folder_of(store, 1), store, "--force"], ["rollback", store]):
        result = recsys(*command)
        assert result.status == 2 and "is damaged" in result.err
    assert live(store) == "copy-b"


def test_a_folder_that_is_no_store_is_left_alone(bundle, tmp_path):
    run = bundle("a")
    for command in (["publish", run, tmp_path, "--force"], ["rollback", tmp_path]):
        result = recsys(*command)
        assert result.status == 2 and "is not a store" in result.err
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "newer"), ('{"form', "damaged")])
def test_a_newer_or_damaged_store_is_refused(text, message, bundle, store):
    (store / "store.json").write_text(text)
    for command in (["publish", bundle("b"), store], ["rollback", store], ["recommend", store]):
        result = recsys(*command)
        assert result.status == 2 and message in result.err
    assert (store / "store.json").read_text() == text


def test_what_a_killed_publish_left_does_no_harm(bundle, store):
    (folder_of(store, 2) / "model").mkdir(parents=True)
    (folder_of(store, 2) / "model" / "half").touch()
    assert live(store) == "copy-a"
    succeeds("publish", bundle("b"), store)
    assert live(store) == "copy-b" and not list(store.rglob("half"))


def test_writers_at_once_each_get_a_whole_version(bundle, tmp_path):
    store = tmp_path / "store"
    commands = [cli.command("publish", bundle(name), store) for name in "abcd"]
    processes = [subprocess.Popen(command) for command in commands]

    assert [process.wait() for process in processes] == [0] * 4
    versions = read_state(store).versions
    assert [version.number for version in versions] == [1, 2, 3, 4]
    models = [read_manifest(folder_of(store, version.number)).version for version in versions]
    assert sorted(models) == [f"copy-{name}" for name in "abcd"]


def test_a_full_disk_leaves_the_store_as_it_was(bundle, tmp_path):
    first, disk, after = bundle("a"), tmp_path / "disk", tmp_path / "after"
    disk.mkdir()
    room = int(1.5 * sum(path.stat().st_size for path in first.rglob("*")))
    commands = [cli.command("publish", run, disk) for run in (first, bundle("b"))]
    script = "; ".join(map(shlex.join, [*commands, ["cp", "-r", str(disk), str(after)]]))

    mount = f"mount -t tmpfs -o size={room} none {shlex.quote(str(disk))}"
    result = cli.finished(in_namespaces(["--mount"], mount, "sh", "-c", script))

    assert "the disk is full" in result.stderr
    assert live(after) == "copy-a" and os.listdir(after / "versions") == ["000001"]


def test_locate_says_what_a_path_is_instead(shop_run, tmp_path):
    assert locate(shop_run) == locate(shop_run / "bundle") == shop_run / "bundle"
    for path, message in [(tmp_path / "none", "No such file"), (tmp_path, "not a run")]:
        with pytest.raises(InputError, match=message):
            locate(path)
    (tmp_path / "run.json").touch()
    with pytest.raises(InputError, match="has not finished"):
        locate(tmp_path)
    (tmp_path / "store.json").write_text(json.dumps({"format": 1}))
    with pytest.raises(InputError, match="is empty"):
        locate(tmp_path)
