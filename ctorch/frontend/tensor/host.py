"""Conversions between tensors and the values of Python, NumPy and other array libraries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ctorch.dispatch import HostArray, device, dtype, dtype_from_numpy, float32
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dtypes import FLOAT8_DTYPES, promote_types
from ctorch.dispatch.registry import key_for
from ctorch.frontend.calling.promotion import dtype_of_number
from ctorch.frontend.core import handles, stand_ins
from ctorch.frontend.core.defaults import HOST, default_device
from ctorch.frontend.core.deferral import compiling
from ctorch.frontend.core.dlpack import from_dlpack
from ctorch.frontend.core.foreign import is_foreign_tensor, type_name
from ctorch.frontend.core.modes import before_reading, capturing, is_grad_enabled
from ctorch.frontend.core.storage import mark_shared, note_address
from ctorch.frontend.ops.creation import Options, finished, placement

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def from_data(data: Any, element: dtype | None = None, where: device | None = None) -> Tensor:
    """Copy a number, nested sequences, an array or a tensor into a new tensor."""
    data = _adopted(data)
    if isinstance(data, handles.Tensor):
        return data.detach().to(where, element, copy=True)
    with np.errstate(all="ignore"):
        if isinstance(data, np.ndarray | np.generic):
            element = element or dtype_from_numpy(data.dtype)
            if element in FLOAT8_DTYPES and data.dtype != element.numpy:
                return from_data(data).to(where, element)  # NumPy would not saturate
            array = np.asarray(data, element.numpy)
        else:
            element = element or _inferred_dtype(data)
            if element in FLOAT8_DTYPES:
                return from_data(data, float32).to(where, element)
            array = _array_of(data, element)
    key = key_for(where or HOST, element)
    tensor = handles.wrap(key.backend.from_host(array, key.device), key)
    if capture := capturing.get():
        capture.made_from_data(tensor)
    elif compiled := compiling.get():
        compiled.note_constant(tensor)
    return tensor


def _adopted(data: Any) -> Any:
    """Turn another library's array into a tensor or a NumPy array, on the same memory if it can."""
    if type(data) in (list, float, int):  # the usual case, met once for each row of a long list
        return data
    if is_foreign_tensor(data):
        return from_dlpack(data.detach() if getattr(data, "requires_grad", False) else data)
    if hasattr(data, "__array__") and not isinstance(
        data, handles.Tensor | np.ndarray | np.generic
    ):
        array = np.asarray(data)
        return array.tolist() if array.dtype == object else array
    return data


def _inferred_dtype(data: Any) -> dtype:
    data = _adopted(data)
    if isinstance(data, handles.Tensor):
        return data.dtype
    if isinstance(data, np.ndarray | np.generic):
        return dtype_from_numpy(data.dtype)
    if isinstance(data, int | float | complex):
        return dtype_of_number(data if type(data) is bool else data + 0)
    if isinstance(data, str | bytes) or not isinstance(data, Sequence):
        kind = TypeError if isinstance(data, str | bytes) else RuntimeError
        raise kind(f"tensor: expected numbers or sequences of them, got {type(data).__name__}")
    # Numbers of one type need only one look, which matters for long lists.
    samples = {type(item): item for item in data}
    plain = all(issubclass(kind, int | float | complex | np.generic) for kind in samples)
    found = [_inferred_dtype(item) for item in (samples.values() if plain else data)]
    return reduce(promote_types, found) if found else dtype_of_number(0.0)


def _unwrapped(item: Any) -> Any:
    item = _adopted(item)
    if isinstance(item, handles.Tensor):
        return item.item()
    if item is None or isinstance(item, str | bytes):  # NumPy would read these as numbers
        raise TypeError(f"tensor: expected numbers, got {type(item).__name__}")
    if not isinstance(item, list | tuple) or {*map(type, item)} <= {bool, int, float, complex}:
        return item
    return [_unwrapped(each) for each in item]


def _array_of(data: Any, element: dtype) -> HostArray:
    try:
        return np.array(_unwrapped(data), element.numpy)
    except OverflowError as error:
        raise RuntimeError(f"tensor: {error}; choose a wider dtype") from None
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"tensor: the data must be rectangular, nested sequences of numbers ({error}). "
            "To join tensors, use stack()"
        ) from None


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested lists, an array or a tensor.

    The array or tensor may be one of NumPy, pandas, PyTorch, JAX or CuPy. The dtype follows the
    data, and Python floats become the default dtype. History is dropped.

    `dtype`, `device` and the other keywords are as for `zeros`. To avoid the copy, use `as_tensor`
    or `from_numpy`.
    """
    data = _adopted(data)
    like = data if isinstance(data, handles.Tensor) and default_device() is HOST else None
    element, where = placement("tensor", options, like=like)
    return finished(from_data(data, element if options.get("dtype") else None, where), options)


def new_tensor(self: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of `data`, as `tensor` makes it, by default with this tensor's dtype and device."""
    return finished(from_data(data, *placement("new_tensor", options, like=self)), options)


