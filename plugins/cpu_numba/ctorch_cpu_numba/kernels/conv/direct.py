"""Convolution of any geometry and its gradients, with vectors along the channels.

An element of the unfolded input is at the sum of two offsets in the planes, one for its cell and
one for its tap and channel. So the products read it through two tables, and nothing is unfolded.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, loop, when
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div
from ...codegen.values import Pointer, Value, maximum, minimum
from ...runtime import pool, processor
from ...runtime.launcher import Launch
from ..loops.lookahead import Lookahead
from ..loops.walks import Array
from ..matmul.epilogues import Ending, Finisher, Recipe
from ..matmul.tiles import Tile, strided
from .bands import CHANNEL_PAIRS, IMAGE_PAIRS, UNPAIRED, Block, Blocks, Frame, Images
from .filter_panels import FilterPanels, packed_weight, plan_packing
from .geometry import (
    Geometry,
    Shares,
    best_tile,
    bias_vector,
    gradient_shares,
    gradient_tile,
    panel_shares,
    part_of,
    with_unpacking,
)
from .patches import Window

SLAB_BYTES = 20 << 10  # of a panel, which stays in the first-level cache
CELLS = 256  # in a block; fixed for the weight's gradient, where it orders the sums
DEPTHWISE_ROWS = 8


class Phases(NamedTuple):
    """A cell of an input's gradient is a stride square, each pixel of which has its own taps."""

    count: Size
    table: Size  # of each one's offset in the cell, its first slot, and its number of slots
    taps: Size  # a table of each slot's offset from a cell that is read


def _windows(window: Window, backward: bool) -> tuple[Window, Window, list[int]]:
    """The cells on the side that is read and on the side that is produced, and each tap's phase."""
    if not backward:
        return window, Window(window.outputs, window.outputs, 1, (0,)), [0] * len(window.offsets)
    leaps, phases = np.divmod(window.offsets, window.stride)
    count = ceil_div(window.inputs, window.stride)
    read = Window(window.outputs, count, 1, tuple((-leaps).tolist()))
    made = Window(window.inputs, count, window.stride, tuple(range(window.stride)))
    return read, made, phases.tolist()


def _lay_out(
    geometry: Geometry, backward: bool, cells: int, pairing: int
) -> tuple[Blocks, tuple[Frame, Frame], Phases, Array]:
    """The last is the tap in each slot."""
    simd, (images, groups, *_) = geometry.simd, geometry.channels
    rows, columns = (_windows(each, backward) for each in (geometry.rows, geometry.columns))
    cut = Blocks.of(
        ceil_div(images, 2) if pairing == IMAGE_PAIRS else images, rows[0], columns[0], cells
    )
    layouts = geometry.layouts[::-1] if backward else geometry.layouts
    sides = zip(geometry.sides(backward), rows[:2], columns[:2], layouts, strict=True)
    read, made = (
        Frame.of(simd, (images, groups * count), (down, along), cut, is_last, pairing)
        for count, down, along, is_last in sides
    )
    places = made.taps(simd, rows[1], columns[1]).ravel()
    owners = np.add.outer(np.multiply(rows[2], columns[1].stride), columns[2]).ravel()
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(places))
    table = np.stack([places, np.cumsum(counts) - counts, counts], axis=1)
    taps = read.taps(simd, rows[0], columns[0]).ravel()[order]
    return cut, (read, made), Phases(len(places), table, taps), order


def _filters(
    geometry: Geometry, tile: Tile, backward: bool, multiple: int, pairs: bool = False
) -> FilterPanels:
    groups, taps = geometry.channels.groups, geometry.taps
    if geometry.is_depthwise:
        return FilterPanels.of(tile, (1, 1, groups, taps), 1, None)
    return FilterPanels.of(tile, (groups, *geometry.sides(backward), taps), multiple, None, pairs)


