"""The arithmetic operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctorch.dispatch import FLOAT_DTYPES, NUMERIC_DTYPES
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.calling.promotion import as_number, common_dtype, number_as, promote, to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import Operand, passed_on, pointwise, zero_gradient

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

ADD = pointwise("add(input, other)", gradient=(passed_on, passed_on))
SUB = pointwise(
    "sub(input, other)", gradient=(passed_on, lambda grad: -grad), dtypes=NUMERIC_DTYPES
)
MUL = pointwise(
    "mul(input, other)",
    gradient=(lambda grad, other: grad * other, lambda grad, input: grad * input),
    scales=True,
)
DIV = pointwise(
    "div(input, other)",
    gradient=(
        lambda grad, other: grad / other,
        lambda grad, input, other: -grad * (input / other / other),
    ),
    dtypes=FLOAT_DTYPES,
    promotion=to_float,
    scales=True,
)


def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`."""
    return binary(ADD, input, other if alpha == 1 else _scaled("add", input, other, alpha))


def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`."""
    return binary(SUB, input, other if alpha == 1 else _scaled("sub", input, other, alpha))


def _scaled(caller: str, input: Operand, other: Operand, alpha: Number) -> Operand:
    is_fraction = isinstance(alpha, float | np.floating)
    if is_fraction and not common_dtype(input, other).is_floating_point:
        raise RuntimeError(f"{caller}: alpha must be an integer for integer tensors, got {alpha}")
    return promote(caller, input, other)[1] * alpha


def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    return binary(MUL, input, other)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`: as floats, or rounded by `rounding_mode`, "floor" or "trunc"."""
    if rounding_mode is None:
        return binary(DIV, input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise RuntimeError(
            f"div: rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}"
        )
    if common_dtype(input, other).is_floating_point:
        return binary(DIV, input, other).trunc()
    return floor_divide(input - fmod(input, other), other)


def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`, as floats."""
    return binary(DIV, input, other)


@autocasting(accelerators=Precision.FULL)
def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`."""
    return binary(DIV, 1, input)


FLOOR_DIVIDE = pointwise(
    "floor_divide(input, other)", gradient=(zero_gradient, zero_gradient), dtypes=NUMERIC_DTYPES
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


def _remainder(input: Operand, other: Operand) -> Tensor:
    rest = fmod(input, other)
    return where((rest != 0) & ((rest < 0) != (other < 0)), rest + other, rest)


REMAINDER = pointwise(
    "remainder(input, other)",
    gradient=(passed_on, lambda grad, input, other: -grad * floor_divide(input, other)),
    decomposition=_remainder,
    dtypes=NUMERIC_DTYPES,
)


def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`: the remainder with the sign of `other`."""
    return binary(REMAINDER, input, other)


def _base_gradient(grad: Tensor, input: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, handles.Tensor):
        return where(exponent == 0, 0.0, grad * (exponent * input ** (exponent - 1)))
    if exponent == 0:
        return zero_gradient(grad)
    return grad * (exponent * (input if exponent == 2 else input ** (exponent - 1)))


def _exponent_gradient(grad: Tensor, input: Any, exponent: Tensor, result: Tensor) -> Tensor:
    base = input if isinstance(input, handles.Tensor) else result._full_like((), input)
    return grad * where((base == 0) & (exponent >= 0), 0.0, result * base.log())


POW = pointwise(
    "pow(input, exponent)", gradient=(_base_gradient, _exponent_gradient), dtypes=NUMERIC_DTYPES
)


def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    if type(exponent) is int and exponent < 0 and not common_dtype(input).is_floating_point:
        raise RuntimeError("pow: integers cannot be raised to a negative power; use float() first")
    return binary(POW, input, exponent)


def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return binary(POW, input, 2)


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
    gradient=(lambda grad, input: grad * input.sign(),),
    dtypes=NUMERIC_DTYPES,
    decomposition=lambda input: where(input <= 0, 0 - input, input),
)


def abs(input: Tensor) -> Tensor:
    """The absolute value of each element."""
    return unary(ABS, input)


def odd_extension(size: Tensor, input: Tensor) -> Tensor:
    """An odd function of `input`, from its value at `abs(input)`. A zero keeps its sign."""
    return where(input == 0, input, where(input < 0, -size, size))


ADDCMUL = pointwise(
    "addcmul(input, tensor1, tensor2, value)",
    decomposition=lambda input, tensor1, tensor2, value: input + tensor1 * value * tensor2,
    dtypes=NUMERIC_DTYPES,
)
ADDCDIV = pointwise(
    "addcdiv(input, tensor1, tensor2, value)",
    decomposition=lambda input, tensor1, tensor2, value: input + tensor1 * value / tensor2,
    dtypes=FLOAT_DTYPES,
)


def _add_combined(op: Operation, tensors: tuple[Tensor, ...], value: Number) -> Tensor:
    operands = promote(op.name, *tensors)
    return call(op, *operands, number_as(operands[0].dtype, as_number(op.name, value)))


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _add_combined(ADDCMUL, (input, tensor1, tensor2), value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _add_combined(ADDCDIV, (input, tensor1, tensor2), value)


def _lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Measured from the nearer end, so that the weights 0 and 1 are both exact."""
    span = end - input
    if isinstance(weight, handles.Tensor):
        return where(weight.abs() < 0.5, input + weight * span, end - (1 - weight) * span)
    return input + weight * span if -0.5 < weight < 0.5 else end - (1 - weight) * span


LERP = pointwise("lerp(input, end, weight)", decomposition=_lerp, dtypes=FLOAT_DTYPES)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    return in_layout_of(call(LERP, *promote("lerp", input, end, weight)), input)
