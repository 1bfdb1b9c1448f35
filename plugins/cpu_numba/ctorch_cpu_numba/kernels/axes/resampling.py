"""Any filter along one axis, which serves interpolation, adaptive pooling and their gradients."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ctorch.dispatch.filters import Filter

from ...codegen.control import loop
from ...codegen.simd import Simd, transpose
from ...codegen.tasks import Effort, Staged, Task, ceil_div, even_block, planner
from ...codegen.values import Pointer, Value, Variable, minimum, multiply_add, select
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape
from .scans import FEWEST_ROWS, row_starts

BLOCK_ELEMENTS, BLOCK_COLUMNS = 4096, 1024
BLOCK_OUTPUTS = 128  # along the last axis; a multiple of every vector's lanes
WIDEST_WINDOW = 8192  # A block of outputs that reads more does without transposing.
# A plan holds its filter's tables, so signals of many lengths could fill the memory.
LONGEST_SHORT, LONG_PLANS_KEPT = 4096, 16


def resample(input: Array, dim: int, filter: Filter) -> Any:
    if not input.size:
        return NotImplemented
    plan = _plan_short if sum(filter.sizes) <= LONGEST_SHORT else _plan_long
    launch, weights = plan(input.dtype, input.shape, dim, filter)
    out = empty((*input.shape[:dim], filter.sizes[1], *input.shape[dim + 1 :]), input.dtype)
    launch(dense(input), out, weights)
    return out


def _plan(dtype: DType, shape: Shape, dim: int, filter: Filter) -> tuple[Launch, Array]:
    simd, (length, count), (starts, sources, weights) = Simd.of(dtype), filter.sizes, filter.taps()
    outer, inner = prod(shape[:dim]), prod(shape[dim + 1 :])
    weights = weights.astype(f"f{simd.itemsize}")
    sizes = {"length": length, "count": count, "starts": starts, "sources": sources}
    work = 3 * (len(sources) + count)
    if inner == 1 and outer >= FEWEST_ROWS:
        read = np.split(sources, starts[BLOCK_OUTPUTS:-1:BLOCK_OUTPUTS])
        windows = np.array([(each.min(), each.max() + 1) if len(each) else (0, 0) for each in read])
        if (widest := int(np.diff(windows).max())) <= WIDEST_WINDOW:
            groups, vectors = ceil_div(outer, simd.lanes), widest + 2 * simd.lanes
            scratch = vectors * simd.lanes * simd.itemsize
            effort = Effort(groups * len(read), groups * (work + 3 * length), scratch)
            return blend_rows.bind(
                simd, effort=effort, **sizes, rows=outer, windows=windows
            ), weights
    simd = simd._replace(lanes=1) if inner == 1 else simd
    width = even_block(inner, BLOCK_COLUMNS, simd.lanes)
    height = even_block(count, BLOCK_ELEMENTS * count // (width * max(len(sources), count)))
    units = outer * ceil_div(count, height) * ceil_div(inner, width)
    effort = Effort(units, outer * work * ceil_div(inner, simd.lanes))
    launch = blend_columns.bind(simd, effort=effort, **sizes, inner=inner, block=(height, width))
    return launch, weights


_plan_short, _plan_long = planner(_plan), planner(_plan, LONG_PLANS_KEPT)


def _blend(
    simd: Simd, taps: tuple[Value, Value], weights: Pointer, read: Callable[[Value], Value]
) -> Value:
    """Return the weighted sum of `read(tap)` over a range of taps."""
    first, stop = taps
    # Starting from the negative zero keeps the sign of a single term that is one.
    total = Variable(simd.splat(select(first < stop, -0.0, 0.0)))
    for tap in loop(stop, first):
        total.value = multiply_add(read(tap), weights[tap], total.value)
    return total.value


@Staged
def blend_columns(
    task: Task,
    simd: Simd,
    *,
    length: Value,
    count: Value,
    starts: Pointer,
    sources: Pointer,
    inner: Value,
    block: tuple[Value, Value],
) -> None:
    """Blend lines that lie side by side in memory."""
    (input, out), weights = task.pointers(simd.stored, 2), task.pointer(simd.element)
    height, width = block
    outer, band, piece = task.coordinates(ceil_div(count, height), ceil_div(inner, width))
    input, out = input + outer * length * inner, out + outer * count * inner

    def blend(row: Value, taps: tuple[Value, Value], at: Value, mask: Value | None) -> None:
        total = _blend(
            simd, taps, weights, lambda tap: simd.load(input + sources[tap] * inner + at, mask)
        )
        simd.store(out + row * inner + at, total, mask)

    for row in loop(minimum((band + 1) * height, count), band * height):
        taps = starts[row], starts[row + 1]
        for at, mask in simd.spans(minimum((piece + 1) * width, inner), piece * width):
            blend(row, taps, at, mask)


@Staged
def blend_rows(
    task: Task,
    simd: Simd,
    *,
    length: Value,
    count: Value,
    starts: Pointer,
    sources: Pointer,
    rows: Value,
    windows: Pointer,
) -> None:
    """Blend contiguous lines, one in each lane, from a transposed copy of the part that is read."""
    (input, out), weights = task.pointers(simd.stored, 2), task.pointer(simd.element)
    group, block = task.coordinates(ceil_div(count, BLOCK_OUTPUTS))
    lanes, results = simd.lanes, task.scratch(simd.element)
    window = results + (lanes - windows[2 * block]) * lanes
    from_rows, to_rows = (row_starts(simd, group * lanes, rows, each) for each in (length, count))
    for at, mask in simd.spans(windows[2 * block + 1], windows[2 * block]):
        square = transpose([simd.load(input + row + at, mask) for row in from_rows])
        for offset, column in enumerate(square):
            simd.store(window + (at + offset) * lanes, column)
    for at, mask in simd.spans(minimum((block + 1) * BLOCK_OUTPUTS, count), block * BLOCK_OUTPUTS):
        for output in loop(minimum(count - at, lanes)):
            taps = starts[at + output], starts[at + output + 1]
            total = _blend(
                simd, taps, weights, lambda tap: simd.load(window + sources[tap] * lanes)
            )
            simd.store(results + output * lanes, total)
        square = transpose([simd.load(results + offset * lanes) for offset in range(lanes)])
        for row, values in zip(to_rows, square, strict=True):
            simd.store(out + row + at, values, mask)
