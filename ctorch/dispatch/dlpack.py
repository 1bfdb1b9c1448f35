"""Reading the header of a DLPack capsule.

Capsules are made and consumed by array libraries alone: a destructor written with ctypes is
skipped when its capsule dies while an exception is pending.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ctorch.dispatch.dtypes import BOOLEAN, COMPLEX, FLOATING, KNOWN_DTYPES
from ctorch.dispatch.dtypes import dtype as DType
from ctorch.dispatch.spec import Shape

__all__ = ["Capsule"]

VERSION = (1, 0)
_READ_ONLY, _COPIED = 1, 2

# Private prototypes, because `argtypes` on `pythonapi`'s own functions are shared by the process.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_CODES_BY_KIND = {FLOATING: 2, COMPLEX: 5, BOOLEAN: 6}
_CODES_BY_NAME = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


def _type_code(element: DType) -> int:
    usual = _CODES_BY_KIND.get(element.kind, 0 if element.is_signed else 1)
    return _CODES_BY_NAME.get(element.name, usual)


_DTYPES = {(_type_code(each), 8 * each.itemsize, 1): each for each in KNOWN_DTYPES}


def is_capsule(candidate: object) -> bool:
    return type(candidate).__name__ == "PyCapsule"


class Capsule:
    """An unconsumed capsule, as a producer that any library's `from_dlpack` accepts.

    `dtype` can be set to another of the same width, for libraries that lack bfloat16.
    """

    def __init__(self, capsule: Any) -> None:
        name = _name_of(capsule)
        if name in (b"used_dltensor", b"used_dltensor_versioned"):
            raise RuntimeError("from_dlpack: a capsule can be consumed only once; export it again")
        if name not in (b"dltensor", b"dltensor_versioned"):
            raise BufferError(f"from_dlpack: a capsule named {name!r} holds no DLPack tensor")
        self._capsule = capsule
        address = _pointer_of(capsule, name)
        self._header = None if name == b"dltensor" else _Versioned.from_address(address)
        if self._header is not None and self._header.major != VERSION[0]:
            raise BufferError(
                f"from_dlpack: the capsule has DLPack version {self._header.major}; "
                f"export it with max_version={VERSION}"
            )
        self._tensor = (
            _Tensor.from_address(address) if self._header is None else self._header.tensor
        )

    @property
    def is_legacy(self) -> bool:
        """Whether it is of the unversioned kind, which cannot say that memory is read-only."""
        return self._header is None

    @property
    def dtype(self) -> DType:
        """The type of the elements. Setting it relabels them as another of their size."""
        found = (self._tensor.code, self._tensor.bits, self._tensor.lanes)
        if found not in _DTYPES:
            raise BufferError(
                f"from_dlpack: ctorch has no dtype for DLPack's (code, bits, lanes) = {found}; "
                f"convert the array to one of {', '.join(each.name for each in KNOWN_DTYPES)}"
            )
        return _DTYPES[found]

    @dtype.setter
    def dtype(self, element: DType) -> None:
        if 8 * element.itemsize != self._tensor.bits:
            raise BufferError(f"{self._tensor.bits}-bit elements cannot be read as {element.name}")
        self._tensor.code = _type_code(element)

    @property
    def strides(self) -> Shape | None:
        """The strides, counted in elements, or None if the array is in C order."""
        strides = self._tensor.strides
        return tuple(strides[: self._tensor.ndim]) if strides else None

    @property
    def is_read_only(self) -> bool:
        """Whether the producer forbids writes."""
        return self._header is not None and bool(self._header.flags & _READ_ONLY)

    @property
    def is_copied(self) -> bool:
        """Whether the producer says that it made a copy for this capsule."""
        return self._header is not None and bool(self._header.flags & _COPIED)

    def relabel(self, location: tuple[int, int]) -> None:
        """Relabel the memory with another DLPack device type and index that can reach it."""
        self._tensor.device_type, self._tensor.device_id = location

    def mark_read_only(self) -> None:
        """Forbid the consumer to write, for a producer whose library cannot."""
        if self._header is not None:
            self._header.flags |= _READ_ONLY

    def mark_copied(self) -> None:
        """Tell the consumer that nobody else holds this memory."""
        if self._header is not None:
            self._header.flags |= _COPIED

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.device_type, self._tensor.device_id
