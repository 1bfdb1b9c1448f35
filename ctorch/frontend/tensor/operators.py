"""Python's operators, from the functions of the same meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.frontend.calling.fastpaths import binary
from ctorch.frontend.calling.promotion import OperandTypeError
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.tensor.overriding import Unhandled, dispatch, overriding

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Operator: TypeAlias = "Callable[[Tensor, Any], Tensor]"


def _left_to(other: Any, method: Callable[..., Any], tensor: Tensor) -> Any:
    """The answer of an unknown operand's `__torch_function__`, or else `NotImplemented`."""
    if not overriding([other]):
        return NotImplemented
    try:
        return dispatch(method, None, [other], (tensor, other), {})
    except Unhandled:
        return NotImplemented


def forward(function: Callable[[Any, Any], Tensor]) -> Operator:
    """Make an operator that calls `function(self, other)`, or defers to an unknown `other`."""

    def operator(self: Tensor, other: Any) -> Tensor:
        try:
            return function(self, other)
        except OperandTypeError:
            return _left_to(other, function, self)

    return operator


def of_op(op: Operation) -> Operator:
    """Make an operator as `forward` does, but call `op` directly, which saves a Python call."""

    def operator(self: Tensor, other: Any) -> Tensor:
        try:
            return binary(op, self, other)
        except OperandTypeError:
            return _left_to(other, getattr(handles.Tensor, op.name), self)

    return operator


def reflected(function: Callable[[Any, Any], Tensor]) -> Operator:
    """Make a reflected operator, such as `__rsub__`, which calls `function(other, self)`."""

    def operator(self: Tensor, other: Any) -> Tensor:
        try:
            return function(other, self)
        except OperandTypeError:
            return NotImplemented

    return operator
