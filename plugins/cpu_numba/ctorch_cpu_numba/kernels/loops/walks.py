"""Iteration over several strided arrays together, a block of rows and columns at a time.

All strides here count bytes, as NumPy's do.
"""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ctorch.dispatch.spec import Axis, merge_axes

from ...codegen.control import loop
from ...codegen.halves import HALVES
from ...codegen.simd import ELEMENTS, Mask, Simd
from ...codegen.tasks import Size, Task, ceil_div
from ...codegen.values import Index, Pointer, Value, Variable, minimum

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

SHORT_AXIS, LONG_AXIS = 3, 32


class Operand(NamedTuple):
    """This is an array's element size, and its stride along each axis of the iteration.

    If `half` names its half type, a formula sees it as reals, and not as bits.
    """

    itemsize: int
    strides: Shape
    half: str | None = None

    @classmethod
    def of(cls, dtype: DType, strides: Shape) -> "Operand":
        return cls(dtype.itemsize, strides, Simd.of(dtype).half)

    @classmethod
    def dense(cls, itemsize: int, shape: Shape) -> "Operand":
        """Describe a C-contiguous array that is broadcast along its axes of size 1."""
        strides = (itemsize * prod(shape[axis + 1 :]) * (n != 1) for axis, n in enumerate(shape))
        return cls(itemsize, tuple(strides))


class Access(NamedTuple):
    """These facts about an operand are compile-time constants of a kernel."""

    itemsize: int
    step: int | None  # The column stride in elements if it is -1, 0 or 1, and otherwise None.
    half: str | None = None


def loop_axes(
    shape: Shape, operands: Sequence[Operand], guide: int, short: int = SHORT_AXIS
) -> list[Axis]:
    """Return the fewest axes that cover `shape`, in the memory order of `operands[guide]`.

    An innermost axis of at most `short` elements would leave vectors nearly empty, so it is swapped
    with a long neighbour.
    """
    axes = [Axis(n, tuple(each.strides[axis] for each in operands)) for axis, n in enumerate(shape)]
    axes.sort(key=lambda axis: -(axis.strides[guide] or np.inf))
    merged = merge_axes(axes)
    if len(merged) > 1 and merged[-1].size <= short and merged[-2].size >= LONG_AXIS:
        merged[-2:] = merged[-1], merged[-2]
    return merged


class BlockedAxis(NamedTuple):
    """This is an axis divided into blocks of `block` elements, which are `block_strides` apart."""

    axis: Axis
    block: int
    block_strides: Shape

    @classmethod
    def of(cls, axis: Axis, block: int) -> "BlockedAxis":
        return cls(axis, block, tuple(block * stride for stride in axis.strides))

    @property
    def over_blocks(self) -> Axis:
        """This is the axis that steps from one block to the next."""
        return Axis(ceil_div(self.axis.size, self.block), self.block_strides)

    def accesses(
        self, itemsizes: Sequence[int], halves: Sequence[str | None] = ()
    ) -> tuple[Access, ...]:
        return tuple(
            Access(size, {-size: -1, 0: 0, size: 1}.get(stride), half)
            for size, stride, half in zip_longest(itemsizes, self.axis.strides, halves)
        )


class Walk(NamedTuple):
    """A walk holds the run-time sizes of a kernel whose unit of work is one block."""

    rows: Size
    columns: Size
    outer_rank: Size
    outer: Size  # This table holds each outer axis's size and strides, innermost first.

    @classmethod
    def of(
        cls, outer: Sequence[Axis], rows: BlockedAxis, columns: BlockedAxis
    ) -> tuple["Walk", int]:
        """Return the walk over these axes, and its number of blocks."""
        table = np.array([(size, *strides) for size, strides in reversed(outer)], np.int64)
        units = prod(axis.size for axis in (*outer, rows.over_blocks, columns.over_blocks))
        return cls(rows, columns, len(outer), table), units


class Cursor(NamedTuple):
    """A cursor emits the loads and stores of one operand within the current block."""

    simd: Simd
    access: Access
    origin: Value
    row_bytes: Value
    column_bytes: Value

    def pointer(self, row: Index, column: Index = 0) -> Pointer:
        itemsize, _, half = self.access
        element = HALVES[half] if half else ELEMENTS[itemsize]
        start = Pointer.at(self.origin + self.row_bytes * row, element)
        return start + self.step * column

    @property
    def step(self) -> Index:
        itemsize, known, _ = self.access
        return self.column_bytes >> itemsize.bit_length() - 1 if known is None else known

    def load(self, row: Index, column: Index, mask: Mask) -> Value:
        if self.access.step != -1:
            return self.simd.load(self.pointer(row, column), mask, self.step)
        backwards = range(self.simd.lanes)[::-1]
        mask = None if mask is None else mask.shuffle(backwards)
        return self.simd.load(self.pointer(row, column + backwards[0]), mask).shuffle(backwards)

    def store(self, row: Index, column: Index, value: Value, mask: Mask) -> None:
        if self.access.step == 0:  # An output has this stride only if it has one column.
            self.pointer(row)[0] = value.lane(0)
        else:
            self.simd.store(self.pointer(row, column), value, mask, self.step)


def open_block(
    task: Task, simd: Simd, accesses: Sequence[Access], walk: Walk
) -> tuple[Value, Value, list[Cursor]]:
    """Return the height and width of the task's block, and a cursor for each operand."""
    blocked_axes = walk.rows, walk.columns
    rest, *places = task.coordinates(*(blocked.over_blocks.size for blocked in blocked_axes))
    origins = [Variable(task.pointer(simd.element).address) for _ in accesses]

    def advance(place: Value, strides: Sequence[Size]) -> None:
        for origin, stride in zip(origins, strides, strict=True):
            origin.value += place * stride

    extents = []
    for blocked, place in zip(blocked_axes, places, strict=True):
        advance(place, blocked.block_strides)
        extents.append(minimum(blocked.axis.size - place * blocked.block, blocked.block))
    remaining = Variable(rest)
    for axis in loop(walk.outer_rank):
        entry = walk.outer + axis * (1 + len(accesses))
        remaining.value, place = divmod(remaining.value, entry[0])
        advance(place, [entry[1 + operand] for operand in range(len(accesses))])
    parts = zip(accesses, origins, walk.rows.axis.strides, walk.columns.axis.strides, strict=True)
    cursors = [Cursor(simd, access, origin.value, *strides) for access, origin, *strides in parts]
    return extents[0], extents[1], cursors


def is_walkable(itemsize: int, *strides: int) -> bool:
    """Return whether the strides are non-negative multiples of the element size."""
    return all(stride % itemsize == 0 and stride >= 0 for stride in strides)
