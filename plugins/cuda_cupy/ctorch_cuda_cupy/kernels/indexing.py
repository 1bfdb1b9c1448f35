"""Reads and writes at integer indices. One out of range is a fault, and touches no memory."""

from __future__ import annotations

from ctorch.dispatch import FLOAT_DTYPES, Kernel, Shape, bool_, int64, preferences
from ctorch_cuda_cupy.generate.loops import WARP, elementwise
from ctorch_cuda_cupy.generate.operands import Counter, Operand, Whole, Write
from ctorch_cuda_cupy.generate.source import blocks_for, header, kernel
from ctorch_cuda_cupy.kernels.copies import as_bits, contiguous, copied, filler
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.faults import Fault
from ctorch_cuda_cupy.runtime.planning import Routine, declined, filling, planned

_BOUNDS = "index {value} is out of bounds for a dimension of size {size}"
_INDEX = Fault(IndexError, f"{_BOUNDS}, or a check of an op's values has failed")
_SELECT = Fault(IndexError, f"index_select: {_BOUNDS}")
_GATHER = Fault(RuntimeError, f"gather: {_BOUNDS}")
_TABLE = Fault(IndexError, "embedding: index {value} is out of range for a table of {size} rows")

# Each row that is used looks through all the indices, so beyond this many atomics are quicker.
_MOST_ORDERED_INDICES = 1 << 15
_COLUMNS_EACH = 4


def _located(
    array: Layout, indices: dict[int, Layout], others: Shape, fault: Fault
) -> tuple[str, dict[str, Operand]]:
    """Statements that set `at` and `exists` from the `indices` by dimension, and their operands.

    `others` is the array's strides along the loop's dimensions that no index chooses.
    """
    lines = ["long long at = start; bool exists = true;"]
    operands: dict[str, Operand] = {"start": Counter(others), "bounds": fault}
    for place, (dim, index) in enumerate(indices.items()):
        name, size, stride = f"index{place}", f"size{place}", f"stride{place}"
        operands |= {name: index, size: array.shape[dim], stride: array.strides[dim]}
        if fault is _INDEX:  # only these count from the end
            lines.append(f"if ({name} < 0 && {name} >= -{size}) {name} += {size};")
        lines.append(f"exists = exists && bounds.within({name}, {size});")
        lines.append(f"if (exists) at += {name} * {stride};")
    return "\n".join(lines), operands


def _reading(
    input: Layout, indices: dict[int, Layout], shape: Shape, others: Shape, fault: Fault
) -> Routine:
    result = dense(shape, input.dtype)
    locate, operands = _located(input, indices, others, fault)
    body = f"{locate} result = exists ? input[at] : 0;"
    given = {"input": Whole(as_bits(input)), **operands, "result": Write(as_bits(result))}
    return filling(elementwise("index", shape, body, **given), 1 + len(indices), result)


def _leading(array: Layout, indices: tuple[Layout, ...]) -> tuple[dict[int, Layout], Shape, Shape]:
    """For indices into the leading dimensions: the next three arguments of `_reading`."""
    rank, rest = len(indices[0].shape), array.shape[len(indices) :]
    spread = [each.unsqueezed(*range(rank, rank + len(rest))) for each in indices]
    others = (0,) * rank + array.strides[len(indices) :]
    return dict(enumerate(spread)), indices[0].shape + rest, others


_index = planned(lambda input, *indices: _reading(input, *_leading(input, indices), _INDEX))
_embedding = planned(lambda weight, index, _: _reading(weight, *_leading(weight, (index,)), _TABLE))


def _without(strides: Shape, dim: int) -> Shape:
    return (*strides[:dim], 0, *strides[dim + 1 :])


@planned
def _gather(input: Layout, index: Layout, dim: int) -> Routine:
    return _reading(input, {dim: index}, index.shape, _without(input.strides, dim), _GATHER)


@planned
def _index_select(input: Layout, index: Layout, dim: int) -> Routine:
    shape = (*input.shape[:dim], index.size, *input.shape[dim + 1 :])
    spread = index.unsqueezed(*range(1, len(shape) - dim))
    return _reading(input, {dim: spread}, shape, _without(input.strides, dim), _SELECT)


def _marking_lasts(target: Layout, indices: tuple[Layout, ...]) -> tuple[Layout, Routine]:
    """From `indices` to whether each is the last that names its place in `target`."""
    turns = dense(target.shape[: len(indices)], int64)  # only the places named are touched
    by_dim, shape, others = _leading(turns, indices)
    marks = dense(shape, bool_)
    locate, operands = _located(turns, by_dim, others, _INDEX)
    operands |= {"turn": Counter(marks.strides), "turns": Whole(turns)}
    clear, claim = (
        elementwise("claim", shape, f"{locate} if (exists) {statement}", **operands)
        for statement in ("turns[at] = 0;", "atomicMax(turns + at, (long long)turn);")
    )
    body = f"{locate} is_last = exists && turns[at] == turn;"
    mark = elementwise("mark_lasts", shape, body, **operands, is_last=Write(marks))

    def routine(*indices: Array) -> Array:
        scratch, result = empty(turns), empty(marks)
        clear(*indices, scratch)
        claim(*indices, scratch)
        mark(*indices, scratch, result)
        return result

    return marks, routine


