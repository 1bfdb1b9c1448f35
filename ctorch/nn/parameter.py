"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeGuard, cast

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core.foreign import refuse_foreign_tensors
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.copying import user_attributes
from ctorch.frontend.tensor.overriding import call_unoverridden, overrides_functions

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]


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
    """The memory of `data`, which assigning to a module registers as `register_buffer` does.

    Only a `persistent` one is in the module's `state_dict`.
    """

    __torch_function__ = staticmethod(call_unoverridden)
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        values = _checked("Buffer", data)
        buffer = Tensor._make_subclass(cls, values, values.requires_grad)
        buffer.persistent = persistent
        return buffer


# What neither reads nor writes the values, and so works before a tensor has any.
_WITHOUT_VALUES = frozenset({
    *("__get__", "__set__", "__delete__", "__format__", "size", "dim", "stride", "is_contiguous"),
    *("is_complex", "is_floating_point", "get_device", "requires_grad_", "register_hook"),
    *("register_post_accumulate_grad_hook", "type", "to", "cpu", "cuda"),
    *("half", "bfloat16", "float", "double", "byte", "char", "short", "int", "long"),
})  # fmt: skip
_COPYING = Tensor.__copy__, Tensor.__deepcopy__, Tensor.__reduce__, Tensor.__setstate__


def _refusing_ops(
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    if func.__name__ in _WITHOUT_VALUES or func in _COPYING:
        return call_unoverridden(func, types, args, kwargs)
    raise ValueError(
        f"{func.__name__}: an uninitialized tensor has no shape or values yet. Call its lazy "
        "module once, or load a state, before using it"
    )


class UninitializedTensorMixin(Tensor):
    """A tensor of a lazy module, which has a dtype and a device but as yet no shape."""

    __torch_function__ = staticmethod(call_unoverridden)
    cls_to_become: ClassVar[type[Tensor]]

    def materialize(
        self, shape: Sequence[int], device: DeviceLike | None = None, dtype: DType | None = None
    ) -> None:
        """Become an ordinary tensor of `shape`, with unset values."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    def detach(self) -> Tensor:
        """Return this tensor itself, so that a state shows it as uninitialized."""
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A `Parameter` whose shape its lazy module will work out."""

    cls_to_become = Parameter

    def __new__(
        cls,
        requires_grad: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> Self:
        return Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A `Buffer` whose shape its lazy module will work out. `persistent` is as in `Buffer`."""

    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        persistent: bool = True,
    ) -> Self:
        buffer = Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


# A class that is made with an override would slow every tensor's methods from the import on.
UninitializedTensorMixin.__torch_function__ = staticmethod(_refusing_ops)


def is_lazy(param: object) -> TypeGuard[UninitializedTensorMixin]:
    """Return whether `param` is a tensor that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
