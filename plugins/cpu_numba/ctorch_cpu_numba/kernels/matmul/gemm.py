"""Batched matrix products: each unit packs its own operands and fills one block of the result."""

from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, loop, when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block, round_up
from ...codegen.values import Pointer, Value, Variable, minimum, select
from ...runtime import pool, processor
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.reductions import plan_row_sum
from ..loops.lookahead import Lookahead
from ..loops.maps import plan_map
from ..loops.reduce import Reduction, plan_reduction
from ..loops.walks import Array, DType, Operand, Shape
from .epilogues import PLAIN, Ending, Finisher, Recipe
from .panels import Factor, Panels
from .tiles import Bias, Destination, Extents, Tile, strided

DEPTH_BYTES = 1024  # of a row of the left operand: a strip of rows stays in the first-level cache
PACKED_SHARE = 0.3  # of the second-level cache, for a slab of the right operand
UNIT_CYCLES = 20_000  # smaller blocks would spend too much of their time packing
LEAST_REDUCED = 8192  # elements of a matrix that is multiplied by a vector
SPARE_LINES = 3  # after each packed panel, for overhanging stores and to spread over cache sets
STRIPS_TOGETHER = 4  # of a left operand that is read in place
# A small result with a long depth is summed in chunks. These are fixed, as they order the sums.
SMALL_RESULT, CHUNK_DEPTH, MOST_CHUNKS = 1 << 15, 512, 16


class Grid(NamedTuple):
    """Into how many parts the depth, the rows and the columns are cut."""

    chunks: Size
    down: Size
    along: Size


class Packing(NamedTuple):
    """What is compiled in about the operands."""

    packs_left: bool
    turns_right: bool
    sums_left: bool

    def group(self, tile: Tile) -> int:
        """The rows that are packed, or fetched, together: whole tiles and whole vectors."""
        packed = int(np.lcm(tile.rows, tile.simd.lanes))
        return packed if self.packs_left else STRIPS_TOGETHER * tile.rows


def plan_gemm(
    dtype: DType,
    extents: tuple[int, int, int],
    left: Factor,
    right: Factor,
    batches: np.ndarray | None = None,
    ending: Ending = PLAIN,
) -> Launch:
    """A launch of (left, right, bias or None, out) for positive (rows, columns, depth).

    `batches` has a line for each product, with the offsets of its two operands. `out` is dense.
    With an ending, which `takes_ending` must allow, its operands stand in the place of `out`.
    """
    rows, columns, _ = extents
    batches = np.zeros((1, 2), np.int64) if batches is None else batches
    if _is_matrix_vector(extents, len(batches)):
        return _plan_matrix_vector(dtype, extents, left, right)
    packing = Packing(left.depth != 1, right.across != 1, False)
    chunks = _chunks(extents, len(batches))
    launch = _plan_blocks(dtype, extents, (left, right), batches, chunks, packing, ending)
    return launch if chunks == 1 else _summing(launch, dtype, chunks, rows * columns)


def takes_ending(extents: tuple[int, int, int], batches: int = 1) -> bool:
    return not _is_matrix_vector(extents, batches) and _chunks(extents, batches) == 1


def plan_parameter_gradients(dtype: DType, extents: tuple[int, int, int], pitch: int) -> Launch:
    """A launch of (grad, input, grad.T @ input, the sum of grad's rows).

    The extents are the product's. The rows of `input` are `pitch` apart, and the rest is dense.
    """
    (rows, columns, depth), chunks = extents, _chunks(extents, 1)
    strides, batches = (Factor(1, rows), Factor(1, pitch)), np.zeros((1, 2), np.int64)
    if _is_matrix_vector(extents, 1):
        multiply = plan_gemm(dtype, extents, *strides)
        add_rows = plan_row_sum(dtype.itemsize, depth, rows)

        def run(grad: Array, input: Array, out: Array, totals: Array) -> None:
            multiply(grad, input, None, out)
            add_rows(grad, totals)

        return run
    launch = _plan_blocks(dtype, extents, strides, batches, chunks, Packing(True, False, True))
    launch = launch if chunks == 1 else _summing(launch, dtype, chunks, rows * columns, rows)
    return lambda grad, input, out, totals: launch(grad, input, None, out, totals)


def _is_matrix_vector(extents: Shape, batches: int) -> bool:
    rows, columns, depth = extents
    return batches == 1 and min(rows, columns) == 1 and rows * columns * depth >= LEAST_REDUCED


