"""Scalar expressions on vectors: the operations from which other pointwise ops are derived."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ctorch.dispatch import FLOAT_DTYPES, HALF_DTYPES, bool_, float32, float64, int64
from ctorch.dispatch import dtype as DType
from ctorch.dispatch.expression import Expression, Target, Term

from ...codegen import elementary
from ...codegen.control import loop, when
from ...codegen.halves import HALVES
from ...codegen.simd import reduce_lanes
from ...codegen.values import (
    BYTE,
    FLOAT32,
    FLOAT64,
    INT64,
    Value,
    Variable,
    builder,
    intrinsic,
    maximum,
    minimum,
    multiply_add,
    select,
    staged,
)

NUMBERS = (*FLOAT_DTYPES, int64)
BITS = (bool_, int64)
DTYPES = (*NUMBERS, bool_)
QUOTIENT_BITS, FLOAT32_OCTAVES = 28, 277
HALF_ROUNDING_CYCLES = 8


class Rule(NamedTuple):
    """How an operation is rendered, and roughly how many cycles a vector takes."""

    function: Callable[..., Value]
    dtypes: tuple[DType, ...] = FLOAT_DTYPES
    cycles: int = 1


def _normal(x: Value) -> tuple[Value, Value]:
    """The standard normal distribution's cumulative and density, from one exponential."""
    bell = elementary.decay(x * x * -0.5) * 0.5
    tail = elementary.scaled_erfc(abs(x) * math.sqrt(0.5)) * bell
    return select(x < 0, tail, 1 - tail), bell * math.sqrt(2 / math.pi)


def _gelu_backward(grad: Value, x: Value) -> Value:
    cumulative, density = _normal(x)
    return grad * multiply_add(x, density, cumulative)


def _divided(x: Value, divisor: Value) -> tuple[Value, Value]:
    """The quotient of integers, rounded towards zero, and the rest. No operand makes it trap."""
    is_awkward = divisor.equals(0) | divisor.equals(-1)
    safe = Value(builder().sdiv(x.raw, select(is_awkward, 1, divisor).raw))
    quotient = select(is_awkward, -x, safe)
    return quotient, x - quotient * divisor


def _floor_divide(x: Value, divisor: Value) -> Value:
    quotient, rest = _divided(x, divisor)
    return select(~rest.equals(0) & ((rest ^ divisor) < 0), quotient - 1, quotient)


def _fmod(x: Value, divisor: Value) -> Value:
    """Exact for float32, since float64 holds its product with a quotient of `QUOTIENT_BITS`."""
    if not x.is_real:
        return _divided(x, divisor)[1]
    rest, unit = Variable(abs(x).to(FLOAT64)), abs(divisor).to(FLOAT64)

    def reduce(step: Value) -> None:
        left = rest.value - intrinsic("floor", rest.value / step) * step
        rest.value = select(rest.value < step, rest.value, left)

    with when(reduce_lanes(rest.value > unit * 2.0**QUOTIENT_BITS, operator.or_)):
        rounds = math.ceil(FLOAT32_OCTAVES / QUOTIENT_BITS) - 1
        step = Variable(unit * 2.0 ** (rounds * QUOTIENT_BITS))
        for _ in loop(rounds):
            reduce(step.value)
            step.value *= 2.0**-QUOTIENT_BITS
    reduce(unit)
    return intrinsic("copysign", rest.value.to(FLOAT32), x)


def _power(base: Value, exponent: Value) -> Value:
    """It goes through float64, whose logarithm has enough spare digits for float32."""
    size = elementary.exp(elementary.log(abs(base).to(FLOAT64)) * exponent).to(FLOAT32)
    size = select(exponent.equals(0) | abs(base).equals(1), 1, size)
    is_whole = intrinsic("floor", exponent).equals(exponent)
    is_odd = is_whole & ~intrinsic("floor", exponent * 0.5).equals(exponent * 0.5)
    has_no_value = (base < 0) & (base > -math.inf) & ~is_whole
    return select(has_no_value, math.nan, select(is_odd, intrinsic("copysign", size, base), size))


