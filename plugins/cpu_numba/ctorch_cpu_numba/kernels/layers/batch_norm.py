"""Batch norm, as a reduction for the channels' statistics and then a pointwise map."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...codegen.elementary import sqrt
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, planner
from ...codegen.values import Value, maximum, multiply_add
from ...runtime.arrays import empty, temporaries
from ...runtime.launcher import Launch
from ..elementwise.casts import widened
from ..elementwise.pointwise import dense
from ..loops.maps import Formula, plan_map
from ..loops.reduce import Reduction, plan_reduction
from ..loops.walks import Array, DType, Operand, Shape, is_walkable


def batch_norm(input: Array, weight: Array | None, bias: Array | None, eps: float) -> Any:
    plan = _plan_forward(input.dtype, input.shape, input.strides, eps)
    if plan is None:
        return NotImplemented
    weight, bias = plan.frame.affine(weight, bias)
    (mean, variance, scale), out = _measure(plan, input, weight), plan.frame.output()
    plan.per_element(input, mean, scale, bias, out)
    return out, mean, variance


def batch_moments(input: Array, weight: Array | None, eps: float) -> Any:
    """The mean, variance and scale alone, for a plan that normalises in a loop of its own."""
    plan = _plan_forward(input.dtype, input.shape, input.strides, eps)
    assert plan is not None
    return tuple(_measure(plan, input, plan.frame.affine(weight, None)[0]))


def _measure(plan: "_Training", input: Array, weight: Array) -> list[Array]:
    """Each channel's mean, variance and scale."""
    frame = plan.frame
    (first, second), statistics = frame.totals(), frame.vectors(3)
    # The input comes twice: the second time as each channel's first element.
    plan.reduce(input, input, first, second)
    plan.per_channel(input, first, second, weight, frame.eps, *statistics)
    return statistics


def batch_norm_inference(
    input: Array, weight: Array | None, bias: Array | None, mean: Array, variance: Array, eps: float
) -> Any:
    plan = _plan_inference(input.dtype, input.shape, input.strides, eps)
    if plan is None:
        return NotImplemented
    frame, rescale, apply = plan
    (scale,), out = frame.vectors(1), frame.output()
    weight, bias = frame.affine(weight, bias)
    rescale(weight, widened(variance), frame.eps, scale)
    apply(input, widened(mean), scale, bias, out)
    return out


def batch_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, variance: Array, eps: float
) -> Any:
    plan = _plan_backward(input.dtype, input.shape, input.strides, grad.strides, eps)
    if plan is None:
        return NotImplemented
    frame, sums, slopes, apply = plan
    (total, moment), mean, out = frame.totals(), dense(mean), frame.output()
    grad_weight, grad_bias = frame.vectors(2)
    line = temporaries(3, (frame.channels,), frame.computed)
    sums(grad, input, mean, total, moment)
    given = total, moment, frame.affine(weight, None)[0], dense(variance), frame.eps, frame.count
    slopes(*given, grad_weight, grad_bias, *line)
    apply(grad, input, mean, *line, out)
    return out, grad_weight, grad_bias


def batch_norm_update_(
    running_mean: Array,
    running_var: Array,
    mean: Array,
    variance: Array,
    momentum: float,
    count: int,
) -> Any:
    for each in running_mean, running_var, mean, variance:
        if not each.flags.carray or each.dtype != mean.dtype or each.shape != mean.shape:
            return NotImplemented
    launch = _plan_update(mean.dtype, mean.size)
    launch(running_mean, running_var, mean, variance, float(momentum), count / (count - 1))
    return None


@planner
def _plan_update(dtype: DType, channels: int) -> Launch:
    return move_statistics.bind(Simd.of(dtype), effort=Effort(1, 0), channels=channels)


@Staged
def move_statistics(task: Task, simd: Simd, *, channels: Value) -> None:
    """Move the running statistics towards the batch's, whose variance is made unbiased first."""
    running_mean, running_var, mean, variance = task.pointers(simd.stored, 4)
    momentum, correction = task.reals(2)
    for at, mask in simd.spans(channels):
        targets = simd.load(mean + at, mask), simd.load(variance + at, mask) * correction
        for running, target in zip((running_mean, running_var), targets, strict=True):
            value = simd.load(running + at, mask)
            simd.store(running + at, value + (target - value) * momentum, mask)


def shifted_moments(x: Value, sample: Value) -> tuple[Value, Value]:
    """Moments about a sample of the channel, so that a large mean cancels nothing."""
    return x - sample, (x - sample) * (x - sample)


def _scale(weight: Value, variance: Value, eps: Value) -> Value:
    return weight / sqrt(variance + eps)


def _statistics(
    sample: Value, first: Value, second: Value, weight: Value, eps: Value
) -> tuple[Value, ...]:
    mean, variance = sample + first, maximum(second - first * first, 0)
    return mean, variance, _scale(weight, variance, eps)


def normalise(x: Value, mean: Value, scale: Value, shift: Value) -> Value:
    return multiply_add(x - mean, scale, shift)


def gradient_terms(grad: Value, x: Value, mean: Value) -> tuple[Value, Value]:
    return grad, grad * (x - mean)


