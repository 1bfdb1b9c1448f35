"""DLPack descriptors. They travel in capsules, and no deleter is ever a Python function."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from ctorch._capi.boundary import (
    Out,
    Pointer,
    array_at,
    c,
    exported,
    new_handle,
    not_null,
    number_of,
)
from ctorch.dispatch.dlpack import VERSION, Capsule, _name_of, _pointer_of
from ctorch.frontend.core.dlpack import from_dlpack
from ctorch.frontend.tensor import Tensor

# A capsule keeps only a pointer to its name, so these must outlive it.
_VERSIONED, _LEGACY = b"dltensor_versioned", b"dltensor"
_CONSUMED = {_VERSIONED: b"used_dltensor_versioned", _LEGACY: b"used_dltensor"}

_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


@exported
def tensor_to_dlpack(tensor: Tensor, stream: int, managed: Out) -> None:
    capsule = tensor.detach().__dlpack__(stream=stream or None, max_version=VERSION)
    managed[0] = _consumed(capsule, _VERSIONED)


@exported
def tensor_to_dlpack_legacy(tensor: Tensor, stream: int, managed: Out) -> None:
    managed[0] = _consumed(tensor.detach().__dlpack__(stream=stream or None), _LEGACY)


@exported
def tensor_from_dlpack(managed: Pointer, tensor: Pointer) -> None:
    _import(managed, _VERSIONED, c.lib.delete_versioned, tensor)


@exported
def tensor_from_dlpack_legacy(managed: Pointer, tensor: Pointer) -> None:
    _import(managed, _LEGACY, c.lib.delete_legacy, tensor)


def _consumed(capsule: Any, name: bytes) -> Pointer:
    address = _pointer_of(capsule, name)
    _rename(capsule, _CONSUMED[name])
    return c.ffi.cast("void *", address)


def _import(
    managed: Pointer, name: bytes, delete: Callable[[Pointer], None], tensor: Pointer
) -> None:
    capsule = _new_capsule(number_of(not_null(managed, "managed")), name, None)
    try:
        Capsule(capsule)  # refuses another version, whose layout may differ
        _check_layout(managed.dl_tensor)
        not_null(tensor, "tensor")
        tensor[0] = new_handle(from_dlpack(capsule))
    finally:
        # Not left to a destructor: a stored traceback can keep the capsule alive for ever.
        if _name_of(capsule) == name:
            _rename(capsule, _CONSUMED[name])
            delete(managed)


def _check_layout(described: Any) -> None:
    shape = list(array_at(described.shape, described.ndim, "shape"))
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative size")
    if 0 not in shape:
        not_null(described.data, "data")
