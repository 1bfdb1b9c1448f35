"""Products of a few rows with a matrix, as in decoding a token.

Each element of the matrix is used only a few times, so it is read where it lies, and memory sets
the speed. The few rows are called tokens here, to tell them from the matrix's rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...codegen.control import blocks, cases, loop, when
from ...codegen.simd import Simd, prefetch, sum_each
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, even_block, round_up
from ...codegen.values import BYTE, Pointer, Value, Variable, minimum
from ...runtime import pool
from ...runtime.launcher import Launch
from ...runtime.layout import LINE_BYTES
from ..loops.walks import DType
from .epilogues import Ending, Finisher, Recipe
from .panels import Factor, Matrix
from .rows import Coding, Encoding, Reals, Rows, take_rows
from .tiles import Extents, accumulate

MOST_TOKENS = 16  # With more, packing the matrix pays.
LEAST_SIDE, MOST_DEPTH_PER_COLUMN = 32, 128
TOKENS_TOGETHER = 4
UNITS_PER_THREAD = 4
DOTTED_COLUMNS = 64  # A unit that takes dot products makes at most this many columns.
SUMS_BYTES = 16 << 10  # A unit that adds up rows keeps its sums in the first-level cache.
ROWS_TOGETHER = 8  # It adds this many rows at a time, few enough for the prefetcher.
AHEAD_BYTES = 4096  # This is how far ahead of the rows that are being read a unit prefetches.
BYTES_PER_CYCLE = 8


class Sweep(NamedTuple):
    """A sweep keeps `tokens` by `width` vectors of running sums in registers."""

    simd: Simd
    tokens: int
    width: int

    @classmethod
    def of(cls, simd: Simd, tokens: int) -> "Sweep":
        tokens = min(1 << (tokens - 1).bit_length(), TOKENS_TOGETHER)
        return cls(simd, tokens, min(simd.registers // 2 // tokens, 4, simd.lanes))

    def lines(self, matrix: Matrix, first: Value, count: Value) -> list[Pointer]:
        """Return a sweep's rows of a matrix of `count`. The last stands in for missing ones."""
        return [matrix.row(minimum(first + token, count - 1)) for token in range(self.tokens)]

    def dot(
        self,
        tokens: Sequence[Pointer],
        matrix: Rows,
        extents: tuple[Value, Value],
        out: Matrix,
        fetch: Callable[[Value, Value], None] | None = None,
    ) -> None:
        """Write each token's dot products with the matrix's rows. Stores may overhang `out`.

        `fetch(row, column)` is called for each whole vector of a group of rows.
        """
        simd, (count, depth) = self.simd, extents
        for first in loop(count, step=self.width):
            rows = [minimum(first + row, count - 1) for row in range(self.width)]
            sums = [[Variable(simd.splat(0)) for _ in tokens] for _ in rows]
            for column, mask, vectors in matrix.spans(rows, depth):
                if fetch and mask is None:
                    fetch(first, column)
                factors = [matrix.arranged(simd.load(token + column, mask)) for token in tokens]
                accumulate(sums, vectors, factors)
            for token, totals in enumerate(zip(*sums, strict=True)):
                simd.store(out.row(token) + first, sum_each([each.value for each in totals]))

    def add_rows(
        self, tokens: Sequence[Pointer], matrix: Reals, extents: tuple[Value, Value], out: Matrix
    ) -> None:
        """Write each token's weighted sum of the matrix's rows. Stores may overhang `out`."""
        simd, (count, length) = self.simd, extents
        offsets = range(0, self.width * simd.lanes, simd.lanes)
        for token in range(self.tokens):
            simd.clear(out.row(token), round_up(length, offsets.stop))
        for first, rows in blocks(count, ROWS_TOGETHER):
            for start in loop(length, step=offsets.stop):
                sums = [[Variable(simd.splat(0)) for _ in offsets] for _ in tokens]
                for inside in cases(length - start >= offsets.stop):
                    masks = [None if inside else simd.first(length - start - at) for at in offsets]
                    for row in loop(first + rows, first):
                        for at in offsets[:: ceil_div(LINE_BYTES, simd.lanes * simd.stored_size)]:
                            prefetch(matrix.place(row + ROWS_TOGETHER, start) + at)
                        line, spans = matrix.place(row, start), zip(offsets, masks, strict=True)
                        vectors = [simd.load(line + at, mask) for at, mask in spans]
                        accumulate(sums, (simd.load(at + row, step=0) for at in tokens), vectors)
                for token, totals in enumerate(sums):
                    for at, total in zip(offsets, totals, strict=True):
                        place = out.row(token) + start + at
                        simd.store(place, simd.load(place) + total.value)

    def pitch(self, length: Size) -> Size:
        """Return a pitch for `out` that has room for the overhang."""
        return round_up(length, self.width * self.simd.lanes)


