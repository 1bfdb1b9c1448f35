"""The gamma function and its relatives. No series has a length that depends on a value."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ctorch.dispatch import FLOAT_DTYPES, float32, float64
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary, promoted_call, unary
from ctorch.frontend.calling.promotion import to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import Operand, float_function, pointwise
from ctorch.frontend.ops.pointwise.error_function import polynomial

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# The Bernoulli numbers B2, B4 and so on, which weigh the terms of every asymptotic series here.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# From this argument on, those series are exact to rounding.
_ASYMPTOTIC = 9
# By dtype: the terms of the Taylor series of lgamma(2 + t), for |t| up to one half.
_TAYLOR_TERMS = {float32: 12, float64: 27}
# By dtype: the first node, the last node and the spacing of the quadrature in `_tail_nodes`.
_QUADRATURES = {float32: (-2.75, 3.0, 0.25), float64: (-3.5, 3.7, 0.1)}
HALF_LOG_TAU = math.log(math.tau) / 2


def _beside(operand: Operand, other: Operand) -> Any:
    """`operand` as a tensor. A pointwise op may be given a number for either of two operands."""
    if isinstance(operand, handles.Tensor) or not isinstance(other, handles.Tensor):
        return operand
    return other._full_like((), operand)


def _hurwitz(s: Any, q: Any) -> Any:
    """The sum of `(q + k) ** -s` over k, for positive `q`, by the Euler-Maclaurin formula."""
    start = q + _ASYMPTOTIC
    tail, factor = 0.5, s / (2 * start)
    for k, number in enumerate(_BERNOULLI, 1):
        tail = tail + number * factor
        factor = factor * ((s + 2 * k - 1) * (s + 2 * k) / (2 * k + 1) / (2 * k + 2))
        factor = factor / (start * start)
    total = start ** (1 - s) / (s - 1) + tail * start**-s
    for k in reversed(range(_ASYMPTOTIC)):
        total = total + (q + k) ** -s
    return total


@cache
def _taylor_series(terms: int) -> list[float]:
    """The coefficients of `lgamma(2 + t) / t`, highest power first."""
    higher = [(-1) ** k * _hurwitz(k, 2.0) / k for k in range(terms, 1, -1)]
    return [*higher, 1 - np.euler_gamma]


def _stirling_remainder(x: Tensor) -> Tensor:
    """What lgamma has beyond `(x - 1/2) log x - x + log(2 pi) / 2`, for large `x`."""
    series = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    return polynomial(1 / (x * x), series[::-1]) / x


def _lgamma(input: Tensor) -> Tensor:
    size = input.abs()
    nearest = size.round()
    offset = size - nearest
    # Gamma(size) is Gamma(2 + offset) times or over a product, which keeps the zeros at 1 and 2.
    product = where(nearest == 0, size * (size + 1), where(nearest == 1, size, 1.0))
    for k in range(2, _ASYMPTOTIC):
        product = where(nearest > k, product * (offset + k), product)
    near = offset * polynomial(offset, _taylor_series(_TAYLOR_TERMS[input.dtype]))
    near = near + where(nearest < 2, -product.log(), product.log())
    far = (size - 0.5) * (size.log() - 1) + (HALF_LOG_TAU - 0.5) + _stirling_remainder(size)
    positive = where(size < _ASYMPTOTIC, near, far)
    reflected = -((math.pi * offset).sin().abs() / math.pi).log() - size.log() - positive
    return where((input < 0) & (size < math.inf), reflected, positive)


def _cotangent(input: Tensor) -> Tensor:
    """cot(pi * input), whose argument is reduced exactly."""
    offset = input - input.round()
    return (math.pi * (0.5 - offset.abs())).sin() / (math.pi * offset).sin()


def _digamma(input: Tensor) -> Tensor:
    x = where(input < 0, 1 - input, input)
    start = x + _ASYMPTOTIC
    series = [number / (2 * k) for k, number in enumerate(_BERNOULLI, 1)]
    total = start.log() - 0.5 / start - polynomial(1 / (start * start), [*series[::-1], 0.0])
    for k in range(_ASYMPTOTIC - 1, 0, -1):
        total = total - 1 / (x + k)
    total = total - 1 / x
    reflected = where(input == input.floor(), math.nan, total - math.pi * _cotangent(input))
    return where(input < 0, reflected, total)


def _polygamma(input: Tensor, n: int) -> Tensor:
    x = where(input < 0, 1 - input, input)
    positive = (-1.0) ** (n + 1) * math.factorial(n) * _hurwitz(n + 1.0, x)
    # Each derivative of the cotangent is a polynomial in the cotangent.
    slope = np.polynomial.Polynomial([0, math.pi])
    for _ in range(n):
        slope = slope.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    periodic = polynomial(_cotangent(input), slope.coef[::-1].tolist())
    reflected = where(input == input.floor(), (-1) ** (n + 1) * math.inf, -periodic)
    return where(input < 0, reflected + (-1) ** n * positive, positive)


def _zeta(input: Operand, other: Operand) -> Tensor:
    s, q = _beside(input, other), _beside(other, input)
    fraction = where(q > 0, q, q - q.floor())
    total = _hurwitz(s, fraction)
    negative_terms = (-1.0) ** s * (_hurwitz(s, 1 - fraction) - _hurwitz(s, 1 - q))
    total = where(q > 0, total, where(fraction == 0, math.inf, total + negative_terms))
    return where(s > 1, total, where(s == 1, math.inf, math.nan))


def _no_gradient(name: str) -> Any:
    def rule(grad: Tensor) -> Tensor:
        raise NotImplementedError(f"{name}: the first argument has no gradient; detach() it")

    return rule


def _of_two(signature: str, decomposition: Any, *gradient: Any) -> Operation:
    return pointwise(
        signature,
        gradient=gradient,
        decomposition=decomposition,
        dtypes=FLOAT_DTYPES,
        promotion=to_float,
    )


LGAMMA = float_function("lgamma", lambda grad, input: grad * digamma(input), _lgamma)
DIGAMMA = float_function("digamma", lambda grad, input: grad * polygamma(1, input), _digamma)
POLYGAMMA = pointwise(
    "polygamma(input; n)",
    gradient=(lambda grad, input, n: grad * polygamma(n + 1, input),),
    decomposition=_polygamma,
    dtypes=FLOAT_DTYPES,
    promotion=to_float,
)
ZETA = _of_two(
    "zeta(input, other)",
    _zeta,
    _no_gradient("zeta"),
    lambda grad, input, other: -grad * input * zeta(input + 1, other),
)


def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return unary(LGAMMA, input)


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return unary(DIGAMMA, input)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The derivative of order `n` of `digamma`."""
    if not isinstance(n, int) or not 0 <= n <= 100:
        raise RuntimeError(f"polygamma: the order must be an integer from 0 to 100, got {n!r}")
    return promoted_call(POLYGAMMA, (input,), (n,)) if n else digamma(input)


