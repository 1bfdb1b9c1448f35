"""The loss of labels under log-probabilities. A label out of range is left to the reference."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...codegen.control import loop, when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import INT64, Pointer, Value, Variable, minimum, select
from ...runtime.arrays import empty, is_negative
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape, is_walkable

BLOCK_ROWS, BLOCK_ELEMENTS = 512, 8192


def nll_loss(
    input: Array, target: Array, weight: Array | None, ignored: int, reduction: str
) -> Any:
    layout = input.dtype, input.shape, input.strides
    plan = _plan_forward(*layout, weight is not None, ignored, reduction == "mean")
    if plan is None:
        return NotImplemented
    pick, add_up, blocks = plan
    losses, sums = empty(len(input), input.dtype), empty((blocks + 1, 3), np.float64)
    loss, total = empty((), input.dtype), empty((), input.dtype)
    pick(input, dense(target), None if weight is None else dense(weight), losses, sums)
    add_up(sums, loss, total)
    if is_negative(sums[-1]):
        return NotImplemented
    return losses if reduction == "none" else loss, total


def nll_loss_backward(
    grad: Array,
    target: Array,
    weight: Array | None,
    total: Array,
    input_shape: Shape,
    ignored: int,
    reduction: str,
) -> Any:
    if 0 in input_shape:
        return NotImplemented
    out = empty(input_shape, grad.dtype)
    launch = _plan_backward(grad.dtype, input_shape, weight is not None, ignored, reduction)
    launch(dense(grad), dense(target), None if weight is None else dense(weight), total, out)
    return out


@planner
def _plan_forward(
    dtype: DType, shape: Shape, strides: Shape, weighs: bool, ignored: int, averages: bool
) -> tuple[Launch, Callable[..., None], int] | None:
    if 0 in shape or not is_walkable(dtype.itemsize, *strides):
        return None
    simd, blocks = Simd.of(dtype), ceil_div(shape[0], BLOCK_ROWS)
    steps = tuple(stride // dtype.itemsize for stride in strides)
    sizes = {"shape": shape, "steps": steps, "ignored": ignored}
    pick = pick_block.bind(simd, weighs, effort=Effort(blocks, 8 * shape[0]), **sizes)
    return pick, add_blocks.bind(simd, averages, effort=Effort(1, blocks), blocks=blocks), blocks


@planner
def _plan_backward(
    dtype: DType, shape: Shape, weighs: bool, ignored: int, reduction: str
) -> Launch:
    simd, (rows, classes) = Simd.of(dtype), shape
    block = ceil_div(BLOCK_ELEMENTS, classes)
    effort = Effort(ceil_div(rows, block), rows * (4 + 2 * classes / simd.lanes))
    sizes = {"shape": shape, "block": block, "ignored": ignored}
    return spread_block.bind(simd, weighs, reduction, effort=effort, **sizes)


def _rows(task: Task, rows: Value, block: Value | int) -> Iterator[Value]:
    return loop(minimum((task.unit + 1) * block, rows), task.unit * block)


def _counts(label: Value, classes: Value, ignored: Value) -> Value:
    return label.indexes(classes) & ~label.equals(ignored)


@Staged
def pick_block(
    task: Task,
    simd: Simd,
    weighs: bool,
    *,
    shape: tuple[Value, Value],
    steps: tuple[Value, Value],
    ignored: Value,
) -> None:
    """Find each row's loss, and the sums of the bad labels (as -1 each), losses and weights."""
    input, target = task.pointer(simd.element), task.pointer(INT64)
    weight, losses = task.pointers(simd.element, 2)
    sums = faults, total, shares = [Variable(0.0) for _ in range(3)]
    for row in _rows(task, shape[0], BLOCK_ROWS):
        label, losses[row] = target[row], 0
        faults.value -= select(label.indexes(shape[1]) | label.equals(ignored), 0.0, 1.0)
        with when(_counts(label, shape[1], ignored)):
            loss = -input[row * steps[0] + label * steps[1]]
            losses[row] = loss = loss * weight[label] if weighs else loss
            total.value += loss
            shares.value += weight[label] if weighs else 1
    _store(task.pointer(total.value.element) + 3 * task.unit, sums)


@Staged
def add_blocks(task: Task, simd: Simd, averages: bool, *, blocks: Value) -> None:
    """Put the totals of the blocks' sums in the row after them, and give the results."""
    totals = _, total, shares = [Variable(0.0) for _ in range(3)]
    sums, (loss, weight) = task.pointer(total.value.element), task.pointers(simd.element, 2)
    for block in loop(blocks):
        for column, each in enumerate(totals):
            each.value += sums[3 * block + column]
    _store(sums + 3 * blocks, totals)
    loss[0], weight[0] = total.value / shares.value if averages else total.value, shares.value


def _store(target: Pointer, variables: list[Variable]) -> None:
    for column, each in enumerate(variables):
        target[column] = each.value


@Staged
def spread_block(
    task: Task,
    simd: Simd,
    weighs: bool,
    reduction: str,
    *,
    shape: tuple[Value, Value],
    block: Value,
    ignored: Value,
) -> None:
    grad, target = task.pointer(simd.element), task.pointer(INT64)
    (weight, total, out), (rows, classes) = task.pointers(simd.element, 3), shape
    simd.clear(
        out + task.unit * block * classes, minimum(rows - task.unit * block, block) * classes
    )
    for row in _rows(task, rows, block):
        label = target[row]
        with when(_counts(label, classes, ignored)):
            slope = -grad[row if reduction == "none" else 0]
            slope = slope / total[0] if reduction == "mean" else slope
            out[row * classes + label] = slope * weight[label] if weighs else slope
