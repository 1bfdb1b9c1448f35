"""PyTorch's type promotion. It happens here, so kernels see operands of a single dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctorch.dispatch import bool_, complex128, dtype, float64, int64
from ctorch.dispatch.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGRAL, promote_types
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST, get_default_dtype
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.core.handles import Number

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class OperandTypeError(TypeError):
    """An operand is neither a tensor nor a number. Operators answer `NotImplemented` for it."""


def to_float(common: dtype) -> dtype:
    """Promote integers and booleans to the default float dtype, as `div` and `exp` do."""
    return common if common.is_differentiable else get_default_dtype()


def to_long(common: dtype) -> dtype:
    """Promote integers and booleans to int64, as `sum` does."""
    return common if common.is_differentiable else int64


_PYTHON_TYPES: dict[object, dtype] = {bool: bool_, int: int64, float: float64, complex: complex128}


def as_dtype(caller: str, given: object) -> dtype:
    """`given` as a dtype. As in PyTorch, Python's number types stand for the widest ones."""
    element = _PYTHON_TYPES.get(given) if isinstance(given, type) else given
    if not isinstance(element, dtype):
        raise TypeError(f"{caller}: expected a dtype such as ctorch.float32, got {given!r}")
    return element


def as_number(caller: str, value: Any) -> Number:
    """`value` as a plain Python number. NumPy scalars would otherwise widen a result."""
    if type(value) in (bool, int, float):
        return value
    if isinstance(value, np.generic) or (isinstance(value, handles.Tensor) and value.numel() == 1):
        return as_number(caller, value.item())
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    refuse_foreign_tensors(caller, value)
    wanted = "a real number" if isinstance(value, complex) else "a tensor or a number"
    raise OperandTypeError(f"{caller}: expected {wanted}, got {type(value).__name__}")


def as_scalar(caller: str, value: Any) -> Any:
    """`as_number` for the arguments that may also be complex."""
    if isinstance(value, np.complexfloating) or (
        isinstance(value, handles.Tensor) and value.is_complex() and value.numel() == 1
    ):
        return value.item()
    return complex(value) if isinstance(value, complex) else as_number(caller, value)


def dtype_of_number(value: complex) -> dtype:
    """The dtype of a tensor that is made from the Python number `value`."""
    if type(value) is float:
        return get_default_dtype()
    if type(value) is complex:
        return get_default_dtype().to_complex()
    return bool_ if type(value) is bool else int64


def result_type(tensor: Tensor | complex, other: Tensor | complex) -> dtype:
    """The dtype that arithmetic on the two operands gives."""
    return common_dtype(tensor, other)


def common_dtype(*operands: Tensor | complex) -> dtype:
    """The dtype in which `operands` are combined.

    Tensors with dimensions take priority over rank-0 tensors, and those over Python numbers. An
    operand of lower priority counts only if it is of a higher kind, as a float beside integers is.
    Floats keep their precision beside a complex operand of lower priority.
    """
    by_rank: dict[int, dtype] = {}
    for operand in operands:
        if isinstance(operand, handles.Tensor):
            rank, element = (0 if operand._handle.shape else 1), operand._key.dtype
        else:
            rank, element = 2, dtype_of_number(as_scalar("result_type", operand))
        by_rank[rank] = promote_types(by_rank.get(rank, element), element)
    common, *lower = (by_rank[rank] for rank in sorted(by_rank))
    for element in lower:
        if element.kind > common.kind:
            common = common.to_complex() if common.is_floating_point else element
    return common


def promote(
    caller: str, *operands: Any, promotion: Callable[[dtype], dtype] | None = None
) -> list[Any]:
    """Cast `operands` to their common dtype.

    Real numbers stay numbers if any operand is a tensor. Complex ones become rank-0 tensors.
    """
    values = [_as_operand(caller, operand) for operand in operands]
    target = common_dtype(*values)
    if promotion is not None:
        target = promotion(target)
    tensors = [value for value in values if isinstance(value, handles.Tensor)]
    if not tensors:
        return [handles.Tensor._from_data(value, target) for value in values]
    elsewhere = next((each.device for each in tensors if each.device is not HOST), None)

    def convert(value: Any) -> Any:
        if type(value) is complex:
            return tensors[0].new_full((), value, dtype=target, device=elsewhere or HOST)
        if not isinstance(value, handles.Tensor):
            return number_as(target, value)
        if elsewhere is not None and value.device is HOST and not value.ndim:
            return value.to(elsewhere, target)  # a rank-0 host tensor counts as a number
        return value if value._key.dtype is target else value.to(target)

    return [convert(value) for value in values]


def number_as(target: dtype, value: Any) -> Any:
    """`value` as the Python type of `target`'s kind. Integers wrap around into its range.

    A real number is a float beside complex ones too. A complex one may not lose its imaginary part.
    """
    if type(value) is complex and target.kind != BOOLEAN:
        if target.kind == COMPLEX:
            return value
        if value.imag:
            raise RuntimeError(f"{value} cannot be {target.name}; use a complex dtype")
        value = value.real
    if target.kind >= FLOATING:
        return float(value)
    if target.kind == BOOLEAN:
        return bool(value)
    assert target.kind == INTEGRAL
    span = 1 << 8 * target.itemsize
    lowest = -span // 2 if target.is_signed else 0
    return (int(value) - lowest) % span + lowest


def _as_operand(caller: str, operand: Any) -> Any:
    if isinstance(operand, handles.Tensor):
        return operand
    if isinstance(operand, np.ndarray):
        return handles.Tensor._from_data(operand)
    number = as_scalar(caller, operand)
    if type(number) is int and not -(1 << 63) <= number < 1 << 64:
        raise OverflowError(f"{caller}: {number} does not fit in 64 bits; pass it as a float")
    return number