def polygamma_method(self: Tensor, n: int) -> Tensor:
    """The derivative of order `n` of `digamma`."""
    return polygamma(n, self)


polygamma_method.__name__ = "polygamma"


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: the dimension p must be at least 1, got {p}")
    total = lgamma(input) + p * (p - 1) / 4 * math.log(math.pi)
    for k in range(1, p):
        total = total + lgamma(input - k / 2)
    return total


def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over k from zero."""
    return binary(ZETA, input, other)


# The incomplete gamma function. With t = x * exp(u), the mass on either side of x is a leading
# factor times the integral of exp(a * u - x * expm1(u)) over half of the line. The side away from
# the mode is taken, where that integrand falls from 1 on a single scale.


def _tail_nodes(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether the upper side is taken, and the integral with the weights 1 and u.

    The lower side is that of shape `a + 1`, which is short even where `a` is tiny.
    """
    is_upper = x > a + 1
    slope = where(is_upper, a - x, a + 1 - x)
    scale = where(is_upper, 1.0, -1.0) / (slope.abs() + x.sqrt())
    first, last, spacing = _QUADRATURES[x.dtype]
    mass: Any = 0.0
    moment: Any = 0.0
    for node in np.arange(first, last + spacing / 2, spacing).tolist():
        distance = math.exp(node - math.exp(-node))
        u = scale * distance
        weight = spacing * distance * (1 + math.exp(-node))
        term = (slope * u - x * (u.expm1() - u)).exp() * weight
        mass, moment = mass + term, moment + term * u
    return is_upper, mass * scale.abs(), moment * scale.abs()


def _leading_factor(a: Tensor, x: Tensor) -> Tensor:
    """`x ** a * exp(-x) / Gamma(a + 1)`, whose logarithm's terms cancel where `a` is large."""
    excess = (x - a) / a
    log_ratio = where(excess > -0.5, excess.log1p(), (x / a).log())
    large = a * (log_ratio - excess) - a.log() / 2 - HALF_LOG_TAU - _stirling_remainder(a)
    return where(a < _ASYMPTOTIC, a * x.log() - x - lgamma(a + 1), large).exp()


def _incomplete(input: Operand, other: Operand, upper: bool) -> Tensor:
    a, x = _beside(input, other), _beside(other, input)
    is_upper, mass, _ = _tail_nodes(a, x)
    side = _leading_factor(a, x) * where(is_upper, a * mass, 1 + x * mass)
    side = where((x == math.inf) | (a == math.inf), 0.0, side)
    result = where(is_upper if upper else ~is_upper, side, 1 - side)
    is_defined = (a >= 0) & (x >= 0) & (a + x > 0) & ((a < math.inf) | (x < math.inf))
    return where(is_defined, result, math.nan)


def _density(input: Operand, other: Operand) -> Tensor:
    a, x = _beside(input, other), _beside(other, input)
    return ((a - 1).xlogy(x) - x - lgamma(a)).exp()


def _quantile_slope(a: Tensor, x: Tensor) -> Tensor:
    is_upper, mass, moment = _tail_nodes(a, x)
    gap = x.log() - digamma(a + 1)
    upper = (gap + 1 / a) * mass + moment
    return x * where(is_upper, upper, -(gap + x * (gap * mass + moment)) / a)


INCOMPLETE_GAMMA = _of_two(
    "incomplete_gamma(input, other; upper)",
    _incomplete,
    _no_gradient("igamma"),
    lambda grad, input, other, upper: (-grad if upper else grad) * _density(input, other),
)
QUANTILE_SLOPE = pointwise(
    "gamma_quantile_slope(a, x)", decomposition=_quantile_slope, dtypes=FLOAT_DTYPES
)


def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The probability that a gamma variable of shape `input` lies below `other`."""
    return promoted_call(INCOMPLETE_GAMMA, (input, other), (False,))


def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is tiny."""
    return promoted_call(INCOMPLETE_GAMMA, (input, other), (True,))


def quantile_slope(shape: Tensor, value: Tensor) -> Tensor:
    """How a gamma variable's `value` moves with its `shape` while its quantile stays the same."""
    return call(QUANTILE_SLOPE, shape, value)
