"""Scaled dot-product attention, a block of queries at a time.

A thread holds the scores of one block alone, so memory is linear in the length. They are whole
rows, which lets the softmax be the ordinary one. The gradient computes them again.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ctorch.dispatch.spec import dense_strides, memory_order

from ..native import pool
from ..native.arrays import empty
from ..native.control import blocks, cases, loop, when
from ..native.elementary import decay, log
from ..native.launcher import Launch
from ..native.simd import Simd, fold
from ..native.tasks import Effort, Size, Staged, Task, ceil_div, planner
from ..native.values import Pointer, Value, Variable, larger, minimum, multiply_add, select, staged
from .panels import Matrix, multiply, packed, packed_size, spread_pitch
from .pointwise import dense, dense_copy
from .softmax import Line
from .walks import Array, DType, Shape, is_walkable

BLOCK = 48  # queries: a multiple of the tile's rows, few enough to follow a causal diagonal
UNITS_PER_THREAD = 4


class Problem(NamedTuple):
    heads: Size
    queries: Size
    keys: Size
    dim: Size
    value_dim: Size
    is_causal: Size

    def seen(self, queries: Value) -> Value:
        """How many keys the first so many queries can see."""
        return select(self.is_causal > 0, minimum(queries, self.keys), self.keys)

    def forward_scratch(self, simd: Simd) -> list[Size]:
        """Sizes for a block's scores, the turned keys, the values and a number for each query."""
        return [
            BLOCK * spread_pitch(simd, self.keys),
            packed_size(simd, self.keys, self.dim),
            packed_size(simd, self.value_dim, self.keys),
            BLOCK,
        ]

    def backward_scratch(self, simd: Simd) -> list[Size]:
        """For scores and their gradient, turned keys and values, keys, and a block's operand."""
        return [
            *[BLOCK * spread_pitch(simd, self.keys)] * 2,
            packed_size(simd, self.keys, self.dim),
            packed_size(simd, self.keys, self.value_dim),
            packed_size(simd, self.dim, self.keys),
            packed_size(simd, self.dim + self.value_dim, BLOCK),
        ]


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
    if backward:
        scratch = sum(problem.backward_scratch(simd)) * dtype.itemsize
        return head_gradients.bind(simd, effort=Effort(heads, 2.5 * cycles, scratch), **sizes)
    # A query's result is the same in any share, so shares may follow the number of threads.
    shares = min(ceil_div(UNITS_PER_THREAD * pool.size(), heads), ceil_div(problem.queries, BLOCK))
    effort = Effort(heads * shares, cycles, sum(problem.forward_scratch(simd)) * dtype.itemsize)
    return attend.bind(simd, effort=effort, shares=shares, **sizes)


class Head:
    """One head's operands, and the steps that both directions take, while staging."""

    def __init__(
        self, task: Task, simd: Simd, problem: Problem, strides: Sequence[Shape], number: Value
    ) -> None:
        self.simd, self.problem = simd, problem
        mask, logsumexp = task.pointers(simd.element, 2)
        self.has_mask, self.logsumexp = mask.present, logsumexp + number * problem.queries
        self.scale = task.reals(1)[0].to(simd.element)
        batch, head = divmod(number, problem.heads)
        corners = [mask, *task.pointers(simd.element, len(strides) - 1)]
        mask_rows, *self.operands = (
            Matrix(corner + batch * steps[0] + head * steps[1], steps[2])
            for corner, steps in zip(corners, strides, strict=True)
        )
        self.mask = mask_rows._replace(step=strides[0][3])

    def score_reader(self, row: Pointer, query: Value) -> Callable[[Value], Value]:
        """Reads vectors of a query's scores from its dot products, with -inf for hidden keys."""
        simd, seen = self.simd, self.problem.seen(query + 1)
        with when(self.has_mask):
            for is_dense in cases(self.mask.step.equals(1)):
                step = 1 if is_dense else self.mask.step
                for at, lanes in simd.spans(seen):
                    term = simd.load(self.mask.row(query) + at * step, lanes, step)
                    simd.store(row + at, multiply_add(simd.load(row + at), self.scale, term))
        factor = select(self.has_mask, 1, self.scale)
        return lambda at: select(
            simd.positions() < seen - at, simd.load(row + at) * factor, -math.inf
        )

    def vectors(self, keys: Value) -> Iterator[Value]:
        """Rows of scratch have room for the last one to overhang."""
        return loop(keys, step=self.simd.lanes)

    def exponentiate(
        self, row: Pointer, keys: Value, read: Callable[[Value], Value], shift: Value
    ) -> Value:
        """Write exp(score - shift), and return its sum, or 1 for a query that sees nothing."""
        sums = Variable(self.simd.splat(0))
        for at in self.vectors(keys):
            power = decay(read(at) - shift)
            self.simd.store(row + at, power)
            sums.value += power
        total = fold(sums.value, Value.__add__)
        return select(total.equals(0), 1, total)


