"""The arithmetic operators."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ctorch.dispatch import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    HALF_DTYPES,
    NUMERIC_DTYPES,
    bool_,
    complex128,
    dtype,
    float16,
    float32,
    float64,
)
from ctorch.dispatch.dtypes import INEXACT_DTYPES, INTEGER_DTYPES
from ctorch.frontend.autograd.rules import Rule, conjugate, holomorphic
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.calling.promotion import as_scalar, common_dtype, number_as, promote, to_float
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.calling.spellings import taking_factors_first
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.complex_parts import imaginary_part, real_part
from ctorch.frontend.ops.pointwise.declaring import (
    ComplexOperand,
    Operand,
    fused_rule,
    passed_on,
    pointwise,
    zero_gradient,
)

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_NUMBERS = NUMERIC_DTYPES + COMPLEX_DTYPES

ADD = pointwise(
    "add(input, other)", gradient=(passed_on, passed_on), dtypes=ALL_DTYPES + COMPLEX_DTYPES
)
SUB = pointwise("sub(input, other)", gradient=(passed_on, lambda grad: -grad), dtypes=_NUMBERS)
MUL = pointwise(
    "mul(input, other)",
    gradient=(
        lambda grad, other: grad * conjugate(other),
        lambda grad, input: grad * conjugate(input),
    ),
    dtypes=ALL_DTYPES + COMPLEX_DTYPES,
    scales=True,
)


def _mixed(op: Operation, *gradient: Rule) -> Operation:
    """`op` on one half-precision and one float32 operand. See `Backend.mixes_precisions`."""
    return pointwise(
        f"mixed_{op.name}(input, other)",
        gradient=gradient,
        decomposition=lambda input, other: binary(op, input.float(), other.float()),
        dtypes=(*HALF_DTYPES, float32),
        result=float32,
    )


ADD.mixed = _mixed(ADD, passed_on, passed_on)
SUB.mixed = _mixed(SUB, passed_on, lambda grad: -grad)
MUL.mixed = _mixed(MUL, lambda grad, other: grad * other, lambda grad, input: grad * input)

_real_divisor_gradient = fused_rule(
    "div_backward", lambda grad, input, other: -grad * (input / other / other), "input", "other"
)


def _divisor_gradient(grad: Tensor, input: Any, other: Tensor) -> Tensor:
    if grad._key.dtype.is_complex:
        return -grad * conjugate(input / other / other)
    gradient: Tensor = _real_divisor_gradient(grad, input, other)
    return gradient


DIV = pointwise(
    "div(input, other)",
    gradient=(
        lambda grad, other: grad / conjugate(other),
        _divisor_gradient,
    ),
    dtypes=INEXACT_DTYPES,
    promotion=to_float,
    scales=True,
)


def add(
    input: ComplexOperand, other: ComplexOperand, _last: Tensor | None = None, *, alpha: complex = 1
) -> Tensor:
    """`input + alpha * other`. The older order `add(input, alpha, other)` works too."""
    if _last is not None:
        other, alpha = _last, as_scalar("add", other)
    return binary(ADD, input, other if alpha == 1 else _scaled("add", input, other, alpha))


def sub(
    input: ComplexOperand, other: ComplexOperand, _last: Tensor | None = None, *, alpha: complex = 1
) -> Tensor:
    """`input - alpha * other`. The older order `sub(input, alpha, other)` works too."""
    if _last is not None:
        other, alpha = _last, as_scalar("sub", other)
    return binary(SUB, input, other if alpha == 1 else _scaled("sub", input, other, alpha))


def rsub(input: Tensor, other: ComplexOperand, alpha: complex = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


def _scaled(caller: str, input: ComplexOperand, other: ComplexOperand, alpha: complex) -> Any:
    is_fraction = isinstance(alpha, float | np.floating)
    common = common_dtype(input, other)
    if isinstance(alpha, complex | np.complexfloating) and not common.is_complex:
        raise RuntimeError(f"{caller}: alpha must be real for {common.name} tensors, got {alpha}")
    if is_fraction and not common.is_differentiable:
        raise RuntimeError(f"{caller}: alpha must be an integer for integer tensors, got {alpha}")
    return promote(caller, input, other)[1] * alpha


def mul(input: ComplexOperand, other: ComplexOperand) -> Tensor:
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


def true_divide(input: ComplexOperand, other: ComplexOperand) -> Tensor:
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


GCD = pointwise("gcd(input, other)", gradient=(), dtypes=INTEGER_DTYPES)


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of each pair of integers. That of two zeros is 0."""
    return binary(GCD, input, other)


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of each pair of integers."""
    divisor = gcd(input, other)
    return abs(input // where(divisor == 0, 1, divisor) * other)


def _base_gradient(grad: Tensor, input: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, handles.Tensor):
        return where(exponent == 0, 0.0, grad * (exponent * input ** (exponent - 1)))
    if exponent == 0:
        return zero_gradient(grad)
    return grad * (exponent * (input if exponent == 2 else input ** (exponent - 1)))


def _exponent_gradient(grad: Tensor, input: Any, exponent: Tensor, result: Tensor) -> Tensor:
    base = input if isinstance(input, handles.Tensor) else result._full_like((), input)
    is_flat = (base == 0) & (real_part(exponent) >= 0) & exponent.isreal()
    return grad * where(is_flat, 0.0, conjugate(result * base.log()))


POW = pointwise(
    "pow(input, exponent)",
    gradient=(holomorphic(_base_gradient), _exponent_gradient),
    dtypes=_NUMBERS,
)


def _is_host_half(input: Any) -> TypeGuard[Tensor]:
    return (
        isinstance(input, handles.Tensor)
        and input._key.dtype is float16
        and input._key.device is HOST
        and input.layout is strided
    )


def pow(input: ComplexOperand, exponent: ComplexOperand) -> Tensor:
    """`input ** exponent`."""
    if type(exponent) is int and exponent < 0 and not common_dtype(input).is_differentiable:
        raise RuntimeError("pow: integers cannot be raised to a negative power; use float() first")
    if type(exponent) is float and exponent in (0.5, -0.5) and _is_host_half(input):
        # Kernels take such a number for a root, which differs from the power at -0.0 and -inf. So
        # do PyTorch's, except this one.
        exponent = input.new_full((), exponent)
    return binary(POW, input, exponent)


def float_power(input: ComplexOperand, exponent: ComplexOperand) -> Tensor:
    """`input ** exponent`, computed and returned in double precision."""
    wide = complex128 if common_dtype(input, exponent).is_complex else float64
    return pow(*promote("float_power", input, exponent, promotion=lambda _: wide))


def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return binary(POW, input, 2)


NEG = pointwise(
    "neg(input)",
    gradient=(lambda grad: -grad,),
    dtypes=_NUMBERS,
    decomposition=lambda input: input * -1,
)


def neg(input: Tensor) -> Tensor:
    """`-input`."""
    return unary(NEG, input)


def positive(input: Tensor) -> Tensor:
    """`+input`, which is the tensor itself."""
    if input.dtype is bool_:
        raise RuntimeError("positive: booleans have no sign; convert them with long()")
    return input


def _abs(input: Tensor) -> Tensor:
    if input.is_complex():
        return real_part(input).hypot(imaginary_part(input))
    return where(input <= 0, 0 - input, input)


def _abs_gradient(grad: Tensor, input: Tensor) -> Tensor:
    if not input._key.dtype.is_complex:
        return grad * input.sign()
    size = abs(input)
    return input * (grad / where(size == 0, math.inf, size))


ABS = pointwise(
    "abs(input)",
    gradient=(_abs_gradient,),
    dtypes=_NUMBERS,
    decomposition=_abs,
    result=dtype.to_real,
)


def abs(input: Tensor) -> Tensor:
    """The absolute value of each element, which is real for complex ones too."""
    return unary(ABS, input)


def odd_extension(size: Tensor, input: Tensor) -> Tensor:
    """An odd function of `input`, from its value at `abs(input)`. A zero keeps its sign."""
    return where(input == 0, input, where(input < 0, -size, size))


ADDCMUL = pointwise(
    "addcmul(input, tensor1, tensor2, value)",
    decomposition=lambda input, tensor1, tensor2, value: input + tensor1 * value * tensor2,
    dtypes=_NUMBERS,
)
ADDCDIV = pointwise(
    "addcdiv(input, tensor1, tensor2, value)",
    decomposition=lambda input, tensor1, tensor2, value: input + tensor1 * value / tensor2,
    dtypes=INEXACT_DTYPES,
)


def _add_combined(op: Operation, tensors: tuple[Tensor, ...], value: complex) -> Tensor:
    operands = promote(op.name, *tensors)
    factor = number_as(operands[0].dtype, as_scalar(op.name, value))
    return call(
        op, *operands, operands[0].new_full((), factor) if type(factor) is complex else factor
    )


@taking_factors_first("value")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: complex = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _add_combined(ADDCMUL, (input, tensor1, tensor2), value)


@taking_factors_first("value")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: complex = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _add_combined(ADDCDIV, (input, tensor1, tensor2), value)


def _lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Measured from the nearer end, so that the weights 0 and 1 are both exact."""
    span = end - input
    if isinstance(weight, handles.Tensor):
        return where(weight.abs() < 0.5, input + weight * span, end - (1 - weight) * span)
    return input + weight * span if -0.5 < weight < 0.5 else end - (1 - weight) * span


LERP = pointwise("lerp(input, end, weight)", decomposition=_lerp, dtypes=INEXACT_DTYPES)


def lerp(input: Tensor, end: Tensor, weight: ComplexOperand) -> Tensor:
    """`input + weight * (end - input)`."""
    return in_layout_of(call(LERP, *promote("lerp", input, end, weight)), input)
