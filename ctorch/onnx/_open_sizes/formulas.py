"""Explaining a whole number that changes with the open sizes by sizes that are already known."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ctorch.dispatch import HostArray

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Div": np.floor_divide,  # only of numbers that are not negative, where ONNX's agrees
    "Min": np.minimum,
    "Max": np.maximum,
}


class Undecided(Exception):
    """Several roundings explain a number, and only more probes can tell which is the model's."""


class Formula(NamedTuple):
    """An ONNX op on other formulas and numbers, or with no op a known size.

    `values` has its value at each probe.
    """

    values: HostArray
    op_type: str | None = None
    operands: tuple[Formula | int, ...] = ()

    def combined(self, op_type: str, other: Formula | int) -> Formula:
        """The op's result on this and `other`."""
        if not isinstance(other, Formula):
            other = int(other)
            if (op_type, other) in (("Add", 0), ("Mul", 1), ("Div", 1)):
                return self
        values = other.values if isinstance(other, Formula) else other
        return Formula(_OPERATIONS[op_type](self.values, values), op_type, (self, other))

    def at(self, known: Callable[[Formula], Formula]) -> Formula:
        """This formula at other probes, where `known` gives each of its known sizes."""
        if self.op_type is None:
            return known(self)
        first, second = (x.at(known) if isinstance(x, Formula) else x for x in self.operands)
        assert isinstance(first, Formula)
        return first.combined(self.op_type, second)


def explain(wanted: HostArray, axes: Sequence[Formula], known: Sequence[Formula]) -> Formula | None:
    """The simplest formula with the values `wanted`. Earlier `known` sizes are preferred."""
    candidates = _candidates(wanted, axes, known)
    return next((x for x in candidates if x and np.array_equal(x.values, wanted)), None)


def _candidates(
    wanted: HostArray, axes: Sequence[Formula], known: Sequence[Formula]
) -> Iterator[Formula | None]:
    yield from known
    yield from (_linear(wanted, [size]) for size in known)
    yield _product(wanted, known)
    yield _linear(wanted, axes)
    for size in known:
        yield from _clamped(wanted, size)
    yield from (_linear(wanted, pair) for pair in combinations(known, 2))
    for group in (*combinations(axes, 2), *combinations(axes, 3)):
        subsets = (each for count in range(len(group)) for each in combinations(group, count + 1))
        yield _linear(wanted, [_folded("Mul", each) for each in subsets])
    for size in known:  # a size that comes only in multiples is divided exactly
        yield _linear(wanted, [size.combined("Div", np.gcd.reduce(size.values - size.values[0]))])
    yield from (_rounded(wanted, size) for size in known)


def _folded(op_type: str, formulas: Sequence[Formula]) -> Formula:
    return reduce(lambda total, each: total.combined(op_type, each), formulas)


def _shifted(formula: Formula, wanted: HostArray) -> Formula:
    return formula.combined("Add", wanted[0] - formula.values[0])


def _linear(wanted: HostArray, terms: Sequence[Formula]) -> Formula | None:
    """A constant plus whole multiples of `terms`."""
    changes = np.stack([each.values - each.values[0] for each in terms], 1).astype(float)
    weights = 1 / (1 + abs(changes).max(1))  # or the largest probes would drown the others
    slopes, _, rank, _ = np.linalg.lstsq(changes * weights[:, None], (wanted - wanted[0]) * weights)
    parts = [x.combined("Mul", n) for x, n in zip(terms, map(round, slopes), strict=True) if n]
    return _shifted(_folded("Add", parts), wanted) if parts and rank == len(terms) else None


def _product(wanted: HostArray, known: Sequence[Formula]) -> Formula | None:
    """A constant times known sizes, each without the factor that all its values share."""
    is_filled = wanted != 0
    rest, factors = wanted[is_filled], []
    for size in known:
        factor = size.combined("Div", np.gcd.reduce(size.values))
        values = factor.values[is_filled]
        while values.min() > 0 and values.max() > 1 and not (rest % values).any():
            rest = rest // values
            factors.append(factor)
    return _folded("Mul", factors).combined("Mul", rest[0]) if factors else None


def _clamped(wanted: HostArray, size: Formula) -> Iterator[Formula]:
    """As in `min(n, 512)` and `max(n - 512, 0)`."""
    gaps = wanted - size.values
    for op_type, gap, limit in ("Min", gaps.max(), wanted.max()), ("Max", gaps.min(), wanted.min()):
        # One point off the limit would fit a slope to any jump.
        if gap == 0 or len(set(wanted[wanted != limit])) > 1:
            yield size.combined("Add", gap).combined(op_type, limit)


def _rounded(wanted: HostArray, size: Formula) -> Formula | None:
    """As in `n // 2` and `-(-n // 8) * 8`: a multiple of a rounded quotient, plus a constant."""
    low, high = size.values.argmin(), size.values.argmax()
    unit = np.gcd.reduce(wanted - wanted[low]) * np.sign(wanted[high] - wanted[low])
    if not unit or (rise := (wanted[high] - wanted[low]) // unit) < 2:
        return None
    quotients, run = (wanted - wanted[low]) // unit, size.values[high] - size.values[low]
    fits = []
    for divisor in range(max(run // (rise + 1), 2), min(run // (rise - 1), 4096) + 1):
        offsets = quotients * divisor - size.values
        fits += [(divisor, each) for each in range(offsets.max(), offsets.min() + divisor)]
    if len(fits) > 1:
        raise Undecided
    if not fits:
        return None
    ((divisor, offset),) = fits
    quotient = size.combined("Add", offset % divisor).combined("Div", divisor)
    return _shifted(quotient.combined("Mul", unit), wanted)
