"""The memory available to this process.

`distributed.system` is not used: importing it loads all of `distributed`, and it reads only the root cgroup, whereas
SLURM and systemd limit a nested one.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")

_assigned_limits: list[int] = []


def _find_cgroup_limit_files() -> Iterator[Path]:
    """Yield the limit files of this process's cgroup and its ancestors. In a container, only the root may exist."""
    try:
        lines = CGROUP_MEMBERSHIP_FILE.read_text(errors="surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        cgroup = PurePosixPath(name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            if not controllers:  # cgroup v2
                yield CGROUP_DIRECTORY / ancestor / "memory.max"
                yield CGROUP_DIRECTORY / ancestor / "memory.high"
            elif "memory" in controllers.split(","):  # cgroup v1
                yield CGROUP_DIRECTORY / "memory" / ancestor / "memory.limit_in_bytes"


def assign_memory_limit(byte_count: int) -> None:
    """Limit this process, which is one of several, to its part of the machine's memory."""
    _assigned_limits.append(byte_count)


def get_memory_limit() -> int:
    """Return the minimum, in bytes, of the physical memory, the cgroup limits and the workers' limits."""
    limits = [psutil.virtual_memory().total, *_assigned_limits]
    for path in _find_cgroup_limit_files():
        with contextlib.suppress(OSError, ValueError):  # the file is absent, or contains "max"
            limits.append(int(path.read_text()))
    # A process with a worker has already imported this module.
    worker_class = getattr(sys.modules.get("distributed.worker"), "Worker", None)
    limits += [worker.memory_manager.memory_limit for worker in list(getattr(worker_class, "_instances", ()))]
    return min(limit for limit in limits if limit)
