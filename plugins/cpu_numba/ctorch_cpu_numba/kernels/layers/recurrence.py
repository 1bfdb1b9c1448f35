"""The GRU and LSTM recurrences and their gradients.

The sequences of a batch never meet, so a thread takes some of them through every step, without
waiting for the others. The weight is packed once, for all steps and threads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...codegen.control import loop
from ...codegen.elementary import sigmoid, tanh
from ...codegen.simd import Mask, Simd
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block, planner
from ...codegen.values import Pointer, Value, minimum, multiply_add, select
from ...runtime import pool
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ...runtime.layout import LINE_BYTES
from ..elementwise.pointwise import assign, dense, dense_copy
from ..loops.lookahead import Lookahead
from ..loops.walks import Array, DType, Shape
from ..matmul.gemm import plan_parameter_gradients
from ..matmul.panels import (
    Matrix,
    Panels,
    aligned,
    inner_tile,
    multiply,
    packed,
    packed_size,
    panels_of,
    spread_pitch,
)

MOST_SEQUENCES = 32  # of a unit, whose sums then stay in the second-level cache

Vectors: TypeAlias = Sequence[Value]


def _gru_step(fed: Vectors, recurrent: Vectors, state: Vectors) -> tuple[Vectors, Vectors]:
    reset, update = sigmoid(fed[0] + recurrent[0]), sigmoid(fed[1] + recurrent[1])
    new = tanh(multiply_add(reset, recurrent[2], fed[2]))
    return [multiply_add(update, state[0] - new, new)], [reset, update, new, recurrent[2], *state]


def _gru_slopes(grads: Vectors, saved: Vectors) -> tuple[Vectors, Vectors, Vectors]:
    (grad,), (reset, update, new, recurrent_new, earlier) = grads, saved
    to_new = grad * (1 - update) * (1 - new * new)
    to_reset = to_new * recurrent_new * reset * (1 - reset)
    to_update = grad * (earlier - new) * update * (1 - update)
    return [to_reset, to_update, to_new], [to_reset, to_update, to_new * reset], [grad * update]


def _lstm_step(fed: Vectors, recurrent: Vectors, state: Vectors) -> tuple[Vectors, Vectors]:
    parts = zip((sigmoid, sigmoid, tanh, sigmoid), fed, recurrent, strict=True)
    admit, forget, new, emit = (squash(first + second) for squash, first, second in parts)
    cell = multiply_add(forget, state[1], admit * new)
    return [emit * tanh(cell), cell], [admit, forget, new, emit, state[1], state[0]]


def _lstm_slopes(grads: Vectors, saved: Vectors) -> tuple[Vectors, Vectors, Vectors]:
    (grad, grad_cell), (admit, forget, new, emit, earlier_cell, _) = grads, saved
    squashed = tanh(multiply_add(forget, earlier_cell, admit * new))
    grad_cell = multiply_add(grad * emit, 1 - squashed * squashed, grad_cell)
    arguments = [
        grad_cell * new * admit * (1 - admit),
        grad_cell * earlier_cell * forget * (1 - forget),
        grad_cell * admit * (1 - new * new),
        grad * squashed * emit * (1 - emit),
    ]
    return arguments, [], [grad.like(0), grad_cell * forget]


class Cell(NamedTuple):
    """A state is the hidden vector, and then any others. The last saved block is the hidden one."""

    gates: int
    saved: int
    states: int
    # From the input's and the state's shares of the gates, and the state, to the next state and
    # what is saved.
    step: Callable[..., tuple[Vectors, Vectors]]
    # From the next state's gradient and what was saved, to the gradients of the input's shares, of
    # the state's shares if they differ, and of the state where it bypasses the weight.
    slopes: Callable[..., tuple[Vectors, Vectors, Vectors]]
    shares_differ: bool


GRU = Cell(3, 5, 1, _gru_step, _gru_slopes, True)
LSTM = Cell(4, 6, 2, _lstm_step, _lstm_slopes, False)


def gru(projected: Array, hidden: Array, weight: Array, bias: Array | None, reverse: bool) -> Any:
    return _forward(GRU, projected, [hidden], weight, bias, reverse)


def lstm(projected: Array, hidden: Array, cell: Array, *rest: Any) -> Any:
    """The rest are as for `gru`."""
    return _forward(LSTM, projected, [hidden, cell], *rest)


def gru_backward(grad: Array, *arguments: Any) -> Any:
    *_, weight, _, gates, reverse = arguments
    return _backward(GRU, grad, [], weight, gates, reverse)


def lstm_backward(grad: Array, grad_cell: Array, *arguments: Any) -> Any:
    *_, weight, _, gates, reverse = arguments
    return _backward(LSTM, grad, [grad_cell], weight, gates, reverse)


def _forward(
    cell: Cell,
    projected: Array,
    state: list[Array],
    weight: Array,
    bias: Array | None,
    reverse: bool,
) -> Any:
    if not projected.size:
        return NotImplemented
    dtype, (steps, batch, width), size = weight.dtype, projected.shape, weight.shape[1]
    pack, run = _plan_steps(cell, False, dtype, (steps, batch, size), reverse)
    out, saved = (empty((steps, batch, blocks * size), dtype) for blocks in (1, cell.saved))
    state, bias = [*map(dense_copy, state)], _zeros(width, dtype) if bias is None else dense(bias)
    run(pack(weight), dense(projected), bias, out, saved, *state)
    return out, *state[1:], saved


def _backward(
    cell: Cell, grad: Array, carried: list[Array], weight: Array, saved: Array, reverse: bool
) -> Any:
    if not grad.size:
        return NotImplemented
    dtype, (steps, batch, size), saved = grad.dtype, grad.shape, dense(saved)
    pack, run = _plan_steps(cell, True, dtype, grad.shape, reverse)
    carried = [_zeros((batch, size), dtype), *map(dense_copy, carried)]
    grad_fed = empty((steps, batch, len(weight)), dtype)
    grad_recurrent = empty(grad_fed.shape, dtype) if cell.shares_differ else grad_fed
    run(pack(weight), dense(grad), saved, grad_fed, grad_recurrent, *carried)
    grad_weight, grad_bias = empty(weight.shape, dtype), empty(len(weight), dtype)
    for_parameters = _plan_parameters(cell, dtype, steps * batch, size)
    for_parameters(grad_recurrent, saved[..., -size:], grad_weight, grad_bias)
    return grad_fed, *carried, grad_weight, grad_bias


def _zeros(shape: int | Shape, dtype: DType) -> Array:
    zeros = empty(shape, dtype)
    assign(zeros, np.zeros((), dtype))
    return zeros


class Course(NamedTuple):
    steps: Size
    batch: Size
    size: Size
    share: Size  # sequences of a unit
    descends: Size

    def sequences(self, task: Task) -> tuple[Value, Value]:
        """The first of a unit's sequences, and their number."""
        first = task.unit * self.share
        return first, minimum(self.batch - first, self.share)

    def first_row(self, turn: Value, sequence: Value) -> Value:
        """Among the rows of all the steps."""
        return select(self.descends > 0, self.steps - 1 - turn, turn) * self.batch + sequence


