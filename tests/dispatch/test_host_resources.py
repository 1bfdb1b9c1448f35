"""The host's cores and memory."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import registered, toy_plugin

import ctorch
from ctorch.dispatch import threads

V1 = "/sys/fs/cgroup/cpu,cpuacct"
QUOTAS = {
    "container": {"/proc/self/cgroup": "0::/", "/sys/fs/cgroup/cpu.max": "150000 100000"},
    "parent group": {
        "/proc/self/cgroup": "0::/a.slice/b.service",
        "/sys/fs/cgroup/a.slice/cpu.max": "200000 100000",
        "/sys/fs/cgroup/a.slice/b.service/cpu.max": "max 100000",
    },
    "version 1": {
        "/proc/self/cgroup": "2:memory:/other\n1:cpu,cpuacct:/job",
        f"{V1}/cpu.cfs_quota_us": "-1",
        f"{V1}/cpu.cfs_period_us": "100000",
        f"{V1}/job/cpu.cfs_quota_us": "200000",
        f"{V1}/job/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("name", QUOTAS)
def test_the_thread_count_heeds_quotas(name, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "_read", lambda path: QUOTAS[name].get(str(path), ""))
    assert threads.default_thread_count() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep NumPy's allocator")
def test_tensors_begin_on_a_cache_line():
    for size in [3, 17, 100, *range(5000, 30000, 3001)]:
        x, whole = ctorch.randn(size), ctorch.arange(size)
        made = [x, whole, x + x, whole * 2, x.half(), x.clone(), x[whole], ctorch.zeros(size)]
        made += [ctorch.cat([x, x]), ctorch.tensor(np.ones(size)), x.sort().values, x > 0]
        assert [each.data_ptr() % 64 for each in made] == [0] * len(made)


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda x: ctorch.empty(1 << 50),
        lambda x: ctorch.zeros(1 << 62),
        lambda x: x + 1,
        lambda x: x.int(),
        lambda x: x.clone(),
        lambda x: x[:, :1] @ x[:1],
        lambda x: x.cumsum(0),
    ],
)
def test_running_out_of_memory_is_a_runtime_error(exhaust, each_cpu_plugin):
    with pytest.raises(ctorch.OutOfMemoryError, match="out of memory"):
        exhaust(ctorch.ones(1, 1).expand(1 << 25, 1 << 25))


@pytest.mark.parametrize("exhaust", [lambda x: x * x, lambda x: x.exp(), lambda x: x.sum()])
def test_any_kernels_memory_error_is_converted(exhaust):
    def failing(*_):
        raise MemoryError

    plugin = toy_plugin("scarce")
    kernels = [
        replace(each, function=failing) if each.op in ("mul", "exp", "sum") else each
        for each in plugin.kernels
    ]
    with registered(replace(plugin, kernels=kernels)), pytest.raises(ctorch.OutOfMemoryError):
        exhaust(ctorch.tensor([1.0], device="scarce"))
