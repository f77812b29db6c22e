"""What this process may use of its machine: in a container, what its cgroup allows."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path

import loky

PROCESS = Path("/proc/self")
_POOL_SIZES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


def cores() -> int:
    """Those that the process may run on, or its container's CPU quota if that is less."""
    return loky.cpu_count()


def memory() -> int:
    """Bytes: the machine's, or the cgroup's limit if that is less."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min(machine, _memory_limit(PROCESS)))


def memory_budget(wanted: int, share: float) -> int:
    """Bytes for a cache or a buffer: as many as it wants, up to a share of `memory`."""
    return min(wanted, int(share * memory()))


def one_blas_thread() -> AbstractContextManager[object]:
    """For small matrices. BLAS's threads wait by spinning, for seconds on a busy machine."""
    import threadpoolctl

    return threadpoolctl.threadpool_limits(1, "blas")


def limit_threads() -> None:
    """Shrink the libraries' thread pools to the CPU quota. Call it before TensorFlow's first op.

    They count the host's cores, and the kernel stalls a process whose threads spend the quota
    early. Without a quota nothing changes, and a size that the user has set is kept.
    """
    if (count := cores()) >= _allowed_cores():
        return
    if not {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys():
        import pyarrow
        import threadpoolctl

        # These pools may be running already. Those that start later read the environment.
        pyarrow.set_cpu_count(min(count, pyarrow.cpu_count()))
        for pool in threadpoolctl.ThreadpoolController().lib_controllers:
            pool.set_num_threads(min(count, pool.num_threads))
    for name in _POOL_SIZES:
        os.environ.setdefault(name, str(count))


def one_thread_for_each_op() -> None:
    """For a command that makes lists side by side, which an op's own threads would slow by a tenth.

    Call it before TensorFlow's first op. A size that the user has set is kept.
    """
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _memory_limit(process: Path) -> float:
    files = ["memory.max", "memory.high", "memory.limit_in_bytes"]
    limits = (limit for group in _memory_groups(process) for limit in _numbers(group, files))
    return min(limits, default=math.inf)


def _numbers(group: Path, files: list[str]) -> list[int]:
    """The numbers in those files that exist. No limit is written as `max` or `-1`."""
    words = []
    for name in files:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


def _memory_groups(process: Path) -> Iterator[Path]:
    """The folders of the process's groups, version 1 and 2, and of the groups that enclose them."""
    try:
        groups, mounts = (os.fsdecode((process / f).read_bytes()) for f in ("cgroup", "mountinfo"))
    except OSError:
        return
    paths = {}
    for _, controllers, path in (line.split(":", 2) for line in groups.splitlines()):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for fields in (line.split(" ") for line in mounts.splitlines()):
        root, place, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container has only its own group mounted.
            own = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            yield from (place / folder for folder in (own, *own.parents))
