"""Winograd's way to correlate a line with three taps in few multiplications.

It is the transpose of multiplying polynomials by evaluating them at a few points: 0, some pairs of
opposites, and infinity. With `n` points, `n - 2` outputs are `gather(scale * evaluate(taps) *
spread(inputs))`. Applied along both axes, it serves 3x3 filters.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from ...codegen.values import Value, multiply_add

Line: TypeAlias = Sequence[Value]


class Points(NamedTuple):
    """The positive point of each pair."""

    positive: tuple[float, ...]

    @property
    def inputs(self) -> int:
        return 2 * len(self.positive) + 2

    @property
    def outputs(self) -> int:
        return 2 * len(self.positive)

    def scale(self, row: int, column: int) -> float:
        points = [0.0, *(sign * point for point in self.positive for sign in (1, -1))]
        line = [prod(point - other for other in points if other != point) for point in points]
        return 1 / ([*line, 1][row] * [*line, 1][column])

    def position(self, row: int, column: int) -> int:
        return column * self.inputs + row

    def evaluate(self, terms: Line) -> Line:
        values = [terms[0]]
        for point in self.positive:
            powers = [point ** (2 * power) for power in range(len(terms))]
            values += _opposites(_dot(powers, terms[::2]), _dot(powers, terms[1::2]), point)
        return [*values, terms[-1]]

    def gather(self, values: Line, count: int) -> Line:
        """The transpose of `evaluate`, for `count` terms."""
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        halves = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
        ends = {0: [values[0]], count - 1: [values[-1]]}
        terms = []
        for power in range(count):
            end = ends.get(power, [])
            factors = [1.0] * len(end) + [point**power for point in self.positive]
            terms.append(_dot(factors, end + halves[power % 2]))
        return terms

    def spread(self, inputs: Line) -> Line:
        """For each point, the inputs weighted by the polynomial that vanishes at the others."""

        def weighted(first: int, left_out: float = 0) -> Value:
            roots = [point**2 for point in self.positive if point != left_out]
            factors = np.atleast_1d(np.poly(roots)).tolist()
            return _dot(factors, inputs[first::2][: len(factors)][::-1])

        pairs = (_opposites(weighted(2, at), weighted(1, at), at) for at in self.positive)
        return [weighted(0), *(value for pair in pairs for value in pair), weighted(1)]


# The larger square's points are exact in binary, and lose far less precision than 1 and 2 would.
SMALL, LARGE = Points((1.0,)), Points((0.625, 1.5))


def both_ways(
    transform: Callable[[Line], Line], size: int, read: Callable[[int, int], Value]
) -> Iterator[tuple[int, int, Value]]:
    """Transform a square's rows and then its columns, and give each row, column and value.

    Values are read late and given early, since they do not all fit in registers.
    """
    rows = [transform([read(row, column) for column in range(size)]) for row in range(size)]
    for column, line in enumerate(zip(*rows, strict=True)):
        for row, value in enumerate(transform(line)):
            yield row, column, value


def _opposites(even: Value, odd: Value, point: float) -> list[Value]:
    return [multiply_add(odd, point, even), multiply_add(odd, -point, even)]


def _dot(factors: Sequence[float], values: Line) -> Value:
    total = values[0] * factors[0]
    for factor, value in zip(factors[1:], values[1:], strict=False):
        total = multiply_add(value, factor, total)
    return total
