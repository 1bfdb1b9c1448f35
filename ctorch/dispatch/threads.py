"""How many threads kernels use unless the user says otherwise."""

from __future__ import annotations

import math
import os


def default_thread_count() -> int:
    """`OMP_NUM_THREADS` if it is set, as in PyTorch; otherwise the cores this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, _container_quota()))


def _container_quota() -> float:
    # A container often sees all of the host's cores but is throttled to a few.
    try:
        with open("/sys/fs/cgroup/cpu.max") as limits:
            quota, period = map(int, limits.read().split())
    except (OSError, ValueError):
        return math.inf
    return math.ceil(quota / period)
