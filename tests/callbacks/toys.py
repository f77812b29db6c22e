"""Small `tf_keras` models and their data."""

import numpy as np
import tensorflow as tf
import tf_keras as keras

COLOURS = ["red", "green", "blue", "grey"]


class Line(keras.Model):
    """Fits a line, and carries whatever else it is given as attributes."""

    def __init__(self, **cargo):
        super().__init__()
        for name, thing in cargo.items():
            setattr(self, name, thing)
        self.head = keras.layers.Dense(1)

    def call(self, inputs):
        return self.head(inputs)


class Summarising(keras.layers.Layer):
    """Passes its inputs on, after a `tf.summary` call on them."""

    def __init__(self, summarise=lambda inputs: tf.summary.scalar("mean", tf.reduce_mean(inputs))):
        super().__init__(name="layer")
        self.summarise = summarise

    def call(self, inputs):
        self.summarise(inputs)
        return inputs


def line(optimizer="sgd", steps_per_execution=1, eager=False, **cargo):
    model = Line(**cargo)
    model.compile(optimizer, "mse", steps_per_execution=steps_per_execution, run_eagerly=eager)
    return model


def points(batches=3, poisoned=None):
    """Batches of two points; those of batch number `poisoned`, from 1, are NaN."""
    x = np.linspace(-1, 1, batches * 4, dtype="float32").reshape(batches, 2, 2)
    if poisoned:
        x[poisoned - 1] = np.nan
    return tf.data.Dataset.from_tensor_slices((x, x.sum(axis=2, keepdims=True)))


def fit(model, *callbacks, data=None, epochs=2, **options):
    data = points() if data is None else data
    return model.fit(data, callbacks=list(callbacks), epochs=epochs, verbose=0, **options).history


def after_epoch(epoch, action):
    return keras.callbacks.LambdaCallback(
        on_epoch_end=lambda e, _: action() if e == epoch else None
    )


def frozen(value, dtype=None):
    return tf.Variable(value, dtype=dtype, trainable=False)


def end_epoch(callback, model, logs=None, epoch=0):
    """Call the hooks as a custom training loop would, which spares a test the tracing."""
    callback.set_model(model)
    callback.on_epoch_end(epoch, logs)
    return callback


def is_called_for_batches(callback):
    """Whether Keras calls batch hooks, and so waits for each batch, because of this callback."""

    class Spy(keras.callbacks.Callback):
        """Has the default hooks, which Keras calls only if another callback needs its own."""

    spy, calls = Spy(), []
    hooks = keras.callbacks.CallbackList([callback, spy])
    spy.on_train_batch_begin = lambda *_: calls.append(True)
    hooks.on_train_batch_begin(0)
    return bool(calls)
