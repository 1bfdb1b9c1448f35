"""Comparisons, and choosing between values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

from ctorch.dispatch import bool_, uint8
from ctorch.dispatch.dtypes import KNOWN_DTYPES
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import binary
from ctorch.frontend.calling.mutation import check_fits
from ctorch.frontend.calling.promotion import promote, to_float
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.ops.creation import fill_value
from ctorch.frontend.ops.pointwise.declaring import ComplexOperand, Operand, pointwise

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

EQ = pointwise("eq(input, other)", gradient=(), dtypes=KNOWN_DTYPES, result=bool_)
LT = pointwise("lt(input, other)", gradient=(), result=bool_)
NE = pointwise(
    "ne(input, other)",
    gradient=(),
    dtypes=KNOWN_DTYPES,
    result=bool_,
    decomposition=lambda a, b: ~eq(a, b),
)
LE = pointwise(
    "le(input, other)", gradient=(), result=bool_, decomposition=lambda a, b: lt(a, b) | eq(a, b)
)


def eq(input: ComplexOperand, other: ComplexOperand) -> Tensor:
    """Whether `input == other`, element by element."""
    return binary(EQ, input, other)


def ne(input: ComplexOperand, other: ComplexOperand) -> Tensor:
    """Whether `input != other`, element by element."""
    return binary(NE, input, other)


def lt(input: Operand, other: Operand) -> Tensor:
    """Whether `input < other`, element by element."""
    return binary(LT, input, other)


def le(input: Operand, other: Operand) -> Tensor:
    """Whether `input <= other`, element by element."""
    return binary(LE, input, other)


def gt(input: Operand, other: Operand) -> Tensor:
    """Whether `input > other`, element by element."""
    return binary(LT, other, input)


def ge(input: Operand, other: Operand) -> Tensor:
    """Whether `input >= other`, element by element."""
    return binary(LE, other, input)


def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return ne(input, input)


def _check_real(caller: str, input: Tensor) -> None:
    if input.is_complex():
        raise RuntimeError(f"{caller}: complex numbers have no sign; use isinf(), or take .real")


def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    _check_real("isposinf", input)
    return eq(input, math.inf)


def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    _check_real("isneginf", input)
    return eq(input, -math.inf)


def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite. A complex one is if either part is."""
    if input.is_complex():
        return isinf(input.real) | isinf(input.imag)
    return isposinf(input.detach().abs() if input.dtype.is_floating_point else input)


def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    if input.is_complex():
        return isfinite(input.real) & isfinite(input.imag)
    return lt(input.detach().abs() if input.dtype.is_floating_point else input, math.inf)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`, element by element.

    The two must have one dtype. Two NaNs are close only with `equal_nan`.
    """
    if input.dtype is not other.dtype:
        raise RuntimeError(
            f"isclose: got {input.dtype.name} and {other.dtype.name}; convert one with .to(dtype)"
        )
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: a tolerance cannot be negative, got {rtol} and {atol}")
    close = eq(input, other)
    if equal_nan:
        close = close | (isnan(input) & isnan(other))
    if not (rtol or atol):
        return close
    first, second = promote("isclose", input.detach(), other.detach(), promotion=to_float)
    gap = (first - second).abs()
    return close | (lt(gap, math.inf) & le(gap, atol + rtol * second.abs()))


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds for every element.

    That is `abs(input - other) <= atol + rtol * abs(other)`. Two NaNs are close only with
    `equal_nan`.
    """
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and equal elements."""
    return input.shape == other.shape and bool(eq(input, other).all())


# The condition comes last, because kernels are chosen by the first operand's dtype.
WHERE = pointwise(
    "where(input, other, condition)",
    gradient=(
        lambda grad, condition: where(condition, grad, 0.0),
        lambda grad, condition: where(condition, 0.0, grad),
    ),
    dtypes=KNOWN_DTYPES,
)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None
) -> Tensor: ...
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:  # type: ignore[misc]
    """`input` where `condition` holds, and `other` elsewhere. Alone, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if not isinstance(condition, handles.Tensor) or condition.dtype not in (bool_, uint8):
        got = condition.dtype.name if isinstance(condition, handles.Tensor) else type(condition)
        raise RuntimeError(f"where: the condition must be a boolean tensor, got {got}")
    values = promote("where", input, other)
    values = [_beside(condition, each) for each in values]
    return in_layout_of(call(WHERE, *values, condition.to(bool_)), condition)


def where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, self, other)


def _beside(condition: Tensor, value: Any) -> Any:
    is_host_scalar = isinstance(value, handles.Tensor) and not value.ndim and value.device is HOST
    return value.to(condition.device) if is_host_scalar else value


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` (a number or a rank-0 tensor) wherever `mask` holds."""
    if not isinstance(mask, handles.Tensor) or mask.dtype is not bool_:
        refuse_foreign_tensors("masked_fill", mask)
        raise RuntimeError("masked_fill: the mask must be a boolean tensor; convert it with bool()")
    if isinstance(value, handles.Tensor):
        check_fits(value.shape, ())
        value = value.to(input.dtype)
    else:
        value = fill_value("masked_fill", value, input.dtype)
    return where(mask, value, input).contiguous()


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0.0, where(ties, grad * 0.5, grad))


MAXIMUM = pointwise(
    "maximum(input, other)",
    gradient=(
        lambda grad, input, other: _share(grad, lt(input, other), eq(input, other)),
        lambda grad, input, other: _share(grad, lt(other, input), eq(input, other)),
    ),
    decomposition=lambda a, b: where(lt(b, a) | (a != a), a, b),
)
MINIMUM = pointwise(
    "minimum(input, other)",
    gradient=(
        lambda grad, input, other: _share(grad, lt(other, input), eq(input, other)),
        lambda grad, input, other: _share(grad, lt(input, other), eq(input, other)),
    ),
    decomposition=lambda a, b: where(lt(a, b) | (a != a), a, b),
)


def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair; NaN if either is."""
    return binary(MAXIMUM, input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair; NaN if either is."""
    return binary(MINIMUM, input, other)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """`maximum`, which prefers a number to NaN."""
    return where((input >= other) | other.isnan(), input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """`minimum`, which prefers a number to NaN."""
    return where((input <= other) | other.isnan(), input, other)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """1 where `input` is positive, `values` where it is zero, and otherwise 0."""
    if input.dtype is not values.dtype:
        raise RuntimeError(
            f"heaviside: the input is {input.dtype.name} and the values {values.dtype.name}; "
            "convert one with to()"
        )
    return where(input == 0, values, (input > 0).to(input.dtype))
