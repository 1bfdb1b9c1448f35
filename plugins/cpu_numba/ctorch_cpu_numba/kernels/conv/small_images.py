"""Convolution of small images with many channels, as matrix products over the whole batch.

Vectors along a small image's pixels are partly empty, and much of a filter hangs over its edge.
So the operands are copied to [pixel, image, channel], where each tap links runs of rows of the
input and of the output by one matrix, and the padding costs nothing.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, loop, when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block
from ...codegen.values import Value, Variable, minimum
from ...runtime.arrays import empty
from ..elementwise.pointwise import assign
from ..loops.walks import Array, DType
from ..matmul.panels import Matrix, multiply, packed, packed_size, panels_of, spread_pitch
from .correlation import Channels, Filters
from .patches import Window

SMALL_PLANE = 64  # output pixels
CHANNELS_PER_PIXEL = 2  # with fewer, the copies cost more than they save
FEWEST_CHANNELS = 32
FEWEST_ROWS = 12  # in a run
COLUMNS = 32  # channels that a unit produces
PACKED_BYTES = 160 << 10  # of a unit's filters, which stay in the second-level cache


class Links(NamedTuple):
    """Each line of the table has a tap, a run's first row on either side, and its length."""

    count: Size
    table: Size

    @classmethod
    def of(cls, images: int, rows: Window, columns: Window) -> "Links":
        """The input's side comes first."""
        lines: list[list[int]] = []
        pixels = list(product(range(rows.outputs), range(columns.outputs)))
        for tap, (down, along) in enumerate(product(rows.offsets, columns.offsets)):
            follows = None
            for pixel, (row, column) in enumerate(pixels):
                top, left = row * rows.stride + down, column * columns.stride + along
                if 0 <= top < rows.inputs and 0 <= left < columns.inputs:
                    source = top * columns.inputs + left
                    if (source, pixel) != follows:
                        lines.append([tap, source * images, pixel * images, 0])
                    lines[-1][3] += images
                    follows = source + 1, pixel + 1
        return cls(len(lines), np.array(lines, np.int64).reshape(-1, 4))

    def line(self, number: Value) -> list[Value]:
        return [self.table[4 * number + field] for field in range(4)]

    def cycles(self, simd: Simd, channels: Channels) -> float:
        return float(self.table[:, 3].sum() * channels.inputs * channels.outputs / simd.lanes / 2)


def is_small_image(channels: Channels, rows: Window, columns: Window) -> bool:
    plane, run = rows.outputs * columns.outputs, columns.outputs if columns.stride == 1 else 1
    fewest = max(FEWEST_CHANNELS, CHANNELS_PER_PIXEL * plane)
    return (
        channels.groups == 1
        and plane <= SMALL_PLANE
        and len(rows.offsets) * len(columns.offsets) > 1
        and min(channels.inputs, channels.outputs) >= fewest
        and channels.images * run >= FEWEST_ROWS
    )


