"""Elementary functions on vectors of either precision, mostly from truncated Taylor series."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .control import when
from .simd import reduce_lanes
from .values import FLOAT32, FLOAT64, Value, Variable, intrinsic, multiply_add, select

# ln 2 in two parts; the first has so few bits that its product with any exponent is exact.
LN2_HEAD = 355 / 512
LN2_TAIL = -2.1219444005469058e-4
# Likewise for log10(2).
LOG10_2_HEAD = 1233 / 4096
LOG10_2_TAIL = 4.605038981195214e-06
# pi / 2 in fixed point. Up to the largest angle, a count of quarter turns has at most 23 bits.
QUARTER_TURN, QUARTER_TURN_BITS = 0x1921FB54442D18469898CC51701B839A252049C11, 160
LARGEST_ANGLE = 2.0**23


class Precision(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    erf_terms: int
    erfc_terms: int
    quadrant_terms: int


PRECISIONS = {
    FLOAT32: Precision(23, 127, 7, 5, 7, 11, 10, 6),
    FLOAT64: Precision(52, 1023, 13, 11, 11, 19, 24, 9),
}


def exp(x: Value) -> Value:
    return _scaled(*_split_exp(_held_within(x, _exponent_limit(x) * math.log(2))))


def exp2(x: Value) -> Value:
    x = _held_within(x, _exponent_limit(x))
    whole, power = _nearest(x, 1)
    return _scaled(power, _small_expm1((x - whole) * math.log(2)))


def expm1(x: Value) -> Value:
    precision = PRECISIONS[x.element]
    limit = (precision.bias + 2) * math.log(2)
    power, excess = _split_exp(select(x > limit, limit, select(x < -40, -40, x)))
    # The power is applied in two halves, since 2^power overflows before the result does.
    half = power >> 1
    first, second = _two_to(half, precision), _two_to(power - half, precision)
    result = multiply_add(excess, first, first - _two_to(half - power, precision)) * second
    return intrinsic("copysign", result, x)


def decay(x: Value) -> Value:
    """exp for x <= 0. Unlike `exp` it is quick at -inf, since no product underflows to zero."""
    precision = PRECISIONS[x.element]
    power, excess = _split_exp(x)
    lift = precision.mantissa_bits + 2  # keeps the scale of a denormal result normal
    scale = _two_to(power + lift, precision)
    vanishes = x < -(precision.bias + precision.mantissa_bits) * math.log(2)
    return select(vanishes, 0, multiply_add(excess, scale, scale)) * 2.0**-lift


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    doubled = abs(x) * 2
    power, excess = _split_exp(select(doubled > 40, 40, doubled))  # from there on it rounds to 1
    scale = _two_to(power, PRECISIONS[x.element])
    grown = multiply_add(excess, scale, scale - 1)  # exp - 1, without cancellation near 0
    return intrinsic("copysign", grown / (grown + 2), x)


def log(x: Value) -> Value:
    exponent, rest = _split_log(x)
    result = multiply_add(exponent, LN2_HEAD, multiply_add(exponent, LN2_TAIL, rest))
    return _with_special_logs(x, result)


def log2(x: Value) -> Value:
    exponent, rest = _split_log(x)
    return _with_special_logs(x, multiply_add(rest, 1 / math.log(2), exponent))


def log10(x: Value) -> Value:
    exponent, rest = _split_log(x)
    small = multiply_add(exponent, LOG10_2_TAIL, rest * math.log10(math.e))
    return _with_special_logs(x, multiply_add(exponent, LOG10_2_HEAD, small))


def log1p(x: Value) -> Value:
    total = 1 + x
    # What the sum rounded away, times the logarithm's slope, restores a small input's digits.
    lost = select(abs(x) < 1, (x - (total - 1)) / total, 0)
    return intrinsic("copysign", log(total) + lost, x)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def sin(x: Value) -> Value:
    return _sine(x, 0, "sin")


def cos(x: Value) -> Value:
    return _sine(x, 1, "cos")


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


def _sine(x: Value, quarters: int, name: str) -> Value:
    """The sine of x plus so many quarter turns, which the C library calls `name`."""
    rest = x.to(FLOAT64)
    whole, count = _nearest(rest, 2 / math.pi)
    for part in _quarter_turn_parts(2 if x.element == FLOAT32 else 4):
        rest = multiply_add(whole, -part, rest)
    angle, quadrant = rest.to(x.element), count.to(x.reinterpret().element) + quarters
    square, terms = angle * angle, range(PRECISIONS[x.element].quadrant_terms)
    sine = angle * _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    cosine = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    size = select((quadrant & 1).equals(0), sine, cosine)
    result = Variable(select((quadrant & 2).equals(0), size, -size))
    is_huge = abs(x) > LARGEST_ANGLE
    with when(reduce_lanes(is_huge, operator.or_)):
        result.value = select(is_huge, intrinsic(name, x), result.value)
    return result.value


def _quarter_turn_parts(count: int) -> list[float]:
    """Positive reals that add up to pi / 2. All but the last have 30 bits, for exact products."""
    rest, parts = QUARTER_TURN, []
    for _ in range(count - 1):
        dropped = rest.bit_length() - 30
        parts.append(rest >> dropped << dropped)
        rest -= parts[-1]
    return [part / 2**QUARTER_TURN_BITS for part in (*parts, rest)]


def _split_log(x: Value) -> tuple[Value, Value]:
    """A whole and a small real such that log(x) = exponent * log(2) + rest, for finite x > 0."""
    mantissa_bits, bias, _, terms, *_ = PRECISIONS[x.element]
    denormal = x < 2.0 ** (1 - bias)
    bits = select(denormal, x * 2.0**mantissa_bits, x).reinterpret()
    # x = 2^power * mantissa, with the mantissa within a factor of sqrt(2) of 1.
    power = (bits - x.like(math.sqrt(0.5)).reinterpret()) >> mantissa_bits
    mantissa = (bits - (power << mantissa_bits)).reinterpret()
    exponent = x.like(power) - select(denormal, x.like(mantissa_bits), 0)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = [2 / (2 * term + 1) for term in range(terms)]
    return exponent, ratio * _polynomial(ratio * ratio, series)


def _with_special_logs(x: Value, result: Value) -> Value:
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _exponent_limit(x: Value) -> int:
    """Two to the power of this is infinite, and of its negative zero."""
    precision = PRECISIONS[x.element]
    return precision.bias + precision.mantissa_bits + 2


def _held_within(x: Value, limit: float) -> Value:
    return select(x > limit, limit, select(x < -limit, -limit, x))


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """The whole number nearest to x * factor, as a real and as an integer."""
    # Adding this rounds to an integer, and leaves it in the low bits.
    rounder = x.like(1.5 * 2.0 ** PRECISIONS[x.element].mantissa_bits)
    shifted = multiply_add(x, factor, rounder)
    return shifted - rounder, shifted.reinterpret() - rounder.reinterpret()


def _split_exp(x: Value) -> tuple[Value, Value]:
    """An integer and a small real such that exp(x) = 2^power * (1 + excess)."""
    whole, power = _nearest(x, 1 / math.log(2))
    return power, _small_expm1(multiply_add(whole, -LN2_TAIL, multiply_add(whole, -LN2_HEAD, x)))


def _small_expm1(x: Value) -> Value:
    terms = range(PRECISIONS[x.element].exp_terms)
    return x * _polynomial(x, [1 / math.factorial(term + 1) for term in terms])


def _scaled(power: Value, excess: Value) -> Value:
    """2^power * (1 + excess). Two factors reach the denormals and infinity, which one cannot."""
    precision, half = PRECISIONS[excess.element], power >> 1
    return (excess + 1) * _two_to(half, precision) * _two_to(power - half, precision)


def _two_to(power: Value, precision: Precision) -> Value:
    return ((power + precision.bias) << precision.mantissa_bits).reinterpret()


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total
