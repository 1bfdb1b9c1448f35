"""Circular and hyperbolic functions. Angles are in radians."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctorch.dispatch import FLOAT_DTYPES
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.ops.pointwise.arithmetic import odd_extension
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum, where
from ctorch.frontend.ops.pointwise.declaring import (
    Operand,
    complex_function,
    pointwise,
)

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

SIN = complex_function("sin", lambda grad, input: grad * cos(input))
COS = complex_function("cos", lambda grad, input: grad * -sin(input))
TAN = complex_function(
    "tan", lambda grad, result: grad * (1 + result * result), lambda x: sin(x) / cos(x)
)


def sin(input: Tensor) -> Tensor:
    """The sine of each element."""
    return unary(SIN, input)


def cos(input: Tensor) -> Tensor:
    """The cosine of each element."""
    return unary(COS, input)


def tan(input: Tensor) -> Tensor:
    """The tangent of each element."""
    return unary(TAN, input)


def _other_leg(leg: Tensor) -> Tensor:
    return ((1 - leg) * (1 + leg)).sqrt()


def _over_squared_radius(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    squared = y * y + x * x
    return grad * where(squared == 0, 0.0, 1 / squared)


ATAN2 = pointwise(
    "atan2(input, other)",
    gradient=(
        lambda grad, input, other: _over_squared_radius(grad, input, other) * other,
        lambda grad, input, other: _over_squared_radius(grad, input, other) * -input,
    ),
    dtypes=FLOAT_DTYPES,
    promotion=to_float,
)
ASIN = complex_function(
    "asin", lambda grad, input: grad / _other_leg(input), lambda x: atan2(x, _other_leg(x))
)
ACOS = complex_function(
    "acos", lambda grad, input: -grad / _other_leg(input), lambda x: atan2(_other_leg(x), x)
)
ATAN = complex_function(
    "atan", lambda grad, input: grad / (1 + input * input), lambda x: atan2(x, 1)
)


def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle, from -pi to pi, of each point with y = `input` and x = `other`."""
    return binary(ATAN2, input, other)


def asin(input: Tensor) -> Tensor:
    """The inverse sine of each element."""
    return unary(ASIN, input)


def acos(input: Tensor) -> Tensor:
    """The inverse cosine of each element."""
    return unary(ACOS, input)


def atan(input: Tensor) -> Tensor:
    """The inverse tangent of each element."""
    return unary(ATAN, input)


def _hypot(input: Tensor, other: Tensor) -> Tensor:
    """Scaled by the longer side, so that no square overflows."""
    first, second = abs(input), abs(other)
    long, short = maximum(first, second), minimum(first, second)
    length = where(long == short, math.sqrt(2), (1 + (short / long) ** 2).sqrt()) * long
    return where((first == math.inf) | (second == math.inf), math.inf, length)  # even beside NaN


HYPOT = pointwise(
    "hypot(input, other)",
    gradient=(
        lambda grad, input, result: grad * (input / result),
        lambda grad, other, result: grad * (other / result),
    ),
    decomposition=_hypot,
    dtypes=FLOAT_DTYPES,
)


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input**2 + other**2)`, without its overflow."""
    return binary(HYPOT, input, other)


def deg2rad(input: Tensor) -> Tensor:
    """Each angle, from degrees to radians."""
    return input * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Each angle, from radians to degrees."""
    return input * (180 / math.pi)


def _cosh(input: Tensor) -> Tensor:
    root = (input.abs() / 2).exp()  # the whole power overflows before the result does
    return root * (root / 2) + 0.5 / root / root


def _sinh(input: Tensor) -> Tensor:
    """Twice the product of sinh and cosh at half the angle, which cannot overflow early."""
    excess = (input.abs() / 2).expm1()
    inverse = 1 / (excess + 1)
    return odd_extension(excess * (1 + inverse) * ((excess + 1 + inverse) / 2), input)


def _inverse_hyperbolic(size: Tensor, excess: Tensor) -> Tensor:
    """`log1p(excess)`. For a huge `size` that is `log(2 * size)`, and `excess` may overflow."""
    is_huge = size > 1e8
    logarithm = where(is_huge, size - 1, excess).log1p()
    return where(is_huge, logarithm + math.log(2), logarithm)


def _asinh(input: Tensor) -> Tensor:
    size, squared = input.abs(), input * input
    excess = size + squared / (1 + (1 + squared).sqrt())
    return odd_extension(_inverse_hyperbolic(size, excess), input)


def _acosh(input: Tensor) -> Tensor:
    return _inverse_hyperbolic(input, input - 1 + (input - 1).sqrt() * (input + 1).sqrt())


def _acosh_slope(input: Tensor) -> Tensor:
    if input.is_complex():  # one root of the product would have the wrong sign in the left half
        return (input - 1).rsqrt() * (input + 1).rsqrt()
    return (input * input - 1).rsqrt()


def _atanh(input: Tensor) -> Tensor:
    size = input.abs()
    return odd_extension((2 * size / (1 - size)).log1p() / 2, input)


SINH = complex_function("sinh", lambda grad, input: grad * cosh(input), _sinh)
COSH = complex_function("cosh", lambda grad, input: grad * sinh(input), _cosh)
ASINH = complex_function("asinh", lambda grad, input: grad * (input * input + 1).rsqrt(), _asinh)
ACOSH = complex_function("acosh", lambda grad, input: grad * _acosh_slope(input), _acosh)
ATANH = complex_function("atanh", lambda grad, input: grad / (1 - input * input), _atanh)


def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine of each element."""
    return unary(SINH, input)


def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine of each element."""
    return unary(COSH, input)


def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine of each element."""
    return unary(ASINH, input)


def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
    return unary(ACOSH, input)


def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
    return unary(ATANH, input)


def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, which is 1 at zero."""
    angle = math.pi * input
    # Near zero the quotient's gradient cancels, so its Taylor series takes over.
    is_small = angle.abs() < 0.1
    square, safe = where(is_small, angle, 0.0).square(), where(is_small, 1.0, angle)
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return where(is_small, series, sin(safe) / safe)