RULES = {
    "add": Rule(operator.add, NUMBERS),
    "sub": Rule(operator.sub, NUMBERS),
    "mul": Rule(operator.mul, NUMBERS),
    "multiply_add": Rule(multiply_add),
    "neg": Rule(operator.neg, NUMBERS),
    "div": Rule(operator.truediv, cycles=4),
    "floor_divide": Rule(_floor_divide, (int64,), 100),
    "fmod": Rule(_fmod, (int64, float32, *HALF_DTYPES), 30),
    "pow": Rule(_power, (float32, *HALF_DTYPES), 60),
    "abs": Rule(abs),
    "maximum": Rule(maximum, NUMBERS, 2),
    "minimum": Rule(minimum, NUMBERS, 2),
    "eq": Rule(Value.equals, DTYPES),
    "ne": Rule(lambda x, other: ~x.equals(other), DTYPES),
    "lt": Rule(operator.lt, NUMBERS),
    "le": Rule(operator.le, NUMBERS),
    "where": Rule(lambda x, other, holds: select(_converted(holds, bool_), x, other), DTYPES),
    "bitwise_and": Rule(operator.and_, BITS),
    "bitwise_or": Rule(operator.or_, BITS),
    "bitwise_xor": Rule(operator.xor, BITS),
    "bitwise_not": Rule(operator.invert, BITS),
    "floor": Rule(partial(intrinsic, "floor")),
    "round": Rule(partial(intrinsic, "rint")),
    "sqrt": Rule(elementary.sqrt, cycles=5),
    "exp": Rule(elementary.exp, cycles=10),
    "expm1": Rule(elementary.expm1, cycles=12),
    "log": Rule(elementary.log, cycles=12),
    "log1p": Rule(elementary.log1p, cycles=16),
    "sin": Rule(elementary.sin, cycles=16),
    "cos": Rule(elementary.cos, cycles=16),
    "tanh": Rule(elementary.tanh, cycles=12),
    # These have decompositions too, which are slower.
    "erf": Rule(elementary.erf, cycles=24),
    "gelu none": Rule(lambda x: x * _normal(x)[0], cycles=18),
    "gelu_backward none": Rule(_gelu_backward, cycles=20),
    # Their decompositions are not exact at whole powers of the base.
    "exp2": Rule(elementary.exp2, cycles=10),
    "log2": Rule(elementary.log2, cycles=12),
    "log10": Rule(elementary.log10, cycles=12),
}


def _converts(source: DType, result: DType) -> bool:
    """Rounding twice could miss a half type."""
    if source in (float64, int64) and result in HALF_DTYPES:
        return False
    return source in DTYPES and result in DTYPES


TARGET = Target({name: rule.dtypes for name, rule in RULES.items()}, _converts)


@dataclass(frozen=True)
class VectorFormula:
    """An expression as a loop's formula. Its repr names its code in the disk cache."""

    expression: Expression

    def __call__(self, *loaded: Value) -> tuple[Value, ...]:
        def render_term(term: Term, *operands: Value) -> Value:
            if term.value is not None:
                operands = (staged(term.value).splat(loaded[0].lanes),)
            rule = RULES.get(term.operation)  # a cast or a constant needs only the conversion
            return _converted(rule.function(*operands) if rule else operands[0], term.dtype)

        expression = self.expression
        inputs = [_decoded(*pair) for pair in zip(loaded, expression.inputs, strict=True)]
        pairs = zip(expression.render(inputs, render_term), expression.outputs, strict=True)
        return tuple(_encoded(value, expression.dtypes[output]) for value, output in pairs)

    @property
    def cycles(self) -> int:
        """The rough cost of a vector."""
        terms = self.expression.terms
        computing = sum(RULES[term.operation].cycles for term in terms if term.operation in RULES)
        return computing + HALF_ROUNDING_CYCLES * sum(term.dtype in HALF_DTYPES for term in terms)


_FROM_BITS = {dtype: HALVES[dtype.name].widen for dtype in HALF_DTYPES}
_TO_BITS = {dtype: HALVES[dtype.name].narrow for dtype in HALF_DTYPES}


def _decoded(loaded: Value, dtype: DType) -> Value:
    """A loop loads by size alone: 4 or 8 bytes as a real, perhaps widened, and fewer as bits."""
    if dtype is int64:
        return loaded.reinterpret()
    return _FROM_BITS[dtype](loaded) if dtype in _FROM_BITS else _converted(loaded, dtype)


def _encoded(value: Value, dtype: DType) -> Value:
    if dtype is bool_:
        return value.unsigned(BYTE)
    if dtype is int64:
        return value.reinterpret()
    return _TO_BITS[dtype](value) if dtype in _TO_BITS else value


def _converted(value: Value, dtype: DType) -> Value:
    """`value` as `dtype` would hold it. Half types are rounded, and stay in float32."""
    is_condition = not value.is_real and value.element.width == 1
    if dtype is bool_:
        return value if is_condition else ~value.equals(0)
    if dtype is int64 and value.is_real:  # Out of range, it gives what x86's own conversion does.
        return select(abs(value) < 2.0**63, value.converted("fptosi", INT64), -(2**63))
    value = value.unsigned(INT64 if dtype is int64 else BYTE) if is_condition else value
    value = value.to({int64: INT64, float64: FLOAT64}.get(dtype, FLOAT32))
    return _FROM_BITS[dtype](_TO_BITS[dtype](value)) if dtype in _TO_BITS else value
