"""Limits as each manager lays them out, in a copy of /proc and /sys/fs/cgroup."""

import math

import pytest

from streamclf.runtime.machine import core_limit, memory_limit

V2 = "30 25 0:26 / {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """33 25 0:29 ROOT {top}/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
34 25 0:30 ROOT {top}/cpuset rw - cgroup cgroup rw,cpuset
35 25 0:31 ROOT {top}/memory rw - cgroup cgroup rw,memory
36 25 0:32 / {top}/unified rw - cgroup2 cgroup2 rw"""
NO_LIMIT = "9223372036854771712"
LAYOUTS = {
    "systemd, with a limit on the slice": (
        "0::/work.slice/fit.service",
        V2,
        {
            "work.slice/memory.max": "3000",
            "work.slice/cpu.max": "150000 100000",
            "work.slice/fit.service/memory.max": "max",
            "work.slice/fit.service/memory.high": "2000",
            "work.slice/fit.service/memory.low": "10",
            "work.slice/fit.service/cpu.max": "max 100000",
            "work.slice/other.service/memory.max": "5",
        },
        (2000, 1.5),
    ),
    "Slurm on v1": (
        "5:memory:/slurm/job_7/step_0/task_0\n4:cpuset:/x\n3:cpu,cpuacct:/slurm/job_7\n0::/",
        V1.replace("ROOT", "/"),
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/slurm/job_7/memory.limit_in_bytes": "4000",
            "memory/slurm/job_7/step_0/task_0/memory.limit_in_bytes": NO_LIMIT,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": "100000",
        },
        (4000, math.inf),
    ),
    "Docker on v1, which mounts the container's own group": (
        "5:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab",
        V1.replace("ROOT", "/docker/ab"),
        {
            "memory/memory.limit_in_bytes": "1000",
            "cpu,cpuacct/cpu.cfs_quota_us": "300000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
        (1000, 3),
    ),
    "Kubernetes on v2": ("0::/", V2, {"memory.max": "500", "cpu.max": "50000 100000"}, (500, 0.5)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_tightest_limit_above_the_process_holds(tmp_path, name):
    groups, mounts, files, expected = LAYOUTS[name]
    files = {f"sys/{path}": text for path, text in files.items()}
    files |= {"cgroup": groups, "mountinfo": mounts.format(top=tmp_path / "sys")}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert (memory_limit(tmp_path), core_limit(tmp_path)) == expected


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert memory_limit(tmp_path) == core_limit(tmp_path) == math.inf
