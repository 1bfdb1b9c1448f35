"""One loop for every read and write at integer indices, over operands of any layout.

The loop covers the elements of one array, `plain`, and finds the partner of each in another,
`indexed`. Writes that may meet in one element run on one thread in C order, so the last one wins,
and sums are the same for any number of threads.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from ctorch.dispatch.spec import Axis, merge_axes

from ...codegen.control import loop, when
from ...codegen.simd import Combine, Mask, Simd
from ...codegen.tasks import Effort, Staged, Task, ceil_div, even_block
from ...codegen.values import Pointer, Value, select
from ...runtime import pool
from ...runtime.arrays import empty, is_negative
from ...runtime.launcher import Launch
from ...runtime.layout import LINE_BYTES
from .reduce import Reduction, plan_reduction
from .walks import SHORT_AXIS, Access, Array, BlockedAxis, Cursor, Operand, Shape, Walk, open_block

BLOCK_ELEMENTS = 4096
BLOCK_COLUMNS = 1024
STRIDED_COLUMNS = 64  # few enough that the lines of a strided operand stay in the cache
WRITTEN_BYTES = 256  # Threads that wrote shorter pieces would fight over cache lines.
EVERYWHERE = 1 << 62


class Index(NamedTuple):
    """This describes an array of int64 positions along one axis of the indexed array."""

    strides: Shape  # its own, along each axis of the loop
    size: int  # of the axis that it indexes
    step: int  # that axis's stride


class Action(NamedTuple):
    """With `combine`, a write merges the old element with the new. Without, it replaces it."""

    writes: bool = False
    combine: Combine | None = None
    wraps: bool = False  # Negative positions count from the end.


def plan_check(shape: Shape, index: Index, wraps: bool) -> Callable[[Array], bool]:
    """Return a function that tells whether every position in the index is in range."""
    distinct = tuple(n if stride else 1 for n, stride in zip(shape, index.strides, strict=True))
    scalar, size = Operand(8, (0,) * len(shape)), np.array(index.size, np.int64)
    rule = Reduction(terms=_is_outside_either_end if wraps else _is_outside)
    count = plan_reduction(rule, distinct, [Operand(8, index.strides), scalar], [scalar])

    def check(positions: Array) -> bool:
        verdict = empty(1, np.int64)  # A negative float64 is a negative int64 too.
        count(positions, size, verdict)
        return not is_negative(verdict)

    return check


def _is_outside(position: Value, size: Value) -> Value:
    return select(position.reinterpret().indexes(size.reinterpret()), 0.0, -1.0)


def _is_outside_either_end(position: Value, size: Value) -> Value:
    return _is_outside(
        _from_the_front(position.reinterpret(), size.reinterpret()).reinterpret(), size
    )


def _from_the_front(position: Value, size: Value) -> Value:
    return position + (size & position >> 63)


def plan_indexed(
    action: Action, shape: Shape, plain: Operand, indexed: Shape, indices: Sequence[Index]
) -> Launch:
    """Return a launch of (plain, indexed, *indices), which trusts the indices.

    `indexed` gives that array's stride along each axis of the loop, and is 0 where only the indices
    lead through it. No axis may be empty.
    """
    itemsize, itemsizes = plain.itemsize, [plain.itemsize] * 2 + [8] * len(indices)
    strides = zip(plain.strides, indexed, *(each.strides for each in indices), strict=True)
    axes = [Axis(size, steps) for size, steps in zip(shape, strides, strict=True)]

    def is_ordered(axis: Axis) -> bool:
        return action.writes and not axis.strides[1]

    def cost(axis: Axis) -> tuple[bool, int]:
        jumps = min(LINE_BYTES, *(each.step for each in indices)) if any(axis.strides[2:]) else 0
        return axis.size <= SHORT_AXIS, jumps + sum(min(s, LINE_BYTES) for s in axis.strides)

    ordered = merge_axes(filter(is_ordered, axes))
    free = sorted((axis for axis in axes if not is_ordered(axis)), key=lambda a: -a.strides[0])
    free = merge_axes(free)

    def take_innermost() -> Axis:
        axis = min([*free, *ordered[-1:]], key=cost, default=None)
        if axis is None:
            return Axis(1, (itemsize, itemsize, *[0] * len(indices)))
        return ordered.pop() if is_ordered(axis) else free.pop(free.index(axis))

    def blocked(axis: Axis, limit: int) -> BlockedAxis:
        if is_ordered(axis):
            return BlockedAxis.of(axis, axis.size)
        least = WRITTEN_BYTES // axis.strides[1] if action.writes else 1
        return BlockedAxis.of(axis, even_block(axis.size, max(limit, least)))

    columns, rows = take_innermost(), take_innermost()
    is_strided = columns.strides[1] >= LINE_BYTES or columns.strides[0] >= LINE_BYTES
    column_blocks = blocked(columns, STRIDED_COLUMNS if is_strided else BLOCK_COLUMNS)
    row_blocks = blocked(rows, BLOCK_ELEMENTS // column_blocks.block)
    walk, blocks = Walk.of([*free, *ordered], row_blocks, column_blocks)
    accesses, rounds = column_blocks.accesses(itemsizes), prod(axis.size for axis in ordered)
    simd, units = Simd.of(np.dtype(f"f{max(4, itemsize)}")), blocks // rounds
    has_runs = accesses[1].step == 1 and not any(columns.strides[2:])
    # With too few blocks, each thread reads every index, and writes its own share of the target.
    shares = ceil_div(pool.size(), units) if action.writes and has_runs else 1
    reach = 1 + sum((each.size - 1) * each.step for each in indices)
    cycles = prod(shape) * (3 / simd.lanes + 8 / columns.size if has_runs else 1 + len(indices))
    return move_block.bind(
        simd,
        action,
        accesses,
        has_runs,
        effort=Effort(units * shares, cycles),
        walk=walk,
        limits=tuple((each.size, each.step) for each in indices),
        rounds=rounds,
        shares=shares,
        share_bytes=ceil_div(reach, shares) if shares > 1 else EVERYWHERE,
    )


@Staged
def move_block(
    task: Task,
    simd: Simd,
    action: Action,
    accesses: tuple[Access, ...],
    has_runs: bool,
    *,
    walk: Walk,
    limits: tuple[tuple[Value, Value], ...],
    rounds: Value,
    shares: Value,
    share_bytes: Value,
) -> None:
    """Move one block, or for a write the `rounds` blocks whose targets may meet."""
    blocks = walk.rows.over_blocks.size * walk.columns.over_blocks.size
    outer, block, share = task.coordinates(blocks, shares)
    for turn in loop(rounds):
        task.unit = (outer * rounds + turn) * blocks + block
        rows, columns, (plain, indexed, *indices) = open_block(task, simd, accesses, walk)
        offset = partial(_offset, indices, limits, action.wraps)
        for row in loop(rows):
            steady = offset(row, None)
            if has_runs:
                with when((steady - share * share_bytes).indexes(share_bytes)):
                    for column, mask in simd.spans(columns):
                        far = _moved(indexed.pointer(row, column), steady)
                        if action.writes:
                            _write_run(simd, action, far, plain.load(row, column, mask), mask)
                        else:
                            plain.store(row, column, simd.load(far, mask), mask)
                continue
            for column in loop(columns):
                near = plain.pointer(row, column)
                far = _moved(indexed.pointer(row, column), steady + offset(row, column))
                if action.writes:
                    far[0] = action.combine(far[0], near[0]) if action.combine else near[0]
                else:
                    near[0] = far[0]


def _offset(
    indices: Sequence[Cursor],
    limits: Sequence[tuple[Value, Value]],
    wraps: bool,
    row: Value,
    column: Value | None,
) -> Value:
    """Return the bytes from the indices that change along a row, or with no column the others."""
    total = row.like(0)
    for cursor, (size, step) in zip(indices, limits, strict=True):
        if (cursor.access.step == 0) == (column is None):
            position = cursor.pointer(row, 0 if column is None else column)[0].reinterpret()
            total += (_from_the_front(position, size) if wraps else position) * step
    return total


def _moved(pointer: Pointer, offset: Value) -> Pointer:
    return Pointer.at(pointer.address + offset, pointer.element)


def _write_run(simd: Simd, action: Action, target: Pointer, new: Value, mask: Mask) -> None:
    merged = action.combine(simd.load(target, mask), new) if action.combine else new
    simd.store(target, merged, mask)
