"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Self

from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf that shares the memory of `data`, and that `Module.parameters` finds."""

    _copies_grad = False

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(
                f"Parameter: expected a tensor, got {type(data).__name__}; "
                "convert it with ctorch.tensor()"
            )
        parameter = data._as_subclass(cls)
        parameter.requires_grad_(requires_grad)
        return parameter

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
