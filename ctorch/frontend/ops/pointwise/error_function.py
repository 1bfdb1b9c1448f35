"""The error function and its relatives, from polynomials that are fitted on first use."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ctorch.dispatch import float32, float64
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.ops.pointwise.arithmetic import odd_extension
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import float_function

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)
# By dtype: where erf rounds to 1, and the degree that fits up to there within rounding error.
_ERF_FITS = {float32: (4.0, 9), float64: (6.0, 30)}
# Likewise for erfc, up to where it underflows.
_ERFC_FITS = {float32: (10.5, 8), float64: (26.5, 24)}
# The terms that erf's Taylor series needs up to one half.
_ERF_TERMS = {float32: 7, float64: 13}


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The polynomial through Chebyshev points, highest power first, of [low, high] as [-1, 1]."""
    chebyshev = np.polynomial.chebyshev
    points = chebyshev.chebpts1(degree + 1)
    values = [function(low + (point + 1) * (high - low) / 2) for point in points.tolist()]
    series = chebyshev.chebfit(points, values, degree)
    # Fitting what is left over removes the solver's own rounding error.
    series += chebyshev.chebfit(points, values - chebyshev.chebval(points, series), degree)
    return chebyshev.cheb2poly(series)[::-1].tolist()


def _approximate(
    function: Callable[[float], float], input: Tensor, low: float, high: float, degree: int
) -> Tensor:
    position = input * (2 / (high - low)) - (high + low) / (high - low)
    return polynomial(position, _fit(function, low, high, degree))


def polynomial(input: Tensor, coefficients: list[float]) -> Tensor:
    """The coefficient of the highest power comes first."""
    first, second, *rest = coefficients
    total = input * first + second
    for coefficient in rest:
        total = total * input + coefficient
    return total


def _decay_rate(x: float) -> float:
    return -(math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x


def _decay(size: Tensor) -> Tensor:
    """-log(erfc(size)). Divided by its argument it is nearly a line, which makes the fit short."""
    end, degree = _ERF_FITS[size.dtype]
    size = size.clamp(max=end)
    return size * _approximate(_decay_rate, size, 0.0, end, degree)


def _erf(input: Tensor) -> Tensor:
    """Taylor's series near zero, where the fit's terms cancel."""
    square = input * input
    series = [
        _SLOPE_AT_ZERO * (-1) ** k / (math.factorial(k) * (2 * k + 1))
        for k in reversed(range(_ERF_TERMS[input.dtype]))
    ]
    far = odd_extension(-(-_decay(input.abs())).expm1(), input)
    return where(square < 0.25, input * polynomial(square, series), far)


def _leading_bits(size: Tensor) -> Tensor:
    """So few that their square is exact. An exponential would magnify its rounding error."""
    return (size * 64).floor() / 64


def _tail_factor(nearness: float) -> float:
    x = 2 / nearness - 2
    leading = math.floor(x * 64) / 64
    return math.erfc(x) * math.exp(leading**2) * math.exp((x - leading) * (x + leading)) / nearness


def _scaled_tail(size: Tensor) -> Tensor:
    """`exp(size ** 2) * erfc(size)`, up to where erfc underflows."""
    end, degree = _ERFC_FITS[size.dtype]
    nearness = 2 / (2 + size)
    return _approximate(_tail_factor, nearness, 2 / (2 + end), 1.0, degree) * nearness


def _erfc(input: Tensor) -> Tensor:
    size = input.abs().clamp(max=2 * _ERFC_FITS[input.dtype][0])
    leading = _leading_bits(size)
    tail = (
        _scaled_tail(size)
        * ((leading - size) * (leading + size)).exp()
        * (-leading * leading).exp()
    )
    return where(input < 0, 2 - tail, where(input == 0, 1.0, tail))


def _erfinv(input: Tensor) -> Tensor:
    """Newton's method on `_decay`, from the parabola that has its slope at zero."""
    wanted = -(-input.abs()).log1p()
    root = wanted / (_SLOPE_AT_ZERO / 2 + (wanted + _SLOPE_AT_ZERO**2 / 4).sqrt())
    for _ in range(4):
        reached = _decay(root)
        root = root - (reached - wanted) * (root * root - reached).exp() / _SLOPE_AT_ZERO
    return odd_extension(where(wanted == math.inf, math.inf, root), input)


def _erfcx(input: Tensor) -> Tensor:
    size = input.abs()
    series = [float((-1) ** k * math.prod(range(1, 2 * k, 2))) for k in reversed(range(8))]
    far = polynomial(0.5 / (size * size), series) * (_SLOPE_AT_ZERO / 2) / size
    tail = where(size < _ERFC_FITS[input.dtype][0], _scaled_tail(size), far)
    return where(input < 0, 2 * (input * input).exp() - tail, tail)


def _log_ndtr(input: Tensor) -> Tensor:
    x = input * -math.sqrt(0.5)
    return where(input < -1, (erfcx(x) / 2).log() - x * x, (erfc(-x) / -2).log1p())


def _ndtri(input: Tensor) -> Tensor:
    """In the tails, Newton's method on log(erfc), from the root of its leading terms."""
    wanted = -(2 * input.minimum(1 - input)).log()
    root = (wanted - (math.pi * wanted).log() / 2).sqrt()
    for _ in range(4):
        scaled = erfcx(root)
        root = root - (root * root - scaled.log() - wanted) * scaled / _SLOPE_AT_ZERO
    tail = odd_extension(where(wanted == math.inf, math.inf, root), input - 0.5)
    return math.sqrt(2) * where(wanted < 1, erfinv(2 * input - 1), tail)


def _bell(input: Tensor) -> Tensor:
    return _SLOPE_AT_ZERO * (-input * input).exp()


ERF = float_function("erf", lambda grad, input: grad * _bell(input), _erf)
ERFC = float_function("erfc", lambda grad, input: -grad * _bell(input), _erfc)
ERFINV = float_function("erfinv", lambda grad, result: grad / _bell(result), _erfinv)
ERFCX = float_function(
    "erfcx", lambda grad, input, result: grad * (2 * input * result - _SLOPE_AT_ZERO), _erfcx
)
LOG_NDTR = float_function(
    "log_ndtr",
    lambda grad, input: grad * math.sqrt(2 / math.pi) / erfcx(input * -math.sqrt(0.5)),
    _log_ndtr,
)
NDTRI = float_function(
    "ndtri", lambda grad, result: grad * math.sqrt(math.tau) * (result * result / 2).exp(), _ndtri
)


def erf(input: Tensor) -> Tensor:
    """The error function of each element."""
    return unary(ERF, input)


def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate where that is tiny."""
    return unary(ERFC, input)


def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return unary(ERFINV, input)


def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, which does not underflow."""
    return unary(ERFCX, input)


def ndtr(input: Tensor) -> Tensor:
    """The probability that a standard normal variable lies below each element."""
    return erfc(input * -math.sqrt(0.5)) / 2


def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, accurate in both tails."""
    return unary(LOG_NDTR, input)


def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return unary(NDTRI, input)
