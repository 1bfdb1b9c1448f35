"""Max pooling, with vectors along the output's rows, or along the channels where those are last."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...codegen.control import cases, loop, when
from ...codegen.simd import Simd, known_step
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, planner
from ...codegen.values import INT32, Pointer, Value, Variable, maximum, minimum, select
from ...runtime.launcher import Launch
from ..axes.windows import plan_search
from ..conv.layouts import image_result, is_channels_last, relaid
from ..loops.walks import Array, DType, Shape
from ..matmul.epilogues import Result

MOST_LANES = 16
UNROLLED_TAPS = 4  # of a window's row; a wider one is a loop


def max_pool2d(input: Array, *settings: Any) -> Any:
    """The settings are kernel_size, stride, padding, dilation and ceil_mode."""
    if not input.size or input.shape[3] + MOST_LANES * settings[1][1] >= 2**31:
        return NotImplemented  # the lanes of a vector count their columns in 32 bits
    is_last = is_channels_last(input)
    launch, values, places = _plan_forward(input.dtype, input.shape, is_last, *settings)
    out, indices = values.empty(), places.empty()
    launch(relaid(input, is_last), out, indices)
    return out, indices


def max_pool2d_backward(grad: Array, indices: Array, input_shape: Shape, *settings: Any) -> Any:
    if not grad.size or indices.dtype != np.int32:
        return NotImplemented
    is_last = is_channels_last(indices)
    launch, result = _plan_backward(grad.dtype, grad.shape, input_shape, is_last)
    out = result.empty()
    launch(relaid(grad, is_last), relaid(indices, is_last), out)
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

    def bounds(self, margin: int = 0) -> tuple[Array, Array]:
        """Where each undilated window starts and stops, at most `margin` outside the input."""
        starts = np.arange(self.outputs) * self.stride - self.padding
        return np.maximum(starts, -margin), np.minimum(starts + self.kernel, self.inputs + margin)

    def first_inside(self, start: Value) -> Value:
        """Where windows from `start` leave the padding."""
        return start + ceil_div(maximum(-start, 0), self.dilation) * self.dilation

    def inside(self, output: Value) -> tuple[Value, Value]:
        """Where a window starts and stops within the input."""
        start = output * self.stride - self.padding
        return self.first_inside(start), minimum(start + self.kernel * self.dilation, self.inputs)


@planner
def _plan_forward(
    dtype: DType, shape: Shape, is_last: bool, *settings: Any
) -> tuple[Launch, Result, Result]:
    simd, (*pairs, ceil_mode), planes = Simd.of(dtype), settings, shape[0] * shape[1]
    rows, columns = (sweep.counted(ceil_mode) for sweep in map(Sweep, shape[2:], *pairs))
    pooled = (*shape[:2], rows.outputs, columns.outputs)
    values, places = (image_result(each, pooled, is_last) for each in (dtype, np.dtype(np.int32)))
    if is_last:
        cycles = math.prod(pooled) / simd.lanes * (3 * rows.kernel * columns.kernel + 8)
        effort, sizes = Effort(shape[0] * rows.outputs, cycles), {"rows": rows, "columns": columns}
        return pool_row.bind(simd, effort=effort, channels=shape[1], **sizes), values, places
    # Windows that are far apart or few would have to be gathered, or leave most lanes idle.
    is_sparse = known_step(columns.stride) is None or columns.outputs < UNROLLED_TAPS
    is_plain = rows.dilation == columns.dilation == 1 and shape[2] * shape[3] < 2**31
    if is_sparse and is_plain and columns.kernel >= UNROLLED_TAPS:
        return plan_search(dtype, shape, [rows.bounds(), columns.bounds()], True), values, places
    vectors = planes * rows.outputs * ceil_div(columns.outputs, simd.lanes)
    effort = Effort(planes, vectors * (4 * rows.kernel * columns.kernel + 8))
    taps = columns.kernel if columns.kernel <= UNROLLED_TAPS else 1
    step = known_step(columns.stride)
    launch = pool_plane.bind(simd, taps, step, effort=effort, rows=rows, columns=columns)
    return launch, values, places


@Staged
def pool_plane(
    task: Task, simd: Simd, taps: int, step: int | None, *, rows: Sweep, columns: Sweep
) -> None:
    input = task.pointer(simd.element) + task.unit * rows.inputs * columns.inputs
    offset = task.unit * rows.outputs * columns.outputs
    out, indices = task.pointer(simd.element) + offset, task.pointer(INT32) + offset
    stride = step or columns.stride

    def pool_columns(column: Value, left: Value, is_inside: bool) -> None:
        """Pool one vector of columns in every row. Windows inside the input need no masks."""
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
                        found = read(input + line * columns.inputs, left + shift, is_inside)
                        wins = (found > best.value) | found.is_nan()
                        best.value = select(wins, found, best.value)
                        place = lefts + (line * columns.inputs + shift)
                        where.value = select(wins, place, where.value)
            # In a row narrower than a vector, stores overhang into rows that are written later.
            at = row * columns.outputs + column
            for mask in simd.masks(rows.outputs * columns.outputs - at):
                simd.store(out + at, best.value, mask)
                simd.store(indices + at, where.value, mask)

    def read(row: Pointer, start: Value, is_inside: bool) -> Value:
        if is_inside:  # On some processors, masked loads make pooling three times as slow.
            return simd.load(row + start) if step == 1 else simd.load_alternate(row + start)
        return simd.row_reader(start, columns.inputs, stride, -math.inf)(row)

    for nominal in loop(columns.outputs, step=simd.lanes):
        # The last vector backs up over the one before it, as masked stores are slow.
        column = minimum(nominal, maximum(columns.outputs - simd.lanes, 0))
        left = column * stride - columns.padding
        right = left + (simd.lanes - 1) * stride + (columns.kernel - 1) * columns.dilation
        is_within = (left >= 0) & (right < columns.inputs)
        avoids_masks = step in (1, 2) and not simd.has_free_masks
        for is_inside in cases(is_within) if avoids_masks else [False]:
            pool_columns(column, left, is_inside)


@Staged
def pool_row(task: Task, simd: Simd, *, channels: Value, rows: Sweep, columns: Sweep) -> None:
    image, row = task.coordinates(rows.outputs)
    input = task.pointer(simd.element) + image * rows.inputs * columns.inputs * channels
    offset = task.unit * columns.outputs * channels
    out, indices = task.pointer(simd.element) + offset, task.pointer(INT32) + offset
    top, bottom = rows.inside(row)
    for column in loop(columns.outputs):
        left, right = columns.inside(column)
        for channel, mask in simd.spans(channels):
            best = Variable(simd.splat(-math.inf))
            where = Variable(simd.positions().like(top * columns.inputs + left))
            for line in loop(bottom, top, rows.dilation):
                start = line * columns.inputs
                for place in loop(start + right, start + left, columns.dilation):
                    found = simd.load(input + place * channels + channel, mask)
                    wins = (found > best.value) | found.is_nan()
                    best.value = select(wins, found, best.value)
                    where.value = select(wins, where.value.like(place), where.value)
            simd.store(out + column * channels + channel, best.value, mask)
            simd.store(indices + column * channels + channel, where.value, mask)


@planner
def _plan_backward(
    dtype: DType, shape: Shape, input_shape: Shape, is_last: bool
) -> tuple[Launch, Result]:
    planes, outputs, inputs = shape[0] * shape[1], shape[2] * shape[3], math.prod(input_shape[2:])
    channels = shape[1] if is_last else 1
    effort = Effort(planes // channels, planes * (2 * outputs + inputs / 4))
    sizes = {"outputs": outputs, "inputs": inputs, "channels": channels}
    launch = scatter_planes.bind(Simd.of(dtype), is_last, effort=effort, **sizes)
    return launch, image_result(dtype, input_shape, is_last)


@Staged
def scatter_planes(
    task: Task, simd: Simd, is_last: bool, *, outputs: Value, inputs: Value, channels: Value
) -> None:
    """One plane, or all those of a channels-last image."""
    count = channels if is_last else 1
    grad = task.pointer(simd.element) + task.unit * outputs * count
    indices = task.pointer(INT32) + task.unit * outputs * count
    out = task.pointer(simd.element) + task.unit * inputs * count
    simd.clear(out, inputs * count)
    for start in loop(outputs * count, step=count):
        for channel in loop(count):
            where = inputs.like(indices[start + channel])
            with when(where.indexes(inputs)):
                out[where * count + channel] += grad[start + channel]
