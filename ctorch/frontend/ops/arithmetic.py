"""The arithmetic operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES
from ctorch.frontend import core
from ctorch.frontend.core import Number
from ctorch.frontend.fastpaths import binary, unary
from ctorch.frontend.ops.comparison import where
from ctorch.frontend.ops.pointwise import Operand, no_slope, passed_on, pointwise
from ctorch.frontend.promotion import common_dtype, promote, to_float

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

ADD = pointwise("add(input, other)", gradient=(passed_on, passed_on))
SUB = pointwise(
    "sub(input, other)", gradient=(passed_on, lambda grad: -grad), dtypes=NUMERIC_DTYPES
)
MUL = pointwise(
    "mul(input, other)",
    gradient=(lambda grad, other: grad * other, lambda grad, input: grad * input),
)
DIV = pointwise(
    "div(input, other)",
    gradient=(
        lambda grad, other: grad / other,
        lambda grad, input, other: -grad * (input / other / other),
    ),
    dtypes=FLOAT_DTYPES,
    promotion=to_float,
)


def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`."""
    return binary(ADD, input, other if alpha == 1 else _scaled("add", input, other, alpha))


def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`."""
    return binary(SUB, input, other if alpha == 1 else _scaled("sub", input, other, alpha))


def _scaled(caller: str, input: Operand, other: Operand, alpha: Number) -> Operand:
    if isinstance(alpha, float) and not common_dtype(input, other).is_floating_point:
        raise RuntimeError(f"{caller}: alpha must be an integer for integer tensors, got {alpha}")
    return promote(caller, input, other)[1] * alpha


def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    return binary(MUL, input, other)


def div(input: Operand, other: Operand) -> Tensor:
    """`input / other`, as floats."""
    return binary(DIV, input, other)


FLOOR_DIVIDE = pointwise(
    "floor_divide(input, other)", gradient=(no_slope, no_slope), dtypes=NUMERIC_DTYPES
)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`: the quotient rounded down."""
    return binary(FLOOR_DIVIDE, input, other)


FMOD = pointwise(
    "fmod(input, other)",
    gradient=(
        passed_on,
        lambda grad, input, other, result: grad * ((result - input) / other).detach(),
    ),
    dtypes=NUMERIC_DTYPES,
)


def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of `input / other`, with the sign of `input`."""
    return binary(FMOD, input, other)


def _base_gradient(grad: Tensor, input: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, core.Tensor):
        return where(exponent == 0, 0.0, grad * (exponent * input ** (exponent - 1)))
    if exponent == 0:
        return no_slope(grad)
    return grad * (exponent * (input if exponent == 2 else input ** (exponent - 1)))


def _exponent_gradient(grad: Tensor, input: Any, exponent: Tensor, result: Tensor) -> Tensor:
    base = input if isinstance(input, core.Tensor) else result._full_like((), input)
    return grad * where((base == 0) & (exponent >= 0), 0.0, result * base.log())


POW = pointwise(
    "pow(input, exponent)", gradient=(_base_gradient, _exponent_gradient), dtypes=NUMERIC_DTYPES
)


def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    if type(exponent) is int and exponent < 0 and not common_dtype(input).is_floating_point:
        raise RuntimeError("pow: integers cannot be raised to a negative power; use float() first")
    return binary(POW, input, exponent)


NEG = pointwise(
    "neg(input)",
    gradient=(lambda grad: -grad,),
    dtypes=NUMERIC_DTYPES,
    decomposition=lambda input: input * -1,
)


def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return unary(NEG, input)


ABS = pointwise(
    "abs(input)",
    gradient=(
        lambda grad, input: grad * ((input > 0).to(grad.dtype) - (input < 0).to(grad.dtype)),
    ),
    dtypes=NUMERIC_DTYPES,
    decomposition=lambda input: where(input <= 0, 0 - input, input),
)


def abs(input: Tensor) -> Tensor:
    """The absolute value of each element."""
    return unary(ABS, input)
