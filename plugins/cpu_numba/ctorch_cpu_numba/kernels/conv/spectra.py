"""The routines that take a block's cells to Winograd's domain, multiply them there, and return."""

from functools import partial
from typing import NamedTuple

from ...codegen.control import loop, when
from ...codegen.routines import call_routine
from ...codegen.simd import Simd
from ...codegen.tasks import Size
from ...codegen.values import INT64, Pointer, Value, minimum
from ..loops.lookahead import Lookahead
from ..matmul.tiles import Tile, strided
from .bands import Frame
from .transforms import Points, both_ways

FETCHES = 4  # lines of the lookahead for each plane of a tile's depth


class Spectra(NamedTuple):
    """Transformed cells, as [position, plane, cell, lane]."""

    cells: Size
    pitch: Size
    start: Size  # in scratch

    def visit(
        self,
        routine: Value,
        memory: Pointer,
        channel: Value,
        frame: Frame,
        plane: Pointer,
        cells: Value,
        padded: Value | None = None,
    ) -> None:
        """Transform or restore one plane. Up to `padded`, further cells repeat the last."""
        spectrum, count = memory + channel * self.cells, cells if padded is None else padded
        call_routine(routine, spectrum, self.pitch, plane, frame.pitch, frame.cells, cells, count)


def transform_cells(
    simd: Simd,
    points: Points,
    is_input: bool,
    spectrum: Value,
    pitch: Value,
    plane: Value,
    row_pitch: Value,
    table: Value,
    cells: Value,
    count: Value,
) -> None:
    """Of an input, or else of an output's gradient."""
    way, size = (points.spread, points.inputs) if is_input else (points.evaluate, points.outputs)

    def read(corner: Pointer, row: int, column: int) -> Value:
        return simd.load(corner + row_pitch * row + column * simd.lanes)

    for cell in loop(count):
        corner = (
            Pointer.at(plane, simd.element) + Pointer.at(table, INT64)[minimum(cell, cells - 1)]
        )
        to = Pointer.at(spectrum, simd.element) + cell * simd.lanes
        for row, column, value in both_ways(way, size, partial(read, corner)):
            simd.store(to + pitch * points.position(row, column), value)


def restore_cells(
    simd: Simd,
    points: Points,
    spectrum: Value,
    pitch: Value,
    plane: Value,
    row_pitch: Value,
    table: Value,
    cells: Value,
    _: Value,
) -> None:
    gather = partial(points.gather, count=points.outputs)

    def read(source: Pointer, row: int, column: int) -> Value:
        return simd.load(source + pitch * points.position(row, column))

    for cell in loop(cells):
        corner = Pointer.at(plane, simd.element) + Pointer.at(table, INT64)[cell]
        source = Pointer.at(spectrum, simd.element) + cell * simd.lanes
        for row, column, value in both_ways(gather, points.inputs, partial(read, source)):
            simd.store(corner + row_pitch * row + column * simd.lanes, value)


def multiply_spectra(
    tile: Tile,
    factors: Value,
    sums: Value,
    panel: Value,
    queue: Value,
    cells: Value,
    positions: Value,
    depth: Value,
    panel_pitch: Value,
    room: Value,
    factor_pitch: Value,
    sum_pitch: Value,
    fetched: Value,
) -> None:
    """By one panel of the filters. The spectra have `room` for so many cells in each plane.

    If any elements of the next position's filters are to be `fetched`, they take over the queue.
    """
    simd, lanes, ahead = tile.simd, tile.simd.lanes, Lookahead(Pointer.at(queue, INT64))

    def multiply(position: Value, cell: Value) -> None:
        corner = Pointer.at(factors, simd.element) + position * factor_pitch + cell * lanes
        to = Pointer.at(sums, simd.element) + position * sum_pitch + cell * lanes
        right = strided(Pointer.at(panel, simd.element) + position * panel_pitch, 1, tile.columns)

        def left(row: int, k: Value, more: int) -> Pointer:
            return corner + k * room + (row * lanes + more)

        for row, column, total in tile.sums(depth, left, right, ahead, lanes, FETCHES, True):
            simd.store(to + room * column + row * lanes, total)

    for position in loop(positions):
        with when(fetched > 0):
            ahead.clear()
            ahead.add(Pointer.at(panel, simd.element) + (position + 1) * panel_pitch, fetched)
        for cell in loop(cells, step=tile.rows):
            multiply(position, cell)
