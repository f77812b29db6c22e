"""Calls a loaded signature without Python's overhead, which outweighs a small graph's work."""

from typing import Any

from recsys.serving.bundle.framework import tf

ON_THIS_THREAD = "SINGLE_THREADED_EXECUTOR"
"""The usual executor hands a graph's hundreds of small ops from thread to thread. Batches
side by side use the cores as well, and need no second, optimised copy of the graph."""


class DirectCall:
    """As the signature itself on a CPU, without binding arguments or preparing for gradients."""

    def __init__(self, signature: Any) -> None:
        self._signature, self._captured = signature, signature.captured_inputs
        # A function takes and gives the values of a dictionary in the order of their keys.
        self._inputs = sorted(signature.structured_input_signature[1].items())
        self._outputs = sorted(signature.structured_outputs)
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.experimental.executor_type = ON_THIS_THREAD
        # Optimising takes half a second before the first answer, and gains next to nothing.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._attributes = {
            "f": signature.name,
            "Tout": [output.dtype for output in signature.outputs],
            "config_proto": config.SerializeToString(),
            "executor_type": ON_THIS_THREAD,
        }

    def __call__(self, **inputs: Any) -> dict[str, Any]:
        tensors = [as_tensor(inputs[name], spec.dtype) for name, spec in self._inputs]
        found = tf.raw_ops.StatefulPartitionedCall(
            args=tensors + self._captured, **self._attributes
        )
        return dict(zip(self._outputs, found, strict=True))


def as_tensor(value: Any, dtype: Any = None) -> Any:
    """As `tf.constant` on the CPU, in a tenth of its time."""
    if isinstance(value, tf.Tensor):
        return value
    return tf.__internal__.EagerTensor(value, None, dtype and dtype.as_datatype_enum)
