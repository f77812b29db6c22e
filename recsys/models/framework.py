"""Selects Keras 2, which TensorFlow Recommenders needs. Only training imports this module."""

import os

from recsys.errors import RecsysError
from recsys.garbage import collection_paused
from recsys.resources import limit_threads

_SWITCH = "TF_USE_LEGACY_KERAS"
_before = os.environ.get(_SWITCH)
os.environ[_SWITCH] = "1"

with collection_paused():
    import tensorflow as tf

# `tf.keras` settles on a version when it is first used, and keeps it.
if getattr(tf.keras, "version", lambda: "2")().startswith("3"):
    if _before is None:
        del os.environ[_SWITCH]
    else:
        os.environ[_SWITCH] = _before
    raise RecsysError(
        "This process already uses Keras 3 as tf.keras, and TensorFlow Recommenders needs "
        f"Keras 2. Restart Python and set {_SWITCH}=1 before importing TensorFlow, "
        "or train with the `recsys train` command."
    )

import tensorflow_recommenders as tfrs  # noqa: E402
import tf_keras  # noqa: E402

limit_threads()

without_autograph = tf.autograph.experimental.do_not_convert
"""For what has no Python control flow on tensors, and all that it calls: rewriting is slow."""

__all__ = ["tf", "tf_keras", "tfrs", "without_autograph"]
