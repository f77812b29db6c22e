import os
import subprocess
import sys

import pytest

from recsys import resources

GIB = 2**30
V2 = "30 20 0:26 / {0} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 20 0:27 /docker/a {0}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 /docker/a {0}/cpuset ro - cgroup cgroup rw,cpuset\n"
    "33 20 0:29 /docker/a {0}/memory ro - cgroup cgroup rw,memory\n"
)
IN_V1 = "4:memory:/docker/a\n3:cpuset:/other\n2:cpu,cpuacct:/docker/a\n0::/\n"


def container(folder, groups, mounts, files):
    for name, text in {"cgroup": groups, "mountinfo": mounts.format(folder), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}".strip() + "\n")
    return folder


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "cores", "memory"),
    [
        ("0::/", V2, {"cpu.max": "250000 100000", "memory.max": GIB}, 3, GIB),
        ("0::/", V2, {"cpu.max": "10000 100000", "memory.high": GIB}, 1, GIB),
        ("0::/", V2, {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
        (
            "0::/pod/app",
            V2,
            {"pod/app/cpu.max": "800 100", "pod/cpu.max": "400 100", "pod/memory.max": GIB},
            4,
            GIB,
        ),
        (
            IN_V1,
            V1,
            {
                "cpu/cpu.cfs_quota_us": 100000,
                "cpu/cpu.cfs_period_us": 50000,
                "memory/memory.limit_in_bytes": GIB,
            },
            2,
            GIB,
        ),
        (
            IN_V1,
            V1,
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 9223372036854771712,
            },
            64,
            None,
        ),
    ],
)
def test_limits_come_from_the_cgroup(tmp_path, monkeypatch, groups, mounts, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(resources, "PROCESS", tmp_path / "no-cgroups")
    machine = resources.memory()
    monkeypatch.setattr(resources, "PROCESS", container(tmp_path, groups, mounts, files))
    assert (resources.cores(), resources.memory()) == (cores, memory or machine)
    assert resources.memory_budget(GIB // 2, 0.25) == min(GIB // 2, (memory or machine) // 4)


@pytest.mark.skipif(resources.cores() < 2, reason="a quota of one core would change nothing")
def test_running_pools_shrink_to_the_quota_and_the_users_setting_stays(tmp_path):
    program = """
import os, pathlib, sys, numpy, pyarrow, threadpoolctl
from recsys import resources
resources.PROCESS = pathlib.Path(sys.argv[1])
resources.limit_threads()
blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
sizes = [os.environ[f"TF_NUM_{pool}_THREADS"] for pool in ("INTRAOP", "INTEROP")]
print(pyarrow.cpu_count(), *blas, *sizes)
"""
    folder = container(tmp_path, "0::/", V2, {"cpu.max": "100000 100000"})
    env = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")}
    env["TF_NUM_INTEROP_THREADS"] = "7"
    output = subprocess.check_output([sys.executable, "-c", program, folder], env=env, text=True)
    assert output.split() == ["1", "1", "1", "7"]