def is_thin(extents: tuple[int, int, int], left: Factor) -> bool:
    """Return whether a product has few rows, and a matrix that fills vectors and threads."""
    tokens, columns, depth = extents
    is_roomy = min(columns, depth) >= LEAST_SIDE and depth <= MOST_DEPTH_PER_COLUMN * columns
    return tokens <= MOST_TOKENS and left.depth == 1 and is_roomy


def plan_thin(
    dtype: DType,
    extents: tuple[int, int, int],
    strides: tuple[Factor, Factor],
    batches: np.ndarray,
    ending: Ending,
    encoding: Encoding | None,
) -> Launch:
    """Return a launch like `plan_gemm`'s, for a product that `is_thin`."""
    (tokens, columns, depth), (left, right) = extents, strides
    sweep, dots = Sweep.of(Simd.of(dtype), tokens), right.depth == 1
    simd, coding = sweep.simd, encoding and Coding.of(sweep.simd, encoding.bits)
    # A column's sum is the same in any block, so blocks may follow the number of threads.
    if dots:
        share = ceil_div(columns * len(batches), UNITS_PER_THREAD * pool.size())
        block = min(round_up(share, sweep.width), DOTTED_COLUMNS)
    else:
        vectors = columns * len(batches) // (simd.lanes * pool.size())
        sweep = sweep._replace(width=min(sweep.width, 1 << max(vectors.bit_length() - 1, 0)))
        parts = round_up(ceil_div(columns * sweep.tokens * simd.itemsize, SUMS_BYTES), pool.size())
        block = even_block(columns, ceil_div(columns * len(batches), parts), sweep.pitch(1))
    bits = encoding.bits if encoding else 8 * dtype.itemsize
    each = bits / 8 / BYTES_PER_CYCLE + (1 + tokens) / simd.lanes
    scratch = sweep.tokens * sweep.pitch(block) * simd.itemsize
    return multiply_thin.bind(
        sweep,
        dots,
        coding,
        ending.recipe,
        effort=Effort(
            len(batches) * ceil_div(columns, block), len(batches) * columns * depth * each, scratch
        ),
        extents=extents,
        block=block,
        pitches=(left.across, right.across if dots else right.depth),
        group_size=encoding.group_size if encoding else 0,
        batches=batches,
        ending=ending.strides,
    )


@Staged
def multiply_thin(
    task: Task,
    sweep: Sweep,
    dots: bool,
    coding: Coding | None,
    recipe: Recipe | None,
    *,
    extents: Extents,
    block: Value,
    pitches: tuple[Value, Value],
    group_size: Value,
    batches: Pointer,
    ending: tuple[tuple[Value, Value], ...],
) -> None:
    simd, (count, all_columns, depth) = sweep.simd, extents
    batch, number = task.coordinates(ceil_div(all_columns, block))
    left = Matrix(task.pointer(simd.stored) + batches[2 * batch], pitches[0])
    right = take_rows(task, simd, coding, pitches[1], group_size)
    bias, finisher = task.pointer(simd.stored), Finisher(task, simd, recipe, ending)
    first, sums = number * block, Matrix(task.scratch(simd.element), sweep.pitch(block))
    columns = minimum(all_columns - first, block)
    right = right._replace(corner=right.corner + batches[2 * batch + 1])
    bits = coding.bits if coding else 8 * simd.stored_size

    def fetch(row: Value, column: Value) -> None:
        """Prefetch in the order of the addresses, as many bytes as one turn of the loop reads."""
        later = Pointer(right.place(first + row + sweep.width).raw, BYTE) + AHEAD_BYTES
        for line in range(0, sweep.width * simd.lanes * bits // 8, LINE_BYTES):
            prefetch(later + column * (sweep.width * bits // 8) + line)

    for top, height in blocks(count, sweep.tokens):
        tokens = sweep.lines(left, top, count)
        if dots:
            sweep.dot(tokens, right.below(first), (columns, depth), sums, fetch)
        else:
            assert isinstance(right, Reals)
            sweep.add_rows(
                tokens, right._replace(corner=right.corner + first), (depth, columns), sums
            )
        for token in loop(height):
            line = batch * count + top + token
            for at, mask in simd.spans(columns):
                total = Variable(simd.load(sums.row(token) + at))
                with when(bias.present):
                    total.value += simd.load(bias + first + at, mask)
                place = finisher.out + line * all_columns + first + at
                finisher.write(place, (0, line, first + at), total.value, mask)