def _chunks(extents: Shape, batches: int) -> int:
    rows, columns, depth = extents
    if batches > 1 or rows * columns > SMALL_RESULT or depth < 4 * CHUNK_DEPTH:
        return 1
    return min(MOST_CHUNKS, 1 << (depth // CHUNK_DEPTH).bit_length() - 1)


def _summing(launch: Launch, dtype: DType, chunks: int, *sizes: int) -> Launch:
    adders = [plan_row_sum(dtype.itemsize, chunks, size) for size in sizes]

    def run(left: Array, right: Array, bias: Array | None, *outputs: Array) -> None:
        partials = [empty((chunks, size), dtype) for size in sizes]
        launch(left, right, bias, *partials)
        for add_chunks, partial, output in zip(adders, partials, outputs, strict=True):
            add_chunks(partial, output)

    return run


def _plan_blocks(
    dtype: DType,
    extents: tuple[int, int, int],
    strides: tuple[Factor, Factor],
    batches: np.ndarray,
    chunks: int,
    packing: Packing,
    ending: Ending = PLAIN,
) -> Launch:
    (rows, columns, depth), tile = extents, Tile.widest(Simd.of(dtype), 6)
    slab = even_block(ceil_div(depth, chunks), DEPTH_BYTES // dtype.itemsize, 16)  # whole vectors
    cycles = len(batches) * (rows + 8) * round_up(columns, tile.simd.lanes) * (depth + 4)
    cycles /= 2 * tile.simd.lanes
    room = int(PACKED_SHARE * processor.second_level_bytes()) // (slab * dtype.itemsize)
    down, along = _cut(tile, packing, rows, columns, len(batches) * chunks, room, cycles)
    packed = ceil_div(ceil_div(columns, tile.columns), along) * tile.columns + packing.group(tile)
    units = len(batches) * chunks * down * along
    return multiply_block.bind(
        tile,
        packing,
        ending.recipe,
        effort=Effort(units, cycles, packed * (slab + SPARE_LINES) * dtype.itemsize),
        extents=extents,
        grid=Grid(chunks, down, along),
        slab=slab,
        strides=strides,
        batches=batches,
        ending=ending.strides,
    )


def _cut(
    tile: Tile, packing: Packing, rows: int, columns: int, products: int, room: int, cycles: float
) -> tuple[int, int]:
    """The parts down and along that the busiest thread would finish soonest.

    They leave the order of each sum alone, so they may depend on the number of threads.
    """
    threads = max(1, min(pool.size(), int(cycles) // UNIT_CYCLES))
    strips, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    fewest = ceil_div(panels, max(1, room // tile.columns))

    def cost(parts: tuple[int, int]) -> float:
        height = ceil_div(strips, parts[0]) * tile.rows
        width = min(ceil_div(panels, parts[1]) * tile.columns, round_up(columns, tile.simd.lanes))
        # Fetching an element is worth so many of its multiply-adds.
        unit = height * width + 16 * width + (12 if packing.packs_left else 6) * height
        # The last part is for a thread that falls behind: others can take only whole units.
        return float(unit * (ceil_div(products * parts[0] * parts[1], threads) + 0.1))

    options = [
        (min(max(rounds * threads // (products * along), 1), strips), along)
        for along in range(fewest, min(panels, fewest + 2 * threads) + 1)
        for rounds in (4, 3, 2, 1)
    ]
    return min(options, key=cost)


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
    run = plan_reduction(Reduction(terms=Value.__mul__), extents, factors[order], [result])
    row = Operand.dense(size, (1, columns, 1))
    add_bias = plan_map(Value.__add__, (rows, columns, 1), [result, row], [result])

    def launch(left: Array, right: Array, bias: Array | None, out: Array) -> None:
        run(*(left, right)[order], out)
        if bias is not None:
            add_bias(out, bias, out)

    return launch


@Staged
def multiply_block(
    task: Task,
    tile: Tile,
    packing: Packing,
    recipe: Recipe | None,
    *,
    extents: Extents,
    grid: Grid,
    slab: Value,
    strides: tuple[Factor, Factor],
    batches: Pointer,
    ending: tuple[tuple[Value, Value], ...],
) -> None:
    simd, group, (all_rows, pitch, _) = tile.simd, packing.group(tile), extents
    left, right, bias = task.pointers(simd.element, 3)
    finisher, ahead = Finisher(task, simd, recipe, ending), Lookahead.empty()
    batch, chunk, down, along = task.coordinates(*grid)
    top, rows = _share(all_rows, tile.rows, down, grid.down)
    first, columns = _share(pitch, tile.columns, along, grid.along)
    origin, all_depth = _share(extents[2], 16, chunk, grid.chunks)
    left += batches[2 * batch] + top * strides[0].across + origin * strides[0].depth
    right += batches[2 * batch + 1] + first * strides[1].across + origin * strides[1].depth
    top += (batch * grid.chunks + chunk) * all_rows
    out, spacing = finisher.out + top * pitch + first, slab + SPARE_LINES
    totals = task.pointer(simd.element) + top if packing.sums_left else None
    scratch = task.scratch(simd.element)
    panels = Panels(simd, right, strides[1], columns, tile.columns, spacing, scratch)
    scratch = panels.at(round_up(columns, tile.columns))

    def strips(row: Value) -> Panels:
        source, height = left + row * strides[0].across, minimum(rows - row, group)
        return Panels(simd, source, strides[0], height, group, spacing, scratch)

    def look_ahead(start: Value, head: Value) -> None:
        """Queue the next group of rows, and this group's share of the next slab."""
        wraps, later = head + group >= rows, start + slab
        ahead.clear()
        following = select(wraps, later, start)
        with when(following < all_depth):
            depth = minimum(all_depth - following, slab)
            part = strips(select(wraps, 0, head + group))
            part.queue(ahead, following, depth, not packing.packs_left)
        with when(later < all_depth):
            depth = minimum(all_depth - later, slab)
            parts = head // group, ceil_div(rows, group)
            if packing.turns_right:
                skipped, length = _share(columns, 1, *parts)
                part = panels._replace(source=right + skipped * strides[1].across, length=length)
                part.queue(ahead, later, depth, True)
            else:
                skipped, length = _share(depth, 1, *parts)
                panels.queue(ahead, later + skipped, length, False)

    def multiply_tile(start: Value, head: Value, row: Value, column: Value, size: Extents) -> None:
        if packing.packs_left:
            strip = strided(scratch + (row - head), 1, group)
        else:
            strip = strided(left + row * strides[0].across + start, strides[0].across, 1)
        corner, is_last = out + row * pitch + column, start + slab >= all_depth
        level = Bias(
            bias.present & chunk.equals(0),
            lambda _, at, mask: simd.load(bias + first + column + at, mask),
        )
        if recipe:
            with when(is_last):
                for place, line in finisher.streams((0, top + row, first + column)):
                    tile.prefetch(place, line)
        panel = strided(panels.at(column), 1, tile.columns)
        tile.multiply(size, strip, panel, Destination(corner, pitch, start.equals(0), level), ahead)
        if recipe:
            for line in loop(select(is_last, size[0], 0)):
                at = 0, top + row + line, first + column
                finisher.rewrite(corner + line * pitch, at, size[1])

    for start, depth in blocks(all_depth, slab):
        (panels.pack_turned if packing.turns_right else panels.pack)(start, depth)
        for head, count in blocks(rows, group):
            if packing.packs_left:
                strips(head).pack(start, depth)
            if totals is not None:
                with when(along.equals(0)):
                    _add_lines(strips(head), depth, totals + head, start > 0)
            look_ahead(start, head)
            for row, height in blocks(count, tile.rows):
                for column, width in blocks(columns, tile.columns):
                    multiply_tile(start, head, head + row, column, (height, width, depth))


def _add_lines(panel: Panels, depth: Value, totals: Pointer, continues: Value) -> None:
    simd, offsets = panel.simd, range(0, panel.width, panel.simd.lanes)
    sums = [Variable(simd.splat(0)) for _ in offsets]
    for k in loop(depth):
        for offset, total in zip(offsets, sums, strict=True):
            total.value += simd.load(panel.memory + k * panel.width + offset)
    for offset, total in zip(offsets, sums, strict=True):
        mask = simd.first(panel.length - offset)
        earlier = select(continues, simd.load(totals + offset, mask), 0)
        simd.store(totals + offset, earlier + total.value, mask)


def _share(total: Value, multiple: int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of one of several even parts, cut at whole tiles."""
    tiles = ceil_div(total, multiple)
    start, stop = (tiles * (part + end) // parts * multiple for end in (0, 1))
    return start, minimum(stop, total) - start
