"""Cross-entropy of logits against class numbers, and its gradient."""

from typing import Any

import numpy as np

from ...codegen.control import loop, when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, planner
from ...codegen.values import INT64, Value, Variable, select
from ...runtime.arrays import empty, is_negative
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape
from .softmax import Line


def cross_entropy(input: Array, target: Array, ignore_index: int, reduction: str) -> Any:
    if not input.size or target.dtype != np.int64:
        return NotImplemented
    dtype, target, rows = input.dtype, dense(target), len(target)
    count, forward, finish, _ = _plan(dtype, input.shape, ignore_index, reduction)
    counted = empty(1, np.int64)
    count(target, counted)
    if is_negative(counted):
        return NotImplemented
    losses, logsumexp = empty(rows, dtype), empty(rows, dtype)
    forward(dense(input), target, losses, logsumexp)
    if reduction == "none":
        return losses, logsumexp
    loss = empty((), dtype)
    finish(losses, counted if reduction == "mean" else None, loss)
    return loss, logsumexp


def cross_entropy_backward(
    grad: Array, input: Array, target: Array, logsumexp: Array, ignore_index: int, reduction: str
) -> Any:
    if not input.size or target.dtype != np.int64 or grad.dtype != input.dtype:
        return NotImplemented
    count, _, _, backward = _plan(input.dtype, input.shape, ignore_index, reduction)
    target, counted, out = dense(target), None, empty(input.shape, input.dtype)
    if reduction == "mean":
        counted = empty(1, np.int64)
        count(target, counted)
    backward(dense(grad), dense(input), target, dense(logsumexp), counted, out)
    return out


@planner
def _plan(dtype: DType, shape: Shape, ignored: int, reduction: str) -> tuple[Launch, ...]:
    simd, (rows, classes) = Simd.of(dtype), shape
    serial, effort = Effort(1, rows), Effort(rows, rows * (80 + 10 * classes / simd.lanes))
    grad_step = int(reduction == "none")
    return (
        count_targets.bind(effort=serial, rows=rows, classes=classes, ignored=ignored),
        row_loss.bind(simd, effort=effort, classes=classes, ignored=ignored),
        total_loss.bind(simd, effort=serial, rows=rows),
        row_gradient.bind(simd, effort=effort, classes=classes, ignored=ignored, step=grad_step),
    )


@Staged
def count_targets(task: Task, *, rows: Value, classes: Value, ignored: Value) -> None:
    """How many rows count; negative if a target is out of range."""
    target, out = task.pointers(INT64, 2)
    counted, worst = Variable(0), Variable(0)
    for row in loop(rows):
        with when(~target[row].equals(ignored)):
            counted.value += 1
            worst.value |= select(target[row].indexes(classes), 0, -1)
    out[0] = counted.value | worst.value


@Staged
def row_loss(task: Task, simd: Simd, *, classes: Value, ignored: Value) -> None:
    input, target = task.pointer(simd.element), task.pointer(INT64)[task.unit]
    losses, logsumexp = task.pointers(simd.element, 2)
    line = Line(simd, task.unit * classes, classes)
    peak = line.peak(input)
    log_total = line.log_total(input, peak).lane(0)
    logsumexp[task.unit], losses[task.unit] = peak.lane(0) + log_total, 0
    with when(~target.equals(ignored) & target.indexes(classes)):
        losses[task.unit] = peak.lane(0) - input[line.start + target] + log_total


@Staged
def total_loss(task: Task, simd: Simd, *, rows: Value) -> None:
    losses, counted = task.pointer(simd.element), task.pointer(INT64)
    total = Variable(0.0)
    for row in loop(rows):
        total.value += losses[row]
    with when(counted.present):
        total.value /= counted[0]
    task.pointer(simd.element)[0] = total.value


@Staged
def row_gradient(task: Task, simd: Simd, *, classes: Value, ignored: Value, step: Value) -> None:
    grad, input = task.pointers(simd.element, 2)
    target, logsumexp = task.pointer(INT64)[task.unit], task.pointer(simd.element)[task.unit]
    counted, out = task.pointer(INT64), task.pointer(simd.element)
    scale, line = Variable(grad[task.unit * step]), Line(simd, task.unit * classes, classes)
    with when(counted.present):
        scale.value /= counted[0]
    # A large logsumexp has lost its low bits, so it serves only as the shift.
    normaliser = 1 / line.store_exponentials(input, logsumexp, out)
    for at, mask in line:
        probability = simd.load(out + at, mask) * normaliser
        is_target = simd.positions().equals(line.start + target - at)
        gradient = select(is_target, probability - 1, probability) * scale.value
        simd.store(out + at, select(target.equals(ignored), 0, gradient), mask)
