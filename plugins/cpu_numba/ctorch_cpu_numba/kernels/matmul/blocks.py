"""Large products: each unit packs its own operands and fills one block of the result.

A plan may keep the whole right operand packed, and the units then read their panels from there.
"""

from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, loop, when
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block, round_up
from ...codegen.values import Pointer, Value, Variable, minimum, select, staged
from ...runtime import pool, processor
from ...runtime.arrays import empty
from ...runtime.keeping import Packer, is_worth_keeping, kept_copy
from ...runtime.launcher import Launch
from ..loops.lookahead import Lookahead
from ..loops.walks import Array
from .epilogues import PLAIN, Ending, Finisher, Recipe
from .panels import Factor, Panels
from .rows import Codes, Coding, take_rows
from .tiles import Bias, Destination, Extents, Tile, strided

DEPTH_BYTES = 1024  # of a row of the left operand: a strip of rows stays in the first-level cache
PACKED_SHARE = 0.3  # of the second-level cache, for a slab of the right operand
UNIT_CYCLES = 20_000  # smaller blocks would spend too much of their time packing
SPARE_LINES = 3  # after each packed panel, for overhanging stores and to spread over cache sets
FETCHES = 2  # in a turn of the tile's loop: enough to bring in a slab that only 50 rows read
STRIPS_TOGETHER = 4  # of a left operand that is read in place
MOST_WIDENED_ROWS = 516  # of a block of a half type, whose sums wait in scratch as float32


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
    coding: Coding | None  # of the right operand
    is_partial: bool  # whether the result is a chunk's sums, which a half type leaves in float32

    def group(self, tile: Tile) -> int:
        """The rows that are packed, or fetched, together: whole tiles and whole vectors."""
        packed = int(np.lcm(tile.rows, tile.simd.lanes))
        return packed if self.packs_left else STRIPS_TOGETHER * tile.rows

    def narrows(self, tile: Tile) -> bool:
        return bool(tile.simd.half) and not self.is_partial


