"""GRU and LSTM. A block of threads takes one sequence of the batch through its steps.

Sequences never meet, so with a small weight one launch runs every step and multiplies for itself.
With a large one, cuBLAS multiplies between launches of one step each.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from ctorch.dispatch import FLOAT_DTYPES, Kernel, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.generate.operands import Number, Operand, Whole
from ctorch_cuda_cupy.generate.source import kernel, power_of_two
from ctorch_cuda_cupy.kernels.copies import contiguous, converting, copy_as, filler
from ctorch_cuda_cupy.kernels.products import product
from ctorch_cuda_cupy.kernels.reductions import summing
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, declined, filling, planned

# Each block reads the whole weight at each step, which pays while that stays in cache and takes
# less time than two launches.
_MOST_WEIGHT_BYTES = 1 << 19
_MOST_BYTES_A_STEP = 1 << 27


class _Cell(NamedTuple):
    """One unit's step, in C. Forward sets `next`; backward, the `carried` that skips the weight."""

    name: str
    gates: int
    saved: int
    forward: str
    backward: str


_GRU = _Cell(
    "gru",
    3,
    5,
    """
    const Real reset = logistic(fed(0) + recurrent(0)), update = logistic(fed(1) + recurrent(1));
    const Real fresh = tanh(fed(2) + reset * recurrent(2));
    saved(0) = reset; saved(1) = update; saved(2) = fresh; saved(3) = recurrent(2);
    next = fresh + update * (state[own] - fresh);""",
    """
    const Real reset = saved(0), update = saved(1), fresh = saved(2);
    const Real to_fresh = total * (1 - update) * (1 - fresh * fresh);
    const Real to_reset = to_fresh * saved(3) * reset * (1 - reset);
    const Real to_update = total * (saved(4) - fresh) * update * (1 - update);
    give(0, to_reset, to_reset); give(1, to_update, to_update); give(2, to_fresh, to_fresh * reset);
    carried[own] = total * update;""",
)
_LSTM = _Cell(
    "lstm",
    4,
    6,
    """
    const Real admit = logistic(fed(0) + recurrent(0)), forget = logistic(fed(1) + recurrent(1));
    const Real fresh = tanh(fed(2) + recurrent(2)), emit = logistic(fed(3) + recurrent(3));
    saved(0) = admit; saved(1) = forget; saved(2) = fresh; saved(3) = emit; saved(4) = cell[own];
    cell[own] = forget * cell[own] + admit * fresh;
    next = emit * tanh(cell[own]);""",
    """
    const Real admit = saved(0), forget = saved(1), fresh = saved(2), emit = saved(3);
    const Real squashed = tanh(forget * saved(4) + admit * fresh);
    const Real to_cell = cell[own] + total * emit * (1 - squashed * squashed);
    const Real slopes[] = {
        to_cell * fresh * admit * (1 - admit), to_cell * saved(4) * forget * (1 - forget),
        to_cell * admit * (1 - fresh * fresh), total * squashed * emit * (1 - emit)};
    for (int gate = 0; gate < 4; ++gate) give(gate, slopes[gate], slopes[gate]);
    cell[own] = to_cell * forget;
    carried[own] = 0;""",
)


def _steps(cell: _Cell, before: str, each_unit: str, after: str) -> str:
    return f"""
        const Index row = blockIdx.x, width = {cell.gates} * size;
        for (Index turn = first; turn < last; ++turn) {{
            const Index line = (reverse ? steps - 1 - turn : turn) * batch + row;
            if (multiplies) {{ {before} }}
            for (Index unit = threadIdx.x; unit < size; unit += blockDim.x) {{
                const Index own = row * size + unit;
                const auto saved = [&](int part) -> Real& {{
                    return gates[(line * {cell.saved} + part) * size + unit];
                }};
                {each_unit}
            }}
            if (multiplies) {{ {after} }}
        }}"""