def plan_direct(geometry: Geometry, backward: bool, ending: Ending) -> Launch:
    """A function of (input, weight, bias or None, out): the result, or the input's gradient."""
    simd, (inputs, outputs) = geometry.simd, geometry.sides(backward)
    # Blocks leave the order of each sum alone, so they may follow the number of threads.
    area = geometry.rows.stride * geometry.columns.stride
    cells = min(CELLS // area**0.5, max(geometry.pixels // pool.size(), 48))
    pairs = geometry.pairs
    pairing, depth = (CHANNEL_PAIRS, ceil_div(inputs, 2)) if pairs else (UNPAIRED, inputs)
    cut, frames, phases, order = _lay_out(geometry, backward, int(cells), pairing)
    if geometry.is_depthwise:
        tile = widest = Tile(simd, DEPTHWISE_ROWS, 1)
        run = 1
    else:
        choose = partial(best_tile, simd, CELLS, outputs, (4, 6, 8))
        tile = choose(cut.total * geometry.channels.groups)._replace(pairs=pairs)
        widest = choose()  # Its slab orders the sums, and so must not follow the number of threads.
        run = 2 if pairs and depth <= 2 else min(4, simd.lanes)
    filters = _filters(geometry, tile, backward, run, pairs)
    uses = cut.total * cut.cells
    pack = plan_packing(geometry.dtype, filters, backward and run > 1, None, order, uses, pairs)
    shares = panel_shares(cut.total * filters.groups, filters.panels)
    plane, lane = np.divmod(np.arange(0, filters.depth, run), simd.lanes)
    phases = phases._replace(taps=np.add.outer(phases.taps, plane * frames[0].size + lane))
    scratch = ceil_div(depth, simd.lanes) * frames[0].size + tile.vectors * frames[1].size
    cycles = cut.total * cut.cells * filters.size / simd.lanes
    launch = correlate_block.bind(
        tile,
        run,
        geometry.layouts[:: 1 - 2 * backward],
        ending.recipe,
        effort=Effort(cut.total * filters.groups * shares, cycles, scratch * simd.itemsize),
        cut=cut,
        frames=frames,
        filters=filters,
        phases=phases,
        shares=shares,
        slab=max(1, SLAB_BYTES // (widest.columns * simd.itemsize * run)) * run,
        ending=ending.strides,
    )
    return lambda input, weight, *rest: launch(input, *pack(weight), *rest)


def plan_direct_gradient(geometry: Geometry) -> Callable[[Array, Array, Array], None]:
    """A function of (grad, input, out): the weight's gradient."""
    simd, inputs = geometry.simd, geometry.channels.inputs
    area = geometry.rows.stride * geometry.columns.stride
    pairing = IMAGE_PAIRS if geometry.pairs else UNPAIRED
    cut, frames, phases, _ = _lay_out(geometry, False, int(CELLS // area**0.5), pairing)
    if geometry.is_depthwise:
        tile = Tile(simd, min(geometry.taps, DEPTHWISE_ROWS + 1), 1)
    else:
        tile = gradient_tile(geometry, cut)._replace(pairs=geometry.pairs)
    filters = _filters(geometry, tile, False, tile.rows)
    cycles = cut.total * cut.cells * filters.size / simd.lanes
    shares = gradient_shares(simd, filters, cut, processor.second_level_bytes() // 3)
    planes = ceil_div(ceil_div(inputs, simd.lanes), shares.inputs)
    scratch = planes * frames[0].size + tile.vectors * frames[1].size
    launch = sum_taps.bind(
        tile,
        geometry.is_depthwise,
        geometry.layouts,
        effort=Effort(filters.groups * int(np.prod(shares)), cycles, scratch * simd.itemsize),
        cut=cut,
        frames=frames,
        filters=filters,
        taps=phases.taps,
        shares=shares,
    )
    return with_unpacking(launch, geometry.dtype, filters, None, shares.chunks)


@Staged
def correlate_block(
    task: Task,
    tile: Tile,
    run: int,
    layouts: tuple[bool, bool],
    recipe: Recipe | None,
    *,
    cut: Blocks,
    frames: tuple[Frame, Frame],
    filters: FilterPanels,
    phases: Phases,
    shares: Value,
    slab: Value,
    ending: tuple[tuple[Value, Value], ...],
) -> None:
    """An entry of the taps' table serves a `run` of channels. If that is 1, it is depthwise."""
    simd, lanes, (read, made) = tile.simd, tile.simd.lanes, frames
    input, (weight, is_kept) = task.pointer(simd.stored), packed_weight(task, simd)
    bias = task.pointer(simd.stored)
    finisher, ahead = Finisher(task, simd, recipe, ending), Lookahead.empty()
    source, target = map(partial(Images, simd), frames, layouts, (input, finisher.out))
    share, group, number = task.coordinates(filters.groups, cut.total)
    block, (start, stop) = cut.open(number), part_of(filters.panels, share, shares)
    sums = task.scratch(simd.element)
    planes = sums + made.size * tile.vectors
    first_input, first_output = group * filters.inputs, group * filters.outputs
    first, last = start * tile.columns, minimum(stop * tile.columns, filters.outputs)
    if run > 1:
        held = 2 * lanes if tile.pairs else lanes  # channels in a plane
        for channel, count in blocks(filters.inputs, held):
            source.load(block, first_input + channel, count, planes + channel // held * read.size)
        source.queue(cut.open(number + 1), first_input, filters.inputs, ahead)
    target.queue(block, first_output + first, last - first, ahead)

    def multiply(cell: Value, panel: Pointer, place: Value, span: list[Value], adds: Value) -> None:
        cells = [minimum(cell + row, block.cells - 1) for row in range(tile.rows)]
        corners, taps = [planes + read.cells[each] for each in cells], phases.taps + span[0] // run

        def left(row: int, k: Value, more: int) -> Pointer:
            return corners[row] + taps[k // run] + more

        right = strided(panel + span[0] * tile.columns, 1, tile.columns)
        totals = tile.sums(span[1], left, right, ahead, run, is_even=True, is_lanewise=run == 1)
        to = [sums + place + made.cells[each] for each in cells]
        tile.keep(totals, lambda row, column: to[row] + made.size * (column // lanes), adds)

    for panel in loop(stop, start):
        width = minimum(filters.outputs - panel * tile.columns, tile.columns)
        if run == 1:
            source.load(block, panel * lanes, width, planes)
        for phase in loop(phases.count):
            place, slot, slots = (phases.table[3 * phase + field] for field in range(3))
            depth = slots * filters.depth
            for done in loop(maximum(depth, 1), step=slab):
                span = [slot * filters.depth + done, minimum(depth - done, slab)]
                lines = filters.panel(weight, group, panel)
                with when(is_kept):
                    ahead.clear()
                    ahead.add(lines + (span[0] + span[1]) * tile.columns, slab * tile.columns)
                for cell in loop(block.cells, step=tile.rows):
                    multiply(cell, lines, place, span, done > 0)
        for column, count in blocks(width, lanes):
            channel = first_output + panel * tile.columns + column
            level = bias_vector(simd, bias, channel, count)
            target.store(block, channel, count, sums + column // lanes * made.size, level, finisher)


@Staged
def sum_taps(
    task: Task,
    tile: Tile,
    is_depthwise: bool,
    layouts: tuple[bool, bool],
    *,
    cut: Blocks,
    frames: tuple[Frame, Frame],
    filters: FilterPanels,
    taps: Pointer,
    shares: Shares,
) -> None:
    """The tile's rows are channels at one tap, or else the taps of a depthwise filter."""
    simd, lanes, (read, made) = tile.simd, tile.simd.lanes, frames
    grad, input, out = map(task.pointer, (simd.stored, simd.stored, simd.element))
    images = partial(Images, simd, pairing=IMAGE_PAIRS if tile.pairs else UNPAIRED)
    source, target = map(images, frames, layouts, (input, grad))
    part, ahead = shares.open(task, simd, cut, filters), Lookahead.empty()
    slopes = task.scratch(simd.element)
    planes = slopes + made.size * tile.vectors

    def multiply(block: Block, corners: list[Pointer], to: list[Pointer], adds: Value) -> None:
        def left(row: int, k: Value, more: int) -> Pointer:
            return corners[row] + (read.cells + k)[more]

        def right(column: int, k: Value, more: int) -> Pointer:
            return slopes + made.size * (column // lanes) + k * lanes + more * lanes

        sums = tile.sums(block.cells, left, right, ahead, fetches=2, is_lanewise=is_depthwise)
        tile.keep(sums, lambda row, column: to[row] + column, adds)

    for number in loop(part.blocks[1], part.blocks[0]):
        block, adds = cut.open(number), number > part.blocks[0]
        if not is_depthwise:
            for channel, count in blocks(part.inputs, lanes):
                plane = planes + channel // lanes * read.size
                source.load(block, part.first_input + channel, count, plane)
            part.queue(cut.open(number + 1), source, target, ahead)
        for panel in loop(part.panels[1], part.panels[0]):
            for column in loop(tile.columns, step=lanes):
                plane = slopes + column // lanes * made.size
                part.load_gradient(block, target, panel * tile.columns + column, plane)
            sums = part.sums(out, panel)
            if is_depthwise:
                source.load(block, panel * lanes, filters.outputs - panel * lanes, planes)
                for tap in loop(filters.taps, step=tile.rows):
                    slots = [minimum(tap + row, filters.taps - 1) for row in range(tile.rows)]
                    to = [sums + slot * filters.pitch for slot in slots]
                    multiply(block, [planes + taps[slot] for slot in slots], to, adds)
                continue
            for channel in loop(part.inputs, step=tile.rows):
                for tap in loop(filters.taps):
                    corner = planes + channel // lanes * read.size + (channel & (lanes - 1))
                    line = sums + tap * filters.pitch + channel * tile.columns
                    to = [line + row * tile.columns for row in range(tile.rows)]
                    multiply(
                        block, [corner + taps[tap] + row for row in range(tile.rows)], to, adds
                    )
