"""One pair of loops for every reduction, over operands of any layout.

A stage reduces one axis, or each block of it, and later stages reduce the partial results. Totals
are kept in float64, and the blocks depend on the shape alone, never on the number of threads.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ctorch.dispatch.spec import Axis

from ...codegen.control import loop
from ...codegen.simd import Combine, Mask, Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, even_block
from ...codegen.values import FLOAT64, Index, Value, Variable, maximum, minimum, select, staged
from ...runtime.arrays import temporaries
from ...runtime.launcher import Launch
from .maps import Formula, as_tuple
from .walks import Access, Array, BlockedAxis, Cursor, Operand, Shape, Walk, loop_axes, open_block

BLOCK_ELEMENTS = 16384
KEPT_COLUMNS = 512
# Up to these lengths, strided loads across rows cost less than merging the lanes of each row.
SHORT_SUM, SHORT_EXTREME = 7, 31
GROUP = 4  # This many vectors are combined in their own precision before they are widened.


def unchanged(*values: Value) -> tuple[Value, ...]:
    return values


# The loops load four or eight bytes as a real, whatever they hold.
def add_integers(left: Value, right: Value) -> Value:
    return (left.reinterpret() + right.reinterpret()).reinterpret()


def larger_integer(left: Value, right: Value) -> Value:
    return maximum(left.reinterpret(), right.reinterpret()).reinterpret()


def smaller_integer(left: Value, right: Value) -> Value:
    return minimum(left.reinterpret(), right.reinterpret()).reinterpret()


class Reduction(NamedTuple):
    """A reduction merges terms with `combine`, starting from `identity`.

    `terms` maps one element of each input to one term for each output. With `widens`, even
    neighbouring terms are merged in float64. If `identity` is an int, they are int64 instead.
    """

    combine: Combine = Value.__add__
    identity: float = 0.0
    terms: Formula = unchanged
    widens: bool = False

    def start(self) -> Value:
        start = staged(self.identity)
        return start if start.is_real else start.reinterpret()

    def finish(self, total: Value, divisor: Value) -> Value:
        return total if type(self.identity) is int else total / divisor


def plan_reduction(
    rule: Reduction,
    shape: Shape,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    divisor: int = 1,
) -> Callable[..., None]:
    """Return a function of (*inputs, *outputs) that reduces where the outputs' strides are 0.

    Each total is divided by `divisor`. The outputs must share a layout, and no axis may be empty.
    """
    operands = [*inputs, *outputs]
    axes = loop_axes(shape, operands, guide=0)
    if axes and axes[-1].strides[-1] == 0:
        short = SHORT_SUM if rule.combine is Value.__add__ else SHORT_EXTREME
        axes = loop_axes(shape, operands, guide=0, short=short)
    reduced = [position for position, axis in enumerate(axes) if axis.strides[-1] == 0]
    if not reduced:
        axes, reduced = [Axis(1, (0,) * len(operands)), *axes], [0]
    position, simd = reduced[-1], Simd.of(np.dtype(f"f{max(4, inputs[0].itemsize)}"))
    along_columns = position == len(axes) - 1
    width = even_block(axes[-1].size, BLOCK_ELEMENTS if along_columns else KEPT_COLUMNS, 64)
    width = min(width, axes[-1].size)
    block = width if along_columns else even_block(axes[position].size, 4 * BLOCK_ELEMENTS // width)
    left = tuple(-(-n // block) if i == position else n for i, (n, _) in enumerate(axes))
    if len(reduced) == 1 and left[position] == 1:
        return _plan_stage(simd, rule, axes, position, block, width, operands, len(inputs), divisor)

    partial = [Operand.dense(8, left)] * len(outputs)
    final = [each._replace(strides=tuple(axis.strides[-1] for axis in axes)) for each in outputs]
    rest = plan_reduction(rule._replace(terms=unchanged), left, partial, final, divisor)
    axes = [
        Axis(size, strides[: len(inputs)] + (stride,) * len(outputs))
        for (size, strides), stride in zip(axes, partial[0].strides, strict=True)
    ]
    operands[len(inputs) :] = partial
    first = _plan_stage(simd, rule, axes, position, block, width, operands, len(inputs), 1)
    count = len(inputs)

    def run(*arrays: Array) -> None:
        partials = temporaries(len(outputs), left, np.float64)
        first(*arrays[:count], *partials)
        rest(*partials, *arrays[count:])

    return run


def _plan_stage(
    simd: Simd,
    rule: Reduction,
    axes: list[Axis],
    position: int,
    block: int,
    width: int,
    operands: Sequence[Operand],
    inputs: int,
    divisor: int,
) -> Launch:
    """Return a launch that reduces each `block` of the axis at `position` to one total.

    Along that axis, the outputs' strides lead from one block's total to the next. `width` is the
    block size of the innermost axis, and the first `inputs` operands are read.
    """
    (size, strides), itemsizes = axes[position], [operand.itemsize for operand in operands]
    blocked = BlockedAxis.of(Axis(size, strides[:inputs] + (0,) * len(strides[inputs:])), block)
    blocked = blocked._replace(block_strides=blocked.block_strides[:inputs] + strides[inputs:])
    *outer, kept = axes[:position] + axes[position + 1 :] or [Axis(1, strides)]
    if position == len(axes) - 1:
        stage, columns = reduce_columns, blocked
        rows = BlockedAxis.of(kept, even_block(kept.size, BLOCK_ELEMENTS // width))
    else:
        stage, rows, columns = reduce_rows, blocked, BlockedAxis.of(kept, width)
    walk, units = Walk.of(outer, rows, columns)
    cycles = math.prod(axis.size for axis in axes) * len(itemsizes) / simd.lanes
    scratch = 8 * len(itemsizes) * (width + simd.lanes) if stage is reduce_rows else 0
    constants = simd, rule, columns.accesses(itemsizes, [each.half for each in operands]), inputs
    return stage.bind(*constants, effort=Effort(units, cycles, scratch), walk=walk, divisor=divisor)


def _group(
    rule: Reduction, inputs: Sequence[Cursor], places: Sequence[tuple[Index, Index]], mask: Mask
) -> list[Value]:
    """Return each output's total, in float64, of the terms at these rows and columns."""
    terms = [as_tuple(rule.terms(*(each.load(*at, mask) for each in inputs))) for at in places]
    if rule.widens:
        terms = [tuple(term.to(FLOAT64) for term in each) for each in terms]
    return [reduce(rule.combine, column).to(FLOAT64) for column in zip(*terms, strict=True)]


