"""One pair of loops for whatever carries a state along an axis: running totals and extremes.

Each lane of a vector follows one line from its start, so the results are those of a plain loop.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...codegen.control import loop
from ...codegen.simd import Simd, transpose, vector_of
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import (
    FLOAT32,
    FLOAT64,
    INT64,
    Pointer,
    Value,
    Variable,
    minimum,
    number,
    select,
)
from ...runtime import recorder
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape
from .keys import Order

SMALLEST = 8192  # elements
FEWEST_ROWS = 4  # With fewer, most lanes would be idle, and scalars are quicker.
WIDE_VECTORS = (
    4  # A unit takes this many vectors of each row, to use the lines that are prefetched.
)


class Scan(NamedTuple):
    """`step(place, *state, *elements)` gives the next state, whose first part is the result.

    With a `start`, the state is a total in float64 or int64. Without, it is a place and the key of
    the element there. Unless the scan `keeps_all`, only the last result of each line is stored.
    """

    step: Callable[..., tuple[Value, ...]]
    start: float | None = None
    keeps_all: bool = True


def _add(place: Value, total: Value, x: Value) -> tuple[Value]:
    return (total + x,)


def _multiply(place: Value, total: Value, x: Value) -> tuple[Value]:
    return (total * x,)


def _decay(place: Value, total: Value, x: Value, factor: Value) -> tuple[Value]:
    return (total * factor + x,)


def first_best(place: Value, where: Value, best: Value, key: Value) -> tuple[Value, Value]:
    return select(key > best, place, where), select(key > best, key, best)


def _last_best(place: Value, where: Value, best: Value, key: Value) -> tuple[Value, Value]:
    return select(key >= best, place, where), select(key >= best, key, best)


def scan(rule: Scan, inputs: Sequence[Array], dim: int) -> Any:
    """Return the results, in the inputs' shape, less `dim` unless the rule keeps them all."""
    first = inputs[0]
    is_small = first.size < SMALLEST and not recorder.is_on()
    plan = None if is_small else _plan(rule, len(inputs), first.dtype, first.shape, dim)
    if plan is None:
        return NotImplemented
    shape = first.shape if rule.keeps_all else first.shape[:dim] + first.shape[dim + 1 :]
    out = empty(shape, np.int64 if rule.start is None else first.dtype)
    plan(*map(dense, inputs), out)
    return out


def _kernel(rule: Scan) -> Callable[..., Any]:
    return lambda *arguments: scan(rule, arguments[:-1], arguments[-1])


ARGMAX = Scan(first_best, keeps_all=False)
KERNELS = {
    "cumsum": _kernel(Scan(_add, -0.0)),
    "cumprod": _kernel(Scan(_multiply, 1.0)),
    "prod": _kernel(Scan(_multiply, 1.0, keeps_all=False)),
    "decaying_sum": _kernel(Scan(_decay, 0.0)),
    "running_argmax": _kernel(Scan(_last_best)),
}


@planner
def _plan(rule: Scan, count: int, dtype: DType, shape: Shape, dim: int) -> Launch | None:
    order = Order.of(dtype)
    if 0 in shape or not (rule.start is None or order.infinity or dtype == np.int64):
        return None
    simd = Simd.of(dtype) if order.infinity else order.simd
    outer, length, inner = prod(shape[:dim]), shape[dim], prod(shape[dim + 1 :])
    if inner == 1:
        simd = simd._replace(lanes=1) if outer < FEWEST_ROWS else simd
        stage, units, lines = scan_rows, ceil_div(outer, simd.lanes), outer
    else:
        is_wide = inner >= 4 * WIDE_VECTORS * simd.lanes
        simd = simd._replace(lanes=WIDE_VECTORS * simd.lanes) if is_wide else simd
        stage, units, lines = scan_columns, outer * ceil_div(inner, simd.lanes), inner
    effort = Effort(units, units * length * (3 + simd.lanes / 2))
    return stage.bind(simd, rule, order, count, effort=effort, length=length, lines=lines)


class _Lines:
    """This holds the operands and the state of one vector of lines."""

    def __init__(self, task: Task, simd: Simd, rule: Scan, order: Order, count: int) -> None:
        self._rule, self._order = rule, order
        if rule.start is None:
            self.inputs, self.out = task.pointers(order.stored, count), task.pointer(INT64)
            starts = [number(0, INT64), number(order.lowest, order.key)]
        else:
            *self.inputs, self.out = task.pointers(
                simd.stored if order.infinity else INT64, count + 1
            )
            starts = [number(rule.start, FLOAT64 if order.infinity else INT64)]
        self._state = [Variable(each.splat(simd.lanes)) for each in starts]

    @property
    def result(self) -> Value:
        return self._state[0].value

    def advance(self, place: Value, elements: Sequence[Value]) -> Value:
        convert = self._order.keys if self._rule.start is None else self.result.like
        before = [each.value for each in self._state]
        after = self._rule.step(place, *before, *map(convert, elements))
        for variable, value in zip(self._state, after, strict=True):
            variable.value = value
        return after[0]


@Staged
def scan_columns(
    task: Task, simd: Simd, rule: Scan, order: Order, count: int, *, length: Value, lines: Value
) -> None:
    """Scan lines that lie side by side in memory."""
    state = _Lines(task, simd, rule, order, count)
    outer, vector = task.coordinates(ceil_div(lines, simd.lanes))
    column = vector * simd.lanes
    for mask in simd.masks(lines - column):
        for place in loop(length):
            at = (outer * length + place) * lines + column
            result = state.advance(place, [simd.load(each + at, mask) for each in state.inputs])
            if rule.keeps_all:
                simd.store(state.out + at, result, mask)
        if not rule.keeps_all:
            simd.store(state.out + outer * lines + column, state.result, mask)


@Staged
def scan_rows(
    task: Task, simd: Simd, rule: Scan, order: Order, count: int, *, length: Value, lines: Value
) -> None:
    """Scan contiguous lines, by transposing squares of them in registers."""
    state, first = _Lines(task, simd, rule, order, count), task.unit * simd.lanes
    starts = row_starts(simd, first, lines, length)
    whole = length & -simd.lanes
    for place in loop(whole, step=simd.lanes):
        squares = [
            transpose([simd.load(each + at + place) for at in starts]) for each in state.inputs
        ]
        results = [
            _narrowed(state.advance(place + i, elements), state.out)
            for i, elements in enumerate(zip(*squares, strict=True))
        ]
        for at, row in zip(starts, transpose(results), strict=True) if rule.keeps_all else ():
            simd.store(state.out + at + place, row)
    for place in loop(length, whole):
        elements = [vector_of([each[at + place] for at in starts]) for each in state.inputs]
        result = state.advance(place, elements)
        for lane, at in enumerate(starts) if rule.keeps_all else ():
            state.out[at + place] = result.lane(lane)
    if not rule.keeps_all:
        simd.store(state.out + first, state.result, simd.first(lines - first))


def row_starts(simd: Simd, first: Value, rows: Value, length: Value) -> list[Value]:
    """Return the offset of each lane's row. Spare lanes repeat the last, so they need no mask."""
    return [minimum(first + lane, rows - 1) * length for lane in range(simd.lanes)]


def _narrowed(result: Value, out: Pointer) -> Value:
    """Return `result` no wider than it is stored, since that halves the work of transposing it."""
    return result if out.element in (FLOAT64, INT64) else result.to(FLOAT32)
