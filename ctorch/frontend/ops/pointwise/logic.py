"""Operations on bits and on truth values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import INTEGER_DTYPES, bool_
from ctorch.frontend.calling.fastpaths import binary, unary
from ctorch.frontend.core import handles
from ctorch.frontend.ops.pointwise.comparison import eq, ne, where
from ctorch.frontend.ops.pointwise.declaring import Operand, pointwise

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_BITS = (bool_, *INTEGER_DTYPES)

BITWISE_AND = pointwise("bitwise_and(input, other)", gradient=(), dtypes=_BITS)
BITWISE_OR = pointwise("bitwise_or(input, other)", gradient=(), dtypes=_BITS)
BITWISE_XOR = pointwise(
    "bitwise_xor(input, other)",
    gradient=(),
    dtypes=_BITS,
    decomposition=lambda a, b: bitwise_or(a, b) & ~bitwise_and(a, b),
)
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


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`, for integers and booleans."""
    return binary(BITWISE_XOR, input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`, for integers and booleans."""
    return unary(BITWISE_NOT, input)


def _shift_distance(input: Operand, other: Operand) -> Tensor:
    """`other` as a tensor. Any shift out of range has the effect of one by the whole width."""
    if not isinstance(other, handles.Tensor):
        assert isinstance(input, handles.Tensor)
        other = input._full_like((), other)
    width = 8 * other.dtype.itemsize
    return where((other < 0) | (other > width), width, other)


def _shift_right(input: Operand, other: Operand) -> Tensor:
    distance = _shift_distance(input, other)
    half = distance // 2  # two steps, because the whole power may not fit the dtype
    return input // 2**half // 2 ** (distance - half)


BITWISE_LEFT_SHIFT = pointwise(
    "bitwise_left_shift(input, other)",
    gradient=(),
    dtypes=INTEGER_DTYPES,
    decomposition=lambda input, other: input * 2 ** _shift_distance(input, other),
)
BITWISE_RIGHT_SHIFT = pointwise(
    "bitwise_right_shift(input, other)",
    gradient=(),
    dtypes=INTEGER_DTYPES,
    decomposition=_shift_right,
)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`, for integers."""
    return binary(BITWISE_LEFT_SHIFT, input, other)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`, for integers. The sign is kept."""
    return binary(BITWISE_RIGHT_SHIFT, input, other)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both elements of each pair are non-zero."""
    return bitwise_and(input.to(bool_), other.to(bool_))


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either element of each pair is non-zero."""
    return bitwise_or(input.to(bool_), other.to(bool_))


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether just one element of each pair is non-zero."""
    return ne(input.to(bool_), other.to(bool_))


def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return eq(input, False)
