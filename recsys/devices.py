"""Names the processors that TensorFlow computes on, and finds GPUs that it cannot use."""

import glob
import os
import subprocess
from collections import Counter
from contextlib import suppress

from recsys.resources import cores

GPU_REMEDY = (
    "Install the CUDA libraries with pip install '.[gpu]' in a clone, and check the driver with "
    "nvidia-smi. To use the CPU without this warning, set CUDA_VISIBLE_DEVICES=-1."
)


def gpus_in_use() -> list[str]:
    """Starts no device, so a strategy can still be made afterwards."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("device_name", "unnamed") for each in details]


def describe_device(gpus: list[str]) -> str:
    """
    >>> describe_device(["Tesla T4", "Tesla T4"])
    'GPU (2 x Tesla T4)'
    """
    if not gpus:
        return f"CPU ({cores()} {'core' if cores() == 1 else 'cores'})"
    return f"GPU ({', '.join(f'{count} x {name}' for name, count in Counter(gpus).items())})"


def unusable_gpu() -> str | None:
    """A warning if this machine has an NVIDIA GPU, TensorFlow finds none, and nobody hid it."""
    import tensorflow as tf

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if is_hidden or tf.config.list_physical_devices("GPU") or not (found := _installed_gpus()):
        return None
    return f"TensorFlow cannot use this machine's GPU ({', '.join(found)}), and takes the CPU."


def _installed_gpus() -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        listed = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=10)
        return list(dict.fromkeys(listed.strip().splitlines()))
    # The program is missing from many containers, and fails beside a driver of another version.
    return sorted(glob.glob("/dev/nvidia[0-9]*"))
