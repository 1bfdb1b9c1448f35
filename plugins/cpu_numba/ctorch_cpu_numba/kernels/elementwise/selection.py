"""Pointwise ops that compare values, or choose between them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...codegen.values import BYTE, Value, maximum, minimum, select
from ..loops.maps import Formula
from .pointwise import BOOLEAN, apply, as_arrays, is_small

SMALLEST_COMPARED = 1 << 17  # elements: NumPy is as fast on one thread


def where(input: Any, other: Any, condition: Any) -> Any:
    if is_small(input, other, condition) or not isinstance(condition, np.ndarray):
        return NotImplemented
    input, other = as_arrays(input, other)
    takes = input.dtype, input.dtype, BOOLEAN
    return apply(_chosen, 2, (input, other, condition), takes=takes)


def clamp(input: Any, low: Any, high: Any) -> Any:
    if is_small(input, low, high):
        return NotImplemented
    bounds = -np.inf if low is None else low, np.inf if high is None else high
    return apply(_clamped, 3, as_arrays(input, *bounds))


def _chosen(x: Value, other: Value, condition: Value) -> Value:
    return select(condition.equals(0), other, x)


def _clamped(x: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


def _comparison(formula: Formula) -> Callable[..., Any]:
    def kernel(input: Any, other: Any) -> Any:
        if is_small(input, other, smallest=SMALLEST_COMPARED):
            return NotImplemented
        return apply(formula, 2, as_arrays(input, other), gives=BOOLEAN)

    return kernel


def _equal(x: Value, other: Value) -> Value:
    return x.equals(other).unsigned(BYTE)


def _unequal(x: Value, other: Value) -> Value:
    return (~x.equals(other)).unsigned(BYTE)


def _less(x: Value, other: Value) -> Value:
    return (x < other).unsigned(BYTE)


def _at_most(x: Value, other: Value) -> Value:
    return (x <= other).unsigned(BYTE)


COMPARISONS = {
    "eq": _comparison(_equal),
    "ne": _comparison(_unequal),
    "lt": _comparison(_less),
    "le": _comparison(_at_most),
}
