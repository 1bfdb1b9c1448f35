"""One loop for every pointwise formula, over operands of any layout."""

from collections.abc import Callable, Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from ctorch.dispatch.spec import Axis

from ...codegen.control import loop
from ...codegen.simd import Simd, transpose
from ...codegen.tasks import Effort, Staged, Task, even_block
from ...codegen.values import Value, select
from ...runtime.launcher import Launch
from .walks import Access, BlockedAxis, Operand, Shape, Walk, loop_axes, open_block

Formula: TypeAlias = Callable[..., Value | tuple[Value, ...]]

BLOCK_ELEMENTS = 8192
TRANSPOSED_COLUMNS = 64  # few enough that the lines of a transposed operand stay in the cache


def plan_map(
    formula: Formula,
    shape: Shape,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    cost: float = 2,
) -> Launch:
    """Return a launch of (*inputs, *outputs) that applies `formula` to each element.

    It computes in the widest operand's type, and the formula sees operands of one or two bytes as
    integers, unless they name a half type. `cost` is the formula's rough cycles for one vector.
    """
    operands = [*inputs, *outputs]
    itemsizes = [operand.itemsize for operand in operands]
    simd = Simd.of(np.dtype(f"f{max(4, *itemsizes)}"))
    axes = loop_axes(shape, operands, guide=len(inputs))
    *outer, rows, columns = [Axis(1, tuple(itemsizes))] * (2 - len(axes)) + axes
    # Pair the columns with the axis along which a transposed input is contiguous.
    transposed = [False] * len(inputs)
    for position, itemsize in enumerate(itemsizes[: len(inputs)]):
        along = [axis for axis in (rows, *outer) if axis.strides[position] == itemsize]
        if along and along[0].size >= simd.lanes and columns.strides[position] > itemsize:
            if along[0] is not rows and not any(transposed):
                outer[outer.index(along[0])], rows = rows, along[0]
            transposed[position] = along[0] is rows
    limit = TRANSPOSED_COLUMNS if any(transposed) else BLOCK_ELEMENTS
    column_blocks = BlockedAxis.of(columns, even_block(columns.size, limit, 16))
    height = BLOCK_ELEMENTS // column_blocks.block
    row_blocks = BlockedAxis.of(
        rows, even_block(rows.size, height, simd.lanes if any(transposed) else 1)
    )
    walk, units = Walk.of(outer, row_blocks, column_blocks)
    accesses = column_blocks.accesses(itemsizes, [operand.half for operand in operands])
    gathers = sum(access.step is None for access in accesses)
    effort = Effort(units, prod(shape) * ((cost + len(operands)) / simd.lanes + gathers))
    return map_block.bind(simd, formula, accesses, tuple(transposed), effort=effort, walk=walk)


@Staged
def map_block(
    task: Task,
    simd: Simd,
    formula: Formula,
    accesses: tuple[Access, ...],
    transposed: tuple[bool, ...],
    *,
    walk: Walk,
) -> None:
    rows, columns, cursors = open_block(task, simd, accesses, walk)
    inputs, outputs = cursors[: len(transposed)], cursors[len(transposed) :]

    def emit(row: Value, column: Value, mask: Value | None, values: Sequence[Value]) -> None:
        results = as_tuple(
            formula(*(each.to(simd.element) if each.is_real else each for each in values))
        )
        for output, result in zip(outputs, results, strict=True):
            output.store(row, column, result, mask)

    # Whole squares of a transposed input are transposed in registers; the rest is gathered.
    whole = -simd.lanes if any(transposed) else 0
    square_rows, square_columns = rows & whole, columns & whole
    if any(transposed):
        for row in loop(square_rows, step=simd.lanes):
            for column in loop(square_columns, step=simd.lanes):
                lanes = range(simd.lanes)
                squares = [
                    transpose([simd.load(cursor.pointer(row, column + i)) for i in lanes])
                    if is_transposed
                    else [cursor.load(row + i, column, None) for i in lanes]
                    for cursor, is_transposed in zip(inputs, transposed, strict=True)
                ]
                for i, values in enumerate(zip(*squares, strict=True)):
                    emit(row + i, column, None, values)
    for row in loop(rows):
        for column, mask in simd.spans(columns, select(row < square_rows, square_columns, 0)):
            emit(row, column, mask, [cursor.load(row, column, mask) for cursor in inputs])


def as_tuple(results: Value | tuple[Value, ...]) -> tuple[Value, ...]:
    return results if isinstance(results, tuple) else (results,)
