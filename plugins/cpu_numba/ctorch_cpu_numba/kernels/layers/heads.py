"""Attention for one head, a block of queries at a time.

Vectors run along a block's queries, so the softmax needs no sums across lanes. A thread holds the
scores of one block alone, so memory is linear in the length. The gradient computes them again.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ...codegen.control import blocks, cases, loop, when
from ...codegen.elementary import decay, log
from ...codegen.simd import Simd
from ...codegen.tasks import Size, Staged, Task, ceil_div, round_up
from ...codegen.values import (
    Index,
    Pointer,
    Value,
    Variable,
    larger,
    maximum,
    minimum,
    select,
    stack,
    staged,
)
from ..conv.bands import turn, turned_back
from ..loops.lookahead import Lookahead
from ..loops.walks import Shape
from ..matmul.panels import Matrix
from ..matmul.tiles import Tile, strided

SLAB = 128  # keys, whose weights stay in the first-level cache
SPARE = 16  # rows after each matrix in scratch, where tiles and squares overhang
BY_KEY = 1, 2, 6, 7  # the operands with a row for each key: keys, values and their gradients


def head_tile(simd: Simd) -> Tile:
    """Its sides are powers of two, as those of heads are. Its columns are a block of queries."""
    return Tile(simd, simd.registers // 4, 2)


class Problem(NamedTuple):
    heads: Size
    queries: Size
    keys: Size
    dim: Size
    value_dim: Size
    is_causal: Size

    def seen(self, queries: Value) -> Value:
        """How many keys the first so many queries can see."""
        return select(self.is_causal > 0, minimum(queries, self.keys), self.keys)

    def shapes(self, tile: Tile, backward: bool) -> list[tuple[Size, Size]]:
        """The matrices in scratch: keys, values, scores, and two turned operands of a block.

        The gradient adds those of the first three, and two plain operands of a block.
        """
        block, dims = tile.columns, (self.dim, self.value_dim)
        pitches = [round_up(dim, block) for dim in dims]
        by_key = [(self.keys, pitch) for pitch in (*pitches, block)]
        shapes = by_key + [(self.dim + self.value_dim, block)] * 2
        return shapes + by_key + [(block, pitch) for pitch in pitches] if backward else shapes

    def scratch(self, tile: Tile, backward: bool) -> list[Size]:
        return [round_up(rows + SPARE, 16) * pitch for rows, pitch in self.shapes(tile, backward)]


class Head:
    """One head's operands, and the steps that both directions take, while staging.

    The problem's keys are those from `first_key` on, which must be at the start of a block.
    """

    def __init__(
        self,
        task: Task,
        tile: Tile,
        problem: Problem,
        strides: Sequence[Shape],
        number: Value,
        first_key: Index = 0,
    ) -> None:
        self.tile, self.simd, self.problem, self.first_key = tile, tile.simd, problem, first_key
        self.offsets = range(0, tile.columns, tile.simd.lanes)
        element, backward = tile.simd.element, len(strides) > 5
        mask, logsumexp = task.pointer(tile.simd.stored), task.pointer(element)
        self.has_mask, self.logsumexp = mask.present, logsumexp + number * problem.queries
        self.scale = task.reals(1)[0].to(element)
        self._sources = [
            *zip([mask, *task.pointers(mask.element, len(strides) - 1)], strides, strict=True)
        ]
        mask_rows, *operands = self._matrices(number)
        self.operands = [
            each.below(first_key) if position in BY_KEY else each
            for position, each in enumerate(operands)
        ]
        self.mask = mask_rows._replace(step=strides[0][3]).turned.below(first_key).turned
        starts = accumulate(problem.scratch(tile, backward), initial=0)
        pitches = [pitch for _, pitch in problem.shapes(tile, backward)]
        places = zip(starts, pitches, strict=False)
        self.scratch = [Matrix(task.scratch(element) + start, pitch) for start, pitch in places]
        self.keys, self.values, self.scores, self.turned = self.scratch[:4]
        seen = problem.seen(maximum(problem.queries - first_key, 0))
        self.copy(self.operands[1], seen, problem.dim, self.keys)
        self.copy(self.operands[2], seen, problem.value_dim, self.values)
        for matrix in self.keys, self.values:
            self.simd.clear(matrix.row(seen), matrix.pitch * tile.rows)
        self.ahead = Lookahead.empty()

    def _matrices(self, number: Value) -> list[Matrix]:
        batch, head = divmod(number, self.problem.heads)
        return [
            Matrix(corner + batch * steps[0] + head * steps[1], steps[2])
            for corner, steps in self._sources
        ]

    def look_ahead(self, number: Value, top: Value, extents: dict[int, Value]) -> None:
        """Queue these operands' next block, and a share of the next head's keys and values."""
        (_, queries, keys, dim, value_dim, _), block = self.problem, self.tile.columns
        self.ahead.clear()
        wraps = top + block >= queries
        first, operands = (
            select(wraps, 0, top + block),
            self._matrices(select(wraps, number + 1, number)),
        )
        for position, width in extents.items():
            matrix = operands[position + 1]
            self.ahead.add(matrix.row(first), width, minimum(queries - first, block), matrix.pitch)
        for matrix, width in zip(self._matrices(number + 1)[2:4], (dim, value_dim), strict=True):
            self.ahead.add(matrix.row(top), width, minimum(keys - top, block), matrix.pitch)

    def copy(self, source: Matrix, rows: Value, width: Value, to: Matrix) -> None:
        """Into scratch, whose rows it fills up with zeros."""
        for row in loop(rows):
            for at in loop(to.pitch, step=self.simd.lanes):
                for mask in self.simd.masks(width - at):
                    self.simd.store(to.row(row) + at, self.simd.load(source.row(row) + at, mask))

    def turn(
        self,
        source: Matrix,
        rows: Value,
        width: Value,
        put: Callable[[Pointer, Value], None],
        to: Matrix,
    ) -> None:
        """Call `put` with each vector of a block's columns, and its place in `to`."""
        for offset in loop(self.tile.columns, step=self.simd.lanes):

            def place(column: Value, more: int, vector: Value, offset: Value = offset) -> None:
                put(to.row(column) + offset + to.pitch * more, vector)

            # A vector wholly beyond the block repeats its last query.
            first = minimum(offset, rows - 1)
            turn(self.simd, source.row(first), source.pitch, (rows - first, width), place)

    def turn_back(
        self, source: Matrix, rows: Value, width: Value, factors: Pointer, to: Matrix
    ) -> None:
        """Write a block's rows, each times its factor."""
        simd = self.simd
        for offset in loop(rows, step=simd.lanes):

            def get(column: Value, more: int, offset: Value = offset) -> Value:
                return simd.load(source.row(column) + offset + source.pitch * more)

            for row, start, run, copy in turned_back(simd, get, rows - offset, width):
                for at, mask in simd.spans(run):
                    vector = simd.load(copy + at) * factors[offset + row]
                    simd.store(to.row(offset + row) + start + at, vector, mask)

    def multiply(
        self, rows: Value, depth: Value, left: Matrix, right: Matrix, out: Matrix, adds: Value
    ) -> None:
        """All the columns of a matrix in scratch."""
        tile, height = self.tile, self.tile.rows
        for column in loop(out.pitch, step=tile.columns) if isinstance(out.pitch, Value) else [0]:
            for row in loop(rows, step=height):
                factors = strided(left.row(row), left.pitch, left.step)
                sums = tile.sums(
                    depth, factors, strided(right.corner + column, 1, right.pitch), self.ahead
                )
                corner = out.row(row) + column
                tile.keep(sums, lambda i, j, corner=corner: corner + out.pitch * i + j, adds)  # type: ignore[misc]

    def weigh(
        self, by_key: Matrix, width: Value, weights: Matrix, seen: Value, out: Matrix
    ) -> None:
        """`out = by_key.T @ weights`"""
        for start, depth in blocks(seen, SLAB):
            self.multiply(
                width, depth, by_key.below(start).turned, weights.below(start), out, start > 0
            )

    def score(self, top: Value, rows: Value, seen: Value) -> None:
        """Fill the block's scores, with -inf for hidden keys."""
        simd, scores, dim = self.simd, self.scores, self.problem.dim

        def add(place: Pointer, term: Value) -> None:
            simd.store(place, simd.load(place) + term)

        def scale(place: Pointer, vector: Value) -> None:
            simd.store(place, vector * self.scale)

        self.turn(self.operands[0].below(top), rows, dim, scale, self.turned)
        self.multiply(seen, dim, self.keys, self.turned, scores, top < 0)
        with when(self.has_mask):
            mask = self.mask.below(top)
            for has_rows in cases(mask.step.equals(1) & (mask.pitch > 0)):
                if has_rows:
                    self.turn(mask, rows, seen, add, scores)
                    continue
                for is_shared in cases(mask.pitch.equals(0)):
                    for key, offset, place in self.vectors(scores, seen):
                        source = mask.row(offset) + key * mask.step
                        step = 0 if is_shared else mask.pitch
                        add(place, simd.load(source, simd.first(rows - offset), step))
        diagonal = top - self.first_key
        first = select(self.problem.is_causal > 0, diagonal + 1, seen)
        for key, offset, place in self.vectors(scores, seen, first):
            is_hidden = simd.positions() < key - diagonal - offset
            simd.store(place, select(is_hidden, -math.inf, simd.load(place)))

    def vectors(
        self, matrix: Matrix, stop: Value, start: Index = 0
    ) -> Iterator[tuple[Value, int, Pointer]]:
        """Loop over the rows of a matrix that is a block wide, and over each one's vectors."""
        for row in loop(stop, start):
            yield from ((row, offset, matrix.row(row) + offset) for offset in self.offsets)

    def variables(self, initial: float) -> dict[int, Variable]:
        return {offset: Variable(self.simd.splat(initial)) for offset in self.offsets}

    def exponentiate(self, seen: Value, shifts: dict[int, Value]) -> dict[int, Value]:
        """Turn scores into exp(score - shift), and sum them: to 1 if a query sees nothing."""
        sums = self.variables(0)
        for start, depth in blocks(seen, SLAB):
            partial = self.variables(0)
            for _, offset, place in self.vectors(self.scores, start + depth, start):
                power = decay(self.simd.load(place) - shifts[offset])
                self.simd.store(place, power)
                partial[offset].value += power
            for offset, total in sums.items():
                total.value += partial[offset].value
        return {at: select(total.value.equals(0), 1, total.value) for at, total in sums.items()}


