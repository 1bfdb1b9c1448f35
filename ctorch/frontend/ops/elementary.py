"""Roots, exponentials, logarithms and the like."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES
from ctorch.frontend.fastpaths import unary
from ctorch.frontend.ops.pointwise import float_function, no_slope, pointwise

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

EXP = float_function("exp", lambda grad, result: grad * result)
LOG = float_function("log", lambda grad, input: grad / input)
LOG1P = float_function("log1p", lambda grad, input: grad / (input + 1))
SQRT = float_function("sqrt", lambda grad, result: grad / (2 * result))
RSQRT = float_function(
    "rsqrt", lambda grad, result: -0.5 * grad * result**3, lambda input: 1 / sqrt(input)
)
SIN = float_function("sin", lambda grad, input: grad * cos(input))
COS = float_function("cos", lambda grad, input: grad * -sin(input))
FLOOR = pointwise("floor(input)", gradient=(no_slope,), dtypes=FLOAT_DTYPES)


def exp(input: Tensor) -> Tensor:
    """e to the power of each element."""
    return unary(EXP, input)


def log(input: Tensor) -> Tensor:
    """The natural logarithm of each element."""
    return unary(LOG, input)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return unary(LOG1P, input)


def sqrt(input: Tensor) -> Tensor:
    """The square root of each element."""
    return unary(SQRT, input)


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return unary(RSQRT, input)


def sin(input: Tensor) -> Tensor:
    """The sine of each element, in radians."""
    return unary(SIN, input)


def cos(input: Tensor) -> Tensor:
    """The cosine of each element, in radians."""
    return unary(COS, input)


def floor(input: Tensor) -> Tensor:
    """Each element rounded down."""
    return unary(FLOOR, input) if input.dtype.is_floating_point else input.clone()
