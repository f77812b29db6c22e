"""TensorFlow for serving, which needs no Keras."""

from recsys.garbage import collection_paused

with collection_paused():
    import tensorflow as tf

__all__ = ["tf"]
