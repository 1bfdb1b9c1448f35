"""Walking strided arrays together, a block of rows and columns at a time."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...codegen.control import loop
from ...codegen.simd import ELEMENTS, Mask, Simd
from ...codegen.tasks import Size, Task, ceil_div
from ...codegen.values import Index, Pointer, Value, Variable, minimum

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

SHORT_AXIS, LONG_AXIS = 3, 32


class Operand(NamedTuple):
    """How an array lies along the axes of a walk. Strides count bytes, as NumPy's do."""

    itemsize: int
    strides: Shape

    @classmethod
    def dense(cls, itemsize: int, shape: Shape) -> "Operand":
        """C-contiguous, and broadcast along the axes of size 1."""
        strides = (itemsize * prod(shape[axis + 1 :]) * (n != 1) for axis, n in enumerate(shape))
        return cls(itemsize, tuple(strides))


class Axis(NamedTuple):
    size: int
    strides: Shape  # in bytes, one for each operand


class Access(NamedTuple):
    """What is compiled in about an operand."""

    itemsize: int
    step: int | None  # elements from column to column, if that is 0 or 1


def merged_axes(shape: Shape, operands: Sequence[Operand], guide: int) -> list[Axis]:
    """The fewest axes that cover `shape`, in the memory order of one operand, slowest first.

    A very short last axis would leave vectors nearly empty, so it yields to a long neighbour.
    """
    axes = [Axis(n, tuple(each.strides[axis] for each in operands)) for axis, n in enumerate(shape)]
    axes.sort(key=lambda axis: -(axis.strides[guide] or np.inf))
    merged: list[Axis] = []
    for size, strides in (axis for axis in axes if axis.size != 1):
        if merged and merged[-1].strides == tuple(size * stride for stride in strides):
            size *= merged.pop().size
        merged.append(Axis(size, strides))
    if len(merged) > 1 and merged[-1].size <= SHORT_AXIS and merged[-2].size >= LONG_AXIS:
        merged[-2:] = merged[-1], merged[-2]
    return merged


class Cut(NamedTuple):
    """An axis in blocks."""

    axis: Axis
    block: int
    leaps: Shape  # strides from block to block

    @classmethod
    def of(cls, axis: Axis, block: int) -> "Cut":
        return cls(axis, block, tuple(block * stride for stride in axis.strides))

    @property
    def across(self) -> Axis:
        return Axis(ceil_div(self.axis.size, self.block), self.leaps)

    def accesses(self, itemsizes: Sequence[int]) -> tuple[Access, ...]:
        pairs = zip(itemsizes, self.axis.strides, strict=True)
        return tuple(Access(size, {0: 0, size: 1}.get(stride)) for size, stride in pairs)


class Walk(NamedTuple):
    """Sizes for a staged function whose unit is one block."""

    rows: Size
    columns: Size
    outer_rank: Size
    outer: Size  # a table of each axis's size and strides, fastest first

    @classmethod
    def of(cls, outer: Sequence[Axis], rows: Cut, columns: Cut) -> tuple["Walk", int]:
        """The walk and its number of units."""
        table = np.array([(size, *strides) for size, strides in reversed(outer)], np.int64)
        units = prod(axis.size for axis in (*outer, rows.across, columns.across))
        return cls(rows, columns, len(outer), table), units


class Cursor(NamedTuple):
    """One operand's part of a block, while staging."""

    simd: Simd
    access: Access
    corner: Value
    row_bytes: Value
    column_bytes: Value

    def pointer(self, row: Index, column: Index = 0) -> Pointer:
        start = Pointer.at(self.corner + self.row_bytes * row, ELEMENTS[self.access.itemsize])
        return start + self.step * column

    @property
    def step(self) -> Index:
        itemsize, known = self.access
        return self.column_bytes // itemsize if known is None else known

    def load(self, row: Index, column: Index, mask: Mask) -> Value:
        return self.simd.load(self.pointer(row, column), mask, self.step)

    def store(self, row: Index, column: Index, value: Value, mask: Mask) -> None:
        if self.access.step == 0:  # only where there is one column
            self.pointer(row)[0] = value.lane(0)
        else:
            self.simd.store(self.pointer(row, column), value, mask, self.step)


def open_block(
    task: Task, simd: Simd, accesses: Sequence[Access], walk: Walk
) -> tuple[Value, Value, list[Cursor]]:
    """The numbers of rows and columns in the task's block, and a cursor for each operand."""
    cuts = walk.rows, walk.columns
    rest, *places = task.coordinates(*(cut.across.size for cut in cuts))
    corners = [Variable(task.pointer(simd.element).address) for _ in accesses]

    def advance(place: Value, strides: Sequence[Size]) -> None:
        for corner, stride in zip(corners, strides, strict=True):
            corner.value += place * stride

    extents = []
    for cut, place in zip(cuts, places, strict=True):
        advance(place, cut.leaps)
        extents.append(minimum(cut.axis.size - place * cut.block, cut.block))
    remaining = Variable(rest)
    for axis in loop(walk.outer_rank):
        entry = walk.outer + axis * (1 + len(accesses))
        remaining.value, place = divmod(remaining.value, entry[0])
        advance(place, [entry[1 + operand] for operand in range(len(accesses))])
    parts = zip(accesses, corners, walk.rows.axis.strides, walk.columns.axis.strides, strict=True)
    cursors = [Cursor(simd, access, corner.value, *strides) for access, corner, *strides in parts]
    return extents[0], extents[1], cursors


def is_walkable(itemsize: int, *strides: int) -> bool:
    """False for the rare array, such as a field of records, that steps by part of an element."""
    return all(stride % itemsize == 0 and stride >= 0 for stride in strides)
