"""One CPU, GPUs, and a TensorFlow that lacks ScaNN. The GPUs are stand-ins."""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from recsys import devices
from recsys.serving.bundle.portable import write_portable_model
from recsys.serving.bundle.scann_graph import read_graph
from recsys.storage import files_in
from tests.cli import finished
from tests.serving.jobs import recsys, succeeds

SMALL_MACHINE = """
import json, sys, numpy as np, tensorflow as tf
from pathlib import Path

stored, portable, *history = sys.argv[1:]
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
# As TensorFlow Serving does: a session, and none of ScaNN's ops.
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    graph = tf.compat.v1.saved_model.load(session, ["serve"], portable)
    signature = graph.signature_def["serving_default"]
    ids = session.run(
        signature.outputs["item_ids"].name, {signature.inputs["history"].name: [history]}
    )
found = {"portable": [item.decode() for item in ids[0]], "scann": "scann" in sys.modules}

from recsys.config.training import IndexConfig
from recsys.serving.bundle import index, scann_graph

vectors = np.eye(8, dtype=np.float32)
# The second device stands for a GPU, on which variables are made unless they are pinned.
scann_graph.hide_unsupported_gpus = lambda: None
tf.config.get_visible_devices = lambda kind: ["gpu"]
with tf.device("CPU:1"):
    new = index.build_index(vectors, vectors, IndexConfig())[0]
    model = scann_graph.load_saved_model(Path(stored))
ids = model.signatures["serving_default"](history=tf.constant([history]))["item_ids"]
found["stored"] = [item.decode() for item in ids.numpy()[0]]
found["nearest"] = new.search(vectors, 1)["rows"].numpy()[:, 0].tolist()
variables = {"new": new.state.dataset, "stored": model.index.state.dataset, "rest": model.item_ids}
found["devices"] = {name: variable.device[-5:] for name, variable in variables.items()}
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Of the release that searched in ScaNN's pool."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[2] / "released/runs-7a9dd70.tar.xz") as packed:
        wanted = (member for member in packed if member.name.startswith("trained/bundle"))
        packed.extractall(folder, wanted, filter="data")
    return folder / "trained/bundle"


@pytest.fixture(scope="module")
def on_one_cpu(bundle, tmp_path_factory):
    """All that needs a process of its own. ScaNN counts the CPUs with `get_nprocs`."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("one-cpu")
    compile_ = ["cc", "-shared", "-fPIC", "-x", "c", "-o", folder / "one.so", "-"]
    assert finished(compile_, input="int get_nprocs(void) { return 1; }").returncode == 0
    write_portable_model(bundle, folder / "models/1")
    assert os.listdir(folder / "models") == ["1"]
    history = pq.read_table(bundle / "items.parquet")["item_id"].to_pylist()[:3]
    program = [sys.executable, "-c", SMALL_MACHINE, bundle / "model", folder / "models/1", *history]
    before = files_in(bundle)

    result = finished(program, env=os.environ | {"LD_PRELOAD": str(folder / "one.so")})

    assert result.returncode == 0, result.stderr
    assert files_in(bundle) == before
    return json.loads(result.stdout.splitlines()[-1])


def test_new_indexes_and_stored_ones_search_on_one_cpu(on_one_cpu):
    assert on_one_cpu["nearest"] == list(range(8))
    assert len(set(on_one_cpu["stored"]) - {""}) == 10


def test_only_the_index_is_pinned_to_the_cpu(on_one_cpu):
    assert on_one_cpu["devices"] == {"new": "CPU:0", "stored": "CPU:0", "rest": "CPU:1"}


def test_the_portable_model_gives_the_bundles_list_without_scann(on_one_cpu):
    assert on_one_cpu["portable"] == on_one_cpu["stored"] and not on_one_cpu["scann"]


def test_a_portable_model_goes_to_a_bucket_and_replaces_nothing(shop_run, bucket):
    succeeds("export", shop_run, "--out", bucket / "1")

    assert "variables/variables.index" in files_in(bucket / "1")
    functions = read_graph(bucket / "1").meta_graphs[0].graph_def.library.function
    ops = {node.op for function in functions for node in function.node_def}
    assert "TopKV2" in ops and not any(op.startswith("Scann") for op in ops)
    again = recsys("export", shop_run, "--out", bucket / "1")
    assert again.status == 2 and "not empty" in again.err


@pytest.mark.parametrize(
    ("capabilities", "kept"),
    [([(7, 5), (9, 0)], [0, 1]), ([(12, 0)], []), ([(10, 0), (8, 9), (5, 2)], [1])],
)
def test_a_gpu_without_kernels_is_named_and_left_alone(capabilities, kept, monkeypatch, caplog):
    gpus = [tf.config.PhysicalDevice(f"GPU:{n}", "GPU") for n in range(len(capabilities))]
    machine = SimpleNamespace(visible=gpus)

    def details(gpu):
        return {"device_name": "Card", "compute_capability": capabilities[gpus.index(gpu)]}

    built = {"cuda_compute_capabilities": ["sm_60", "sm_89", "compute_90"]}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_installed_gpus", lambda: ["Card"])
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: built)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: machine.visible)
    monkeypatch.setattr(
        tf.config, "set_visible_devices", lambda chosen, kind: setattr(machine, "visible", chosen)
    )

    devices.hide_unsupported_gpus()

    assert machine.visible == [gpus[number] for number in kept]
    assert caplog.text.count("built for 6.x to 9.x") == len(gpus) - len(kept)
    warning = devices.unusable_gpu()
    assert warning is None if kept else "the CPU. Card has compute capability 12.0" in warning


@pytest.mark.parametrize(("gpus", "is_left_out"), [([], True), (["gpu"], False)])
def test_grappler_is_left_out_on_a_cpu_only_and_comes_back(gpus, is_left_out, monkeypatch):
    optimizer, option = tf.config.optimizer, "disable_meta_optimizer"
    with devices.without_grappler():  # This puts the suite's own choice back.
        optimizer.set_experimental_options({option: False})
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)

        with pytest.raises(KeyError), devices.without_grappler():
            assert optimizer.get_experimental_options()[option] == is_left_out
            raise KeyError

        assert not optimizer.get_experimental_options()[option]
