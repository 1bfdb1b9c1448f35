"""Operands packed for the register tile, and products with them inside a larger kernel."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...codegen.control import blocks, cases, loop, subroutine
from ...codegen.halves import pair
from ...codegen.simd import Mask, Simd, prefetch, transpose
from ...codegen.tasks import Size, ceil_div, round_up
from ...codegen.values import FLOAT32, INT64, Index, Pointer, Value, minimum, staged
from ...runtime.layout import LINE_BYTES
from ..loops.lookahead import Lookahead
from .tiles import Destination, Extents, Tile, strided

LINES_TOGETHER = 8  # read side by side while packing, few enough for the prefetcher
SLAB = 256  # lines of a panel that stay in the first-level cache


class Factor(NamedTuple):
    """An operand's strides in elements, of which at least one is 1.

    `across` runs along the left operand's rows and the right operand's columns.
    """

    across: Size
    depth: Size


class Matrix(NamedTuple):
    """Its strides count elements."""

    corner: Pointer
    pitch: Size
    step: Size = 1

    def row(self, number: Index) -> Pointer:
        return self.corner + self.pitch * number

    def below(self, rows: Index) -> "Matrix":
        return self._replace(corner=self.row(rows))

    @property
    def turned(self) -> "Matrix":
        return Matrix(self.corner, self.step, self.pitch)


class Panels(NamedTuple):
    """An operand's share, regrouped a slab at a time into panels of lines of `width` elements.

    A half type is widened on the way, unless a line holds `pairs`, as a `Tile` may take them.
    """

    simd: Simd
    source: Pointer
    strides: Factor
    length: Value  # across
    width: int
    spacing: Value  # lines from panel to panel
    memory: Pointer
    pairs: bool = False

    def lines(self, depth: Size) -> Size:
        return ceil_div(depth, 2) if self.pairs else depth

    def at(self, start: Value) -> Pointer:
        """The panel that begins `start` elements across."""
        return self.memory + start * self.spacing

    def pack(self, first: Value, depth: Value) -> None:
        """From lines that run across. Stores may overhang a line, so lines are written in order."""
        simd, pitch = self.simd, self.strides.depth
        offsets, source = range(0, self.width, simd.lanes), self.source + first * pitch
        taken = 2 if self.pairs else 1  # lines of the source, for one of the panel

        def load(k: Value, column: Value, mask: Mask) -> Value:
            if not self.pairs:
                return simd.load(source + k * pitch + column, mask)
            low, high = (
                simd.load(source.bits + each * pitch + column, mask)
                for each in (2 * k, minimum(2 * k + 1, depth - 1))
            )
            return pair(low, high, 2 * k + 1 < depth)

        for top, lines in blocks(self.lines(depth), LINES_TOGETHER // taken):
            for start in loop(self.length, step=self.width):
                left = self.length - start
                for inside in cases(left >= len(offsets) * simd.lanes):
                    masks = [None if inside else simd.first(left - offset) for offset in offsets]
                    for k in loop(top + lines, top):
                        for later in range(LINES_TOGETHER, LINES_TOGETHER + taken):
                            prefetch(source + (k * taken + later) * pitch + start)
                        for offset, mask in zip(offsets, masks, strict=True):
                            vector = load(k, start + offset, mask)
                            simd.store(self.at(start) + k * self.width + offset, vector)

    def queue(self, ahead: Lookahead, first: Value, depth: Value, turned: bool) -> None:
        """Queue what `pack` or `pack_turned` will read."""
        if turned:
            ahead.add(self.source + first, depth, self.length, self.strides.across)
        else:
            pitch = self.strides.depth
            ahead.add(self.source + first * pitch, self.length, depth, pitch)

    def pack_turned(self, first: Value, depth: Value) -> None:
        """From lines that run along the depth. The last one stands in for missing ones."""
        simd, source = self.simd, self.source + first
        for start in loop(self.length, step=simd.lanes):
            _, offset = divmod(start, self.width)
            numbers = (minimum(start + i, self.length - 1) for i in range(simd.lanes))
            lines = [source + number * self.strides.across for number in numbers]
            for k, load in self._along(depth):
                for i, vector in enumerate(transpose([load(line) for line in lines])):
                    simd.store(self.at(start - offset) + (k + i) * self.width + offset, vector)

    def copy(self, first: Value, depth: Value) -> None:
        """From lines that run along the depth, to such lines `spacing` elements apart."""
        for line in loop(self.length):
            source = self.source + first + line * self.strides.across
            for k, load in self._along(depth):
                self.simd.store(self.at(line) + k, load(source))

    def _along(self, depth: Value) -> Iterator[tuple[Value, Callable[[Pointer], Value]]]:
        """Loop over each vector's place in a panel, and a function that loads it from a line."""
        simd = self.simd._replace(lanes=2 * self.simd.lanes) if self.pairs else self.simd
        for k, mask in simd.spans(depth):

            def load(line: Pointer, k: Value = k, mask: Mask = mask) -> Value:
                if self.pairs:
                    return simd.load(line.bits + k, mask).bitcast(FLOAT32)
                return simd.load(line + k, mask)

            yield k >> 1 if self.pairs else k, load


