"""Frees the resources that TensorFlow would keep until the process ends."""

import weakref
from typing import Any


def destroy_with(owner: object, handle: Any) -> None:
    """Destroy a lookup table or a ScaNN searcher once `owner` is garbage.

    Unlike variables, they are registered by name and outlive every object that refers to them.
    The owner may be the handle itself, which the functions that use it keep alive.
    """
    import tensorflow as tf

    copy = tf.identity(handle)

    def destroy() -> None:
        # The collector may run while a function is being traced.
        with tf.init_scope():
            tf.raw_ops.DestroyResourceOp(resource=copy)

    weakref.finalize(owner, destroy).atexit = False
