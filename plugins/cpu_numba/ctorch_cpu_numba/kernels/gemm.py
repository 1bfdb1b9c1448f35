"""Batched matrix products: each unit packs its own operands and fills one block of the result."""

import numpy as np

from ..native import pool
from ..native.control import blocks
from ..native.launcher import Launch
from ..native.simd import Simd
from ..native.tasks import Effort, Staged, Task, ceil_div, even_block, round_up
from ..native.values import Pointer, Value, minimum
from .folds import Fold, plan_fold
from .maps import plan_map
from .panels import Factor, Panels
from .tiles import Bias, Destination, Extents, Tile
from .walks import Array, DType, Operand

DEPTH_BYTES = 1024  # of a row of the left operand: a strip of rows stays in the first-level cache
PACKED_BYTES = 160 << 10  # of the right operand, which stays in the second-level cache
LEFT_BLOCKS = 2  # the left operand is read once, so its block may be this much larger
UNIT_CYCLES = 20_000  # smaller blocks would spend too much of their time packing
UNITS_PER_THREAD = 2
LEAST_FOLDED = 8192  # elements of a matrix that is multiplied by a vector
SPARE_LINES = 3  # after each packed panel, for overhanging stores and to spread over cache sets


def plan_gemm(
    dtype: DType,
    extents: tuple[int, int, int],
    left: Factor,
    right: Factor,
    batches: np.ndarray | None = None,
) -> Launch:
    """A launch of (left, right, bias or None, out) for positive (rows, columns, depth).

    `batches` has a line for each product, with the offsets of its two operands. `out` is dense.
    """
    rows, columns, depth = extents
    batches = np.zeros((1, 2), np.int64) if batches is None else batches
    if len(batches) == 1 and min(rows, columns) == 1 and rows * columns * depth >= LEAST_FOLDED:
        return _plan_matrix_vector(dtype, extents, left, right)
    tile = Tile.widest(Simd.of(dtype), 6)
    packs_left = left.depth != 1
    slab = even_block(depth, DEPTH_BYTES // dtype.itemsize, 16)  # whole vectors of any width
    limit = PACKED_BYTES // (slab * dtype.itemsize)
    cycles = len(batches) * (rows + 8) * round_up(columns, tile.simd.lanes) * (depth + 4)
    cycles /= 2 * tile.simd.lanes

    # Blocks leave the order of each sum alone, so they may depend on the number of threads.
    strips, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    down = min(strips, ceil_div(rows, LEFT_BLOCKS * limit))
    along = min(panels, ceil_div(columns, limit))
    wanted = min(UNITS_PER_THREAD * pool.size(), cycles // UNIT_CYCLES)
    while (units := len(batches) * down * along) < wanted or _is_lopsided(units, cycles):
        if along < panels and (down == strips or columns / along >= rows / down / 2):
            along += 1
        elif down < strips:
            down += 1
        else:
            break
    packed = (
        ceil_div(panels, along) * tile.columns + packs_left * ceil_div(strips, down) * tile.rows
    )
    return multiply_block.bind(
        tile,
        packs_left,
        right.across != 1,
        effort=Effort(units, cycles, packed * (slab + SPARE_LINES) * dtype.itemsize),
        extents=extents,
        grid=(down, along),
        slab=slab,
        strides=(left, right),
        batches=batches,
    )


def _plan_matrix_vector(
    dtype: DType, extents: tuple[int, int, int], left: Factor, right: Factor
) -> Launch:
    """Each element of the matrix is used once, so packing it would only add a pass."""
    (rows, columns, _), size = extents, dtype.itemsize
    factors = [
        Operand(size, (left.across * size, 0, left.depth * size)),
        Operand(size, (0, right.across * size, right.depth * size)),
    ]
    order = slice(None, None, -1 if rows == 1 else 1)  # the matrix first, to guide the walk
    result = Operand.dense(size, (rows, columns, 1))
    run = plan_fold(Fold(terms=Value.__mul__), extents, factors[order], [result])
    row = Operand.dense(size, (1, columns, 1))
    add_bias = plan_map(Value.__add__, (rows, columns, 1), [result, row], [result])

    def launch(left: Array, right: Array, bias: Array | None, out: Array) -> None:
        run(*(left, right)[order], out)
        if bias is not None:
            add_bias(out, bias, out)

    return launch


def _is_lopsided(units: int, cycles: float) -> bool:
    """Whether a few large units would leave threads idle in the last round."""
    threads = pool.size()
    return cycles > UNIT_CYCLES * units and 1 < units < 8 * threads and units % threads != 0


@Staged
def multiply_block(
    task: Task,
    tile: Tile,
    packs_left: bool,
    turns_right: bool,
    *,
    extents: Extents,
    grid: tuple[Value, Value],
    slab: Value,
    strides: tuple[Factor, Factor],
    batches: Pointer,
) -> None:
    simd, (all_rows, pitch, all_depth) = tile.simd, extents
    left, right, bias, out = task.pointers(simd.element, 4)
    batch, down, along = task.coordinates(*grid)
    top, rows = _share(all_rows, tile.rows, down, grid[0])
    first, columns = _share(pitch, tile.columns, along, grid[1])
    left += batches[2 * batch] + top * strides[0].across
    right += batches[2 * batch + 1] + first * strides[1].across
    out += (batch * all_rows + top) * pitch + first
    spacing = slab + SPARE_LINES
    scratch = task.scratch(simd.element)
    panels = Panels(simd, right, strides[1], columns, tile.columns, spacing, scratch)
    scratch = panels.at(round_up(columns, tile.columns))
    strips = Panels(simd, left, strides[0], rows, tile.rows, spacing, scratch)

    def multiply_tile(start: Value, row: Value, column: Value, extents: Extents) -> None:
        if packs_left:
            strip, steps = strips.at(row), Factor(1, tile.rows)
        else:
            strip, steps = left + row * strides[0].across + start, Factor(strides[0].across, 1)
        destination = Destination(
            out + row * pitch + column,
            pitch,
            start.equals(0),
            Bias(bias.present, lambda _, at, mask: simd.load(bias + first + column + at, mask)),
        )
        tile.multiply(
            extents,
            lambda i, k: (strip + i * steps.across)[k * steps.depth],
            lambda j, k: simd.load(panels.at(column) + k * tile.columns + j),
            destination,
        )

    for start, depth in blocks(all_depth, slab):
        (panels.pack_turned if turns_right else panels.pack)(start, depth)
        if packs_left:
            strips.pack(start, depth)
        for row, height in blocks(rows, tile.rows):
            for column, width in blocks(columns, tile.columns):
                multiply_tile(start, row, column, (height, width, depth))


def _share(total: Value, multiple: int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of one of several even parts, cut at whole tiles."""
    tiles = ceil_div(total, multiple)
    start, stop = (tiles * (part + end) // parts * multiple for end in (0, 1))
    return start, minimum(stop, total) - start