def as_tensor(data: Any, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history unless the dtype or device differs."""
    if is_foreign_tensor(data):
        if getattr(data, "requires_grad", False):
            raise RuntimeError(
                "as_tensor: this PyTorch tensor requires grad, and gradients cannot flow back into "
                "PyTorch; pass tensor.detach(), or join the two graphs with ctorch.custom_vjp()"
            )
        data = from_dlpack(data)
    if isinstance(data, np.ndarray) and _sharing_obstacle(data) is None:
        data = from_numpy(data)
    if device is None and default_device() is not HOST:
        device = default_device()
    if isinstance(data, handles.Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def from_numpy(ndarray: HostArray, /) -> Tensor:
    """A host tensor on the very memory of `ndarray`. A read-only array stays read-only."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected an array, got {type_name(ndarray)}")
    key = key_for(HOST, dtype_from_numpy(ndarray.dtype))
    if obstacle := _sharing_obstacle(ndarray):
        raise ValueError(f"from_numpy: {obstacle}; ctorch.tensor(array) makes a copy")
    return handles.wrap(key.backend.borrow_host(np.asarray(ndarray)), key)


def _sharing_obstacle(array: HostArray) -> str | None:
    if not array.dtype.isnative:
        return "the array's byte order is not this machine's"
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        return f"strides {array.strides} are negative or not whole elements"
    return None


def values_of(tensor: Tensor) -> HostArray:
    """The values on the host, to read only. This waits for the device."""
    if stand_ins.live:
        stand_ins.catch_up(tensor)
    before_reading(tensor)
    return tensor._key.backend.to_host(tensor._handle)


def numpy(self: Tensor, *, force: bool = False) -> HostArray:
    """A NumPy array on this host tensor's memory. `force` detaches, and copies to the host."""
    is_stand_in = stand_ins.live and stand_ins.computed_by(self)
    if force:
        return numpy(self.detach().to(HOST, copy=bool(is_stand_in)))
    if self.device is not HOST:
        raise TypeError(f"numpy: the tensor is on {self.device}; use tensor.cpu().numpy()")
    if self.requires_grad and is_grad_enabled():
        raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy()")
    values, backend = values_of(self), self._key.backend
    # NumPy ties all views of a borrowed array to that array, so it lives as long as any of them.
    array: HostArray = backend.borrow_host(values)
    note_address(values)
    mark_shared(self, borrower=array)
    if is_stand_in:  # a write would not reach the tensor that it stands for
        array.flags.writeable = False
    elif stand_ins.live:
        stand_ins.expose(self)
    return array


def to_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> HostArray:
    return np.array(numpy(self), dtype, copy=copy)


def wrap_array(self: Tensor, array: HostArray, *context: object) -> Tensor:
    """Make a tensor of the result of a NumPy function, such as `np.exp(tensor)`."""
    return as_tensor(array, device=HOST)


def tolist(self: Tensor) -> Any:
    """The values as nested lists of Python numbers; a single number at rank 0."""
    return values_of(self).tolist()


def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element of this host tensor with `callable` of it, one Python call at a time."""
    if self.device is not HOST or self.requires_grad:
        raise RuntimeError("apply_: needs a host tensor outside the graph; use detach().cpu()")
    results = [callable(each) for each in tolist(self.flatten())]
    return self.copy_(from_data(results, self.dtype).view(self.shape))


def item(self: Tensor) -> Any:
    """The value of a one-element tensor, as a Python number."""
    shape = self._handle.shape
    if shape and prod(shape) != 1:
        raise RuntimeError(
            f"item: a tensor with {prod(shape)} elements cannot be converted to a scalar; "
            "reduce it first, or use tolist()"
        )
    return values_of(self).item()


def truth(self: Tensor) -> bool:
    if self.numel() != 1:
        raise RuntimeError(
            f"the boolean value of a tensor with {self.numel()} elements is ambiguous; "
            "use any() or all()"
        )
    return bool(item(self))


def as_python(kind: type) -> Callable[[Tensor], Any]:
    """The method behind `float(tensor)`, `int(tensor)` or `complex(tensor)`."""

    def convert(self: Tensor) -> Any:
        if self.numel() != 1:
            raise ValueError(f"{kind.__name__}: needs one element, got shape {list(self.shape)}")
        value = item(self)
        if type(value) is complex and kind is not complex:
            if value.imag:
                raise RuntimeError(f"{kind.__name__}: {value} is not real; take .real or abs()")
            value = value.real
        return kind(value)

    return convert


def as_index(self: Tensor) -> int:
    if self.dtype.is_differentiable or self.numel() != 1:
        raise TypeError("only an integer tensor of one element can be converted to an index")
    return int(item(self))
