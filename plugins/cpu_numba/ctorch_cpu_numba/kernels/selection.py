"""Pointwise ops that choose between values."""

from typing import Any

import numpy as np

from ..native.values import Value, maximum, minimum, select
from .pointwise import apply, as_arrays, is_small


def where(input: Any, other: Any, condition: Any) -> Any:
    if is_small(input, other, condition) or not isinstance(condition, np.ndarray):
        return NotImplemented
    input, other = as_arrays(input, other)
    takes = input.dtype, input.dtype, np.dtype(np.bool_)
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
