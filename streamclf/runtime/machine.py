"""The cores and memory that this process may use.

A container's limit is at the top of the cgroup tree that it sees. Slurm's and systemd's are on
the process's own group or on any above it, where Dask does not look.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


@cache
def machine_memory() -> int:
    """Four fifths of the machine's memory, or of the cgroup's limit if that is less."""
    import psutil

    return int(0.8 * min(psutil.virtual_memory().total, memory_limit(_PROC)))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, core_limit(_PROC)))


def memory_limit(proc: Path) -> float:
    folders = _groups(proc, "memory")
    limits = [limit for f in folders for name in _MEMORY_FILES for limit in _numbers(f / name)]
    return min(limits, default=math.inf)


@cache
def core_limit(proc: Path) -> float:
    quotas = (
        _numbers(folder / "cpu.max")
        or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        for folder in _groups(proc, "cpu")
    )
    return min((pair[0] / pair[1] for pair in quotas if pair), default=math.inf)


def _numbers(*files: Path) -> list[int]:
    """Read the files' numbers. Return none if a file is absent, or says `max` or -1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def _groups(proc: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those above it, in cgroup v2 and v1."""
    try:
        groups, mounts = (os.fsdecode((proc / n).read_bytes()) for n in ("cgroup", "mountinfo"))
    except OSError:
        return
    own = {
        "cgroup" if names else "cgroup2": PurePosixPath(path)
        for _, names, path in (line.split(":", 2) for line in groups.splitlines())
        if not names or controller in names.split(",")
    }
    for line in mounts.splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.split()[0], system.split()[-1].split(",")
        if kind in own and (kind == "cgroup2" or controller in options):
            root, top = mount.split()[3:5]
            below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (Path(top, group) for group in (below, *below.parents))
