"""Tensors on memory that something else holds: a buffer, an array or a file."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ctorch.dispatch import dtype
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST, get_default_dtype
from ctorch.frontend.core.dlpack import from_dlpack
from ctorch.frontend.core.foreign import is_foreign_tensor
from ctorch.frontend.ops.creation import Options, empty, finished, placement
from ctorch.frontend.tensor.host import as_tensor, from_numpy, tensor
from ctorch.frontend.tensor.storages import UntypedStorage

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def frombuffer(
    buffer: Any, *, dtype: dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector on the memory of `buffer`, of `count` elements from byte `offset`; by default all.

    The tensor is read-only if the buffer is, as `bytes` are.
    """
    if count == 0 or not 0 <= offset < memoryview(buffer).nbytes:
        raise ValueError(
            f"frombuffer: a buffer of {memoryview(buffer).nbytes} bytes has no elements at offset "
            f"{offset} with count {count}"
        )
    try:
        array = np.frombuffer(buffer, dtype.numpy, count, offset)
    except ValueError as error:
        raise ValueError(f"frombuffer: {error}") from None
    return from_numpy(array).requires_grad_(requires_grad)


def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int | None = 0,
    **options: Unpack[Options],
) -> Tensor:
    """A host vector on the first `size` elements of the file `filename`, mapped into memory.

    The bytes are read as `dtype`. With `shared`, writes reach the file, which is created or
    extended as needed. The keywords are those of `zeros`.
    """
    element, where = placement("from_file", {"device": HOST, **options})
    if where is not HOST:
        raise RuntimeError(f"from_file: only the host maps files; move the result to {where}")
    mapped = UntypedStorage.from_file(filename, bool(shared), (size or 0) * element.itemsize)
    return finished(empty(0, dtype=element, device=HOST).set_(mapped), options)


def asarray(
    obj: Any,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor, on its memory where it can be. `copy` demands a copy, or forbids one.

    A buffer's bytes are read as `dtype`. History stays unless `requires_grad` is False.
    """
    source = _on_memory_of(obj, dtype)
    result = (
        tensor(obj, dtype=dtype, device=device)
        if source is None
        else as_tensor(source, dtype, device)
    )
    if copy is False and result is not source:
        raise ValueError(
            "asarray: this object cannot be shared as that dtype on that device; drop copy=False"
        )
    if copy and result is source:
        result = result.clone()
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()


def _on_memory_of(obj: Any, element: dtype | None) -> Tensor | None:
    if isinstance(obj, handles.Tensor):
        return obj
    if isinstance(obj, np.ndarray | np.generic):
        with suppress(TypeError, ValueError):
            return from_numpy(obj)  # type: ignore[arg-type]
        return None
    if is_foreign_tensor(obj):
        return as_tensor(obj)
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return from_dlpack(obj)
    if isinstance(obj, UntypedStorage):
        return empty(0, dtype=element, device=obj.device).set_(obj)
    try:
        memoryview(obj)
    except TypeError:
        return None
    return frombuffer(obj, dtype=element or get_default_dtype())
