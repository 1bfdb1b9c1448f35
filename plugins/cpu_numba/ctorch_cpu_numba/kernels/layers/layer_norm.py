"""Layer norm and its gradients. A row's later passes find it in the cache."""

from collections.abc import Callable, Sequence
from typing import Any

from ...codegen.control import blocks, loop
from ...codegen.elementary import sqrt
from ...codegen.simd import Mask, Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, even_block, planner
from ...codegen.values import (
    FLOAT64,
    Pointer,
    Value,
    Variable,
    minimum,
    multiply_add,
    select,
    staged,
)
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.casts import widened
from ..elementwise.pointwise import dense
from ..elementwise.reductions import plan_row_sum
from ..loops.walks import Array, DType

RUN_VECTORS = 64  # summed in their own precision before they are widened
# A chunk of rows sums its own share of the parameters' gradients. These are fixed, as they decide
# the order of the sums. Chunks are shorter than SHORT_ROWS only if there would be too few.
FEWEST_CHUNKS, ENOUGH_CHUNKS, SHORT_ROWS, CHUNK_ROWS = 8, 64, 8, 64


def layer_norm(input: Array, weight: Array | None, bias: Array | None, eps: float) -> Any:
    if not input.size:
        return NotImplemented
    dtype, features = input.dtype, input.shape[-1]
    problem = dtype, input.size // features, features, weight is not None, bias is not None
    (launch, wide), out = _plan_forward(*problem), empty(input.shape, dtype)
    mean, rstd = empty(input.shape[:-1], wide), empty(input.shape[:-1], wide)
    launch(dense(input), out, _wide_or_none(weight), _wide_or_none(bias), mean, rstd, float(eps))
    return out, mean, rstd


def layer_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array, eps: float
) -> Any:
    if not input.size:
        return NotImplemented
    dtype, features = input.dtype, input.shape[-1]
    launch, chunks, add_chunks = _plan_backward(dtype, mean.size, features, weight is not None)
    out, partials = empty(input.shape, dtype), empty((2, chunks, features), mean.dtype)
    launch(
        dense(grad), dense(input), out, _wide_or_none(weight), dense(mean), dense(rstd), partials
    )
    totals = empty(features, mean.dtype), empty(features, mean.dtype)
    for partial, total in zip(partials, totals, strict=True):
        add_chunks(partial, total)
    return out, *totals


def _wide_or_none(parameter: Array | None) -> Array | None:
    return parameter if parameter is None else widened(parameter)


@planner
def _plan_forward(
    dtype: DType, rows: int, features: int, scales: bool, shifts: bool
) -> tuple[Launch, DType]:
    simd = Simd.of(dtype)
    effort = Effort(rows, rows * (80 + 8 * features / simd.lanes))
    return normalise_row.bind(simd, scales, shifts, effort=effort, features=features), simd.dtype


@planner
def _plan_backward(
    dtype: DType, rows: int, features: int, scales: bool
) -> tuple[Launch, int, Callable[..., None]]:
    longest = min(CHUNK_ROWS, rows // FEWEST_CHUNKS, max(SHORT_ROWS, rows // ENOUGH_CHUNKS))
    simd, chunk = Simd.of(dtype), even_block(rows, longest)
    chunks = ceil_div(rows, chunk)
    effort = Effort(chunks, rows * (60 + 10 * features / simd.lanes))
    sizes = {"rows": rows, "features": features, "chunk": chunk}
    launch = chunk_gradients.bind(simd, scales, effort=effort, **sizes)
    return launch, chunks, plan_row_sum(simd.itemsize, chunks, features)


def _means(
    simd: Simd, length: Value, count: int, terms: Callable[[Value, Mask], Sequence[Value]]
) -> list[Value]:
    """The means along a row of `count` terms, in float64."""
    totals = [Variable(staged(0.0).splat(simd.lanes)) for _ in range(count)]
    for start, run in blocks(length, RUN_VECTORS * simd.lanes):
        sums = [Variable(simd.splat(0)) for _ in totals]
        for at, mask in simd.spans(start + run, start):
            for partial, term in zip(sums, terms(at, mask), strict=True):
                partial.value += term if mask is None else select(mask, term, 0)
        for total, partial in zip(totals, sums, strict=True):
            total.value += partial.value.to(FLOAT64)
    return [reduce_lanes(total.value, Value.__add__) / length for total in totals]


@Staged
def normalise_row(task: Task, simd: Simd, scales: bool, shifts: bool, *, features: Value) -> None:
    input, out = task.pointers(simd.stored, 2)
    weight, bias, means, rstds = task.pointers(simd.element, 4)
    input, out = input + task.unit * features, out + task.unit * features
    # Deviations from the first element are small where the mean is large, so they sum accurately.
    sample = input[0]
    (offset,) = _means(simd, features, 1, lambda at, mask: [simd.load(input + at, mask) - sample])
    mean = (offset + sample).to(simd.element)

    def square(at: Value, mask: Mask) -> list[Value]:
        deviation = simd.load(input + at, mask) - mean
        return [deviation * deviation]

    rstd = (1 / sqrt(_means(simd, features, 1, square)[0] + task.reals(1)[0])).to(simd.element)
    means[task.unit], rstds[task.unit] = mean, rstd
    for at, mask in simd.spans(features):
        value = (simd.load(input + at, mask) - mean) * rstd
        value = value * simd.load(weight + at, mask) if scales else value
        simd.store(out + at, value + simd.load(bias + at, mask) if shifts else value, mask)


@Staged
def chunk_gradients(
    task: Task, simd: Simd, scales: bool, *, rows: Value, features: Value, chunk: Value
) -> None:
    grad, input, out = task.pointers(simd.stored, 3)
    weight, means, rstds, partials = task.pointers(simd.element, 4)
    grad_weight = partials + task.unit * features
    grad_bias = grad_weight + ceil_div(rows, chunk) * features
    simd.clear(grad_weight, features)
    simd.clear(grad_bias, features)

    def add(total: Pointer, term: Value, mask: Mask) -> None:
        simd.store(total, simd.load(total, mask) + term, mask)

    def differentiate(start: Value, mean: Value, rstd: Value) -> None:
        def read(at: Value, mask: Mask) -> tuple[Value, Value, Value]:
            given = simd.load(grad + start + at, mask)
            scaled = given * simd.load(weight + at, mask) if scales else given
            return given, scaled, (simd.load(input + start + at, mask) - mean) * rstd

        def terms(at: Value, mask: Mask) -> list[Value]:
            _, scaled, normal = read(at, mask)
            return [scaled, scaled * normal]

        level, slope = (each.to(simd.element) for each in _means(simd, features, 2, terms))
        for at, mask in simd.spans(features):
            given, scaled, normal = read(at, mask)
            simd.store(out + start + at, multiply_add(normal, -slope, scaled - level) * rstd, mask)
            add(grad_weight + at, given * normal, mask)
            add(grad_bias + at, given, mask)

    for row in loop(minimum((task.unit + 1) * chunk, rows), task.unit * chunk):
        differentiate(row * features, means[row], rstds[row])