def _products(count: str, length: str, vector: str, write: str) -> str:
    """The block's product of a vector and `weight`, which has `length` rows of `count`."""
    return f"""
        __syncthreads();
        for (Index column = threadIdx.x; column < {count}; column += blockDim.x) {{
            Real sum = 0;
            #pragma unroll 8
            for (Index at = 0; at < {length}; ++at)
                sum += widen({vector}) * widen(weight[at * {count} + column]);
            {write} sum;
        }}
        __syncthreads();"""


def _forward_source(cell: _Cell) -> str:
    each_unit = f"""
        const auto fed = [&](int gate) {{
            return widen(projected[line * width + gate * size + unit]);
        }};
        const auto recurrent = [&](int gate) {{
            const Index at = gate * size + unit;
            return mixed[row * width + at] + (bias ? widen(bias[at]) : 0);
        }};
        Real next;
        {cell.forward}
        saved({cell.saved - 1}) = state[own];
        state[own] = next;
        store(result[line * size + unit], next);"""
    before = _products("width", "size", "state[row * size + at]", "mixed[row * width + column] =")
    return _steps(cell, before, each_unit, "")


def _backward_source(cell: _Cell) -> str:
    each_unit = f"""
        const auto give = [&](int gate, Real to_input, Real to_state) {{
            store(grad_projected[line * width + gate * size + unit], to_input);
            store(grad_mixed[line * width + gate * size + unit], to_state);
        }};
        const Real total = widen(grad[line * size + unit]) + carried[own];
        {cell.backward}"""
    after = _products(
        "size", "width", "grad_mixed[line * width + at]", "carried[row * size + column] +="
    )
    return _steps(cell, "", each_unit, after)


