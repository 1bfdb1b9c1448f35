"""softmax, log_softmax and their gradients, along any axis."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...codegen.control import loop
from ...codegen.elementary import decay, exp, log
from ...codegen.simd import Combine, Mask, Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import Pointer, Value, Variable, larger, select
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape


@dataclass
class Line:
    """What one softmax spans: a contiguous row, or a vector's worth of adjacent columns."""

    simd: Simd
    start: Value
    length: Value
    pitch: Value | None = None  # for columns only
    columns: Mask = None

    def __iter__(self) -> Iterator[tuple[Value, Mask]]:
        """Loop over the offset and the mask of each vector."""
        if self.pitch is None:
            for offset, mask in self.simd.spans(self.length):
                yield self.start + offset, mask
        else:
            for position in loop(self.length):
                yield self.start + position * self.pitch, self.columns

    def reduce(
        self, combine: Combine, neutral: float, term: Callable[[Value, Mask], Value]
    ) -> Value:
        """The terms combined, in every lane that they belong to."""
        total = Variable(self.simd.splat(neutral))
        for offset, mask in self:
            value = term(offset, mask)
            kept = value if mask is None else select(mask, value, neutral)
            total.value = combine(total.value, kept)
        if self.pitch is None:
            return self.simd.splat(reduce_lanes(total.value, combine))
        return total.value

    def peak(self, input: Pointer) -> Value:
        """The maximum. It may pass over a NaN, which then shows in the exponentials."""
        return self.reduce(larger, -math.inf, lambda at, mask: self.simd.load(input + at, mask))

    def total(self, term: Callable[[Value, Mask], Value]) -> Value:
        return self.reduce(Value.__add__, 0, term)

    def store_exponentials(self, input: Pointer, peak: Value, out: Pointer) -> Value:
        """Write exp(input - peak), and return its sum."""

        def exponential(at: Value, mask: Mask) -> Value:
            value = decay(self.simd.load(input + at, mask) - peak)
            self.simd.store(out + at, value, mask)
            return value

        return self.total(exponential)

    def log_total(self, input: Pointer, peak: Value) -> Value:
        """log(sum(exp(input - peak)))"""
        return log(self.total(lambda at, mask: decay(self.simd.load(input + at, mask) - peak)))


def _softmax(line: Line, input: Pointer, out: Pointer) -> None:
    simd, peak = line.simd, line.peak(input)

    def exponential(at: Value, mask: Mask) -> Value:
        return decay(simd.load(input + at, mask) - peak)

    # A half type would round the exponentials, so they are computed twice.
    scale = 1 / (
        line.total(exponential) if simd.half else line.store_exponentials(input, peak, out)
    )
    for at, mask in line:
        power = exponential(at, mask) if simd.half else simd.load(out + at, mask)
        simd.store(out + at, power * scale, mask)


def _log_softmax(line: Line, input: Pointer, out: Pointer) -> None:
    simd, peak = line.simd, line.peak(input)
    log_total = line.log_total(input, peak)
    for at, mask in line:
        simd.store(out + at, simd.load(input + at, mask) - peak - log_total, mask)


def _softmax_backward(line: Line, grad: Pointer, result: Pointer, out: Pointer) -> None:
    load = line.simd.load
    dot = line.total(lambda at, mask: load(grad + at, mask) * load(result + at, mask))
    for at, mask in line:
        line.simd.store(out + at, (load(grad + at, mask) - dot) * load(result + at, mask), mask)


def _log_softmax_backward(line: Line, grad: Pointer, result: Pointer, out: Pointer) -> None:
    load = line.simd.load
    total = line.total(lambda at, mask: load(grad + at, mask))
    for at, mask in line:
        line.simd.store(
            out + at, load(grad + at, mask) - exp(load(result + at, mask)) * total, mask
        )


def _kernel(body: Callable[..., None]) -> Callable[..., Any]:
    def kernel(*arguments: Any) -> Any:
        *inputs, dim = arguments
        first: Array = inputs[0]
        if not first.size:
            return NotImplemented
        launch = _plan(body, len(inputs) + 1, first.dtype, first.shape, dim)
        out = empty(first.shape, first.dtype)
        launch(*map(dense, inputs), out)
        return out

    return kernel


SOFTMAXES = {
    "softmax": _kernel(_softmax),
    "log_softmax": _kernel(_log_softmax),
    "softmax_backward": _kernel(_softmax_backward),
    "log_softmax_backward": _kernel(_log_softmax_backward),
}


@planner
def _plan(body: Callable[..., None], operands: int, dtype: DType, shape: Shape, dim: int) -> Launch:
    simd, length, inner = Simd.of(dtype), shape[dim], math.prod(shape[dim + 1 :])
    lines = math.prod(shape[:dim]) * ceil_div(inner, simd.lanes)
    effort = Effort(lines, lines * (80 + 12 * length / (simd.lanes if inner == 1 else 1)))
    constants = simd, body, operands, inner == 1
    return each_line.bind(*constants, effort=effort, length=length, inner=inner)


@Staged
def each_line(
    task: Task,
    simd: Simd,
    body: Callable[..., None],
    operands: int,
    contiguous: bool,
    *,
    length: Value,
    inner: Value,
) -> None:
    pointers = task.pointers(simd.stored, operands)
    if contiguous:
        body(Line(simd, task.unit * length, length), *pointers)
        return
    outer, vector = task.coordinates(ceil_div(inner, simd.lanes))
    column = vector * simd.lanes
    for mask in simd.masks(inner - column):
        body(Line(simd, outer * length * inner + column, length, inner, mask), *pointers)
