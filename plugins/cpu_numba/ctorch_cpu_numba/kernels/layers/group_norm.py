"""Group norm, as sums for each channel of each example, a step that joins a group's, and a map."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...codegen.control import loop
from ...codegen.elementary import sqrt
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, planner
from ...codegen.values import FLOAT64, Value, Variable, maximum
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import assign, dense
from ..loops.maps import plan_map
from ..loops.reduce import Reduction, plan_reduction
from ..loops.walks import Array, DType, Operand, Shape, is_walkable
from .batch_norm import gradient_terms, input_gradient, normalise, result_strides, shifted_moments


def group_norm(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> Any:
    plan = _plan(input.dtype, input.shape, input.strides, None, groups)
    if plan is None:
        return NotImplemented
    dtype, planes = input.dtype, input.shape[:2]
    moments, line = empty((2, *planes), np.float64), empty((3, *planes), dtype)
    mean, rstd = (empty((len(input), groups), dtype) for _ in range(2))
    out = empty(input.shape, dtype, plan.strides)
    # The input comes twice: the second time as each plane's first element.
    plan.reduce(input, input, *moments)
    weight = plan.ones if weight is None else dense(weight)
    bias = plan.zeros if bias is None else dense(bias)
    plan.join(*moments, input, weight, bias, mean, rstd, *line, float(eps))
    plan.apply(input, *line, out)
    return out, mean, rstd


def group_norm_backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    groups: int,
    eps: float,
) -> Any:
    plan = _plan(input.dtype, input.shape, input.strides, grad.strides, groups)
    if plan is None:
        return NotImplemented
    dtype, planes = input.dtype, input.shape[:2]
    sums, (centre, *line) = empty((2, *planes), np.float64), empty((4, *planes), dtype)
    grad_weight, grad_bias = (empty(planes[1], dtype) for _ in range(2))
    out = empty(input.shape, dtype, plan.strides)
    assign(centre.reshape(len(input), groups, -1), mean[..., None])
    plan.reduce(grad, input, centre, *sums)
    plan.join(*sums, plan.ones if weight is None else dense(weight), dense(rstd), *line)
    _plan_totals(dtype.itemsize, planes)(*sums, grad_bias, grad_weight)
    plan.apply(grad, input, centre, *line, out)
    return out, grad_weight, grad_bias


class _Plan(NamedTuple):
    reduce: Callable[..., None]
    join: Launch
    apply: Launch
    strides: Shape
    ones: Array
    zeros: Array


@planner
def _plan(
    dtype: DType, shape: Shape, strides: Shape, grad_strides: Shape | None, groups: int
) -> _Plan | None:
    """Plan the gradient if there are `grad_strides`, and otherwise the norm."""
    itemsize, (batch, channels), area = dtype.itemsize, shape[:2], prod(shape[2:])
    if 0 in shape or not is_walkable(itemsize, *strides, *grad_strides or ()):
        return None
    planes = (batch, channels, *[1] * (len(shape) - 2))
    input, narrow, wide = (
        Operand(itemsize, strides),
        *(Operand.dense(n, planes) for n in (itemsize, 8)),
    )
    result = Operand(itemsize, result_strides(itemsize, shape, strides))
    simd, effort = Simd.of(dtype), Effort(batch * groups, batch * (50 * groups + 10 * channels))
    sizes = {"groups": groups, "width": channels // groups}
    if grad_strides is None:
        sample = Operand(itemsize, strides[:2] + (0,) * (len(shape) - 2))
        reduce = plan_reduction(
            Reduction(terms=shifted_moments), shape, [input, sample], [wide] * 2, area
        )
        steps = strides[0] // itemsize, strides[1] // itemsize
        join = join_moments.bind(simd, effort=effort, **sizes, steps=steps)
        apply = plan_map(normalise, shape, [input, *[narrow] * 3], [result])
    else:
        sources = [Operand(itemsize, grad_strides), input, narrow]
        reduce = plan_reduction(Reduction(terms=gradient_terms), shape, sources, [wide] * 2)
        join = join_sums.bind(simd, effort=effort, **sizes, area=area)
        apply = plan_map(input_gradient, shape, sources + [narrow] * 3, [result])
    affine = np.ones(channels, dtype), np.zeros(channels, dtype)
    return _Plan(reduce, join, apply, result.strides, *affine)


@planner
def _plan_totals(itemsize: int, planes: Shape) -> Callable[..., None]:
    sums, totals = Operand.dense(8, planes), Operand.dense(itemsize, (1, planes[1]))
    return plan_reduction(Reduction(), planes, [sums] * 2, [totals] * 2)


def _members(task: Task, groups: Value, width: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the plane and the channel of each member of the unit's group."""
    first = task.coordinates(groups)[1] * width
    for member in loop(width):
        yield task.unit * width + member, first + member


@Staged
def join_moments(
    task: Task, simd: Simd, *, groups: Value, width: Value, steps: tuple[Value, Value]
) -> None:
    """Find a group's statistics, and the centre, scale and shift of each of its planes."""
    first, second = task.pointers(FLOAT64, 2)
    input, weight, bias, means, rstds, centres, scales, shifts = task.pointers(simd.element, 8)
    samples = input + task.unit // groups * steps[0]
    mean, variance = Variable(0.0), Variable(0.0)
    for plane, channel in _members(task, groups, width):
        mean.value += first[plane] + samples[channel * steps[1]]
    mean.value /= width
    for plane, channel in _members(task, groups, width):
        offset = first[plane] + samples[channel * steps[1]] - mean.value
        variance.value += maximum(second[plane] - first[plane] * first[plane], 0) + offset * offset
    rstd = 1 / sqrt(variance.value / width + task.reals(1)[0])
    means[task.unit], rstds[task.unit] = mean.value, rstd
    for plane, channel in _members(task, groups, width):
        centres[plane], scales[plane] = mean.value, rstd * weight[channel]
        shifts[plane] = bias[channel]


@Staged
def join_sums(task: Task, simd: Simd, *, groups: Value, width: Value, area: Value) -> None:
    """Find the factors of each plane's gradient, and turn its moment into the weight's gradient."""
    totals, moments = task.pointers(FLOAT64, 2)
    weight, rstds, scales, slopes, levels = task.pointers(simd.element, 5)
    rstd, total, moment = rstds[task.unit].to(FLOAT64), Variable(0.0), Variable(0.0)
    for plane, channel in _members(task, groups, width):
        moments[plane] *= rstd
        total.value += totals[plane] * weight[channel]
        moment.value += moments[plane] * weight[channel]
    share = -rstd / (width * area)
    for plane, channel in _members(task, groups, width):
        scales[plane], levels[plane] = rstd * weight[channel], share * total.value
        slopes[plane] = share * moment.value * rstd
