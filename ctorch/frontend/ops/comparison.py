"""Comparisons, logic, and choosing between values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import INTEGER_DTYPES, bool_, uint8
from ctorch.frontend import core
from ctorch.frontend.calls import call
from ctorch.frontend.defaults import HOST
from ctorch.frontend.fastpaths import binary, unary
from ctorch.frontend.mutation import check_fits
from ctorch.frontend.ops.pointwise import Operand, pointwise
from ctorch.frontend.promotion import as_number, number_as, promote

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_BITS = (bool_, *INTEGER_DTYPES)

EQ = pointwise("eq(input, other)", gradient=(), result=bool_)
LT = pointwise("lt(input, other)", gradient=(), result=bool_)
NE = pointwise("ne(input, other)", gradient=(), result=bool_, decomposition=lambda a, b: ~eq(a, b))
LE = pointwise(
    "le(input, other)", gradient=(), result=bool_, decomposition=lambda a, b: lt(a, b) | eq(a, b)
)


def eq(input: Operand, other: Operand) -> Tensor:
    """Whether `input == other`, element by element."""
    return binary(EQ, input, other)


def ne(input: Operand, other: Operand) -> Tensor:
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


BITWISE_AND = pointwise("bitwise_and(input, other)", gradient=(), dtypes=_BITS)
BITWISE_OR = pointwise("bitwise_or(input, other)", gradient=(), dtypes=_BITS)
BITWISE_NOT = pointwise(
    "bitwise_not(input)",
    gradient=(),
    dtypes=_BITS,
    decomposition=lambda input: eq(input, False) if input.dtype is bool_ else -1 - input,
)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`, for integers and booleans."""
    return binary(BITWISE_AND, input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`, for integers and booleans."""
    return binary(BITWISE_OR, input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`, for integers and booleans."""
    return unary(BITWISE_NOT, input)


# The condition comes last, because kernels are chosen by the first operand's dtype.
WHERE = pointwise(
    "where(input, other, condition)",
    gradient=(
        lambda grad, condition: where(condition, grad, 0.0),
        lambda grad, condition: where(condition, 0.0, grad),
    ),
)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""
    if not isinstance(condition, core.Tensor) or condition.dtype not in (bool_, uint8):
        got = condition.dtype.name if isinstance(condition, core.Tensor) else type(condition)
        raise RuntimeError(f"where: the condition must be a boolean tensor, got {got}")
    values = promote("where", input, other)
    values = [_beside(condition, each) for each in values]
    return call(WHERE, *values, condition.to(bool_))


def _beside(condition: Tensor, value: Any) -> Any:
    is_host_scalar = isinstance(value, core.Tensor) and not value.ndim and value.device is HOST
    return value.to(condition.device) if is_host_scalar else value


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` (a number or a rank-0 tensor) wherever `mask` holds."""
    if not isinstance(mask, core.Tensor) or mask.dtype is not bool_:
        raise RuntimeError("masked_fill: the mask must be a boolean tensor; convert it with bool()")
    if not isinstance(value, core.Tensor):
        return where(mask, number_as(input.dtype, as_number("masked_fill", value)), input)
    check_fits(value.shape, ())
    return where(mask, value.to(input.dtype), input)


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