def plan_blocks(
    simd: Simd,
    extents: tuple[int, int, int],
    strides: tuple[Factor, Factor],
    batches: np.ndarray,
    chunks: int,
    packing: Packing,
    ending: Ending = PLAIN,
    group_size: int = 0,
) -> Launch:
    """A launch like `plan_gemm`'s, which gives a result for each of `chunks` parts of the depth."""
    pairs = simd.multiplies_pairs
    (rows, columns, depth), tile = extents, Tile.widest(simd, 6)._replace(pairs=pairs)
    packing = packing._replace(is_partial=packing.is_partial and bool(simd.half))
    together = 2 if pairs else 1  # elements of the depth in one line of a panel
    lines = ceil_div(ceil_div(depth, chunks), together)
    lines = even_block(lines, DEPTH_BYTES // simd.itemsize, 16)  # whole vectors
    cycles = len(batches) * (rows + 8) * round_up(columns, simd.lanes) * (depth + 4)
    cycles /= 2 * simd.lanes
    room = int(PACKED_SHARE * processor.second_level_bytes()) // (lines * simd.itemsize)
    down, along = _cut(tile, packing, rows, columns, len(batches) * chunks, room, cycles)
    width = ceil_div(ceil_div(columns, tile.columns), along) * tile.columns
    height = ceil_div(ceil_div(rows, tile.rows), down) * tile.rows
    # Scratch holds the right's panels, the left's strips or a decoded square, and the sums.
    sums_start = width * (lines + SPARE_LINES) + packing.group(tile) * (lines + simd.lanes)
    sums_size = height * width if packing.narrows(tile) else 0
    units = len(batches) * chunks * down * along
    packer = _packer(tile, packing, extents, strides[1], batches)
    launch = multiply_block.bind(
        tile,
        packing,
        ending.recipe,
        effort=Effort(units, cycles, (sums_start + sums_size) * simd.itemsize),
        extents=extents,
        grid=Grid(chunks, down, along),
        slab=lines * together,
        strides=strides,
        batches=batches,
        ending=ending.strides,
        group_size=group_size,
        sums_start=sums_start,
        kept_spacing=_kept_spacing(simd, depth) if packer else 0,
    )
    if packer is None:
        return launch
    return lambda left, right, *rest: launch(left, right, *rest, kept_copy(right, packer))


def _kept_spacing(simd: Simd, depth: int) -> int:
    """The lines of a kept panel. It has the whole depth, and so suits any cut of the product."""
    return int(round_up(depth, simd.lanes)) + SPARE_LINES


def _packer(
    tile: Tile, packing: Packing, extents: tuple[int, int, int], right: Factor, batches: np.ndarray
) -> Packer | None:
    """What packs the whole right operand, if a plan would gain by keeping that."""
    (rows, columns, depth), simd = extents, tile.simd
    spacing, panels = _kept_spacing(simd, depth), ceil_div(columns, tile.columns)
    size = panels * tile.columns * spacing
    # The panels of a half type or of codes would outweigh them.
    if simd.half or packing.coding or packing.sums_left or batches[:, 1].any():
        return None
    if not is_worth_keeping(size * simd.itemsize, rows * len(batches)):
        return None

    def pack(weight: Array) -> Array:
        memory, effort = empty(size, simd.dtype), Effort(panels, size)
        sizes = {"columns": columns, "depth": depth, "strides": right, "spacing": spacing}
        pack_panel.bind(tile, packing.turns_right, effort=effort, **sizes)(weight, memory)
        return memory

    return Packer(("panels", tile, columns, depth, right), size * simd.itemsize, pack)


@Staged
def pack_panel(
    task: Task,
    tile: Tile,
    is_turned: bool,
    *,
    columns: Value,
    depth: Value,
    strides: Factor,
    spacing: Value,
) -> None:
    right, memory = task.pointers(tile.simd.element, 2)
    first = task.unit * tile.columns
    source, width = right + first * strides.across, minimum(columns - first, tile.columns)
    panel = Panels(
        tile.simd, source, strides, width, tile.columns, spacing, memory + first * spacing
    )
    (panel.pack_turned if is_turned else panel.pack)(staged(0), depth)


def _cut(
    tile: Tile, packing: Packing, rows: int, columns: int, products: int, room: int, cycles: float
) -> tuple[int, int]:
    """The parts down and along that the busiest thread would finish soonest.

    They leave the order of each sum alone, so they may depend on the number of threads.
    """
    threads = max(1, min(pool.size(), int(cycles) // UNIT_CYCLES))
    strips, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    fewest = ceil_div(panels, max(1, room // tile.columns))
    least_down = ceil_div(rows, MOST_WIDENED_ROWS) if packing.narrows(tile) else 1

    def cost(parts: tuple[int, int]) -> float:
        height = ceil_div(strips, parts[0]) * tile.rows
        width = min(ceil_div(panels, parts[1]) * tile.columns, round_up(columns, tile.simd.lanes))
        # Fetching an element is worth so many of its multiply-adds.
        unit = height * width + 16 * width + (12 if packing.packs_left else 6) * height
        # The last part is for a thread that falls behind: others can take only whole units.
        return float(unit * (ceil_div(products * parts[0] * parts[1], threads) + 0.1))

    options = [
        (min(max(rounds * threads // (products * along), least_down), strips), along)
        for along in range(fewest, min(panels, fewest + 2 * threads) + 1)
        for rounds in (4, 3, 2, 1)
    ]
    return min(options, key=cost)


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
    group_size: Value,
    sums_start: Value,
    kept_spacing: Value,
) -> None:
    simd, group, (all_rows, pitch, _) = tile.simd, packing.group(tile), extents
    left = task.pointer(simd.stored)
    matrix = take_rows(task, simd, packing.coding, strides[1].across, group_size)
    bias, narrows = task.pointer(simd.stored), packing.narrows(tile)
    finisher = Finisher(task, simd if narrows else simd._replace(half=None), recipe, ending)
    batch, chunk, down, along = task.coordinates(*grid)
    top, rows = _share(all_rows, tile.rows, down, grid.down)
    first, columns = _share(pitch, tile.columns, along, grid.along)
    origin, all_depth = _share(extents[2], 16, chunk, grid.chunks)
    left += batches[2 * batch] + top * strides[0].across + origin * strides[0].depth
    matrix = matrix.below(first)
    right = matrix.corner + batches[2 * batch + 1] + origin * strides[1].depth
    top += (batch * grid.chunks + chunk) * all_rows
    out, ahead = finisher.out + top * pitch + first, Lookahead.empty()
    totals = task.pointer(simd.element) + top if packing.sums_left else None
    scratch, lines = task.scratch(simd.element), slab >> 1 if tile.pairs else slab
    panels = Panels(
        simd, right, strides[1], columns, tile.columns, lines + SPARE_LINES, scratch, tile.pairs
    )
    all_width, left_pitch = round_up(columns, tile.columns), lines + simd.lanes
    sums, scratch = scratch + sums_start, panels.at(all_width)
    copy = _optional_operand(task, simd, kept_spacing > 0)
    kept = panels._replace(
        spacing=kept_spacing, memory=copy + first * kept_spacing + origin * tile.columns
    )

    def strips(row: Value) -> Panels:
        source, height = left + row * strides[0].across, minimum(rows - row, group)
        return Panels(simd, source, strides[0], height, group, left_pitch, scratch, tile.pairs)

    def look_ahead(start: Value, head: Value) -> None:
        """Queue the next group of rows, and this group's share of the next slab."""
        wraps, later = head + group >= rows, start + slab
        ahead.clear()
        following = select(wraps, later, start)
        with when(following < all_depth):
            depth = minimum(all_depth - following, slab)
            part = strips(select(wraps, 0, head + group))
            part.queue(ahead, following, depth, not packing.packs_left)
        parts = head // group, ceil_div(rows, group)
        with when(copy.present):  # After the last slab comes the first of the next unit.
            is_last = later >= all_depth
            line = select(is_last, 0, later)
            skipped, length = _share(minimum(all_depth - line, slab), 1, *parts)
            place = kept.at(select(is_last, all_width, 0)) + (line + skipped) * tile.columns
            count = all_width // tile.columns
            ahead.add(place, length * tile.columns, count, kept_spacing * tile.columns)
        with when(~copy.present & (later < all_depth)):
            depth = minimum(all_depth - later, slab)
            skipped, length = _share(columns if packing.turns_right else depth, 1, *parts)
            if isinstance(matrix, Codes):
                matrix.below(skipped).queue(ahead, length, origin + later, depth)
            elif packing.turns_right:
                part = panels._replace(source=right + skipped * strides[1].across, length=length)
                part.queue(ahead, later, depth, True)
            else:
                panels.queue(ahead, later + skipped, length, False)

    def multiply_tile(start: Value, head: Value, row: Value, column: Value, size: Extents) -> None:
        if packing.packs_left:
            strip = strided(scratch + (row - head), 1, group)
        elif simd.half:
            strip = strided(scratch + (row - head) * left_pitch, left_pitch, 1)
        else:
            strip = strided(left + row * strides[0].across + start, strides[0].across, 1)
        corner, is_last = out + row * pitch + column, start + slab >= all_depth
        level = Bias(
            bias.present & chunk.equals(0),
            lambda _, at, mask: simd.load(bias + first + column + at, mask),
        )
        held = Destination(corner, pitch, start.equals(0), level)
        if narrows:  # With one slab, all tiles take turns at one place.
            place = sums + select(all_depth > slab, row * all_width + column * tile.rows, 0)
            held = held._replace(corner=place, pitch=staged(tile.columns))
        if recipe or narrows:
            with when(is_last):
                streams = finisher.streams((0, top + row, first + column))
                for place, line in [(corner, pitch)] * narrows + streams:
                    tile.prefetch(place, line)
        either = (kept.at(column) + start * tile.columns).address, panels.at(column).address
        panel = strided(Pointer.at(select(copy.present, *either), simd.element), 1, tile.columns)
        tile.multiply(size, strip, panel, held, ahead, FETCHES)
        if recipe or narrows:
            for line in loop(select(is_last, size[0], 0)):
                at, finished = (
                    (0, top + row + line, first + column),
                    held.corner + line * held.pitch,
                )
                finisher.rewrite(corner + line * pitch, at, size[1], finished)

    for start, depth in blocks(all_depth, slab):
        if isinstance(matrix, Codes):
            _pack_codes(matrix, panels, origin + start, depth, scratch)
        else:
            with when(~copy.present):
                (panels.pack_turned if packing.turns_right else panels.pack)(start, depth)
        for head, count in blocks(rows, group):
            if packing.packs_left:
                strips(head).pack(start, depth)
            elif simd.half:
                strips(head).copy(start, depth)
            if totals is not None:
                with when(along.equals(0)):
                    _add_lines(strips(head), depth, totals + head, start > 0)
            look_ahead(start, head)
            for row, height in blocks(count, tile.rows):
                for column, width in blocks(columns, tile.columns):
                    size = height, width, panels.lines(depth)
                    multiply_tile(start, head, head + row, column, size)


def _optional_operand(task: Task, simd: Simd, is_given: Value) -> Pointer:
    """The last operand, which small products leave out to save a call in Python."""
    address = Variable(0)
    with when(is_given):
        address.value = task.pointer(simd.element).address
    return Pointer.at(address.value, simd.element)


def _pack_codes(matrix: Codes, panels: Panels, first: Value, depth: Value, spare: Pointer) -> None:
    """Decode a vector's worth of rows at a time into `spare`, and pack them from there."""
    simd = panels.simd
    decoded = Pointer(spare.raw, simd.stored) if panels.pairs else spare
    pitch = round_up(depth, simd.lanes)
    for start, count in blocks(panels.length, simd.lanes):
        for row in loop(count):
            matrix.decode(start + row, first + depth, first, decoded + row * pitch)
        _, offset = divmod(start, panels.width)
        part = panels._replace(source=decoded, strides=Factor(pitch, 1), length=count)
        part._replace(memory=panels.at(start - offset) + offset).pack_turned(staged(0), depth)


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
