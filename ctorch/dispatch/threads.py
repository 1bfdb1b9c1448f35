"""How many threads kernels use unless the user says otherwise."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def default_thread_count() -> int:
    """`OMP_NUM_THREADS` if it is set, as in PyTorch; otherwise the cores this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The cores' worth of time that each control group above this process allows.

    A container or service often sees all of the host's cores but is throttled to a few. loky and
    joblib read only the topmost group, which misses systemd's and a cluster scheduler's quotas.
    """
    for line in _read(Path("/proc/self/cgroup")).splitlines() or ["0::/"]:
        _, controllers, own = line.split(":", 2)
        if not controllers:  # version 2
            mounts, names = {_CGROUPS}, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mounts = {_CGROUPS / "cpu", _CGROUPS / controllers}
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(own.lstrip("/"))
        for folder in (mount / each for mount in mounts for each in (group, *group.parents)):
            match " ".join(_read(folder / name) for name in names).split():
                case [quota, period] if quota.isdecimal():  # no limit is "max" or -1
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
