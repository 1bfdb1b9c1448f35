"""The register tile at the heart of matrix products and convolutions."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..native.control import cases, loop, when
from ..native.simd import Mask, Simd
from ..native.tasks import ceil_div
from ..native.values import Index, Value, Variable, minimum, multiply_add, stack, staged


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

    def zeros(self) -> list[list[Variable]]:
        zero = self.simd.splat(0)
        return [[Variable(zero) for _ in range(self.vectors)] for _ in range(self.rows)]

    def multiply(
        self,
        extents: tuple[Value, Value, Value],
        left: Callable[[Index, Value], Value],
        right: Callable[[int, Value], Value],
        finish: Callable[[Index, Index, Value, Mask], None],
    ) -> None:
        """Emit a product of (rows, columns, depth) that fits in the tile.

        `left(row, k)` gives a scalar and `right(column, k)` a vector, which may overhang the last
        column. `finish(row, column, sums, mask)` takes each vector of the result.
        """
        rows, columns, depth = extents
        lanes = self.simd.lanes
        for whole in cases(rows.equals(self.rows) & columns.equals(self.columns)):
            if whole:
                for row, vector, total in self._sums(self.rows - 1, depth, left, right):
                    finish(row, vector * lanes, total, None)
                continue
            # At an edge, the least tile that covers it runs, and one shared loop finishes.
            spilled = stack(self.simd.element, self.rows * self.columns)
            for height in range(2, self.rows + 2, 2):
                for vectors in range(1, self.vectors + 1):
                    fits = ceil_div(columns, lanes).equals(vectors)
                    with when(fits & ceil_div(rows, 2).equals(height // 2)):
                        part = Tile(self.simd, min(height, self.rows), vectors)
                        for row, vector, total in part._sums(rows - 1, depth, left, right):
                            self.simd.store(spilled + row * self.columns + vector * lanes, total)
            for line in loop(rows):
                for column, mask in self.simd.spans(columns):
                    total = self.simd.load(spilled + line * self.columns + column)
                    finish(line, column, total, mask)

    def _sums(
        self,
        last_row: Index,
        depth: Value,
        left: Callable[[Index, Value], Value],
        right: Callable[[int, Value], Value],
    ) -> list[tuple[int, int, Value]]:
        sums = self.zeros()
        rows: list[Index] = [*range(self.rows - 1), minimum(staged(self.rows - 1), last_row)]
        for k in loop(depth):
            vectors = [right(vector * self.simd.lanes, k) for vector in range(self.vectors)]
            accumulate(sums, (left(row, k) for row in rows), vectors)
        return [(i, j, total.value) for i, row in enumerate(sums) for j, total in enumerate(row)]


def accumulate(sums: list[list[Variable]], factors: Iterable[Value], vectors: list[Value]) -> None:
    """sums[i][j] += factors[i] * vectors[j]. Lazy factors take turns in one register."""
    for row, factor in zip(sums, factors, strict=True):
        for total, vector in zip(row, vectors, strict=True):
            total.value = multiply_add(vector, factor, total.value)
