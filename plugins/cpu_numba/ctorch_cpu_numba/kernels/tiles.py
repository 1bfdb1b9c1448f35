"""The register tile at the heart of matrix products and convolutions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple, TypeAlias

from ..native.control import blocks, cases, either, loop, unrolled, when
from ..native.layout import LINE_BYTES
from ..native.simd import Mask, Simd, prefetch
from ..native.tasks import ceil_div
from ..native.values import (
    Index,
    Pointer,
    Value,
    Variable,
    maximum,
    minimum,
    multiply_add,
    select,
    stack,
    staged,
)

UNROLL = 4

Extents: TypeAlias = tuple[Value, Value, Value]  # rows, columns and depth


class Bias(NamedTuple):
    present: Value
    read: Callable[[Index, Index, Mask], Value]  # at a row and column of the tile


class Destination(NamedTuple):
    """Where a tile goes. The first slab of a sum adds the bias, and later ones the earlier sums."""

    corner: Pointer
    pitch: Value
    is_first: Value
    bias: Bias | None = None

    def write(self, simd: Simd, pieces: Iterable[tuple[Index, Index, Value]], mask: Mask) -> None:
        totals = [(self.corner + self.pitch * i + j, i, j, Variable(sums)) for i, j, sums in pieces]
        with either(self.is_first) as (first, later):
            with first:
                if self.bias is not None:
                    with when(self.bias.present):
                        for _, row, column, total in totals:
                            total.value += self.bias.read(row, column, mask)
            with later:
                for place, _, _, total in totals:
                    total.value += simd.load(place, mask)
        for place, _, _, total in totals:
            simd.store(place, total.value, mask)


class Tile(NamedTuple):
    """Rows by vectors of running sums, which stay in registers."""

    simd: Simd
    rows: int
    vectors: int

    @classmethod
    def widest(cls, simd: Simd, rows: int, limit: int = 6) -> "Tile":
        """Leaves a register for each vector of one operand, and one for the other operand."""
        return cls(simd, rows, min((simd.registers - 1) // (rows + 1), limit))

    @property
    def columns(self) -> int:
        return self.vectors * self.simd.lanes

    def column_blocks(self, total: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over starts and widths, never leaving one vector alone to wait on its own sums."""
        if self.vectors < 3:
            yield from blocks(total, self.columns)
            return
        lanes = self.simd.lanes
        count, spare = divmod(ceil_div(total, lanes) + self.vectors - 1, self.vectors)
        for block in loop(count):
            start, stop = (
                (block + end) * self.columns
                - select(spare.equals(0) & (block + end).equals(maximum(count - 1, 1)), lanes, 0)
                for end in (0, 1)
            )
            yield start, minimum(stop, total) - start

    def zeros(self) -> list[list[Variable]]:
        zero = self.simd.splat(0)
        return [[Variable(zero) for _ in range(self.vectors)] for _ in range(self.rows)]

    def multiply(
        self,
        extents: Extents,
        left: Callable[[Index, Value], Value],
        right: Callable[[int, Value], Value],
        out: Destination,
    ) -> None:
        """Emit a product that fits in the tile.

        `left(row, k)` gives a scalar and `right(column, k)` a vector, which may overhang the last
        column.
        """
        rows, columns, depth = extents
        lanes = self.simd.lanes
        for whole in cases(rows.equals(self.rows) & columns.equals(self.columns)):
            if whole:
                lines = range(0, self.columns + 1, LINE_BYTES // self.simd.itemsize)
                for row, offset in product(range(self.rows), lines):
                    prefetch(out.corner + out.pitch * row + offset)
                out.write(self.simd, self._sums(self.rows - 1, depth, left, right, UNROLL), None)
                continue
            # At an edge, the least tile that covers it runs, and one shared loop finishes.
            spilled = stack(self.simd.element, self.rows * self.columns)
            for height in range(2, self.rows + 2, 2):
                for vectors in range(1, self.vectors + 1):
                    fits = ceil_div(columns, lanes).equals(vectors)
                    with when(fits & ceil_div(rows, 2).equals(height // 2)):
                        part = Tile(self.simd, min(height, self.rows), vectors)
                        for row, offset, total in part._sums(rows - 1, depth, left, right):
                            self.simd.store(spilled + row * self.columns + offset, total)
            for line in loop(rows):
                for column, mask in self.simd.spans(columns):
                    total = self.simd.load(spilled + line * self.columns + column)
                    out.write(self.simd, [(line, column, total)], mask)

    def _sums(
        self,
        last_row: Index,
        depth: Value,
        left: Callable[[Index, Value], Value],
        right: Callable[[int, Value], Value],
        unroll: int = 1,
    ) -> list[tuple[int, int, Value]]:
        sums = self.zeros()
        rows: list[Index] = [*range(self.rows - 1), minimum(staged(self.rows - 1), last_row)]
        for k in unrolled(depth, unroll):
            vectors = [right(vector * self.simd.lanes, k) for vector in range(self.vectors)]
            accumulate(sums, (left(row, k) for row in rows), vectors)
        places = product(range(self.rows), range(self.vectors))
        return [(i, j * self.simd.lanes, sums[i][j].value) for i, j in places]


def accumulate(sums: list[list[Variable]], factors: Iterable[Value], vectors: list[Value]) -> None:
    """sums[i][j] += factors[i] * vectors[j]. Lazy factors take turns in one register."""
    for row, factor in zip(sums, factors, strict=True):
        for total, vector in zip(row, vectors, strict=True):
            total.value = multiply_add(vector, factor, total.value)
