"""3x3 convolution of stride 1 and its gradients, by Winograd's transforms.

A cell is a square of outputs. Once a block's cells are transformed, each position in the square is
one matrix product over the channels, and all of it stays in the second-level cache.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...codegen.control import blocks, loop
from ...codegen.routines import call_routine, routine
from ...codegen.simd import Simd
from ...codegen.tasks import Effort, Staged, Task, ceil_div, round_up
from ...codegen.values import INT64, Pointer, Value, minimum, select
from ...runtime import pool, processor
from ...runtime.launcher import Launch
from ..loops.lookahead import Lookahead
from ..matmul.epilogues import Ending, Finisher, Recipe
from ..matmul.panels import spread_pitch
from ..matmul.tiles import Tile, strided
from .bands import Block, Blocks, Frame, Images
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
from .outliers import Guard
from .patches import Window
from .spectra import Spectra, multiply_spectra, restore_cells, transform_cells
from .transforms import Points

FEWEST_CELLS, MOST_CELLS = 32, 64  # in a block: more where the filters come from afar
LEAST_SHARED_CELLS = 8  # in a block, where threads would otherwise lack work
GRADIENT_CELLS = 32  # fixed, as it orders the sums


def _arrange(
    tile: Tile,
    filters: FilterPanels,
    frames: Sequence[Frame],
    cells: int,
    planes: int,
    reuses: bool,
) -> tuple[tuple[Spectra, Spectra], int]:
    """The spectra of so many planes of input and of a panel, and the bytes of scratch.

    If the second `reuses` the first, it overwrites lines that were just read.
    """
    counts = [max(planes, tile.vectors)] * 2 if reuses else [planes, tile.vectors]
    pitches = [spread_pitch(tile.simd, count * cells * tile.simd.lanes) for count in counts]
    first = Spectra(cells, pitches[0], max(frame.size for frame in frames))
    second = (
        first if reuses else Spectra(cells, pitches[1], first.start + filters.slots * first.pitch)
    )
    return (first, second), (second.start + filters.slots * second.pitch) * tile.simd.itemsize


def suits(geometry: Geometry) -> bool:
    return all(
        window.stride == 1 and np.diff(window.offsets).tolist() == [1, 1]
        for window in (geometry.rows, geometry.columns)
    )


def _cells(window: Window, points: Points, backward: bool) -> tuple[Window, Window]:
    """The windows of the cells on the side that is read, and on the side that is produced."""
    inputs, outputs, first = window.inputs, window.outputs, window.offsets[0]
    if backward:
        inputs, outputs, first = outputs, inputs, -window.offsets[-1]
    size, count = points.outputs, ceil_div(outputs, points.outputs)
    read = Window(inputs, count, size, tuple(range(first, first + points.inputs)))
    return read, Window(outputs, count, size, tuple(range(size)))


def _frames(
    geometry: Geometry, points: Points, backward: bool, cells: int
) -> tuple[Blocks, tuple[Frame, ...]]:
    simd, (images, groups, *_) = geometry.simd, geometry.channels
    rows, columns = (_cells(each, points, backward) for each in (geometry.rows, geometry.columns))
    cut = Blocks.of(images, rows[0], columns[0], cells)
    layouts = geometry.layouts[::-1] if backward else geometry.layouts
    sides = zip(geometry.sides(backward), rows, columns, layouts, strict=True)
    return cut, tuple(
        Frame.of(simd, (images, groups * count), (down, along), cut, is_last)
        for count, down, along, is_last in sides
    )


def plan_winograd(geometry: Geometry, points: Points, backward: bool, ending: Ending) -> Launch:
    """A function of (guard, input, weight, bias or None, out): the result or input's gradient."""
    simd, groups, (inputs, outputs) = (
        geometry.simd,
        geometry.channels.groups,
        geometry.sides(backward),
    )
    slots, planes = points.inputs**2, ceil_div(inputs, simd.lanes)
    is_distant = slots * inputs * outputs * simd.itemsize > processor.second_level_bytes() // 2
    # Blocks leave the order of each sum alone, so they may follow the number of threads.
    shared = (
        geometry.pixels // points.outputs**2 * groups * outputs // (2 * simd.lanes * pool.size())
    )
    cells = min(MOST_CELLS if is_distant else FEWEST_CELLS, max(shared, LEAST_SHARED_CELLS))
    cut, frames = _frames(geometry, points, backward, cells)
    tile = best_tile(simd, cut.cells, outputs, (4, 6, 8), cut.total * groups)
    filters = FilterPanels.of(tile, (groups, inputs, outputs, 9), simd.lanes, points)
    order = np.arange(9)[:: 1 - 2 * backward]
    pack = plan_packing(geometry.dtype, filters, backward, points, order, cut.total * cut.cells)
    cells = round_up(cut.cells, tile.rows)
    spectra, scratch = _arrange(tile, filters, frames, cells, planes, filters.panels == 1)
    shares = panel_shares(cut.total * groups, filters.panels)
    cycles = cut.total * cut.cells * filters.size / simd.lanes
    launch = convolve_block.bind(
        tile,
        geometry.layouts[:: 1 - 2 * backward],
        ending.recipe,
        effort=Effort(cut.total * groups * shares, cycles, scratch),
        cut=cut,
        frames=frames,
        filters=filters,
        spectra=spectra,
        shares=shares,
        routines=(
            routine(transform_cells, simd, points, True),
            routine(multiply_spectra, tile),
            routine(restore_cells, simd, points),
        ),
        ending=ending.strides,
    )
    return lambda guard, input, weight, *rest: launch(guard, input, *pack(weight, guard), *rest)


