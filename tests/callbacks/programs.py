"""Training programs that need a process of their own: `python -m ... NAME FOLDER [ARGUMENT]`.

Each imports inside its function, as the order of imports is what is under test.
"""

import gc
import json
import os
import sys
from pathlib import Path


def keras_3(folder):
    __import__("recsys.callbacks")
    from recsys.serving.bundle.framework import tf as for_serving

    assert for_serving.float32  # Its first use imports TensorFlow.
    loaded_for_serving = "keras" in sys.modules
    import keras  # noqa: TID251
    import numpy as np

    from recsys.callbacks import NanWatch, SafeTensorBoard, guard

    lookup = keras.layers.IntegerLookup(vocabulary=[1, 2, 3], name="ids")
    inner = keras.Sequential([keras.layers.Embedding(4, 2, name="table")], name="tower")
    stack = [lookup, inner, keras.layers.Dropout(0.1), keras.layers.Dense(1, name="head")]
    model = keras.Sequential([keras.Input((), dtype="int64"), *stack])
    model.compile("sgd", "mse", steps_per_execution=2, jit_compile=False)
    x, y = np.arange(10) % 4, np.ones(10, "float32")
    logger = SafeTensorBoard(folder, 1, True, True, True, 1, 3, 1, strict=True)
    watch = NanWatch(folder / "good.weights.h5")
    callbacks = [logger, watch, guard(keras.callbacks.CSVLogger(folder / "new" / "log.csv"))]
    model.fit(x, y, 2, epochs=2, callbacks=callbacks, verbose=0)
    model.fit(x, y * np.nan, 2, initial_epoch=2, epochs=9, callbacks=[watch], verbose=0)
    model.load_weights(folder / "good.weights.h5")
    vectors = inner.layers[0].embeddings.numpy()
    inner.layers[0].quantize("int8")
    quantised = SafeTensorBoard(folder.with_name("quantised"), embeddings_freq=1, strict=True)
    quantised.set_model(model)
    quantised.on_epoch_end(0)
    return {
        "loaded_for_serving": loaded_for_serving,
        "vectors": vectors.ravel().tolist(),
        "keras_2_loaded": keras_2_loaded(),
        "watch": [watch.culprit, watch.step],
        "restored": all(np.isfinite(weight).all() for weight in model.get_weights()),
    }


def tuner(folder):
    import keras  # noqa: TID251
    import keras_tuner
    import numpy as np
    import tensorflow as tf

    from recsys.callbacks import SafeTensorBoard

    class Summarising(keras.layers.Layer):
        def call(self, inputs):
            tf.summary.scalar("mean", tf.reduce_mean(inputs))
            return inputs

    def build(choices):
        model = keras.Sequential([keras.Input((1,)), Summarising(), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(choices.Choice("rate", [0.5, 0.25])), "mse")
        return model

    search = keras_tuner.GridSearch(build, "loss", directory=folder / "tuner")
    logger, x = SafeTensorBoard(folder / "logs", update_freq=2, strict=True), np.ones((4, 1))
    search.search(x, x, batch_size=1, validation_data=(x, x), callbacks=[logger], verbose=0)
    rates = {name: trial.hyperparameters["rate"] for name, trial in search.oracle.trials.items()}
    tf.keras.layers.Dense(1)
    return {"rates": rates, "refusal": refusal_to_train(), "keras_2_loaded": keras_2_loaded()}


def refusal_to_train():
    from recsys import RecsysError

    try:
        __import__("recsys.framework")
    except RecsysError as error:
        return str(error)


def keras_2_loaded():
    return "tf_keras" in sys.modules or "TF_USE_LEGACY_KERAS" in os.environ


def mirrored(folder):
    from recsys.callbacks import SafeTensorBoard

    logger = SafeTensorBoard(folder, histogram_freq=1, update_freq=1, strict=True)
    loaded = sorted({"tensorflow", "keras", "tf_keras"} & sys.modules.keys())
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf
    import tensorflow_recommenders  # noqa: F401

    from tests.callbacks import toys

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    model = normalising_model(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
    toys.fit(model, logger, epochs=1)
    return {"loaded": loaded, "moving_mean": model.layers[0].moving_mean.numpy().tolist()}


def worker(folder, index):
    """Only the second worker's loss turns NaN, and the gradients stay finite."""
    cluster = {"worker": ["localhost:23451", "localhost:23452"]}
    task = {"type": "worker", "index": int(index)}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    from recsys.callbacks import NanWatch, SafeTensorBoard
    from tests.callbacks import toys

    def spoil(epoch, logs):
        if (epoch, index) == (1, "1"):
            logs["loss"] = float("nan")

    folder /= index
    watch = NanWatch(folder / "good")
    logger = SafeTensorBoard(folder, histogram_freq=1, update_freq=1, strict=True)
    spoiler = toys.keras.callbacks.LambdaCallback(on_epoch_end=spoil)
    toys.fit(normalising_model(strategy), logger, spoiler, watch, epochs=5)
    return {index: [watch.step, watch.culprit]}


def normalising_model(strategy):
    import tf_keras as keras

    from tests.callbacks import toys

    with strategy.scope():
        stack = [
            keras.layers.BatchNormalization(name="norm"),
            toys.Summarising(),
            keras.layers.Dense(1),
        ]
        model = keras.Sequential([keras.Input((2,)), *stack])
        model.compile("sgd", "mse")
    return model


if __name__ == "__main__":
    gc.disable()  # It would take a fifth of the time, most of which goes on importing.
    result = globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    os.write(1, f"{json.dumps(result)}\n".encode())  # In one piece, as workers share a pipe.
