"""SGD and Adam steps, each one pass over a parameter and its state."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from ...codegen.control import when
from ...codegen.elementary import sqrt
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import (
    BYTE,
    FLOAT32,
    FLOAT64,
    Value,
    Variable,
    intrinsic,
    maximum,
    minimum,
    select,
)
from ...runtime.launcher import Launch
from ..loops.walks import Array, DType
from .pointwise import assign, dense, overlaps_itself

BLOCK = 4096  # elements


def sgd_step_(
    params: list[Array],
    grads: list[Array],
    buffers: list[Array],
    steps: list[Array],
    lr: Array,
    skip: Array | None,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
    maximize: bool,
) -> Any:
    rule = _sgd, weight_decay != 0, bool(nesterov), bool(steps)
    settings = momentum, dampening, weight_decay, -1 if maximize else 1
    return _step(rule, [params, buffers] if buffers else [params], grads, steps, lr, skip, settings)


def adam_step_(
    params: list[Array],
    grads: list[Array],
    averages: list[Array],
    squares: list[Array],
    peaks: list[Array],
    steps: list[Array],
    lr: Array,
    skip: Array | None,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
) -> Any:
    rule = _adam, weight_decay != 0 and not decoupled, weight_decay != 0 and bool(decoupled)
    state = [params, averages, squares, peaks] if peaks else [params, averages, squares]
    settings = beta1, beta2, eps, weight_decay, -1 if maximize else 1
    return _step(rule, state, grads, steps, lr, skip, settings)


def _step(
    rule: tuple[Any, ...],
    state: list[list[Array]],
    grads: list[Array],
    steps: list[Array],
    lr: Array,
    skip: Array | None,
    settings: tuple[float, ...],
) -> Any:
    """`state` has a list for each kind of array that is updated, the parameters first."""
    plain = True
    for array in chain(steps, *state):
        if not array.flags.carray:
            plain = False
            if not array.flags.writeable or overlaps_itself(
                array.shape, array.strides, array.itemsize
            ):
                return NotImplemented
    if not grads or max(grads[0].itemsize, 4) != lr.itemsize:  # half types compute in float32
        return NotImplemented
    if not plain:  # a channels-last weight and its state need no copy, seen in their own order
        orders = [np.argsort([-step for step in each.strides], kind="stable") for each in state[0]]
        grads, *state = (list(map(np.transpose, arrays, orders)) for arrays in (grads, *state))
    copies = state if plain else [[dense(array) for array in arrays] for arrays in state]
    updates, advance = _plan(rule, len(state), grads[0].dtype, *[grad.size for grad in grads])
    common = skip, lr, *map(float, settings)
    owned = zip(steps or repeat(None), map(dense, grads), *copies)  # noqa: B905
    for update, own in zip(updates, owned):  # noqa: B905 (a keyword doubles its cost)
        update(*common + own)
        if steps:
            advance(skip, own[0])
    if not plain:
        for array, copy in zip(chain(*state), chain(*copies), strict=True):
            if copy is not array:
                assign(array, copy)
    return None


@planner
def _plan(
    rule: tuple[Any, ...], arrays: int, dtype: DType, *sizes: int
) -> tuple[list[Launch], Launch]:
    """The update of each parameter, and the launch that counts a step."""
    return [_plan_update(rule, arrays, dtype, size) for size in sizes], _plan_count()


@planner
def _plan_update(rule: tuple[Any, ...], arrays: int, dtype: DType, size: int) -> Launch:
    simd = Simd.of(dtype)
    effort = Effort(ceil_div(size, BLOCK), size * 4 * arrays / simd.lanes)
    return update_block.bind(simd, rule, arrays, effort=effort, size=size)


@planner
def _plan_count() -> Launch:
    return count_step.bind(effort=Effort(1, 0))


# From a gradient and the vectors of the state to the new state.
Update = Callable[..., Sequence[Value]]


@Staged
def update_block(
    task: Task, simd: Simd, rule: tuple[Any, ...], arrays: int, *, size: Value
) -> None:
    start, length = task.unit * BLOCK, minimum(size - task.unit * BLOCK, BLOCK) * _is_due(task)
    prepare, *options = rule
    update: Update = prepare(task, task.pointer(simd.element)[0].to(FLOAT64), *options)
    grad, *state = (pointer + start for pointer in task.pointers(simd.stored, 1 + arrays))
    for at, mask in simd.spans(length):
        updated = update(*(simd.load(pointer + at, mask) for pointer in (grad, *state)))
        for pointer, value in zip(state, updated, strict=True):
            simd.store(pointer + at, value, mask)


@Staged
def count_step(task: Task) -> None:
    """A launch of its own, since every block of the update reads the old count."""
    is_due = _is_due(task)
    task.pointer(FLOAT32)[0] += is_due


def _is_due(task: Task) -> Value:
    """1, or 0 if the operand `skip` is given and true."""
    skip, is_due = task.pointer(BYTE), Variable(1)
    with when(skip.present):
        is_due.value = select(skip[0].equals(0), 1, 0)
    return is_due.value


def _sgd(task: Task, lr: Value, decays: bool, nesterov: bool, damps: bool) -> Update:
    momentum, dampening, weight_decay, sign = task.reals(4)
    step = task.pointer(FLOAT32)
    gain = select(step[0] > 0, 1 - dampening, 1) if damps else 1

    def update(grad: Value, param: Value, buffer: Value | None = None) -> Sequence[Value]:
        grad = grad * sign + param * weight_decay if decays else grad * sign
        if buffer is None:
            return [param - grad * lr]
        buffer = buffer * momentum + grad * gain
        return [param - (grad + buffer * momentum if nesterov else buffer) * lr, buffer]

    return update


def _adam(task: Task, lr: Value, decays_grad: bool, decays_param: bool) -> Update:
    beta1, beta2, eps, weight_decay, sign = task.reals(5)
    count = task.pointer(FLOAT32)[0].to(FLOAT64) + 1
    rate = lr / (1 - intrinsic("pow", beta1, count))
    correction = 1 / sqrt(1 - intrinsic("pow", beta2, count))

    def update(
        grad: Value, param: Value, average: Value, square: Value, peak: Value | None = None
    ) -> Sequence[Value]:
        grad = grad * sign + param * weight_decay if decays_grad else grad * sign
        param = param * (1 - lr * weight_decay) if decays_param else param
        average += (grad - average) * (1 - beta1)
        square = square * beta2 + grad * grad * (1 - beta2)
        squares = [square] if peak is None else [square, maximum(peak, square)]
        return [param - average * rate / (sqrt(squares[-1]) * correction + eps), average, *squares]

    return update