@planner
def _plan_steps(
    cell: Cell, backward: bool, dtype: DType, shape: Shape, reverse: bool
) -> tuple[Callable[[Array], Array], Launch]:
    """A function that packs the weight, and a launch of every step."""
    simd, (steps, batch, size) = Simd.of(dtype), shape
    width = cell.gates * size
    columns, depth = (size, width) if backward else (width, size)
    effort = Effort(ceil_div(columns, inner_tile(simd).columns), width * size / 2)
    pack_panels = pack_panel.bind(simd, not backward, effort=effort, columns=columns, depth=depth)
    room = packed_size(simd, columns, depth) + LINE_BYTES

    def pack(weight: Array) -> Array:
        memory = empty(room, dtype)
        pack_panels(memory, dense(weight))
        return memory

    # A sequence's result is the same in any share, so shares may follow the number of threads.
    rounds = ceil_div(batch, MOST_SEQUENCES * pool.size())
    share = even_block(batch, ceil_div(batch, rounds * pool.size()), 2)
    cycles = steps * batch * width * (size / 2 + 16) / simd.lanes
    scratch = 0 if backward else share * spread_pitch(simd, width) * dtype.itemsize
    return pack, (retrace if backward else advance).bind(
        simd,
        cell,
        effort=Effort(ceil_div(batch, share), cycles, scratch),
        course=Course(steps, batch, size, share, reverse != backward),
    )


@planner
def _plan_parameters(cell: Cell, dtype: DType, rows: int, size: int) -> Launch:
    return plan_parameter_gradients(dtype, (cell.gates * size, size, rows), cell.saved * size)


