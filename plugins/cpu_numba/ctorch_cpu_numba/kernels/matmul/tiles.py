"""The register tile at the heart of matrix products and convolutions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from ...codegen.control import blocks, cases, either, loop, when
from ...codegen.halves import add_pair_products
from ...codegen.simd import Mask, Simd, prefetch
from ...codegen.tasks import ceil_div
from ...codegen.values import (
    Index,
    Pointer,
    Value,
    Variable,
    maximum,
    minimum,
    multiply_add,
    select,
    stack,
)
from ...runtime.layout import LINE_BYTES
from ..loops.lookahead import Lookahead

UNROLL = 4

Extents: TypeAlias = tuple[Value, Value, Value]  # rows, columns and depth
# From a row of the left operand or a column of the right, and a depth, to an element's place. The
# depth comes as a sum, the second part of which is constant: LLVM then folds it into the address.
Places: TypeAlias = Callable[[Any, Value, int], Pointer]


def strided(corner: Pointer, across: Index, depth: Index) -> Places:
    return lambda line, k, more: corner + line * across + k * depth + more * depth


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
    """Rows by vectors of running sums, which stay in registers.

    With `pairs`, each element of the operands is two bfloat16 that are neighbours in depth.
    """

    simd: Simd
    rows: int
    vectors: int
    pairs: bool = False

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

    def prefetch(self, corner: Pointer, pitch: Value) -> None:
        lines = range(0, self.columns + 1, LINE_BYTES // self.simd.itemsize)
        for row, offset in product(range(self.rows), lines):
            prefetch(corner + pitch * row + offset)

    def multiply(
        self,
        extents: Extents,
        left: Places,
        right: Places,
        out: Destination,
        ahead: Lookahead | None = None,
        fetches: int = 1,
    ) -> None:
        """Emit a product that fits in the tile. The right's last vector may overhang."""
        rows, columns, depth = extents
        lanes = self.simd.lanes
        for whole in cases(rows.equals(self.rows) & columns.equals(self.columns)):
            if whole:
                self.prefetch(out.corner, out.pitch)
                out.write(self.simd, self.sums(depth, left, right, ahead, UNROLL, fetches), None)
                continue
            # At an edge, the least tile that covers it runs, and one shared loop finishes.
            spilled = stack(self.simd.element, self.rows * self.columns)
            for height in range(2, self.rows + 2, 2):
                for vectors in range(1, self.vectors + 1):
                    fits = ceil_div(columns, lanes).equals(vectors)
                    with when(fits & ceil_div(rows, 2).equals(height // 2)):
                        part = self._replace(rows=min(height, self.rows), vectors=vectors)
                        common = (ahead, UNROLL) if part.rows == self.rows else (None, 1)
                        sums = part.sums(depth, part._within(rows, left), right, *common)
                        for row, offset, total in sums:
                            self.simd.store(spilled + row * self.columns + offset, total)
            for column, mask in self.simd.spans(columns):
                for line in loop(rows):
                    total = self.simd.load(spilled + line * self.columns + column)
                    out.write(self.simd, [(line, column, total)], mask)

    def sums(
        self,
        depth: Value,
        left: Places,
        right: Places,
        ahead: Lookahead | None = None,
        unroll: int = UNROLL,
        fetches: int = 1,
        is_even: bool = False,
        is_lanewise: bool = False,
    ) -> list[tuple[int, int, Value]]:
        """Emit a whole tile's product, and give the row, the column and each vector of sums.

        Each turn of the loop takes `unroll` steps, and `fetches` lines from the lookahead. A
        depth that `is_even` is a multiple of `unroll`. With `is_lanewise`, the left has vectors.
        """
        sums, columns = self.zeros(), range(0, self.columns, self.simd.lanes)

        def step(k: Value, more: int) -> None:
            vectors = [self.simd.load(right(column, k, more)) for column in columns]
            places = (left(row, k, more) for row in range(self.rows))
            factors = (self.simd.load(at, step=int(is_lanewise)) for at in places)
            accumulate(sums, factors, vectors, add_pair_products if self.pairs else multiply_add)

        fetches = fetches if ahead else 0
        fetch = ahead.take(depth // unroll * fetches) if ahead else None
        for turn in loop(depth // unroll):
            for more in range(unroll):
                for number in range(fetches):
                    if fetch and number * unroll // fetches == more:
                        fetch(turn * fetches, number)
                step(turn * unroll, more)
        if unroll > 1 and not is_even:
            for k in loop(depth, depth & -unroll):
                step(k, 0)
        places = product(range(self.rows), range(self.vectors))
        return [(i, columns[j], sums[i][j].value) for i, j in places]

    def keep(
        self, sums: list[tuple[int, int, Value]], place: Callable[[int, int], Pointer], adds: Value
    ) -> None:
        """Store whole vectors, perhaps on top of what is there. Two rows may be the same."""
        totals = [(place(row, column), Variable(total)) for row, column, total in sums]
        with when(adds):
            for target, total in totals:
                total.value += self.simd.load(target)
        for target, total in totals:
            self.simd.store(target, total.value)

    def _within(self, rows: Value, left: Places) -> Places:
        """If the rows are one short of the tile's, the last is computed twice."""
        last = minimum(rows - 1, self.rows - 1)
        return lambda row, k, more: left(last if row == self.rows - 1 else row, k, more)


def accumulate(
    sums: list[list[Variable]],
    factors: Iterable[Value],
    vectors: list[Value],
    add_product: Callable[[Value, Value, Value], Value] = multiply_add,
) -> None:
    """sums[i][j] += factors[i] * vectors[j]. Lazy factors take turns in one register."""
    for row, factor in zip(sums, factors, strict=True):
        for total, vector in zip(row, vectors, strict=True):
            total.value = add_product(vector, factor, total.value)
