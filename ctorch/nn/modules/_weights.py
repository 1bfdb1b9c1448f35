"""Making the parameters of the built-in layers."""

from __future__ import annotations

import math

from ctorch.dispatch import dtype
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.nn import init
from ctorch.nn.parameter import Parameter


def unset(shape: tuple[int, ...], device: DeviceLike | None, dtype: dtype | None) -> Parameter:
    """A parameter for `reset_parameters` to fill."""
    return Parameter(empty(shape, device=device, dtype=dtype))


def draw_for_fan_in(fan_in: int, *tensors: Tensor | None) -> None:
    """The default for weights and biases alike: uniform within 1 / sqrt(fan_in) of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)
