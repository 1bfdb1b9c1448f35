"""Where the largest element lies in each cell of an adaptive pooling."""

from math import prod
from typing import Any

import numpy as np

from ...codegen.control import loop
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import INT64, Value, Variable, maximum, minimum, number, select
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, Shape
from .keys import Order


def cell_argmax(input: Array, counts: Shape) -> Any:
    if not input.size or prod(input.shape[-2:]) >= 1 << 31:
        return NotImplemented
    out = empty((*input.shape[:-2], *counts), np.int64)
    _plan(Order.of(input.dtype), input.shape, counts)(dense(input), out)
    return out


@planner
def _plan(order: Order, shape: Shape, counts: Shape) -> Launch:
    bands = prod(shape[:-2]) * counts[0]
    effort = Effort(bands, 30 * bands * counts[1] + prod(shape) / 2)
    return search_band.bind(order.simd, order, effort=effort, image=shape[-2:], counts=counts)


@Staged
def search_band(
    task: Task, simd: Simd, order: Order, *, image: tuple[Value, Value], counts: tuple[Value, Value]
) -> None:
    """Find the first largest element, or else the last NaN, of each cell in one row of them."""

    def extent(axis: int, cell: Value) -> tuple[Value, Value]:
        length, count = image[axis], counts[axis]
        return ceil_div((cell + 1) * length, count), cell * length // count

    def is_nan(key: Value) -> Value:
        return key > (~order.lowest if order.infinity is None else order.infinity)

    plane, band = task.coordinates(counts[0])
    input, out = task.pointer(order.stored) + plane * image[0] * image[1], task.pointer(INT64)
    bottom, top = extent(0, band)
    for cell in loop(counts[1]):
        right, left = extent(1, cell)
        best = Variable(number(order.lowest, order.key).splat(simd.lanes))
        where = Variable(best.value.like(top * image[1] + left))
        for row in loop(bottom, top):
            for column in loop(right, left, simd.lanes):
                at, mask = row * image[1] + column, simd.first(right - column)
                keys = select(mask, order.keys(simd.load(input + at, mask)), order.lowest)
                wins = (keys > best.value) | is_nan(keys)
                where.value = select(wins, simd.positions(element=order.key) + at, where.value)
                best.value = maximum(keys, best.value)
        peak = reduce_lanes(best.value, maximum)
        flip = select(is_nan(peak), peak.like(-1), 0)
        places = select(best.value.equals(peak), where.value ^ flip, ~order.lowest)
        out[task.unit * counts[1] + cell] = reduce_lanes(places, minimum) ^ flip
