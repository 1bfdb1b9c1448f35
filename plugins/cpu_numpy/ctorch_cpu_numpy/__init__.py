"""The reference plugin for device "cpu": handles are NumPy arrays, and kernels are NumPy calls."""

from __future__ import annotations

import threadpoolctl

from ctorch.dispatch import Plugin, hookimpl
from ctorch_cpu_numpy.backend import NumpyBackend
from ctorch_cpu_numpy.kernels import kernels


@hookimpl
def ctorch_plugin() -> Plugin:
    return Plugin(
        name="cpu_numpy",
        api_version=1,
        device_type="cpu",
        backend=NumpyBackend(),
        kernels=kernels(),
        set_num_threads=_limit_blas_threads,
    )


def _limit_blas_threads(count: int) -> None:
    threadpoolctl.threadpool_limits(count, user_api="blas")
