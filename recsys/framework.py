"""TensorFlow with Keras 2, which TensorFlow Recommenders needs. Only training imports this."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from recsys.devices import hide_unsupported_gpus
from recsys.errors import RecsysError
from recsys.garbage import collection_paused
from recsys.resources import limit_threads

KERAS_SWITCH = "TF_USE_LEGACY_KERAS"
_before = os.environ.get(KERAS_SWITCH)
os.environ[KERAS_SWITCH] = "1"

with collection_paused():
    import tensorflow as tf

# `tf.keras` settles on a version when it is first used, and keeps it.
if getattr(tf.keras, "version", lambda: "2")().startswith("3"):
    if _before is None:
        del os.environ[KERAS_SWITCH]
    else:
        os.environ[KERAS_SWITCH] = _before
    raise RecsysError(
        "This process already uses Keras 3 as tf.keras, and TensorFlow Recommenders needs "
        f"Keras 2. Restart Python and set {KERAS_SWITCH}=1 before importing TensorFlow, "
        "or train with the `recsys train` command."
    )

import tensorflow_recommenders as tfrs  # noqa: E402
import tf_keras  # noqa: E402
from tensorflow.python.autograph.core import ag_ctx  # noqa: E402
from tensorflow.python.autograph.core import config as _autograph  # noqa: E402

limit_threads()
hide_unsupported_gpus()

# These have no Python control flow on tensors, and rewriting them would take seconds of every run.
# AutoGraph still converts the other layers of tfrs, and those of users.
_autograph.CONVERSION_RULES += (
    _autograph.DoNotConvert("recsys"),
    _autograph.DoNotConvert(tfrs.layers.dcn.__name__),
)


def traceable(function: Callable[..., Any]) -> Any:
    """A `tf.function` of this package's own code, in which AutoGraph converts only the layers."""

    @wraps(function)
    def converting_layers(*arguments: Any, **named: Any) -> Any:
        with ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
            return function(*arguments, **named)

    return tf.function(converting_layers, autograph=False)


def traced_once(*inputs: tuple[list[int | None] | None, tf.DType]) -> Any:
    """For ops that a graph needs several times. Tracing, saving and loading take time for each."""
    return tf.function(input_signature=[tf.TensorSpec(*each) for each in inputs], autograph=False)


__all__ = ["tf", "tf_keras", "tfrs", "traceable", "traced_once"]