def _slopes(
    total: Value, moment: Value, weight: Value, variance: Value, eps: Value, count: Value
) -> tuple[Value, ...]:
    scale, spread = _scale(weight, variance, eps), variance + eps
    slope, level = -scale * moment / (spread * count), -scale * total / count
    return moment / sqrt(spread), total, scale, slope, level


def input_gradient(
    grad: Value, x: Value, mean: Value, scale: Value, slope: Value, level: Value
) -> Value:
    return multiply_add(grad, scale, multiply_add(x - mean, slope, level))


def result_strides(itemsize: int, shape: Shape, strides: Shape) -> Shape:
    """Return dense strides, which are channels-last if the input's `strides` are."""
    channels_last = len(shape) == 4 and itemsize == strides[1] < strides[3] <= strides[2]
    order = [0, 2, 3, 1] if channels_last else list(range(len(shape)))
    steps = {axis: prod(shape[i] for i in order[n + 1 :]) for n, axis in enumerate(order)}
    return tuple(steps[axis] * itemsize for axis in range(len(shape)))


class _Frame:
    """What the three ops share for one layout of the input."""

    def __init__(self, dtype: DType, shape: Shape, strides: Shape, eps: float) -> None:
        self.dtype, self.shape, self.channels = dtype, shape, shape[1]
        self.eps, self.count = np.array(float(eps)), np.array(prod(shape) / shape[1])
        self.computed = computed = Simd.of(dtype).dtype  # of the parameters and statistics
        self.ones, self.zeros = np.ones(shape[1], computed), np.zeros(shape[1], computed)
        self.input = Operand.of(dtype, strides)
        self.sample = self.along_channels(dtype.itemsize, strides[1])._replace(half=self.input.half)
        self.narrow = self.along_channels(computed.itemsize, computed.itemsize)
        self.wide, self.scalar = self.along_channels(8, 8), self.along_channels(8, 0)
        self.result = Operand.of(dtype, result_strides(dtype.itemsize, shape, strides))

    def along_channels(self, itemsize: int, stride: int) -> Operand:
        return Operand(itemsize, (0, stride) + (0,) * (len(self.shape) - 2))

    def output(self) -> Array:
        return empty(self.shape, self.dtype, self.result.strides)

    def totals(self) -> list[Array]:
        return temporaries(2, (self.channels,), np.float64)

    def vectors(self, number: int) -> list[Array]:
        return [empty(self.channels, self.computed) for _ in range(number)]

    def affine(self, weight: Array | None, bias: Array | None) -> tuple[Array, Array]:
        scale = self.ones if weight is None else widened(weight)
        return scale, self.zeros if bias is None else widened(bias)

    def per_channel(self, formula: Formula, inputs: list[Operand], outputs: int) -> Launch:
        shape = (1, self.channels) + (1,) * (len(self.shape) - 2)
        return plan_map(formula, shape, inputs, [self.narrow] * outputs)

    def per_element(self, formula: Formula, inputs: list[Operand]) -> Launch:
        return plan_map(formula, self.shape, inputs, [self.result])


class _Training(NamedTuple):
    frame: _Frame
    reduce: Callable[..., None]
    per_channel: Launch
    per_element: Launch


def _is_served(dtype: DType, shape: Shape, *strides: int) -> bool:
    return 0 not in shape and is_walkable(dtype.itemsize, *strides)


@planner
def _plan_forward(dtype: DType, shape: Shape, strides: Shape, eps: float) -> _Training | None:
    if not _is_served(dtype, shape, *strides):
        return None
    frame = _Frame(dtype, shape, strides, eps)
    narrow, wide, sources = frame.narrow, frame.wide, [frame.input, frame.sample]
    return _Training(
        frame,
        plan_reduction(
            Reduction(terms=shifted_moments), shape, sources, [wide, wide], int(frame.count)
        ),
        frame.per_channel(_statistics, [frame.sample, wide, wide, narrow, frame.scalar], 3),
        frame.per_element(normalise, [frame.input, narrow, narrow, narrow]),
    )


@planner
def _plan_inference(
    dtype: DType, shape: Shape, strides: Shape, eps: float
) -> tuple[_Frame, Launch, Launch] | None:
    if not _is_served(dtype, shape, *strides):
        return None
    frame = _Frame(dtype, shape, strides, eps)
    rescale = frame.per_channel(_scale, [frame.narrow, frame.narrow, frame.scalar], 1)
    return frame, rescale, frame.per_element(normalise, [frame.input] + [frame.narrow] * 3)


@planner
def _plan_backward(
    dtype: DType, shape: Shape, strides: Shape, grad_strides: Shape, eps: float
) -> _Training | None:
    if not _is_served(dtype, shape, *strides, *grad_strides):
        return None
    frame = _Frame(dtype, shape, strides, eps)
    narrow, wide, scalar = frame.narrow, frame.wide, frame.scalar
    sources = [Operand.of(dtype, grad_strides), frame.input, narrow]
    return _Training(
        frame,
        plan_reduction(Reduction(terms=gradient_terms), shape, sources, [wide, wide]),
        frame.per_channel(_slopes, [wide, wide, narrow, narrow, scalar, scalar], 5),
        frame.per_element(input_gradient, sources + [narrow] * 3),
    )
