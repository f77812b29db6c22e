"""What this process may use of its machine."""

import os


def cores() -> int:
    """Fewer than the machine has, under `taskset` or in a container that is pinned to some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
