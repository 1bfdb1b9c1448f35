"""The GRU and LSTM recurrences and their gradients.

The sequences of a batch never meet, so a thread takes some of them through every step, without
waiting for the others. If a large weight would then serve only a few sequences on each thread, the
threads share each step's product instead. The weight is packed once, for all steps and threads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...codegen.control import loop, when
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
from ..matmul.tiles import Extents

MOST_SEQUENCES = 32  # of a unit, whose sums then stay in the second-level cache
# Threads share each step if they would have fewer sequences, and the weight has this many bytes.
FEWEST_SEQUENCES, LEAST_SHARED_BYTES = 16, 1 << 20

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
    run(pack(weight), None, bias, dense(projected), out, saved, *state)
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
    course = Course(steps, batch, size, share, reverse != backward)
    is_large = width * size * dtype.itemsize >= LEAST_SHARED_BYTES
    if is_large and share < FEWEST_SEQUENCES and pool.size() > 1:
        return pack, _plan_shared_steps(simd, cell, backward, course)
    scratch = 0 if backward else share * spread_pitch(simd, width) * dtype.itemsize
    effort = Effort(ceil_div(batch, share), cycles, scratch)
    return pack, (retrace if backward else advance).bind(simd, cell, effort=effort, course=course)


def _plan_shared_steps(simd: Simd, cell: Cell, backward: bool, course: Course) -> Launch:
    """Launch each step's product and its gates in turn. The results are the same, bit for bit."""
    steps, batch, size, _, descends = course
    width, tile = cell.gates * size, inner_tile(simd)
    pitch = size if backward else spread_pitch(simd, width)
    columns, depth = (size, width) if backward else (width, size)
    panels = ceil_div(columns, tile.columns)
    height = even_block(batch, ceil_div(batch * panels, 2 * pool.size()), tile.rows)
    product = multiply_panel.bind(
        simd,
        effort=Effort(
            panels * ceil_div(batch, height), (batch + 4) * width * size / 2 / simd.lanes
        ),
        extents=(batch, columns, depth),
        height=height,
        pitch=pitch,
        adds=backward,
    )
    gates = (retrace if backward else advance).bind(
        simd,
        cell,
        effort=Effort(batch, batch * width * 16 / simd.lanes),
        course=Course(1, batch, size, 1, False),
    )
    order = range(steps)[:: -1 if descends else 1]

    def advance_all(weight: Array, _: None, bias: Array, *arrays: Array) -> None:
        sums, by_step, state = empty((batch, pitch), simd.dtype), arrays[:3], arrays[3:]
        for step in order:
            product(weight, state[0], sums)
            gates(None, sums, bias, *[each[step] for each in by_step], *state)

    def retrace_all(weight: Array, *arrays: Array) -> None:
        by_step, carried = arrays[:4], arrays[4:]
        for step in order:
            gates(None, *[each[step] for each in by_step], *carried)
            product(weight, by_step[3][step], carried[0])

    return retrace_all if backward else advance_all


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


@Staged
def multiply_panel(
    task: Task, simd: Simd, *, extents: Extents, height: Value, pitch: Value, adds: Value
) -> None:
    """Multiply `height` dense rows by one panel of the packed weight."""
    rows, columns, depth = extents
    weight, (left, out) = _packed_weight(task, simd, columns, depth), task.pointers(simd.element, 2)
    panel, part = task.coordinates(ceil_div(rows, height))
    first, top = panel * weight.width, part * height
    multiply(
        (minimum(rows - top, height), minimum(columns - first, weight.width), depth),
        Matrix(left, depth).below(top),
        weight._replace(memory=weight.at(first)),
        Matrix(out + first, pitch).below(top),
        adds,
    )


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
    """It is given either the packed weight or, for a single step, the product with it."""
    size, width, (first, count) = course.size, course.size * cell.gates, course.sequences(task)
    weight = _packed_weight(task, simd, width, size)
    given, bias, projected, out, saved, *pointers = task.pointers(simd.element, 5 + cell.states)
    state = [Matrix(pointer, size).below(first) for pointer in pointers]
    pitch, scratch = spread_pitch(simd, width), task.scratch(simd.element)
    address = select(given.present, (given + first * pitch).address, scratch.address)
    sums = Matrix(Pointer.at(address, simd.element), pitch)
    ahead = Lookahead.empty()
    for turn in loop(course.steps):
        streams = (projected, width), (saved, size * cell.saved), (out, size)
        with when(weight.memory.present):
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
    """Without the packed weight, it leaves a single step's product to another launch."""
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
        following = course.first_row(minimum(turn + 1, course.steps - 1), first)
        with when(weight.memory.present):
            _queue(ahead, streams, following, count)
            multiply((count, size, width), slopes, weight, carried[0], adds=1, ahead=ahead)