@planned
def _write_at(target: Layout, values: Layout, *arguments: Layout) -> Routine:
    *indices, accumulate = arguments
    by_dim, shape, others = _leading(target, tuple(indices))
    locate, operands = _located(target, by_dim, others, _INDEX)
    if not accumulate:
        target, values = as_bits(target), as_bits(values)
    write = "add_to(target + at, values);" if accumulate else "target[at] = values;"
    given = {"target": Whole(target), "values": values, **operands}
    if accumulate or not preferences.current.determinism_level:
        body = f"{locate} if (exists) {write}"
        launch = elementwise("put", shape, body, [header("atomics")], **given)
        return lambda *arguments: launch(*arguments[:-1])
    marks, mark = _marking_lasts(target, tuple(indices))
    given["is_last"] = marks.unsqueezed(*range(len(marks.shape), len(shape)))
    launch = elementwise("put_lasts", shape, f"{locate} if (is_last) {write}", **given)
    return lambda *arguments: launch(*arguments[:-1], mark(*arguments[2:-1]))


def index(input: Array, indices: list[Array]) -> Array:
    return _index(input, *indices)


def index_put_(target: Array, values: Array, indices: list[Array], accumulate: bool) -> None:
    if accumulate and target.layout.dtype.is_differentiable:  # atomics add in any order
        preferences.note_unrepeatable("index_put_ with accumulate=True")
    read = [
        copied(each, dense(each.shape, each.layout.dtype))
        if each.pointer == target.pointer or target.overlaps(each)
        else each
        for each in (values, *indices)
    ]
    _write_at(target, *read, accumulate)


# A warp sums a piece of one row of the table, in the order of the indices.
_SUM_ROWS = f"""
    #define FOR_PARTS for (int part = 0; part < {_COLUMNS_EACH}; ++part) \\
        if (const Index column = first + part * {WARP}; column < columns)
    const Index row = (Index)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    const Index first = blockIdx.y * {WARP * _COLUMNS_EACH} + threadIdx.x;
    Real totals[{_COLUMNS_EACH}] = {{}};
    for (Index start = 0; used[row] && row != padding && start < count; start += {WARP}) {{
        const Index place = start + threadIdx.x;
        unsigned found = __ballot_sync(0xffffffffu, place < count && indices[place] == row);
        for (; found; found &= found - 1) {{
            const auto* source = grad + (start + __ffs(found) - 1) * columns;
            FOR_PARTS totals[part] += widen(source[column]);
        }}
    }}
    FOR_PARTS store(result[row * columns + column], totals[part]);
"""


@planned
def _embedding_backward(grad: Layout, indices: Layout, shape: Shape, padding: int) -> Routine:
    (rows, columns), count = shape, indices.size
    grid = (blocks_for(rows, 4), blocks_for(columns, WARP * _COLUMNS_EACH))
    if grid[1] >> 16 or (
        count > _MOST_ORDERED_INDICES and not preferences.current.wants_repeatable
    ):
        return declined
    result, used = dense(shape, grad.dtype), dense((rows,), bool_)
    clear = filler(used)
    mark = elementwise(
        "mark_rows",
        indices.shape,
        "if (bounds.within(index, rows)) used[index] = true;",
        index=indices,
        used=Whole(used),
        rows=rows,
        bounds=_TABLE,
    )
    arrays = {
        "grad": dense(grad.shape, grad.dtype),
        "indices": indices,
        "used": used,
        "result": result,
    }
    sizes = {"rows": rows, "columns": columns, "count": count, "padding": padding}
    operands: dict[str, Operand] = {name: Whole(each) for name, each in arrays.items()}
    operands |= sizes
    add_up = kernel("embedding_backward", _SUM_ROWS, operands, grid, (WARP, 4))

    def launch(grad: Array, indices: Array, result: Array) -> None:
        marks = empty(used)
        clear(0, marks)
        mark(indices, marks)
        add_up(contiguous(grad), contiguous(indices), marks, result)

    return filling(launch, 2, result)


KERNELS = [
    Kernel("index", index),
    Kernel("index_put_", index_put_),
    Kernel("index_select", _index_select),
    Kernel("gather", _gather),
    Kernel("embedding", _embedding),
    Kernel("embedding_backward", _embedding_backward, FLOAT_DTYPES),
]
