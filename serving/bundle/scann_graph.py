"""Edits the ScaNN search inside a SavedModel's graph. The stored files are never changed."""

import glob
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recsys.devices import hide_unsupported_gpus
from recsys.serving.bundle.framework import tf

GRAPH, FINGERPRINT = "saved_model.pb", "fingerprint.pb"
SEARCH_OP, SEARCHER_OP = "Scann>ScannSearchBatched", "Scann>TensorsToScann"


def load_saved_model(folder: Path) -> Any:
    """`tf.saved_model.load`, with a search that works on this machine's processors."""
    hide_unsupported_gpus()
    stored = read_graph(folder)
    edits = _search_serially(stored), bool(tf.config.get_visible_devices("GPU")) and _pin(stored)
    options = tf.saved_model.LoadOptions(experimental_variable_policy="save_variable_devices")
    # TensorFlow would read such a path as a pattern.
    if not (any(edits) or glob.has_magic(str(folder)) or "\\" in str(folder)):
        return tf.saved_model.load(str(folder), options=options)
    with tempfile.TemporaryDirectory() as edited:
        Path(edited, GRAPH).write_bytes(stored.SerializeToString())
        for entry in folder.resolve().iterdir():
            if entry.name not in (GRAPH, FINGERPRINT):
                Path(edited, entry.name).symlink_to(entry)
        return tf.saved_model.load(edited, options=options)


def read_graph(folder: Path) -> Any:
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString((folder / GRAPH).read_bytes())


def search_exactly(stored: Any) -> None:
    """Replace ScaNN's ops by stock ones that score every item.

    The variable that holds the items' vectors takes the place of the searcher that was built
    from it, so no function's arguments change.
    """
    exact = _exact_search()
    for function, node in _nodes(stored, SEARCHER_OP):
        vectors = _producer(function, node.input[0]).input[0]
        _replace(function, node, "Identity", [vectors], ["searcher_handle"])
        node.attr["T"].type = tf.resource.as_datatype_enum
    for function, node in _nodes(stored, SEARCH_OP):
        _replace(
            function, node, "StatefulPartitionedCall", node.input[:3], ["indices", "distances"]
        )
        node.attr["f"].func.name = exact.signature.name
        node.attr["Tin"].list.type.extend(arg.type for arg in exact.signature.input_arg)
        node.attr["Tout"].list.type.extend(arg.type for arg in exact.signature.output_arg)
    meta = stored.meta_graphs[0]
    meta.graph_def.library.function.append(exact)
    meta.meta_info_def.ClearField("stripped_op_list")


def best_products(vectors: Any, queries: Any, k: Any) -> tuple[Any, Any]:
    """The rows and scores of each query's `k` best vectors, or of all if there are fewer."""
    products = tf.matmul(queries, vectors, transpose_b=True)
    scores, rows = tf.math.top_k(products, tf.minimum(k, tf.shape(products)[1]))
    return rows, scores


def _exact_search() -> Any:
    specs = [([], tf.resource), ([None, None], tf.float32), ([], tf.int32)]

    @tf.function(input_signature=[tf.TensorSpec(*spec) for spec in specs], autograph=False)
    def exact_search(vectors: tf.Tensor, queries: tf.Tensor, k: tf.Tensor) -> Any:
        return best_products(
            tf.raw_ops.ReadVariableOp(resource=vectors, dtype=tf.float32), queries, k
        )

    return exact_search.get_concrete_function().function_def


def _search_serially(stored: Any) -> bool:
    """Bundles of recsys 0.1.0 search in ScaNN's own thread pool: see `index.py`."""
    flags = [_producer(function, node.input[5]) for function, node in _nodes(stored, SEARCH_OP)]
    parallel = [flag for flag in flags if flag.attr["value"].tensor.bool_val[0]]
    for flag in parallel:
        flag.attr["value"].tensor.bool_val[0] = False
    return bool(parallel)


def _pin(stored: Any) -> bool:
    """ScaNN runs only on the CPU, and each search would copy its variables from the GPU."""
    objects = stored.meta_graphs[0].object_graph_def.nodes
    members = [{child.local_name: child.node_id for child in each.children} for each in objects]
    states = [named for named in members if "scann_config" in named]
    for number in [number for named in states for number in named.values()]:
        if objects[number].HasField("variable"):
            objects[number].variable.device = "CPU:0"
    return bool(states)


def _nodes(stored: Any, op: str) -> Iterator[tuple[Any, Any]]:
    for function in stored.meta_graphs[0].graph_def.library.function:
        yield from ((function, node) for node in function.node_def if node.op == op)


def _producer(function: Any, tensor: str) -> Any:
    """Inside a function, a tensor is named `node:output:0`."""
    return next(node for node in function.node_def if node.name == tensor.partition(":")[0])


def _replace(function: Any, node: Any, op: str, inputs: list[str], outputs: list[str]) -> None:
    """Give a node another op, whose one list `output` stands for the old op's `outputs`."""
    node.op = op
    node.input[:] = [*inputs, *(name for name in node.input if name.startswith("^"))]
    node.ClearField("attr")
    renamed = {f"{node.name}:{old}:0": f"{node.name}:output:{n}" for n, old in enumerate(outputs)}
    for user in function.node_def:
        user.input[:] = [renamed.get(name, name) for name in user.input]
    function.ret.update({key: renamed.get(name, name) for key, name in function.ret.items()})
