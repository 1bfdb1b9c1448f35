"""Looking up rows, and the gradient of that. An index out of range is left to the reference."""

from typing import Any

import numpy as np

from ...codegen.control import loop, when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import INT64, Value, Variable, minimum
from ...runtime import pool
from ...runtime.arrays import empty, is_negative
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape

UNITS_PER_THREAD = 4  # few, as each of them reads every index


def embedding(weight: Array, indices: Array, padding_idx: int) -> Any:
    indices = dense(indices)
    if not (weight.size and weight.flags.c_contiguous and are_inside(indices, len(weight))):
        return NotImplemented
    out = empty((*indices.shape, weight.shape[1]), weight.dtype)
    _plan_forward(weight.dtype, indices.size, weight.shape[1])(weight, indices, out)
    return out


def embedding_backward(grad: Array, indices: Array, weight_shape: Shape, padding_idx: int) -> Any:
    indices = dense(indices)
    if not (grad.size and are_inside(indices, weight_shape[0])):
        return NotImplemented
    out = empty(weight_shape, grad.dtype)
    launch = _plan_backward(grad.dtype, indices.size, weight_shape, padding_idx)
    launch(dense(grad), indices, out)
    return out


def are_inside(indices: Array, rows: int) -> bool:
    if not indices.size:
        return False
    verdict = empty(1, np.int64)
    _plan_check(indices.size, rows)(indices, verdict)
    return not is_negative(verdict)


@planner
def _plan_check(count: int, rows: int) -> Launch:
    return check_indices.bind(effort=Effort(1, count), count=count, rows=rows)


@planner
def _plan_forward(dtype: DType, count: int, width: int) -> Launch:
    simd = Simd.of(dtype)
    return copy_row.bind(simd, effort=Effort(count, count * 3 * width / simd.lanes), width=width)


@planner
def _plan_backward(dtype: DType, count: int, shape: Shape, padding: int) -> Launch:
    simd, (rows, width) = Simd.of(dtype), shape
    # Every row of the table adds its terms in their order, whichever share it is in.
    share = ceil_div(rows, UNITS_PER_THREAD * pool.size())
    effort = Effort(ceil_div(rows, share), (4 * count + 2 * rows) * width / simd.lanes)
    return add_rows.bind(
        simd, effort=effort, count=count, shape=shape, share=share, padding=padding
    )


@Staged
def check_indices(task: Task, *, count: Value, rows: Value) -> None:
    """Negative if an index is out of range."""
    indices, out = task.pointers(INT64, 2)
    worst = Variable(0)
    for position in loop(count):
        worst.value |= indices[position] | (rows - 1 - indices[position])
    out[0] = worst.value


@Staged
def copy_row(task: Task, simd: Simd, *, width: Value) -> None:
    source = task.pointer(simd.stored).bits + task.pointer(INT64)[task.unit] * width
    target = task.pointer(simd.stored).bits + task.unit * width
    for at, mask in simd.spans(width):
        simd.store(target + at, simd.load(source + at, mask), mask)


@Staged
def add_rows(
    task: Task,
    simd: Simd,
    *,
    count: Value,
    shape: tuple[Value, Value],
    share: Value,
    padding: Value,
) -> None:
    grad, indices, out = (task.pointer(each) for each in (simd.element, INT64, simd.element))
    first, width = task.unit * share, shape[1]
    rows = minimum(shape[0] - first, share)
    simd.clear(out + first * width, rows * width)
    for position in loop(count):
        index = indices[position]
        with when((index - first).indexes(rows) & ~index.equals(padding)):
            for at, mask in simd.spans(width):
                total, term = out + index * width + at, grad + position * width + at
                simd.store(total, simd.load(total, mask) + simd.load(term, mask), mask)