def plan_linked_product(
    dtype: DType, channels: Channels, rows: Window, columns: Window, backward: bool
) -> Callable[..., None]:
    """A function of (input, weight, bias or None, out): the result, or the input's gradient."""
    simd, links = Simd.of(dtype), Links.of(channels.images, rows, columns)
    inputs, outputs = channels.inputs, channels.outputs
    taps = len(rows.offsets) * len(columns.offsets)
    filters, plane = Filters(0, inputs * taps, taps), rows.outputs * columns.outputs
    if backward:
        links = links._replace(table=links.table[:, [0, 2, 1, 3]])
        inputs, outputs, plane = outputs, inputs, rows.inputs * columns.inputs
        filters = Filters(0, filters.input, filters.output)
    slab = even_block(inputs, PACKED_BYTES // (taps * COLUMNS * dtype.itemsize))
    scratch = taps * packed_size(simd, COLUMNS, slab) * dtype.itemsize
    launch = produce_channels.bind(
        simd,
        effort=Effort(ceil_div(outputs, COLUMNS), links.cycles(simd, channels), scratch),
        links=links,
        filters=filters,
        extents=(plane * channels.images, outputs, inputs),
        taps=taps,
        slab=slab,
    )

    def run(input: Array, weight: Array, bias: Array | None, out: Array) -> None:
        sums = _by_pixel(simd, out)
        launch(_copied_by_pixel(simd, input), weight, bias, sums)
        assign(out, sums)

    return run


def plan_linked_gradient(
    dtype: DType, channels: Channels, rows: Window, columns: Window
) -> Callable[[Array, Array, Array], None]:
    """A function of (grad, input, out): the weight's gradient."""
    simd, links = Simd.of(dtype), Links.of(channels.images, rows, columns)
    taps, longest = len(rows.offsets) * len(columns.offsets), int(links.table[:, 3].max(initial=1))
    share = even_block(channels.outputs, PACKED_BYTES // (taps * COLUMNS * dtype.itemsize), 6)
    units = ceil_div(channels.inputs, COLUMNS) * ceil_div(channels.outputs, share)
    scratch = (taps * share * COLUMNS + packed_size(simd, COLUMNS, longest)) * dtype.itemsize
    launch = sum_links.bind(
        simd,
        effort=Effort(units, links.cycles(simd, channels), scratch),
        links=links,
        channels=channels,
        taps=taps,
        share=share,
    )
    return lambda grad, input, out: launch(
        _copied_by_pixel(simd, grad), _copied_by_pixel(simd, input), out
    )


def _by_pixel(simd: Simd, like: Array) -> Array:
    """An NCHW view of fresh memory that has a row for each pixel of each image."""
    images, channels, *plane = like.shape
    memory = empty((*plane, images, spread_pitch(simd, channels)), like.dtype)
    return memory[..., :channels].transpose(2, 3, 0, 1)


def _copied_by_pixel(simd: Simd, images: Array) -> Array:
    copy = _by_pixel(simd, images)
    assign(copy, images)
    return copy


@Staged
def produce_channels(
    task: Task,
    simd: Simd,
    *,
    links: Links,
    filters: Filters,
    extents: tuple[Value, Value, Value],
    taps: Value,
    slab: Value,
) -> None:
    (rows, outputs, inputs), first = extents, task.unit * COLUMNS
    input, weight, bias, out = task.pointers(simd.element, 4)
    columns, sums = (
        minimum(outputs - first, COLUMNS),
        Matrix(out + first, spread_pitch(simd, outputs)),
    )
    panels = panels_of(simd, Matrix(weight, 1), columns, slab, task.scratch(simd.element))
    tap_size = packed_size(simd, COLUMNS, slab)
    for at, mask in simd.spans(columns):
        level = Variable(simd.splat(0))
        with when(bias.present):
            level.value = simd.load(bias + first + at, mask)
        for row in loop(rows):
            simd.store(sums.row(row) + at, level.value)

    for start, depth in blocks(inputs, slab):
        for column, mask in simd.spans(columns):
            _, offset = divmod(column, panels.width)
            for k in loop(depth):
                source = weight + (first + column) * filters.output + (start + k) * filters.input
                line = panels.at(column - offset) + k * panels.width + offset
                for tap in loop(taps):
                    simd.store(line + tap * tap_size, simd.load(source + tap, mask, filters.output))
        for link in loop(links.count):
            tap, source_row, row, length = links.line(link)
            left = Matrix(input + start, spread_pitch(simd, inputs)).below(source_row)
            right = panels._replace(memory=panels.memory + tap * tap_size)
            multiply((length, columns, depth), left, right, sums.below(row), adds=True)


@Staged
def sum_links(
    task: Task, simd: Simd, *, links: Links, channels: Channels, taps: Value, share: Value
) -> None:
    grad, input, out = task.pointers(simd.element, 3)
    block, part = task.coordinates(ceil_div(channels.outputs, share))
    first, top = block * COLUMNS, part * share
    columns, rows = (
        minimum(channels.inputs - first, COLUMNS),
        minimum(channels.outputs - top, share),
    )
    grads = Matrix(grad + top, spread_pitch(simd, channels.outputs))
    inputs = Matrix(input + first, spread_pitch(simd, channels.inputs))
    sums = Matrix(task.scratch(simd.element), COLUMNS)
    simd.clear(sums.corner, taps * share * COLUMNS)
    for link in loop(links.count):
        tap, source_row, row, length = links.line(link)
        right = packed(simd, inputs.below(source_row), columns, length, sums.row(taps * share))
        left = grads.below(row).turned
        multiply((rows, columns, length), left, right, sums.below(tap * share), adds=True)
    for row in loop(rows):
        filters = out + ((top + row) * channels.inputs + first) * taps
        for tap in loop(taps):
            for at, mask in simd.spans(columns):
                total = simd.load(sums.row(tap * share + row) + at)
                simd.store(filters + at * taps + tap, total, mask, taps)
