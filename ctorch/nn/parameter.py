"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Self, cast

from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import user_attributes
from ctorch.frontend.tensor.overriding import call_unoverridden, overrides_functions

__all__ = ["Buffer", "Parameter"]


def _checked(caller: str, data: Tensor | None) -> Tensor:
    if not (data is None or isinstance(data, Tensor)):
        refuse_foreign_tensors(caller, data)
        given = type(data).__name__
        raise TypeError(
            f"{caller}: expected a tensor, got {given}; convert it with ctorch.tensor()"
        )
    return empty(0) if data is None else data


class _ParameterType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        is_marked = (
            cls is Parameter and isinstance(instance, Tensor) and hasattr(instance, "_is_param")
        )
        return is_marked or super().__instancecheck__(instance)


class Parameter(Tensor, metaclass=_ParameterType):
    """A leaf that shares the memory of `data`, and that `Module.parameters` finds.

    Ops on it give plain tensors. Data whose class overrides functions keeps that class, and counts
    as a `Parameter` for `isinstance`.
    """

    # Out of `vars(parameter)`, which libraries pass to its class as keywords.
    _grad = vars(Tensor)["_grad_slot"]
    _accumulator = vars(Tensor)["_accumulator_slot"]
    __torch_function__ = staticmethod(call_unoverridden)
    _copies_grad = False
    _is_param = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        values = _checked("Parameter", data)
        if cls is not Parameter or not overrides_functions(type(values)):
            return Tensor._make_subclass(cls, values, requires_grad)
        parameter = Tensor._make_subclass(type(values), values, requires_grad)
        vars(parameter).update(user_attributes(values), _is_param=True)
        return cast(Self, parameter)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """The memory of `data`, which assigning to a module registers as `register_buffer` does."""

    __torch_function__ = staticmethod(call_unoverridden)
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        values = _checked("Buffer", data)
        buffer = Tensor._make_subclass(cls, values, values.requires_grad)
        buffer.persistent = persistent
        return buffer
