"""A complete ctorch device, "toy". NumPy plays the accelerator, behind a handle that hides it.

It supplies only the primitives. Every other op, and so every model, runs by decomposition.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ctorch.dispatch import (
    OPS,
    Backend,
    HostArray,
    Kernel,
    Plugin,
    Shape,
    array_kernels,
    device,
    hookimpl,
)


class ToyArray:
    """The handle. ctorch reads `shape`, and asks the backend for everything else."""

    def __init__(self, memory: HostArray) -> None:
        self.memory = memory
        self.shape = memory.shape

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("toy memory is not host memory")


class ToyBackend(Backend):
    def from_host(self, array: HostArray, device: device) -> ToyArray:
        return ToyArray(array.copy())

    def to_host(self, handle: ToyArray) -> HostArray:
        return handle.memory.copy()

    def strides(self, handle: ToyArray) -> Shape:
        return tuple(step // handle.memory.itemsize for step in handle.memory.strides)

    def address(self, handle: ToyArray) -> int:
        return handle.memory.ctypes.data


def on_toy(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel on toy handles, from one on NumPy arrays."""

    def unwrap(argument: Any) -> Any:
        if isinstance(argument, list):
            return [each.memory for each in argument]
        return argument.memory if isinstance(argument, ToyArray) else argument

    def wrap(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(wrap, result))
        return None if result is None else ToyArray(np.asarray(result))

    def kernel(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return wrap(function(*map(unwrap, arguments)))

    return kernel


@hookimpl
def ctorch_plugin() -> Plugin:
    available = array_kernels.view_kernels(np) + array_kernels.compute_kernels(np)
    primitives = [
        Kernel(kernel.op, on_toy(kernel.function), kernel.dtypes)
        for kernel in available
        if OPS[kernel.op].decomposition is None
    ]
    return Plugin(
        name="toy", api_version=1, device_type="toy", backend=ToyBackend(), kernels=primitives
    )
