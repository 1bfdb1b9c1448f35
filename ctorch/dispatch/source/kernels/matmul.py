"""Matrix products. An item keeps one tile of the result in registers.

The smaller operand is first packed into panels as wide as a tile, so that the innermost loop reads
neighbouring values and has no edge to test. The larger one is read where it lies.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

from ctorch.dispatch.dtypes import accumulation_dtype, dtype, int32
from ctorch.dispatch.expression import Expression, Term
from ctorch.dispatch.source.dialect import Dialect
from ctorch.dispatch.source.kernels.reductions import Reduction
from ctorch.dispatch.source.loops import Counter, Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import PLANS_KEPT, Runtime
from ctorch.dispatch.source.scalars import applied, computed_type, literal, loaded, stored

# Sums start again after this many terms, which bounds the rounding error of a long product.
_LONGEST_SUM = 1024
_SCALAR_TILE = 4, 4

Routine = Callable[[SourceArray, SourceArray], SourceArray]


def matmul(runtime: Runtime, input: SourceArray, other: SourceArray) -> SourceArray:
    return _plan(runtime, input.layout, other.layout)(input, other)


@lru_cache(PLANS_KEPT)
def _plan(runtime: Runtime, left: Layout, right: Layout) -> Routine:
    result = Layout.dense((*left.shape[:-1], right.shape[-1]), left.dtype)
    if 1 in result.shape[-2:] or 0 in left.shape + right.shape:
        return _by_reduction(runtime, left, right, result)
    swaps = _distinct(left) < _distinct(right)
    oriented = map(_transposed, (right, left, result)) if swaps else (left, right, result)
    large, small, target = oriented
    packing, panels = _packing(runtime, small)
    tiling = _tiling(runtime, large, panels, target)

    def routine(input: SourceArray, other: SourceArray) -> SourceArray:
        packed, output = runtime.empty(panels), runtime.empty(result)
        packing(input if swaps else other, packed)
        tiling(other if swaps else input, packed, output)
        return output

    return routine


def _tile_of(dialect: Dialect, element: dtype) -> tuple[int, int]:
    """A tile that is sized for vectors would not fit in the registers as scalars."""
    is_scalar = dialect.float_vector and computed_type(element) != "float"
    return _SCALAR_TILE if is_scalar else dialect.tile


def _distinct(layout: Layout) -> int:
    return prod(size for size, step in zip(layout.shape, layout.strides, strict=True) if step)


def _transposed(layout: Layout) -> Layout:
    (*batch, rows, columns), (*steps, down, across) = layout.shape, layout.strides
    return layout.walked((*batch, columns, rows), (*steps, across, down))


def _by_reduction(runtime: Runtime, left: Layout, right: Layout, result: Layout) -> Routine:
    """A product with a vector would leave most of each tile empty."""
    element, rank = left.dtype, len(left.shape)
    term = Term("mul", accumulation_dtype(element), (0, 1))
    layouts = [
        left.walked((*left.shape, 1), (*left.strides, 0)),
        right.walked(
            (*right.shape[:-2], 1, *right.shape[-2:]), (*right.strides[:-2], 0, *right.strides[-2:])
        ),
    ]
    expression, shape = Expression((element,) * 2, (term,), (2,)), (*left.shape, right.shape[-1])
    reduction = Reduction(runtime, "sum", expression, layouts, shape, (rank - 1,), result)
    return lambda input, other: reduction([input, other])


def _panels_outermost(runtime: Runtime, rank: int) -> tuple[int, ...]:
    """The order of [..., panels, rows]. A CPU stays in one panel, and a GPU reads across them."""
    last = (rank - 1, rank - 2) if runtime.dialect.run_length == 1 else (rank - 2, rank - 1)
    return (*range(rank - 2), *last)


def _packing(runtime: Runtime, matrix: Layout) -> tuple[Loop, Layout]:
    """The loop that copies [..., depth, columns] to [..., panels, depth, width], padded with 0."""
    (*batch, depth, columns), (*steps, down, across) = matrix.shape, matrix.strides
    width = _tile_of(runtime.dialect, matrix.dtype)[1]
    wide = accumulation_dtype(matrix.dtype)
    wide = int32 if computed_type(wide) == "int" else wide
    distinct = [size if step else 1 for size, step in zip(batch, steps, strict=True)]
    shape = (*distinct, -(-columns // width), depth)
    order = _panels_outermost(runtime, len(shape))
    panels = Layout.dense((*shape, width), wide, (*order, len(shape)))
    operands: dict[str, Operand] = {
        "matrix": matrix.walked(shape, (*steps, width * across, down)),
        "panel": panels.walked(shape, panels.strides[:-1]),
        "column": Counter((*[0] * len(batch), width, 0)),
        "columns": columns,
        "across": across,
    }
    value = loaded("matrix[j * across]", matrix.dtype)
    body = f"""
        {computed_type(wide)} line[{width}];
        if (across == 1 && column + {width} <= columns)
            for (int j = 0; j < {width}; ++j) line[j] = {loaded("matrix[j]", matrix.dtype)};
        else
            for (int j = 0; j < {width}; ++j)
                line[j] = column + j < columns ? {value} : {literal(0, wide)};
        for (int j = 0; j < {width}; ++j) panel[j] = line[j];"""
    return Loop(runtime, "pack", body, shape, operands, order=order, cost=width), panels


def _tiling(runtime: Runtime, matrix: Layout, panels: Layout, result: Layout) -> Loop:
    height, width = _tile_of(runtime.dialect, matrix.dtype)
    *batch, rows, columns = result.shape
    shape, zeros = (*batch, -(-columns // width), -(-rows // height)), [0] * len(batch)
    (*steps, down, across), (*result_steps, next_row, next_column) = matrix.strides, result.strides
    operands: dict[str, Operand] = {
        "matrix": matrix.walked(shape, (*steps, 0, height * down)),
        "panel": panels.walked(panels.shape[:-2] + (1,), panels.strides[:-2] + (0,)),
        "result": result.walked(shape, (*result_steps, width * next_column, height * next_row)),
        "row": Counter((*zeros, 0, height)),
        "column": Counter((*zeros, width, 0)),
        **{"rows": rows, "columns": columns, "depth": matrix.shape[-1]},
        **{"down": down, "across": across, "panel_down": panels.strides[-2]},
        **{"next_row": next_row, "next_column": next_column},
    }
    body = _tile_body(runtime, matrix.dtype)
    order, cost = _panels_outermost(runtime, len(shape)), height * width * matrix.shape[-1]
    return Loop(runtime, "matmul", body, shape, operands, order=order, cost=cost)


@lru_cache
def _tile_body(runtime: Runtime, element: dtype) -> str:
    """A row of the tile is a few vectors, or else scalars. Each has a variable of its own."""
    dialect, held = runtime.dialect, computed_type(element)
    height, width = _tile_of(dialect, element)
    unit, units = held, width
    if dialect.float_vector and held == "float":
        unit, units = dialect.float_vector, width // (dialect.vector_length or width)
    rows, places = range(height), list(product(range(height), range(units)))

    def add(total: str, term: str) -> str:
        return f"{total} = {applied('add', element, total, term)};"

    starts = [f"const Index start{i} = row + {i} < rows ? {i} * down : 0;" for i in rows]
    sums = [f"{unit} sum{i}_{j} = zero;" for i, j in places]
    factors = [
        f"const {held} factor{i} = {loaded(f'matrix[start{i} + k * across]', element)};"
        for i in rows
    ]
    terms = [
        add(f"sum{i}_{j}", applied("mul", element, f"factor{i}", f"line[{j}]")) for i, j in places
    ]
    totals = [add(f"tile.units[{i}][{j}]", f"sum{i}_{j}") for i, j in places]
    value = stored("tile.cells[i][j]", element)
    return f"""
        union {{ {unit} units[{height}][{units}]; {held} cells[{height}][{width}]; }} tile;
        for (int i = 0; i < {height}; ++i)
            for (int j = 0; j < {width}; ++j) tile.cells[i][j] = {literal(0, element)};
        const {unit} zero = tile.units[0][0];
        {" ".join(starts)}
        for (Index done = 0; done < depth; done += {_LONGEST_SUM}) {{
            const Index stop = depth - done < {_LONGEST_SUM} ? depth : done + {_LONGEST_SUM};
            {" ".join(sums)}
            for (Index k = done; k < stop; ++k) {{
                DEVICE const {unit} *line = (DEVICE const {unit} *)(panel + k * panel_down);
                {" ".join(factors)}
                {" ".join(terms)}
            }}
            {" ".join(totals)}
        }}
        for (int i = 0; i < {height} && row + i < rows; ++i)
            if (next_column == 1 && column + {width} <= columns)
                for (int j = 0; j < {width}; ++j) result[i * next_row + j] = {value};
            else
                for (int j = 0; j < {width} && column + j < columns; ++j)
                    result[i * next_row + j * next_column] = {value};"""


FUNCTIONS: dict[str, Callable[..., Any]] = {"matmul": matmul}