def _packed_weight(task: Task, simd: Simd, columns: Value, depth: Value) -> Panels:
    memory = aligned(task.pointer(simd.element))
    return panels_of(simd, Matrix(memory, columns), columns, depth, memory)


@Staged
def pack_panel(task: Task, simd: Simd, turns: bool, *, columns: Value, depth: Value) -> None:
    panels, weight = _packed_weight(task, simd, columns, depth), task.pointer(simd.element)
    first = task.unit * panels.width
    part = (
        Matrix(weight + first * depth, depth).turned if turns else Matrix(weight + first, columns)
    )
    packed(simd, part, minimum(columns - first, panels.width), depth, panels.at(first))


class Slice(NamedTuple):
    """The same vector of each block of a row."""

    simd: Simd
    size: Value
    offset: Value
    mask: Mask

    def load(self, row: Pointer, blocks: int = 1) -> list[Value]:
        places = (row + self.size * block + self.offset for block in range(blocks))
        return [self.simd.load(place, self.mask) for place in places]

    def store(self, row: Pointer, vectors: Vectors) -> None:
        for block, vector in enumerate(vectors):
            self.simd.store(row + self.size * block + self.offset, vector, self.mask)


def _queue(
    ahead: Lookahead, streams: Sequence[tuple[Pointer, Value]], row: Value, count: Value
) -> None:
    """Some rows of each operand, which comes with its width."""
    ahead.clear()
    for operand, width in streams:
        ahead.add(operand + row * width, count * width)


@Staged
def advance(task: Task, simd: Simd, cell: Cell, *, course: Course) -> None:
    size, width, (first, count) = course.size, course.size * cell.gates, course.sequences(task)
    weight = _packed_weight(task, simd, width, size)
    projected, bias, out, saved, *pointers = task.pointers(simd.element, 4 + cell.states)
    state = [Matrix(pointer, size).below(first) for pointer in pointers]
    sums = Matrix(task.scratch(simd.element), spread_pitch(simd, width))
    ahead = Lookahead.empty()
    for turn in loop(course.steps):
        streams = (projected, width), (saved, size * cell.saved), (out, size)
        _queue(ahead, streams, course.first_row(turn, first), count)
        multiply((count, width, size), state[0], weight, sums, ahead=ahead)
        for sequence in loop(count):
            row = course.first_row(turn, first) + sequence
            for span in simd.spans(size):
                at = Slice(simd, size, *span)
                terms = (at.load(each, cell.gates) for each in (sums.row(sequence), bias))
                following, kept = cell.step(
                    at.load(projected + row * width, cell.gates),
                    list(map(Value.__add__, *terms)),
                    [at.load(each.row(sequence))[0] for each in state],
                )
                at.store(saved + row * size * cell.saved, kept)
                at.store(out + row * size, following[:1])
                for each, vector in zip(state, following, strict=True):
                    at.store(each.row(sequence), [vector])


@Staged
def retrace(task: Task, simd: Simd, cell: Cell, *, course: Course) -> None:
    size, width, (first, count) = course.size, course.size * cell.gates, course.sequences(task)
    weight = _packed_weight(task, simd, size, width)
    grad, saved, grad_fed, grad_recurrent, *pointers = task.pointers(simd.element, 4 + cell.states)
    carried = [Matrix(pointer, size).below(first) for pointer in pointers]
    ahead = Lookahead.empty()
    for turn in loop(course.steps):
        top = course.first_row(turn, first)
        for sequence in loop(count):
            row = top + sequence
            for span in simd.spans(size):
                at = Slice(simd, size, *span)
                grads = [at.load(each.row(sequence))[0] for each in carried]
                grads[0] += at.load(grad + row * size)[0]
                kept = at.load(saved + row * size * cell.saved, cell.saved)
                fed, recurrent, bypassing = cell.slopes(grads, kept)
                at.store(grad_fed + row * width, fed)
                at.store(grad_recurrent + row * width, recurrent)
                for each, vector in zip(carried, bypassing, strict=True):
                    at.store(each.row(sequence), [vector])
        slopes = Matrix(grad_recurrent, width).below(top)
        streams = [(saved, size * cell.saved), (grad, size), (grad_fed, width)]
        streams += [(grad_recurrent, width)] * cell.shares_differ
        _queue(ahead, streams, course.first_row(minimum(turn + 1, course.steps - 1), first), count)
        multiply((count, size, width), slopes, weight, carried[0], adds=True, ahead=ahead)
