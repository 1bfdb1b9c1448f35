"""Max pooling, with vectors along the output's rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..native.arrays import empty
from ..native.control import loop, when
from ..native.launcher import Launch
from ..native.simd import Simd, known_step
from ..native.tasks import Effort, Size, Staged, Task, ceil_div, planner
from ..native.values import INT32, Value, Variable, maximum, minimum, select
from .pointwise import dense
from .walks import Array, DType, Shape

UNROLLED_TAPS = 4  # of a window's row; a wider one is a loop


def max_pool2d(input: Array, *settings: Any) -> Any:
    """The settings are kernel_size, stride, padding, dilation and ceil_mode."""
    if not input.size:
        return NotImplemented
    launch, shape = _plan_forward(input.dtype, input.shape, *settings)
    out, indices = empty(shape, input.dtype), empty(shape, np.int32)
    launch(dense(input), out, indices)
    return out, indices


def max_pool2d_backward(grad: Array, indices: Array, input_shape: Shape, *settings: Any) -> Any:
    if not grad.size or indices.dtype != np.int32:
        return NotImplemented
    out = empty(input_shape, grad.dtype)
    _plan_backward(grad.dtype, grad.shape, input_shape)(dense(grad), dense(indices), out)
    return out


class Sweep(NamedTuple):
    """The windows along one axis."""

    inputs: Size
    kernel: Size
    stride: Size
    padding: Size
    dilation: Size
    outputs: Size = 0

    def counted(self, ceil_mode: bool) -> "Sweep":
        room = self.inputs + 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        last = ceil_div(room, self.stride) if ceil_mode else room // self.stride
        # Rounding up must not add a window that starts beyond the input.
        return self._replace(outputs=last + (last * self.stride < self.inputs + self.padding))

    def first_inside(self, start: Value) -> Value:
        """Where windows from `start` leave the padding."""
        return start + ceil_div(maximum(-start, 0), self.dilation) * self.dilation


@planner
def _plan_forward(dtype: DType, shape: Shape, *settings: Any) -> tuple[Launch, Shape]:
    simd, (*pairs, ceil_mode), planes = Simd.of(dtype), settings, shape[0] * shape[1]
    rows, columns = (sweep.counted(ceil_mode) for sweep in map(Sweep, shape[2:], *pairs))
    vectors = planes * rows.outputs * ceil_div(columns.outputs, simd.lanes)
    effort = Effort(planes, vectors * (4 * rows.kernel * columns.kernel + 8))
    taps = columns.kernel if columns.kernel <= UNROLLED_TAPS else 1
    step = known_step(columns.stride)
    launch = pool_plane.bind(simd, taps, step, effort=effort, rows=rows, columns=columns)
    return launch, (*shape[:2], rows.outputs, columns.outputs)


@Staged
def pool_plane(
    task: Task, simd: Simd, taps: int, step: int | None, *, rows: Sweep, columns: Sweep
) -> None:
    input = task.pointer(simd.element) + task.unit * rows.inputs * columns.inputs
    offset = task.unit * rows.outputs * columns.outputs
    out, indices = task.pointer(simd.element) + offset, task.pointer(INT32) + offset
    stride = step or columns.stride
    for nominal in loop(columns.outputs, step=simd.lanes):
        # The last vector backs up over the one before it, as masked stores are slow.
        column = minimum(nominal, maximum(columns.outputs - simd.lanes, 0))
        left = column * stride - columns.padding
        lefts = simd.positions() * stride + left
        first_columns = Variable(lefts)
        with when(left < 0):
            first_columns.value = columns.first_inside(lefts)
        for row in loop(rows.outputs):
            top = Variable(row * rows.stride - rows.padding)
            bottom = minimum(top.value + rows.kernel * rows.dilation, rows.inputs)
            with when(top.value < 0):
                top.value = rows.first_inside(top.value)
            best = Variable(simd.splat(-math.inf))
            where = Variable(first_columns.value + top.value * columns.inputs)
            for line in loop(bottom, top.value, rows.dilation):
                for first_tap in loop(columns.kernel if taps == 1 else 1):
                    for tap in range(taps):
                        shift = (first_tap + tap) * columns.dilation
                        read = simd.row_reader(left + shift, columns.inputs, stride, -math.inf)
                        found = read(input + line * columns.inputs)
                        wins = (found > best.value) | found.is_nan()
                        best.value = select(wins, found, best.value)
                        place = lefts + (line * columns.inputs + shift)
                        where.value = select(wins, place, where.value)
            # In a row narrower than a vector, stores overhang into rows that are written later.
            at = row * columns.outputs + column
            for mask in simd.masks(rows.outputs * columns.outputs - at):
                simd.store(out + at, best.value, mask)
                simd.store(indices + at, where.value, mask)


@planner
def _plan_backward(dtype: DType, shape: Shape, input_shape: Shape) -> Launch:
    planes, outputs, inputs = shape[0] * shape[1], shape[2] * shape[3], math.prod(input_shape[2:])
    effort = Effort(planes, planes * (2 * outputs + inputs / 4))
    return scatter_plane.bind(Simd.of(dtype), effort=effort, outputs=outputs, inputs=inputs)


@Staged
def scatter_plane(task: Task, simd: Simd, *, outputs: Value, inputs: Value) -> None:
    grad = task.pointer(simd.element) + task.unit * outputs
    indices = task.pointer(INT32) + task.unit * outputs
    out = task.pointer(simd.element) + task.unit * inputs
    simd.clear(out, inputs)
    for position in loop(outputs):
        where = inputs.like(indices[position])
        with when(where.indexes(inputs)):
            out[where] += grad[position]
