"""Names the processors that TensorFlow computes on, and finds GPUs that it cannot use."""

import glob
import logging
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from recsys.resources import cores

GPU_REMEDY = (
    "A GPU needs a driver (see nvidia-smi), the CUDA libraries (pip install '.[gpu]' in a clone) "
    "and a TensorFlow that was built for it. To use the CPU without this warning, set "
    "CUDA_VISIBLE_DEVICES=-1."
)

log = logging.getLogger(__name__)


def hide_unsupported_gpus() -> None:
    """Call it before TensorFlow's first op, which would fail on such a card."""
    import tensorflow as tf

    visible = tf.config.get_visible_devices("GPU")
    if faults := {gpu: fault for gpu in visible if (fault := _lack_of_kernels(gpu))}:
        # It is too late if this program has used TensorFlow already.
        with suppress(RuntimeError):
            tf.config.set_visible_devices([gpu for gpu in visible if gpu not in faults], "GPU")
            for fault in dict.fromkeys(faults.values()):
                log.warning("%s That GPU is not used.", fault)


def gpus_in_use() -> list[str]:
    """Starts no device, so a strategy can still be made afterwards."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("device_name", "unnamed") for each in details]


@contextmanager
def without_grappler() -> Iterator[None]:
    """On a CPU, run graphs as they were traced.

    Optimising takes half a second for each, and only a job of very many lists earns that back.
    """
    import tensorflow as tf

    optimizer, option = tf.config.optimizer, "disable_meta_optimizer"
    before = optimizer.get_experimental_options()[option]
    optimizer.set_experimental_options({option: before or not tf.config.get_visible_devices("GPU")})
    try:
        yield
    finally:
        optimizer.set_experimental_options({option: before})


def describe_device(gpus: list[str]) -> str:
    """
    >>> describe_device(["Tesla T4", "Tesla T4"])
    'GPU (2 x Tesla T4)'
    """
    if not gpus:
        return f"CPU ({cores()} {'core' if cores() == 1 else 'cores'})"
    return f"GPU ({', '.join(f'{count} x {name}' for name, count in Counter(gpus).items())})"


def unusable_gpu() -> str | None:
    """A warning if this machine has an NVIDIA GPU, TensorFlow can use none, and nobody hid it."""
    import tensorflow as tf

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    faults = list(map(_lack_of_kernels, tf.config.list_physical_devices("GPU")))
    if is_hidden or not all(faults) or not (found := _installed_gpus()):
        return None
    warning = f"TensorFlow cannot use this machine's GPU ({', '.join(found)}), and takes the CPU."
    return " ".join([warning, *dict.fromkeys(faults)])


def _lack_of_kernels(gpu: Any) -> str:
    """Why this build of TensorFlow cannot run on a GPU; empty if it can.

    TensorFlow offers to compile its kernels for a newer generation, but that ends in
    CUDA_ERROR_INVALID_PTX (https://github.com/tensorflow/tensorflow/issues/99592).
    """
    import tensorflow as tf

    details = tf.config.experimental.get_device_details(gpu)
    targets = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", [])
    built = [int(major) for major in re.findall(r"_(\d+)\d", " ".join(targets))]
    major, minor = details.get("compute_capability", (0, 0))
    if not (built and major) or min(built) <= major <= max(built):
        return ""
    return (
        f"{details.get('device_name', gpu.name)} has compute capability {major}.{minor}, and "
        f"TensorFlow {tf.__version__} was built for {min(built)}.x to {max(built)}.x."
    )


def _installed_gpus() -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        listed = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=10)
        return list(dict.fromkeys(listed.strip().splitlines()))
    # The program is missing from many containers, and fails beside a driver of another version.
    return sorted(glob.glob("/dev/nvidia[0-9]*"))