class _Sequence:
    """The sizes and layouts of one call."""

    def __init__(self, cell: _Cell, projected: Layout, weight: Layout) -> None:
        self.steps, self.batch, self.width = projected.shape
        self.size, wide = weight.shape[1], accumulation_dtype(projected.dtype)
        self.state, self.wide_state = (
            dense((self.batch, self.size), each) for each in (projected.dtype, wide)
        )
        self.outputs = dense((self.steps, self.batch, self.size), projected.dtype)
        self.projections = dense(projected.shape, projected.dtype)
        self.gates = dense((self.steps, self.batch, cell.saved * self.size), wide)
        weight_bytes = weight.size * weight.dtype.itemsize
        self.multiplies = weight_bytes <= min(_MOST_WEIGHT_BYTES, _MOST_BYTES_A_STEP // self.batch)

    def launch(self, name: str, source: str, reverse: bool, **arrays: Layout | None) -> Routine:
        """It takes the first turn and the one after the last, then the arrays."""
        operands: dict[str, Operand] = {"first": Number(int64), "last": Number(int64)}
        operands |= {key: layout and Whole(layout) for key, layout in arrays.items()}
        operands |= {"steps": self.steps, "batch": self.batch, "size": self.size}
        operands |= {"reverse": int(reverse), "multiplies": self.multiplies}
        threads = min(1024, power_of_two(self.width if self.multiplies else self.size))
        return kernel(name, source, operands, (self.batch,), (threads,))

    def at_turn(self, sequence: Array, turn: int, reverse: bool) -> Array:
        """An array at that step's address. Its layout is of no account to a launch."""
        step = self.steps - 1 - turn if reverse else turn
        return sequence.viewed(sequence.layout, step * (sequence.layout.nbytes // self.steps))


def _forward(cell: _Cell, projected: Layout, *others: Any) -> Routine:
    *states, weight, bias, reverse = others
    if not projected.size:
        return declined
    sizes = _Sequence(cell, projected, weight)
    mixed = dense((sizes.batch, sizes.width), sizes.wide_state.dtype)
    columns = dense(weight.shape[::-1], weight.dtype)
    run = sizes.launch(
        cell.name,
        _forward_source(cell),
        reverse,
        projected=sizes.projections,
        weight=columns,
        bias=bias,
        mixed=mixed,
        result=sizes.outputs,
        gates=sizes.gates,
        **dict.fromkeys(("state", "cell")[: len(states)], sizes.wide_state),
    )
    widen = [copy_as(each, sizes.wide_state) for each in states]
    narrow, pack = converting(sizes.wide_state, sizes.state), converting(states[0], sizes.state)
    if sizes.multiplies:
        transpose = copy_as(weight.transposed(), columns)
    else:
        multiply = product(sizes.state, weight.transposed(), mixed)

    def routine(projected: Array, *others: Any) -> tuple[Array, ...]:
        *states, weight, bias, _ = others
        wide = [copy(state) for copy, state in zip(widen, states, strict=True)]
        result, gates, scratch = empty(sizes.outputs), empty(sizes.gates), empty(mixed)
        projected, rest = contiguous(projected), (bias and contiguous(bias), scratch, result, gates)
        if sizes.multiplies:
            run(0, sizes.steps, projected, transpose(weight), *rest, *wide)
        else:
            hidden = pack(states[0])
            for turn in range(sizes.steps):
                multiply(hidden, weight, scratch)
                run(turn, turn + 1, projected, None, *rest, *wide)
                hidden = sizes.at_turn(result, turn, reverse)
        return (result, *map(narrow, wide[1:]), gates)

    return routine


def _backward(cell: _Cell, *arguments: Any) -> Routine:
    has_cell = cell is _LSTM
    projected, (weight, _, gates, reverse) = arguments[1 + has_cell], arguments[-4:]
    if not projected.size:
        return declined
    sizes = _Sequence(cell, projected, weight)
    matrix, lines = dense(weight.shape, weight.dtype), sizes.steps * sizes.batch
    run = sizes.launch(
        f"{cell.name}_backward",
        _backward_source(cell),
        not reverse,
        grad=sizes.outputs,
        weight=matrix,
        gates=sizes.gates,
        grad_projected=sizes.projections,
        grad_mixed=sizes.projections,
        **dict.fromkeys(("carried", "cell")[: 1 + has_cell], sizes.wide_state),
    )
    widen = [copy_as(each, sizes.wide_state) for each in arguments[1 : 1 + has_cell]]
    clear, narrow = filler(sizes.wide_state), converting(sizes.wide_state, sizes.state)
    multiply = product(
        dense((sizes.batch, sizes.width), weight.dtype), matrix, sizes.wide_state, True
    )
    # The last block of the gates is the state that each step began with.
    skipped, rows = (cell.saved - 1) * sizes.size, dense((lines, sizes.width), weight.dtype)
    earlier = gates.viewed((lines, sizes.size), (cell.saved * sizes.size, 1), skipped)
    packed = dense(earlier.shape, weight.dtype)
    pack = copy_as(earlier, packed)
    to_weight = filling(product(rows.transposed(), packed, matrix), 2, matrix)
    to_bias = summing(rows, (0,))

    def routine(grad: Array, *others: Any) -> tuple[Array, ...]:
        grad, weight, gates = map(contiguous, (grad, others[-4], others[-2]))
        wide = [empty(sizes.wide_state), *(copy(others[0]) for copy in widen)]
        clear(0.0, wide[0])
        grad_projected = empty(sizes.projections)
        grad_mixed = grad_projected if has_cell else empty(sizes.projections)
        arrays = (grad, weight, gates, grad_projected, grad_mixed, *wide)
        if sizes.multiplies:
            run(0, sizes.steps, *arrays)
        else:
            for turn in range(sizes.steps):
                run(turn, turn + 1, *arrays)
                multiply(sizes.at_turn(grad_mixed, turn, not reverse), weight, wide[0])
        states = pack(gates.pointer + skipped * gates.layout.dtype.itemsize)
        return (
            grad_projected,
            *map(narrow, wide),
            to_weight(grad_mixed, states),
            to_bias(grad_mixed),
        )

    return routine


KERNELS = [
    Kernel(cell.name + suffix, planned(partial(planner, cell)), FLOAT_DTYPES)
    for cell in (_GRU, _LSTM)
    for suffix, planner in (("", _forward), ("_backward", _backward))
]
