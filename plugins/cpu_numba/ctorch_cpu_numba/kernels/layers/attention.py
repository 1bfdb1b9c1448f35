"""Scaled dot-product attention: the operands' layouts, and how the work is shared."""

import math
from typing import Any

from ctorch.dispatch.spec import dense_strides, memory_order

from ...codegen.control import loop, when
from ...codegen.elementary import log
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, planner
from ...codegen.values import Value, Variable, multiply_add, select, staged
from ...runtime import pool
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense, dense_copy
from ..loops.walks import Array, DType, Shape, is_walkable
from .heads import Problem, attend, head_gradients, head_tile
from .softmax import Line

UNITS_PER_THREAD = 4
FEW_QUERIES = 4  # as in decoding, where a block would be nearly empty


def attention(
    query: Array, key: Array, value: Array, mask: Array | None, is_causal: bool, scale: float
) -> Any:
    if not _is_readable(mask):
        return NotImplemented
    out = _laid_out_like(query, value.shape[3])
    logsumexp = empty(query.shape[:3], query.dtype)
    _run(False, [*map(_in_rows, (query, key, value)), out], mask, logsumexp, is_causal, scale)
    return out, logsumexp


def attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    output: Array,
    logsumexp: Array,
    is_causal: bool,
    scale: float,
) -> Any:
    if not _is_readable(mask):
        return NotImplemented
    grads = [_laid_out_like(each, each.shape[3]) for each in (query, key, value)]
    arrays = [*map(_in_rows, (query, key, value, output, grad)), *grads]
    _run(True, arrays, mask, dense(logsumexp), is_causal, scale)
    return tuple(grads)


def _is_readable(array: Array | None) -> bool:
    return array is None or is_walkable(array.itemsize, *array.strides)


def _in_rows(array: Array) -> Array:
    has_rows = array.strides[3] == array.itemsize and _is_readable(array)
    return array if has_rows else dense_copy(array)


def _laid_out_like(operand: Array, dim: int) -> Array:
    shape, order = (*operand.shape[:3], dim), memory_order(operand.shape, operand.strides)
    strides = dense_strides(shape, order if order[3] == 3 else None)
    return empty(shape, operand.dtype, tuple(operand.itemsize * each for each in strides))


def _spread(mask: Array) -> Shape:
    """Its strides, once it is broadcast."""
    return tuple(stride * (size > 1) for size, stride in zip(mask.shape, mask.strides, strict=True))


def _run(
    backward: bool,
    arrays: list[Array],
    mask: Array | None,
    logsumexp: Array,
    is_causal: bool,
    scale: float,
) -> None:
    (batch, heads, queries, dim), (*_, keys, value_dim) = arrays[0].shape, arrays[2].shape
    problem = Problem(heads, queries, keys, dim, value_dim, is_causal)
    spread = (0,) * 4 if mask is None else _spread(mask)
    strides = tuple(array.strides for array in arrays)
    launch = _plan(backward, arrays[0].dtype, batch, problem, spread, strides)
    launch(mask, logsumexp, float(scale), *arrays)


@planner
def _plan(
    backward: bool,
    dtype: DType,
    batch: int,
    problem: Problem,
    mask_strides: Shape,
    strides: tuple[Shape, ...],
) -> Launch:
    simd, heads = Simd.of(dtype), batch * problem.heads
    cycles = heads * problem.queries * (problem.keys * (problem.dim + 16) / simd.lanes + 60)
    steps = [tuple(each // dtype.itemsize for each in of) for of in (mask_strides, *strides)]
    sizes = {"problem": problem, "strides": tuple(steps)}
    if problem.queries <= FEW_QUERIES and not backward:
        scratch = (problem.keys + simd.lanes) * dtype.itemsize
        effort = Effort(heads * problem.queries, cycles, scratch)
        return attend_alone.bind(simd, effort=effort, **sizes)
    tile = head_tile(simd)
    scratch = sum(problem.scratch(tile, backward)) * dtype.itemsize
    if backward:
        return head_gradients.bind(tile, effort=Effort(heads, 2.5 * cycles, scratch), **sizes)
    # A query's result is the same in any share, so shares may follow the number of threads.
    blocks = ceil_div(problem.queries, tile.columns)
    shares = min(ceil_div(UNITS_PER_THREAD * pool.size(), heads), blocks)
    return attend.bind(tile, effort=Effort(heads * shares, cycles, scratch), shares=shares, **sizes)


@Staged
def attend_alone(task: Task, simd: Simd, *, problem: Problem, strides: tuple[Shape, ...]) -> None:
    """One query, straight from the operands, with vectors along the features."""
    mask, logsumexp = task.pointers(simd.element, 2)
    scale, scores = task.reals(1)[0].to(simd.element), task.scratch(simd.element)
    batch, head, row = task.coordinates(problem.heads, problem.queries)
    corners = zip([mask, *task.pointers(simd.element, 4)], strides, strict=True)
    terms, query, key, value, out = (at + batch * by[0] + head * by[1] for at, by in corners)
    terms, query, out = (at + row * strides[n][2] for at, n in ((terms, 0), (query, 1), (out, 4)))
    seen = problem.seen(row + 1)
    for number in loop(seen):
        sums = Variable(simd.splat(0))
        for at, lanes in simd.spans(problem.dim):
            factors = (
                simd.load(each + at, lanes) for each in (query, key + number * strides[2][2])
            )
            sums.value = multiply_add(next(factors), next(factors), sums.value)
        scores[number] = reduce_lanes(sums.value, Value.__add__) * scale
        with when(mask.present):
            scores[number] += terms[number * strides[0][3]]
    line = Line(simd, staged(0), seen)
    peak = line.peak(scores)
    shift = select(peak.equals(-math.inf), 0, peak)
    total = line.store_exponentials(scores, shift, scores)
    total = select(total.equals(0), 1, total)  # for a query that sees nothing
    logsumexp[task.unit] = (shift + log(total)).lane(0)
    for start in loop(problem.value_dim, step=4 * simd.lanes):
        offsets = [start + part * simd.lanes for part in range(4)]
        parts = [
            (at, simd.first(problem.value_dim - at), Variable(simd.splat(0))) for at in offsets
        ]
        for number in loop(seen):
            for at, inside, part in parts:
                vector = simd.load(value + number * strides[3][2] + at, inside)
                part.value = multiply_add(vector, scores[number], part.value)
        for at, inside, part in parts:
            simd.store(out + at, part.value / total, inside)
