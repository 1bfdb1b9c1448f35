"""conv2d and its two gradients."""

from collections.abc import Callable
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from ..native.arrays import empty
from ..native.launcher import Launch
from ..native.tasks import planner
from .correlation import Channels, Filters, plan_correlation
from .filter_gradient import plan_filter_gradient
from .patches import Window
from .pointwise import assign, dense
from .small_images import is_small_image, plan_linked_gradient, plan_linked_product
from .stencils import is_stencil, plan_stencil
from .walks import Array, DType, Shape

Pair: TypeAlias = tuple[int, int]


def conv2d(input: Array, weight: Array, bias: Array | None, *settings: Any) -> Any:
    """The settings, here and below, are stride, padding, dilation and groups."""
    if not (input.size and weight.size):
        return NotImplemented
    launch, shape = _plan_forward(input.dtype, input.shape, weight.shape, *settings)
    out = empty(shape, input.dtype)
    launch(dense(input), dense(weight), bias if bias is None else dense(bias), out)
    return out


def conv2d_backward_input(grad: Array, weight: Array, input_shape: Shape, *settings: Any) -> Any:
    if not (grad.size and weight.size) or 0 in input_shape:
        return NotImplemented
    run = _plan_backward_input(grad.dtype, input_shape, weight.shape, *settings)
    out = empty(input_shape, grad.dtype)
    run(dense(grad), dense(weight), None, out)
    return out


def conv2d_backward_weight(grad: Array, input: Array, weight_shape: Shape, *settings: Any) -> Any:
    if not (grad.size and input.size):
        return NotImplemented
    run = _plan_backward_weight(grad.dtype, input.shape, weight_shape, *settings)
    out = empty(weight_shape, grad.dtype)
    run(dense(grad), dense(input), out)
    return out


def _geometry(
    shape: Shape, weight_shape: Shape, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> tuple[Channels, Window, Window]:
    rows, columns = map(Window.of, shape[2:], weight_shape[2:], stride, padding, dilation)
    return Channels(shape[0], groups, weight_shape[1], weight_shape[0] // groups), rows, columns


def _layout(weight_shape: Shape, groups: int) -> tuple[Filters, Array]:
    taps = np.arange(weight_shape[2] * weight_shape[3]).reshape(weight_shape[2:])
    size = weight_shape[1] * taps.size
    return Filters(weight_shape[0] // groups * size, size, taps.size), taps


def _plan_special(
    dtype: DType, channels: Channels, rows: Window, columns: Window, backward: bool
) -> Launch | None:
    """A method that beats packed patches on this geometry, if there is one."""
    if is_stencil(channels, rows, columns):
        return plan_stencil(dtype, channels, rows, columns, backward)
    if is_small_image(channels, rows, columns):
        return plan_linked_product(dtype, channels, rows, columns, backward)
    return None


@planner
def _plan_forward(
    dtype: DType, shape: Shape, weight_shape: Shape, *settings: Any
) -> tuple[Launch, Shape]:
    channels, rows, columns = _geometry(shape, weight_shape, *settings)
    launch = _plan_special(dtype, channels, rows, columns, False) or plan_correlation(
        dtype, channels, rows, columns, *_layout(weight_shape, channels.groups)
    )
    return launch, (shape[0], weight_shape[0], rows.outputs, columns.outputs)


@planner
def _plan_backward_weight(
    dtype: DType, shape: Shape, weight_shape: Shape, *settings: Any
) -> Callable[[Array, Array, Array], None]:
    geometry = _geometry(shape, weight_shape, *settings)
    plan = plan_linked_gradient if is_small_image(*geometry) else plan_filter_gradient
    return plan(dtype, *geometry)


@planner
def _plan_backward_input(dtype: DType, shape: Shape, weight_shape: Shape, *settings: Any) -> Launch:
    geometry = _geometry(shape, weight_shape, *settings)
    return _plan_special(dtype, *geometry, True) or _plan_phases(dtype, *geometry, weight_shape)


def _plan_phases(
    dtype: DType, channels: Channels, rows: Window, columns: Window, weight_shape: Shape
) -> Launch:
    """Inputs a stride apart meet the same taps, so each phase is a correlation of stride 1."""
    swapped = channels._replace(inputs=channels.outputs, outputs=channels.inputs)
    filters, taps = _layout(weight_shape, channels.groups)
    turned, phases = filters._replace(output=filters.input, input=filters.output), []
    for (top, down, row_taps), (left, along, column_taps) in product(
        *map(_phases, (rows, columns))
    ):
        chosen = taps[np.ix_(row_taps, column_taps)]
        launch = plan_correlation(dtype, swapped, down, along, turned, chosen)
        phases.append((launch, np.s_[..., top :: rows.stride, left :: columns.stride]))

    def run(grad: Array, weight: Array, bias: None, out: Array) -> None:
        if len(phases) < rows.stride * columns.stride:
            assign(out, np.zeros((), dtype))
        for launch, index in phases:
            target = out[index]
            part = target if target.flags.c_contiguous else empty(target.shape, dtype)
            launch(grad, weight, bias, part)
            if part is not target:
                assign(target, part)

    return run


def _phases(window: Window) -> list[tuple[int, Window, list[int]]]:
    """For each phase that any tap reaches: its first input, the window backwards, and the taps."""
    phases = []
    for first in range(min(window.stride, window.inputs)):
        shifts = [divmod(first - offset, window.stride) for offset in window.offsets]
        if taps := [tap for tap, (_, rest) in enumerate(shifts) if rest == 0]:
            count = len(range(first, window.inputs, window.stride))
            offsets = tuple(shifts[tap][0] for tap in taps)
            phases.append((first, Window(window.outputs, count, 1, offsets), taps))
    return phases