def _carve(task: Task, simd: Simd, sizes: list[Size]) -> list[Pointer]:
    return [task.scratch(simd.element) + start for start in accumulate(sizes[:-1], initial=0)]


@Staged
def attend(
    task: Task, simd: Simd, *, problem: Problem, strides: tuple[Shape, ...], shares: Value
) -> None:
    number, share = task.coordinates(shares)
    head, (_, queries, keys, dim, value_dim, _) = (
        Head(task, simd, problem, strides, number),
        problem,
    )
    query, key, value, out = head.operands
    *memory, normalisers = _carve(task, simd, problem.forward_scratch(simd))
    scores = Matrix(memory[0], spread_pitch(simd, keys))
    turned_keys = packed(simd, key.turned, problem.seen(queries), dim, memory[1])
    values = packed(simd, value, value_dim, problem.seen(queries), memory[2])

    # Shares take turns, since causal blocks grow longer.
    for top in loop(queries, share * BLOCK, shares * BLOCK):
        rows = minimum(queries - top, BLOCK)
        seen = problem.seen(top + rows)
        multiply((rows, seen, dim), query.below(top), turned_keys, scores)
        for row in loop(rows):
            read = head.score_reader(scores.row(row), top + row)
            peaks = Variable(simd.splat(-math.inf))
            for at in head.vectors(seen):
                peaks.value = larger(read(at), peaks.value)
            peak = fold(peaks.value, larger)
            shift = select(peak.equals(-math.inf), 0, peak)
            normalisers[row] = head.exponentiate(scores.row(row), seen, read, shift)
            head.logsumexp[top + row] = shift
        multiply((rows, value_dim, seen), scores, values, out.below(top))
        for row in loop(rows):
            factor = 1 / normalisers[row]
            for at, mask in simd.spans(value_dim):
                place = out.row(top + row) + at
                simd.store(place, simd.load(place, mask) * factor, mask)
        for row, mask in simd.spans(rows):
            place, total = head.logsumexp + top + row, simd.load(normalisers + row, mask)
            simd.store(place, simd.load(place, mask) + log(total), mask)


@Staged
def head_gradients(task: Task, simd: Simd, *, problem: Problem, strides: tuple[Shape, ...]) -> None:
    head = Head(task, simd, problem, strides, task.unit)
    _, queries, keys, dim, value_dim, _ = problem
    query, key, value, output, grad, grad_query, grad_key, grad_value = head.operands
    memory = _carve(task, simd, problem.backward_scratch(simd))
    weights, grad_scores = (Matrix(each, spread_pitch(simd, keys)) for each in memory[:2])
    turned_keys = packed(simd, key.turned, problem.seen(queries), dim, memory[2])
    turned_values = packed(simd, value.turned, problem.seen(queries), value_dim, memory[3])
    plain_keys = packed(simd, key, dim, problem.seen(queries), memory[4])
    for row in loop(keys):
        simd.clear(grad_key.row(row), dim)
        simd.clear(grad_value.row(row), value_dim)

    def differentiate_softmax(top: Value, row: Value, seen: Value) -> None:
        powers, slopes, number = weights.row(row), grad_scores.row(row), top + row
        # A large logsumexp has lost its low bits, so it serves only as the shift.
        read = head.score_reader(powers, number)
        normaliser = 1 / head.exponentiate(powers, seen, read, head.logsumexp[number])
        average = Line(simd, staged(0), value_dim).total(
            lambda at, mask: (
                simd.load(grad.row(number) + at, mask) * simd.load(output.row(number) + at, mask)
            )
        )
        for at in head.vectors(seen):
            weight = simd.load(powers + at) * normaliser
            simd.store(powers + at, weight)
            simd.store(slopes + at, (simd.load(slopes + at) - average) * weight * head.scale)

    for top, rows in blocks(queries, BLOCK):
        seen = problem.seen(top + rows)
        multiply((rows, seen, dim), query.below(top), turned_keys, weights)
        multiply((rows, seen, value_dim), grad.below(top), turned_values, grad_scores)
        for row in loop(rows):
            differentiate_softmax(top, row, seen)
        multiply((rows, dim, seen), grad_scores, plain_keys, grad_query.below(top))
        for left, right, width, total in (
            (weights, grad, value_dim, grad_value),
            (grad_scores, query, dim, grad_key),
        ):
            panels = packed(simd, right.below(top), width, rows, memory[5])
            multiply((seen, width, rows), left.turned, panels, total, adds=True)
