"""Elementary functions on vectors of either precision, mostly from truncated Taylor series."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .values import FLOAT32, FLOAT64, Value, intrinsic, multiply_add, select

# ln 2 in two parts; the first has so few bits that its product with any exponent is exact.
LN2_HEAD = 355 / 512
LN2_TAIL = -2.1219444005469058e-4


class Precision(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    erf_terms: int
    erfc_terms: int


PRECISIONS = {
    FLOAT32: Precision(23, 127, 7, 5, 7, 11, 10),
    FLOAT64: Precision(52, 1023, 13, 11, 11, 19, 24),
}


def exp(x: Value) -> Value:
    precision = PRECISIONS[x.element]
    limit = (precision.bias + precision.mantissa_bits + 2) * math.log(2)
    power, excess = _split_exp(select(x > limit, limit, select(x < -limit, -limit, x)))
    # Two factors reach the denormals and infinity, which one cannot encode.
    half = power >> 1
    return (excess + 1) * _two_to(half, precision) * _two_to(power - half, precision)


def decay(x: Value) -> Value:
    """exp for x <= 0. It gives zero in place of denormals, which would slow later kernels."""
    precision = PRECISIONS[x.element]
    power, excess = _split_exp(x)
    scale = _two_to(power, precision)
    return select(x < (2 - precision.bias) * math.log(2), 0, multiply_add(excess, scale, scale))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    doubled = abs(x) * 2
    power, excess = _split_exp(select(doubled > 40, 40, doubled))  # from there on it rounds to 1
    scale = _two_to(power, PRECISIONS[x.element])
    grown = multiply_add(excess, scale, scale - 1)  # exp - 1, without cancellation near 0
    return intrinsic("copysign", grown / (grown + 2), x)


def log(x: Value) -> Value:
    mantissa_bits, bias, _, terms, *_ = PRECISIONS[x.element]
    denormal = x < 2.0 ** (1 - bias)
    bits = select(denormal, x * 2.0**mantissa_bits, x).reinterpret()
    # x = 2^power * mantissa, with the mantissa within a factor of sqrt(2) of 1.
    power = (bits - x.like(math.sqrt(0.5)).reinterpret()) >> mantissa_bits
    mantissa = (bits - (power << mantissa_bits)).reinterpret()
    exponent = x.like(power) - select(denormal, x.like(mantissa_bits), 0)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(terms)])
    result = multiply_add(exponent, LN2_HEAD, multiply_add(exponent, LN2_TAIL, series))
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def sine_of_turns(turns: Value) -> Value:
    """sin(2 pi turns), for at most three quarters of a turn either way."""
    half = intrinsic("copysign", turns.like(0.5), turns)
    angle = select(abs(turns) > 0.25, half - turns, turns) * math.tau
    terms = range(PRECISIONS[turns.element].sine_terms)
    series = [(-1) ** term / math.factorial(2 * term + 1) for term in terms]
    return angle * _polynomial(angle * angle, series)


def erf(x: Value) -> Value:
    square, terms = x * x, range(PRECISIONS[x.element].erf_terms)
    slope = 2 / math.sqrt(math.pi)
    series = [slope * (-1) ** term / (math.factorial(term) * (2 * term + 1)) for term in terms]
    far = intrinsic("copysign", 1 - scaled_erfc(abs(x)) * decay(-square), x)
    return select(square < 1, x * _polynomial(square, series), far)


def scaled_erfc(x: Value) -> Value:
    """erfc(x) * exp(x^2), from 0 to where erfc underflows: a polynomial in 1 / (x + 3)."""
    precision = PRECISIONS[x.element]
    end = math.sqrt((precision.bias - 2) * math.log(2))
    # The gain and the shift take that range to [-1, 1].
    gain = 2 / (1 / 3 - 1 / (end + 3))
    shift = 1 - gain / 3
    chebyshev = np.polynomial.chebyshev
    places = gain / (chebyshev.chebpts1(8 * precision.erfc_terms) - shift) - 3
    places = places.astype(np.float32).astype(np.float64)  # so that their squares are exact
    values = [math.erfc(place) * math.exp(place * place) for place in places]
    fit = chebyshev.chebfit(gain / (places + 3) + shift, values, precision.erfc_terms - 1)
    return _polynomial(gain / (x + 3) + shift, chebyshev.cheb2poly(fit).tolist())


def _split_exp(x: Value) -> tuple[Value, Value]:
    """An integer and a small real such that exp(x) = 2^power * (1 + excess)."""
    precision = PRECISIONS[x.element]
    # Adding this rounds to an integer, and leaves it in the low bits.
    rounder = x.like(1.5 * 2.0**precision.mantissa_bits)
    shifted = multiply_add(x, 1 / math.log(2), rounder)
    whole = shifted - rounder
    rest = multiply_add(whole, -LN2_TAIL, multiply_add(whole, -LN2_HEAD, x))
    series = [1 / math.factorial(term + 1) for term in range(precision.exp_terms)]
    return shifted.reinterpret() - rounder.reinterpret(), rest * _polynomial(rest, series)


def _two_to(power: Value, precision: Precision) -> Value:
    return ((power + precision.bias) << precision.mantissa_bits).reinterpret()


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total