@Staged
def attend(
    task: Task, tile: Tile, *, problem: Problem, strides: tuple[Shape, ...], shares: Value
) -> None:
    simd, block, (number, share) = tile.simd, tile.columns, task.coordinates(shares)
    head, (_, queries, _, dim, value_dim, _) = Head(task, tile, problem, strides, number), problem
    factors = stack(simd.element, block)
    # Shares take turns, since causal blocks grow longer.
    for top in loop(queries, share * block, shares * block):
        rows = minimum(queries - top, block)
        seen, peaks = problem.seen(top + rows), head.variables(-math.inf)
        head.look_ahead(number, top, {0: dim, 3: value_dim})
        head.score(top, rows, seen)
        for _, offset, place in head.vectors(head.scores, seen):
            peaks[offset].value = larger(simd.load(place), peaks[offset].value)
        shifts = {
            at: select(peak.value.equals(-math.inf), 0, peak.value) for at, peak in peaks.items()
        }
        for offset, total in head.exponentiate(seen, shifts).items():
            simd.store(factors + offset, 1 / total)
            logsumexp = shifts[offset] + log(total)
            simd.store(head.logsumexp + top + offset, logsumexp, simd.first(rows - offset))
        head.weigh(head.values, value_dim, head.scores, seen, head.turned)
        head.turn_back(head.turned, rows, value_dim, factors, head.operands[3].below(top))