def plan_winograd_gradient(geometry: Geometry, points: Points) -> Launch:
    """A function of (guard, grad, input, out): the weight's gradient."""
    simd, (_, groups, inputs, outputs) = geometry.simd, geometry.channels
    cut, frames = _frames(geometry, points, False, GRADIENT_CELLS)
    tile = gradient_tile(geometry, cut)
    filters = FilterPanels.of(tile, (groups, inputs, outputs, 9), simd.lanes, points)
    cycles = cut.total * cut.cells * filters.size / simd.lanes
    shares = gradient_shares(simd, filters, cut, processor.second_level_bytes() // 2)
    planes = ceil_div(ceil_div(inputs, simd.lanes), shares.inputs)
    spectra, scratch = _arrange(tile, filters, frames, cut.cells, planes, False)
    launch = sum_blocks.bind(
        tile,
        geometry.layouts,
        effort=Effort(groups * int(np.prod(shares)), cycles, scratch),
        cut=cut,
        frames=frames,
        filters=filters,
        spectra=spectra,
        shares=shares,
        routines=tuple(routine(transform_cells, simd, points, side) for side in (True, False)),
    )
    return with_unpacking(launch, geometry.dtype, filters, points, shares.chunks)


def _carve(task: Task, simd: Simd, spectra: tuple[Spectra, Spectra]) -> list[Pointer]:
    """Where the two spectra are, and the plane."""
    return [task.scratch(simd.element) + start for start in (spectra[0].start, spectra[1].start, 0)]


@Staged
def convolve_block(
    task: Task,
    tile: Tile,
    layouts: tuple[bool, bool],
    recipe: Recipe | None,
    *,
    cut: Blocks,
    frames: tuple[Frame, Frame],
    filters: FilterPanels,
    spectra: tuple[Spectra, Spectra],
    routines: tuple[Value, ...],
    shares: Value,
    ending: tuple[tuple[Value, Value], ...],
) -> None:
    simd, lanes, (read, made) = tile.simd, tile.simd.lanes, spectra
    guard = Guard(simd, task.pointer(INT64))
    input, (weight, is_kept) = task.pointer(simd.stored), packed_weight(task, simd)
    bias = task.pointer(simd.stored)
    finisher, ahead = Finisher(task, simd, recipe, ending), Lookahead.empty()
    source, target = map(partial(Images, simd), frames, layouts, (input, finisher.out))
    share, group, number = task.coordinates(filters.groups, cut.total)
    block, (factors, sums, plane) = cut.open(number), _carve(task, simd, spectra)
    cells, (start, stop) = round_up(block.cells, tile.rows), part_of(filters.panels, share, shares)
    first_input, first_output = group * filters.inputs, group * filters.outputs

    for channel, count in blocks(filters.inputs, lanes):
        source.load(block, first_input + channel, count, plane)
        guard.inspect(0, plane, frames[0].filled(block))
        read.visit(routines[0], factors, channel, frames[0], plane, block.cells, cells)
    first, last = start * tile.columns, minimum(stop * tile.columns, filters.outputs)
    target.queue(block, first_output + first, last - first, ahead)
    source.queue(cut.open(number + 1), first_input, filters.inputs, ahead)

    for panel in loop(stop, start):
        places = factors, sums, filters.panel(weight, group, panel), ahead.memory
        sizes = (
            cells,
            filters.slots,
            filters.depth,
            filters.pitch,
            read.cells,
            read.pitch,
            made.pitch,
            select(is_kept, filters.depth * tile.columns, 0),
        )
        call_routine(routines[1], *places, *sizes)
        width = minimum(filters.outputs - panel * tile.columns, tile.columns)
        for column, count in blocks(width, lanes):
            made.visit(routines[2], sums, column, frames[1], plane, block.cells)
            channel = first_output + panel * tile.columns + column
            level = bias_vector(simd, bias, channel, count)
            target.store(block, channel, count, plane, level, finisher)


@Staged
def sum_blocks(
    task: Task,
    tile: Tile,
    layouts: tuple[bool, bool],
    *,
    cut: Blocks,
    frames: tuple[Frame, Frame],
    filters: FilterPanels,
    spectra: tuple[Spectra, Spectra],
    routines: tuple[Value, ...],
    shares: Shares,
) -> None:
    simd, lanes, (read, made) = tile.simd, tile.simd.lanes, spectra
    guard = Guard(simd, task.pointer(INT64))
    grad, input, out = map(task.pointer, (simd.stored, simd.stored, simd.element))
    source, target = map(partial(Images, simd), frames, layouts, (input, grad))
    (factors, slopes, plane), ahead = _carve(task, simd, spectra), Lookahead.empty()
    part = shares.open(task, simd, cut, filters)

    def multiply(block: Block, position: Value, channel: Value, to: Pointer, adds: Value) -> None:
        corner = factors + position * read.pitch + (channel & -lanes) * read.cells
        spectrum = slopes + position * made.pitch
        left = strided(corner + (channel & (lanes - 1)), 1, lanes)
        sums = tile.sums(block.cells, left, strided(spectrum, made.cells, lanes), ahead, fetches=2)
        tile.keep(sums, lambda row, column: to + (row * tile.columns + column), adds)

    for number in loop(part.blocks[1], part.blocks[0]):
        block = cut.open(number)
        for channel, count in blocks(part.inputs, lanes):
            source.load(block, part.first_input + channel, count, plane)
            guard.inspect(1, plane, frames[0].filled(block))
            read.visit(routines[0], factors, channel, frames[0], plane, block.cells)
        part.queue(cut.open(number + 1), source, target, ahead)
        for panel in loop(part.panels[1], part.panels[0]):
            for column in loop(tile.columns, step=lanes):
                part.load_gradient(block, target, panel * tile.columns + column, plane)
                guard.inspect(0, plane, frames[1].filled(block))
                made.visit(routines[1], slopes, column, frames[1], plane, block.cells)
            sums = part.sums(out, panel)
            for position in loop(filters.slots):
                for channel in loop(part.inputs, step=tile.rows):
                    corner = sums + position * filters.pitch + channel * tile.columns
                    multiply(block, position, channel, corner, number > part.blocks[0])
