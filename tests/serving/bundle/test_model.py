import pytest
import tensorflow as tf

import recsys


@pytest.mark.parametrize(("chosen", "expected"), [(None, [("gpu", True)]), ("false", [])])
def test_serving_takes_gpu_memory_as_it_needs_it(chosen, expected, monkeypatch, shop_run):
    """The GPU is a stand-in, and loading stops before it would be used."""

    def stop(folder):
        raise InterruptedError

    calls = []
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    if chosen:
        monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", chosen)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["gpu"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *a: calls.append(a))
    monkeypatch.setattr(tf.saved_model, "load", stop)

    with pytest.raises(InterruptedError):
        recsys.load(shop_run)

    assert calls == expected
