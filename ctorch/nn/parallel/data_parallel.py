"""`DataParallel`, on one device."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

from ctorch.dispatch import device
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.pytree import containers, is_record
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module

__all__ = ["DataParallel", "data_parallel"]


class DataParallel(Module):
    """Runs `module` on one device, moves its inputs there, and has PyTorch's state keys.

    The device is that of the module's tensors. A module on an accelerator refuses several
    `device_ids`, for which there is `DistributedDataParallel`. On the host they mean nothing, as in
    PyTorch without a GPU. The batch is never split, so `dim` has no effect. On an accelerator, the
    output is moved to `output_device`, if one is given.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike | int] | None = None,
        output_device: DeviceLike | int | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.output_device, self.dim = module, output_device, dim
        self.device_ids = list(device_ids or ())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return data_parallel(
            self.module, args, self.device_ids, self.output_device, self.dim, kwargs
        )


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[DeviceLike | int] | None = None,
    output_device: DeviceLike | int | None = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call `module` on `inputs`, a tuple or one value, as `DataParallel` does.

    `module_kwargs` are the call's keyword arguments. The others are those of `DataParallel`.
    """
    args, kwargs = inputs if isinstance(inputs, tuple) else (inputs,), module_kwargs or {}
    home = next((each.device for each in chain(module.parameters(), module.buffers())), HOST)
    if home is HOST:
        return module(*args, **kwargs)
    if any(_resolved(each, home) != home for each in device_ids or ()):
        raise NotImplementedError(
            f"DataParallel: runs only on the module's device, {home}, but device_ids is "
            f"{device_ids}. For several devices, use DistributedDataParallel"
        )
    args, kwargs = _moved((args, kwargs), home)
    output = module(*args, **kwargs)
    return output if output_device is None else _moved(output, _resolved(output_device, home))


def _resolved(name: DeviceLike | int, home: device) -> device:
    where = device(home.type, name) if isinstance(name, int) else device(name)
    return home if where.type == home.type and where.index is None else where


def _moved(values: Any, where: device) -> Any:
    def move(value: Any) -> Any:
        return value.to(where) if isinstance(value, Tensor) else value

    return containers.tree_map(move, values, is_leaf=is_record)
