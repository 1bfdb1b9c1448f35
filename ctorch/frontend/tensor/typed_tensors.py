"""Types such as `FloatTensor`, each of which names a dtype and a device type."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ctorch import dispatch
from ctorch.dispatch import dtype
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import STORAGE_DTYPES
from ctorch.dispatch.naming import package_name
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST, get_default_dtype
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import host

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_NAMES = {
    dispatch.bool_: "BoolTensor",
    dispatch.uint8: "ByteTensor",
    dispatch.int8: "CharTensor",
    dispatch.int16: "ShortTensor",
    dispatch.int32: "IntTensor",
    dispatch.int64: "LongTensor",
    dispatch.float16: "HalfTensor",
    dispatch.bfloat16: "BFloat16Tensor",
    dispatch.float32: "FloatTensor",
    dispatch.float64: "DoubleTensor",
    dispatch.complex64: "ComplexFloatTensor",
    dispatch.complex128: "ComplexDoubleTensor",
    **{each: f"{each.name.capitalize().replace('Uint', 'UInt')}Tensor" for each in STORAGE_DTYPES},
}


def construct(element: dtype, where: DeviceLike | None, arguments: tuple[Any, ...]) -> Tensor:
    """Make the result of `Tensor(*arguments)`: from data, or uninitialized from sizes."""
    placed = HOST if where is None else where  # as in PyTorch, whatever the default device
    if len(arguments) == 1 and not isinstance(arguments[0], int | np.integer | Size):
        if isinstance(arguments[0], float):
            raise TypeError("Tensor: expected sizes or a sequence; for a scalar, use tensor()")
        if isinstance(arguments[0], handles.Tensor):
            return arguments[0].to(where, element)[...]
        return host.tensor(arguments[0], dtype=element, device=placed)
    return empty(*(arguments or (0,)), dtype=element, device=placed)


def new(self: Tensor, *data_or_sizes: Any, device: DeviceLike | None = None) -> Tensor:
    """`Tensor(...)`, with this tensor's dtype and device.

    One sequence or array gives the data. Integers give a shape, whose values are unset.
    """
    return construct(self.dtype, self.device if device is None else device, data_or_sizes)


def _module_of(device_type: str) -> str:
    return package_name() if device_type == HOST.type else f"{package_name()}.{device_type}"


class TensorType(type):
    """The metaclass of types such as `FloatTensor`, whose instances are plain tensors."""

    dtype: dispatch.dtype
    _device_type: str

    def __call__(cls, *data_or_sizes: Any, device: DeviceLike | None = None) -> Tensor:
        where = dispatch.device(cls._device_type if device is None else device)
        if where.type != cls._device_type:
            raise RuntimeError(f"{cls.__name__}: cannot be made on {where}; use tensor()")
        return construct(cls.dtype, where, data_or_sizes)

    def __instancecheck__(cls, instance: object) -> bool:
        if not isinstance(instance, handles.Tensor):
            return False
        return instance.dtype is cls.dtype and instance.device.type == cls._device_type


def tensor_type(element: dtype, device_type: str = HOST.type) -> TensorType:
    """The type such as `ctorch.cuda.FloatTensor` for `element` on `device_type`."""
    namespace = {
        "__doc__": f"Tensors of {element.name} on {device_type}, made from data or from sizes.",
        "__module__": _module_of(device_type),
        "_device_type": device_type,
        "dtype": element,
    }
    return TensorType(_NAMES[element], (), namespace)


# What these make is a plain tensor, so to a type checker each is another name for `Tensor`.
if TYPE_CHECKING:
    BoolTensor = Tensor
    ByteTensor = Tensor
    CharTensor = Tensor
    ShortTensor = Tensor
    IntTensor = Tensor
    LongTensor = Tensor
    HalfTensor = Tensor
    BFloat16Tensor = Tensor
    FloatTensor = Tensor
    DoubleTensor = Tensor
else:
    BoolTensor = tensor_type(dispatch.bool_)
    ByteTensor = tensor_type(dispatch.uint8)
    CharTensor = tensor_type(dispatch.int8)
    ShortTensor = tensor_type(dispatch.int16)
    IntTensor = tensor_type(dispatch.int32)
    LongTensor = tensor_type(dispatch.int64)
    HalfTensor = tensor_type(dispatch.float16)
    BFloat16Tensor = tensor_type(dispatch.bfloat16)
    FloatTensor = tensor_type(dispatch.float32)
    DoubleTensor = tensor_type(dispatch.float64)


@overload
def type_method(self: Tensor) -> str: ...
@overload
def type_method(self: Tensor, dtype: dtype | type | str, non_blocking: bool = False) -> Tensor: ...
def type_method(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor's type as a name such as "ctorch.FloatTensor", or the tensor in another type.

    `dtype` may be a dtype, a type such as `FloatTensor`, or its name. The copy always blocks,
    whatever `non_blocking` says.
    """
    if dtype is None:
        return f"{_module_of(self.device.type)}.{_NAMES[self.dtype]}"
    if isinstance(dtype, dispatch.dtype):
        return self.to(dtype)
    if dtype is handles.Tensor:
        return self.to(HOST, get_default_dtype())
    name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, TensorType) else str(dtype)
    # Renaming the import does not reach into strings, so PyTorch's names work too.
    match = re.fullmatch(r"c?torch(?:\.(\w+))?\.(\w+)", name)
    element = next((each for each in _NAMES if match and _NAMES[each] == match[2]), None)
    if match is None or element is None:
        raise ValueError(f"type: expected a dtype or a type such as ctorch.FloatTensor, got {name}")
    device_type = match[1] or HOST.type
    return self.to(self.device if self.device.type == device_type else device_type, element)