@Staged
def reduce_columns(
    task: Task,
    simd: Simd,
    rule: Reduction,
    accesses: tuple[Access, ...],
    inputs: int,
    *,
    walk: Walk,
    divisor: Value,
) -> None:
    """Reduce each row of a block to one total, with vectors along the reduced axis."""
    rows, columns, cursors = open_block(task, simd, accesses, walk)
    stride = GROUP * simd.lanes
    totals = [Variable(rule.start().splat(simd.lanes)) for _ in cursors[inputs:]]

    def accumulate(row: Value, column: Value, vectors: int, mask: Mask) -> None:
        places = [(row, column + vector * simd.lanes) for vector in range(vectors)]
        for total, term in zip(totals, _group(rule, cursors[:inputs], places, mask), strict=True):
            kept = term if mask is None else select(mask, term, rule.start())
            total.value = rule.combine(total.value, kept)

    for row in loop(rows):
        for column in loop(columns & -stride, step=stride):
            accumulate(row, column, GROUP, None)
        for column, mask in simd.spans(columns, columns & -stride):
            accumulate(row, column, 1, mask)
        for total, output in zip(totals, cursors[inputs:], strict=True):
            output.pointer(row)[0] = rule.finish(reduce_lanes(total.value, rule.combine), divisor)
            total.value = rule.start()


@Staged
def reduce_rows(
    task: Task,
    simd: Simd,
    rule: Reduction,
    accesses: tuple[Access, ...],
    inputs: int,
    *,
    walk: Walk,
    divisor: Value,
) -> None:
    """Reduce each column of a block to one total, with vectors along the kept axis."""
    rows, columns, cursors = open_block(task, simd, accesses, walk)
    outputs, pitch = cursors[inputs:], (columns + simd.lanes - 1) & -simd.lanes
    totals = [task.scratch(FLOAT64) + pitch * position for position in range(len(outputs))]
    for column in loop(pitch * len(outputs), step=simd.lanes):
        simd.store(totals[0] + column, rule.start().splat(simd.lanes))
    for start, stop, height in ((0, rows & -GROUP, GROUP), (rows & -GROUP, rows, 1)):
        for row in loop(stop, start, height):
            for column, mask in simd.spans(columns):
                places = [(row + offset, column) for offset in range(height)]
                terms = _group(rule, cursors[:inputs], places, mask)
                for total, term in zip(totals, terms, strict=True):
                    simd.store(total + column, rule.combine(simd.load(total + column), term))
    for total, output in zip(totals, outputs, strict=True):
        for column, mask in simd.spans(columns):
            output.store(0, column, rule.finish(simd.load(total + column), divisor), mask)
