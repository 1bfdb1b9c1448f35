"""Batched matrix products: each unit packs its own operands and fills one block of the result."""

from typing import NamedTuple

import numpy as np

from ..native import pool
from ..native.control import blocks, cases, loop, when
from ..native.launcher import Launch
from ..native.simd import Mask, Simd, transpose
from ..native.tasks import Effort, Size, Staged, Task, ceil_div, even_block, round_up
from ..native.values import Index, Pointer, Value, Variable, minimum, select, staged
from .tiles import Tile
from .walks import DType

DEPTH_BYTES = 1024  # of a row of the left operand: a strip of rows stays in the first-level cache
PACKED_BYTES = 160 << 10  # of each operand: both stay in the second-level cache
UNIT_CYCLES = 20_000  # smaller blocks would spend too much of their time packing
UNITS_PER_THREAD = 2


class Factor(NamedTuple):
    """An operand's strides in elements, of which at least one is 1.

    `across` runs along the left operand's rows and the right operand's columns.
    """

    across: Size
    depth: Size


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
    tile = Tile.widest(Simd.of(dtype), 6)
    packs_left = left.depth != 1
    slab = even_block(depth, DEPTH_BYTES // dtype.itemsize, 16)
    limit = PACKED_BYTES // (slab * dtype.itemsize)
    cycles = len(batches) * (rows + 8) * round_up(columns, tile.simd.lanes) * (depth + 4)
    cycles /= 2 * tile.simd.lanes

    # Blocks leave the order of each sum alone, so they may depend on the number of threads.
    strips, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    down = min(strips, ceil_div(rows, limit if packs_left else 4 * limit))
    along = min(panels, ceil_div(columns, limit))
    wanted = min(UNITS_PER_THREAD * pool.size(), cycles // UNIT_CYCLES)
    while (units := len(batches) * down * along) < wanted or _is_lopsided(units, cycles):
        if along < panels and (down == strips or columns / along >= rows / down / 2):
            along += 1
        elif down < strips:
            down += 1
        else:
            break
    packed = ceil_div(panels, along) * tile.columns + tile.simd.lanes
    if packs_left:
        packed += ceil_div(strips, down) * tile.rows + tile.simd.lanes
    return multiply_block.bind(
        tile,
        packs_left,
        right.across != 1,
        effort=Effort(units, cycles, packed * slab * dtype.itemsize),
        extents=extents,
        grid=(down, along),
        slab=slab,
        strides=(left, right),
        batches=batches,
    )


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
    extents: tuple[Value, Value, Value],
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
    panels = task.scratch(simd.element)
    strips = panels + (round_up(columns, tile.columns) + simd.lanes) * slab

    for start, depth in blocks(all_depth, slab):
        left_slab, right_slab = left + start * strides[0].depth, right + start * strides[1].depth
        if turns_right:
            _pack_turned(simd, right_slab, strides[1].across, columns, depth, tile.columns, panels)
        else:
            _pack(simd, right_slab, strides[1].depth, columns, depth, tile.columns, panels)
        if packs_left:
            _pack(simd, left_slab, strides[0].depth, rows, depth, tile.rows, strips)
        # The first slab adds the bias, and later ones add to the earlier sums.
        fresh = start.equals(0)
        addend = _Addend(
            Pointer.at(select(fresh, (bias + first).address, out.address), simd.element),
            select(fresh, 0, pitch),
            bias.present | ~fresh,
        )
        for row, height in blocks(rows, tile.rows):
            if packs_left:
                strip, steps = strips + row * depth, Factor(1, tile.rows)
            else:
                strip, steps = left_slab + row * strides[0].across, Factor(strides[0].across, 1)
            for column, width in blocks(columns, tile.columns):
                _multiply_tile(
                    tile,
                    (height, width, depth),
                    (strip, steps, panels + column * depth),
                    addend._replace(start=addend.start + row * addend.pitch + column),
                    (out + row * pitch + column, pitch),
                )


class _Addend(NamedTuple):
    start: Pointer
    pitch: Value
    present: Value


def _multiply_tile(
    tile: Tile,
    extents: tuple[Value, Value, Value],
    operands: tuple[Pointer, Factor, Pointer],
    addend: _Addend,
    target: tuple[Pointer, Value],
) -> None:
    simd, (strip, steps, panel), (out, pitch) = tile.simd, operands, target

    def finish(row: Index, column: Index, sums: Value, mask: Mask) -> None:
        total = Variable(sums)
        with when(addend.present):
            total.value += simd.load(addend.start + addend.pitch * row + column, mask)
        simd.store(out + pitch * row + column, total.value, mask)

    tile.multiply(
        extents,
        lambda row, k: (strip + row * steps.across)[k * steps.depth],
        lambda column, k: simd.load(panel + k * tile.columns + column),
        finish,
    )


def _share(total: Value, multiple: int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of one of several even parts, cut at whole tiles."""
    tiles = ceil_div(total, multiple)
    start, stop = (tiles * (part + end) // parts * multiple for end in (0, 1))
    return start, minimum(stop, total) - start


def _pack(
    simd: Simd, source: Pointer, pitch: Value, count: Value, depth: Value, width: int, to: Pointer
) -> None:
    """Regroup `depth` lines of `count` elements into panels of `depth` lines of `width`.

    Stores may overhang a line of a panel by part of a vector, so lines are written in order.
    """
    offsets = range(0, width, simd.lanes)
    for start in loop(count, step=width):
        for inside in cases(start + len(offsets) * simd.lanes <= count):
            masks = [None if inside else simd.first(count - start - offset) for offset in offsets]
            for k in loop(depth):
                for offset, mask in zip(offsets, masks, strict=True):
                    vector = simd.load(source + k * pitch + start + offset, mask)
                    simd.store(to + start * depth + k * width + offset, vector)


def _pack_turned(
    simd: Simd, source: Pointer, pitch: Value, count: Value, depth: Value, width: int, to: Pointer
) -> None:
    """The same from `count` lines of `depth` elements. The last line stands in for missing ones."""
    for start in loop(count, step=simd.lanes):
        panel, offset = divmod(start, width)
        corner = to + panel * width * depth + offset
        lines = [source + minimum(start + i, count - 1) * pitch for i in range(simd.lanes)]
        for k, mask in simd.spans(depth):
            for i, vector in enumerate(transpose([simd.load(line + k, mask) for line in lines])):
                with when(staged(1) > 0 if mask is None else k + i < depth):
                    simd.store(corner + (k + i) * width, vector)