def inner_tile(simd: Simd) -> Tile:
    """The tile of `multiply`. It is narrow, since heads and states often are."""
    return Tile(simd, 8 if simd.registers > 16 else 6, 2)


def spread_pitch(simd: Simd, length: Size) -> Size:
    """An odd number of cache lines that hold a row, so that rows spread over the cache's sets."""
    line = LINE_BYTES // simd.itemsize
    return (ceil_div(length, line) | 1) * line


def aligned(memory: Pointer) -> Pointer:
    """Its first whole cache line."""
    return Pointer.at((memory.address + LINE_BYTES - 1) & -LINE_BYTES, memory.element)


def packed_size(simd: Simd, columns: Size, depth: Size) -> Size:
    """The elements that `panels_of` needs: a whole number of cache lines."""
    return round_up(columns, inner_tile(simd).columns) * _spacing(simd, depth)


def panels_of(simd: Simd, right: Matrix, columns: Value, depth: Value, memory: Pointer) -> Panels:
    """A right operand for `multiply`, yet to be packed."""
    strides, width = Factor(right.step, right.pitch), inner_tile(simd).columns
    return Panels(simd, right.corner, strides, columns, width, _spacing(simd, depth), memory)


def packed(simd: Simd, right: Matrix, columns: Value, depth: Value, memory: Pointer) -> Panels:
    """Emit the packing of a right operand, one of whose strides is the constant 1."""
    panels = panels_of(simd, right, columns, depth, memory)
    (panels.pack_turned if isinstance(right.step, Value) else panels.pack)(staged(0), depth)
    return panels


def multiply(
    extents: Extents,
    left: Matrix,
    right: Panels,
    out: Matrix,
    adds: Index = 0,
    ahead: Lookahead | None = None,
) -> None:
    """Emit `out = left @ right`, or `+=` if `adds` is 1. A kernel's products share the code."""
    simd, tile = right.simd, inner_tile(right.simd)

    def body(*words: Value) -> None:
        rows, columns, all_depth, pitch, step, spacing, out_pitch, adding, queue, *addresses = words
        factors, panels, sums = (Pointer.at(address, simd.element) for address in addresses)

        def multiply_tile(start: Value, row: Value, column: Value, extents: Extents) -> None:
            strip = factors + row * pitch + start * step
            panel = panels + column * spacing + start * tile.columns
            tile.multiply(
                extents,
                strided(strip, pitch, step),
                strided(panel, 1, tile.columns),
                Destination(sums + row * out_pitch + column, out_pitch, (start | adding).equals(0)),
                ahead and Lookahead(Pointer.at(queue, INT64)),
                fetches=2,
            )

        for start, depth in blocks(all_depth, SLAB):
            for column, width in blocks(columns, tile.columns):
                for row, height in blocks(rows, tile.rows):
                    multiply_tile(start, row, column, (height, width, depth))

    addresses = (pointer.address for pointer in (left.corner, right.memory, out.corner))
    strides = left.pitch, left.step, right.spacing, out.pitch
    queue = ahead.memory.address if ahead else 0
    subroutine("multiply", body, *extents, *strides, adds, queue, *addresses)


def _spacing(simd: Simd, depth: Size) -> Size:
    """Turning writes whole squares. Two more lines spread the panels over the cache's sets."""
    return round_up(depth, 2 * simd.lanes) + 2
