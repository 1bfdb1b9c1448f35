"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Self

from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor

__all__ = ["Buffer", "Parameter"]


def _checked(caller: str, data: Tensor | None) -> Tensor:
    if not (data is None or isinstance(data, Tensor)):
        refuse_foreign_tensors(caller, data)
        given = type(data).__name__
        raise TypeError(
            f"{caller}: expected a tensor, got {given}; convert it with ctorch.tensor()"
        )
    return empty(0) if data is None else data


class Parameter(Tensor):
    """A leaf that shares the memory of `data`, and that `Module.parameters` finds."""

    _copies_grad = False

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter = _checked("Parameter", data)._as_subclass(cls)
        parameter.requires_grad_(requires_grad)
        return parameter

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """The memory of `data`, which assigning to a module registers as `register_buffer` does."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        values = _checked("Buffer", data)
        buffer = values._as_subclass(cls)
        buffer.requires_grad_(values.requires_grad)
        buffer.persistent = persistent
        return buffer
