"""The largest element of each wide window of an image, with vectors along the window's rows."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ...codegen.control import loop
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import (
    INT32,
    INT64,
    Pointer,
    Value,
    Variable,
    maximum,
    minimum,
    number,
    select,
)
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape
from .keys import Order


def cell_argmax(input: Array, counts: Shape) -> Any:
    if not input.size or prod(input.shape[-2:]) >= 1 << 31:
        return NotImplemented
    out = empty((*input.shape[:-2], *counts), np.int64)
    _plan_cells(input.dtype, input.shape, counts)(dense(input), out)
    return out


@planner
def _plan_cells(dtype: DType, shape: Shape, counts: Shape) -> Launch:
    bounds = [
        (np.arange(count) * length // count, ceil_div(np.arange(1, count + 1) * length, count))
        for length, count in zip(shape[-2:], counts, strict=True)
    ]
    return plan_search(dtype, shape, bounds, gives_values=False)


def plan_search(
    dtype: DType, shape: Shape, bounds: Sequence[tuple[Array, Array]], gives_values: bool
) -> Launch:
    """Return a launch of (input, int64 places), or of (input, values, int32 places).

    `bounds` holds the windows' starts and stops, down and then across. None may be empty.
    """
    order, counts = Order.of(dtype), tuple(len(starts) for starts, _ in bounds)
    bands = prod(shape[:-2]) * counts[0]
    effort = Effort(bands, 30 * bands * counts[1] + prod(shape) / 2)
    sizes = {"image": shape[-2:], "counts": counts, "bounds": tuple(bounds)}
    return search_band.bind(order.simd, order, gives_values, effort=effort, **sizes)


@Staged
def search_band(
    task: Task,
    simd: Simd,
    order: Order,
    gives_values: bool,
    *,
    image: tuple[Value, Value],
    counts: tuple[Value, Value],
    bounds: tuple[tuple[Pointer, Pointer], ...],
) -> None:
    """Find the first largest element, or else the last NaN, of each window in one row of them."""

    def is_nan(key: Value) -> Value:
        return key > (~order.lowest if order.infinity is None else order.infinity)

    plane, band = task.coordinates(counts[0])
    input = task.pointer(order.stored) + plane * image[0] * image[1]
    values = task.pointer(order.stored) if gives_values else None
    out = task.pointer(INT32 if gives_values else INT64)
    top, bottom = (each[band] for each in bounds[0])
    for window in loop(counts[1]):
        left, right = (each[window] for each in bounds[1])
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
        place, at = reduce_lanes(places, minimum) ^ flip, task.unit * counts[1] + window
        out[at] = place
        if values is not None:
            values[at] = input[place]
