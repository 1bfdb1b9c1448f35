"""Average pooling, as a convolution of every plane with a filter of ones."""

from typing import Any

import numpy as np

from ...codegen.tasks import planner
from ...codegen.values import Value
from ..elementwise.pointwise import apply, dense
from ..layers.pooling import Sweep
from ..loops.walks import Array, DType, Shape
from .convolution import Pair, conv2d, conv2d_backward_input


def avg_pool2d(input: Array, *settings: Any) -> Any:
    plan = _plan(input.dtype, input.shape, *settings)
    if plan is None:
        return NotImplemented
    ones, geometry, divisors = plan
    sums = conv2d(_planes(input), ones, None, *geometry)
    return apply(Value.__truediv__, 4, (sums, divisors), sums).reshape(
        *input.shape[:2], *sums.shape[2:]
    )


def avg_pool2d_backward(grad: Array, input_shape: Shape, *settings: Any) -> Any:
    plan = _plan(grad.dtype, input_shape, *settings)
    if plan is None:
        return NotImplemented
    ones, geometry, divisors = plan
    shares = apply(Value.__truediv__, 4, (_planes(grad), divisors))
    if shares is NotImplemented:
        return NotImplemented
    shape = (len(shares), 1, *input_shape[2:])
    return conv2d_backward_input(shares, ones, shape, *geometry).reshape(input_shape)


def _planes(images: Array) -> Array:
    return dense(images).reshape(-1, 1, *images.shape[2:])


@planner
def _plan(
    dtype: DType,
    shape: Shape,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> tuple[Array, tuple[Any, ...], Array] | None:
    """The filter, the convolution's settings, and each window's divisor."""
    counts = []
    for sweep in map(Sweep, shape[2:], kernel_size, stride, padding, (1, 1)):
        outputs = sweep.counted(False).outputs
        if 0 in shape or sweep.counted(ceil_mode).outputs != outputs:
            return None  # a convolution has no windows that overshoot
        starts = np.arange(outputs) * sweep.stride - sweep.padding
        inside = np.minimum(starts + sweep.kernel, sweep.inputs) - np.maximum(starts, 0)
        counts.append(np.array([sweep.kernel]) if count_include_pad else inside)
    divisors = np.array(divisor_override or np.outer(*counts), dtype)
    return np.ones((1, 1, *kernel_size), dtype), (stride, padding, (1, 1), 1), divisors
