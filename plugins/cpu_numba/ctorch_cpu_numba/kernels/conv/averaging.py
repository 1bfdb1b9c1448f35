"""Average pooling, as a convolution of every plane with a filter of ones.

Windows that are far apart, or that overshoot the image, are averaged along each axis in turn.
"""

from typing import Any

import numpy as np

from ctorch.dispatch.filters import Filter

from ...codegen.simd import known_step
from ...codegen.tasks import planner
from ...codegen.values import Value
from ..axes.resampling import resample
from ..elementwise.pointwise import apply, dense
from ..layers.pooling import Sweep
from ..loops.walks import Array, DType, Shape
from .convolution import Pair, conv2d, conv2d_backward_input


def avg_pool2d(input: Array, *settings: Any) -> Any:
    plan = _plan(input.dtype, input.shape, *settings)
    if plan is None:
        if not input.size:
            return NotImplemented
        down, across = _filters(input.shape, *settings)
        return resample(resample(input, 2, down), 3, across)
    ones, geometry, divisors = plan
    sums = conv2d(_planes(input), ones, None, *geometry)
    return apply(Value.__truediv__, 4, (sums, divisors), sums).reshape(
        *input.shape[:2], *sums.shape[2:]
    )


def avg_pool2d_backward(grad: Array, input_shape: Shape, *settings: Any) -> Any:
    plan = _plan(grad.dtype, input_shape, *settings)
    if plan is None:
        if not grad.size:
            return NotImplemented
        down, across = _filters(input_shape, *settings)
        return resample(resample(grad, 3, across.transposed()), 2, down.transposed())
    ones, geometry, divisors = plan
    shares = apply(Value.__truediv__, 4, (_planes(grad), divisors))
    if shares is NotImplemented:
        return NotImplemented
    shape = (len(shares), 1, *input_shape[2:])
    return conv2d_backward_input(shares, ones, shape, *geometry).reshape(input_shape)


@planner
def _filters(
    shape: Shape,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> list[Filter]:
    sweeps = [
        each.counted(ceil_mode)
        for each in map(Sweep, shape[2:], kernel_size, stride, padding, (1, 1))
    ]
    return [
        Filter(_means, sweep.inputs, sweep.outputs, (sweep, count_include_pad, divisor))
        for sweep, divisor in zip(sweeps, (divisor_override, divisor_override and 1), strict=True)
    ]


def _means(
    length: int, count: int, sweep: Sweep, counts_padding: bool, divisor: int | None
) -> tuple[Array, Array]:
    starts, stops = sweep.bounds()
    sources = starts[:, None] + np.arange(min(sweep.kernel, length))
    first, last = sweep.bounds(sweep.padding if counts_padding else 0)
    weights = np.ones(sources.shape) / (divisor or (last - first)[:, None])
    return np.where(sources < stops[:, None], sources, -1), weights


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
    if 0 in shape or known_step(stride[1]) is None:
        return None
    counts = []
    for sweep in map(Sweep, shape[2:], kernel_size, stride, padding, (1, 1)):
        if sweep.counted(ceil_mode) != sweep.counted(False):
            return None  # a convolution has no windows that overshoot
        starts, stops = sweep.counted(False).bounds()
        counts.append(np.array([sweep.kernel]) if count_include_pad else stops - starts)
    divisors = np.array(divisor_override or np.outer(*counts), dtype)
    return np.ones((1, 1, *kernel_size), dtype), (stride, padding, (1, 1), 1), divisors
