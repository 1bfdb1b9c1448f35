"""Scaled dot-product attention: the operands' layouts, and how the work is shared."""

from typing import Any

import numpy as np

from ctorch.dispatch.spec import dense_strides, memory_order

from ...codegen.simd import Simd
from ...codegen.tasks import Effort, ceil_div, even_block, planner, round_up
from ...runtime import pool
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense, dense_copy
from ..loops.walks import Array, DType, Shape, is_walkable
from ..matmul.tiles import Tile
from .few_queries import plan_few_queries
from .heads import Division, Problem, attend, head_gradients, head_tile

UNITS_PER_THREAD = 4
# Taking the gradients of the queries and of the keys apart makes this many times the work. It is
# not worth two launches for a head of fewer cycles than the second number.
APART_COST, LEAST_APART_CYCLES = 1.5, 100_000
# So few queries would leave a block nearly empty. Up to the second number are few if each has
# many keys, which a block would have to copy.
FEW_QUERIES, FEW_AMONG_MANY, MANY_KEYS = 4, 16, 8


def attention(
    query: Array, key: Array, value: Array, mask: Array | None, is_causal: bool, scale: float
) -> Any:
    if not _is_readable(mask):
        return NotImplemented
    out = _laid_out_like(query, value.shape[3])
    logsumexp = empty(query.shape[:3], np.float32 if query.itemsize == 2 else query.dtype)
    if mask is not None and _are_few(query.shape[2], keys := key.shape[2]):
        if mask.shape[3] != keys:
            mask = np.broadcast_to(mask, (*mask.shape[:3], keys))
        mask = _in_rows(mask)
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


def _are_few(queries: int, keys: int) -> bool:
    return queries <= max(FEW_QUERIES, min(FEW_AMONG_MANY, keys // MANY_KEYS))


def _is_readable(array: Array | None) -> bool:
    return array is None or is_walkable(array.itemsize, *array.strides)


def _in_rows(array: Array) -> Array:
    return array if _has_rows(array.itemsize, array.strides) else dense_copy(array)


@planner
def _has_rows(itemsize: int, strides: Shape) -> bool:
    return strides[3] == itemsize and is_walkable(itemsize, *strides)


def _laid_out_like(operand: Array, dim: int) -> Array:
    shape, strides = _layout_like(operand.itemsize, operand.shape, operand.strides, dim)
    return empty(shape, operand.dtype, strides)


@planner
def _layout_like(itemsize: int, like: Shape, strides: Shape, dim: int) -> tuple[Shape, Shape]:
    shape, order = (*like[:3], dim), memory_order(like, strides)
    steps = dense_strides(shape, order if order[3] == 3 else None)
    return shape, tuple(itemsize * each for each in steps)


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
    if _are_few(problem.queries, problem.keys) and not backward:
        return plan_few_queries(simd, batch, problem, tuple(steps))
    tile = head_tile(simd)
    scratch = sum(problem.scratch(tile, backward)) * simd.itemsize
    if backward:
        return _plan_gradients(tile, Effort(heads, 2.5 * cycles, scratch), problem, tuple(steps))
    # A query's result is the same in any share, so shares may follow the number of threads.
    blocks = ceil_div(problem.queries, tile.columns)
    shares = min(ceil_div(UNITS_PER_THREAD * pool.size(), heads), blocks)
    return attend.bind(tile, effort=Effort(heads * shares, cycles, scratch), shares=shares, **sizes)


def _plan_gradients(
    tile: Tile, effort: Effort, problem: Problem, strides: tuple[Shape, ...]
) -> Launch:
    """A unit takes a whole head, as in `effort`, unless that would leave many threads idle."""
    (heads, cycles, scratch), threads, block = effort, pool.size(), tile.columns
    parts = ceil_div(UNITS_PER_THREAD * threads, heads)
    shares = min(parts, ceil_div(problem.queries, block))
    window = even_block(problem.keys, ceil_div(problem.keys, parts), block)
    divisions = [Division(True, True, 1, problem.keys)]
    is_short = APART_COST * heads / threads < ceil_div(heads, threads)
    if is_short and shares > 1 and window < problem.keys and cycles > heads * LEAST_APART_CYCLES:
        divisions = [Division(True, False, shares, problem.keys), Division(False, True, 1, window)]
    launches = [
        head_gradients.bind(
            tile,
            effort=Effort(
                heads * ceil_div(problem.keys, each.window) * each.shares, cycles, scratch
            ),
            problem=problem,
            strides=strides,
            division=each,
        )
        for each in divisions
    ]
    size, dtype = 2 * heads * round_up(problem.queries, block), tile.simd.dtype

    def run(*operands: Any) -> None:
        statistics = empty(size, dtype)
        for launch in launches:
            launch(*operands, statistics)

    return run