class Division(NamedTuple):
    """Which gradients a launch makes, and how it cuts up each head.

    A launch of both takes whole heads. The queries' gradient alone may be cut into `shares` of the
    blocks, and then that of the keys and values into windows. No sum changes its order.
    """

    of_queries: Size
    of_keys: Size
    shares: Size
    window: Size  # keys; a multiple of the block, unless it is all of them


@Staged
def head_gradients(
    task: Task, tile: Tile, *, problem: Problem, strides: tuple[Shape, ...], division: Division
) -> None:
    """The last operand keeps each query's normaliser and average, for a later launch of keys."""
    simd, block, (*_, shares, window) = tile.simd, tile.columns, division
    of_queries, of_keys = division.of_queries > 0, division.of_keys > 0
    number, part, share = task.coordinates(ceil_div(problem.keys, window), shares)
    first_key = part * window
    problem = problem._replace(keys=minimum(problem.keys - first_key, window))
    head = Head(task, tile, problem, strides, number, first_key)
    _, queries, keys, dim, value_dim, _ = problem
    query, _, _, output, grad, grad_query, grad_key, grad_value = head.operands
    turned_output, key_sums, value_sums, slopes, plain_query, plain_grad = head.scratch[4:]
    statistics = task.pointer(simd.element) + number * 2 * round_up(queries, block)
    factors = stack(simd.element, block)
    for offset in head.offsets:
        simd.store(factors + offset, simd.splat(1))
    for sums in key_sums, value_sums:
        simd.clear(sums.corner, round_up(keys, tile.rows) * sums.pitch * division.of_keys)

    first = share * block + select(problem.is_causal > 0, first_key, 0)
    for top in loop(queries, first, shares * block):
        rows, kept = minimum(queries - top, block), statistics + 2 * top
        seen = problem.seen(top + rows - first_key)
        with when(of_queries & of_keys):
            head.look_ahead(number, top, {0: dim, 3: value_dim, 4: value_dim, 5: dim})
            for matrix, width in (grad_key, dim), (grad_value, value_dim):
                head.ahead.add(matrix.row(top), width, minimum(keys - top, block), matrix.pitch)
        head.score(top, rows, seen)
        # A large logsumexp has lost its low bits, so it serves only as the shift.
        shifts = {
            at: simd.load(head.logsumexp + top + at, simd.first(rows - at), fill=math.inf)
            for at in head.offsets
        }
        totals = head.exponentiate(seen, shifts)
        head.turn(grad.below(top), rows, value_dim, simd.store, head.turned)
        with when(of_queries):
            head.turn(output.below(top), rows, value_dim, simd.store, turned_output)
            dots = head.variables(0)
            for row, offset, place in head.vectors(head.turned, value_dim):
                dots[offset].value += simd.load(place) * simd.load(turned_output.row(row) + offset)
            for offset in head.offsets:
                simd.store(kept + offset, 1 / totals[offset])
                simd.store(kept + block + offset, dots[offset].value)
        head.multiply(seen, value_dim, head.values, head.turned, slopes, top < 0)
        normalisers, averages = (
            {at: simd.load(kept + start + at) for at in head.offsets} for start in (0, block)
        )
        for key, offset, place in head.vectors(head.scores, seen):
            weight, slope = simd.load(place) * normalisers[offset], slopes.row(key) + offset
            simd.store(place, weight)
            simd.store(slope, (simd.load(slope) - averages[offset]) * weight * head.scale)
        with when(of_queries):
            head.weigh(head.keys, dim, slopes, seen, head.turned)
            head.turn_back(head.turned, rows, dim, factors, grad_query.below(top))
        with when(of_keys):
            for weights, operand, width, plain, sums in (
                (head.scores, grad, value_dim, plain_grad, value_sums),
                (slopes, query, dim, plain_query, key_sums),
            ):
                simd.clear(weights.row(seen), staged(tile.rows * block))
                head.copy(operand.below(top), rows, width, plain)
                head.multiply(seen, rows, weights, plain, sums, top >= 0)

    for sums, width, out in (key_sums, dim, grad_key), (value_sums, value_dim, grad_value):
        for row in loop(keys * division.of_keys):
            for at, mask in simd.spans(width):
                simd.store(out.row(row) + at, simd.load(sums.row(row) + at), mask)
