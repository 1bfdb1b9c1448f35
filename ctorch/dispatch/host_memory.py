"""Host arrays that begin on a cache line, as JAX needs in order to share them without a copy."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Callable
from contextvars import Context
from typing import Any

import numpy as np

from ctorch.dispatch.contract import HostArray, OutOfMemoryError

ALIGNMENT = 64
_HUGE = 4 << 20  # bytes from which NumPy, too, asks for huge pages
_SET_HANDLER, _GET_HANDLER = 304, 305  # places in NumPy's table of C functions
_CAPSULE_NAME = b"mem_handler"
_IS_LINUX = sys.platform == "linux"


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`. It passes `context` to each function as the first argument."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


def _install_aligning_handler() -> _Handler:
    """Make NumPy allocate by `memalign(ALIGNMENT, size)` in this context, and free as before."""
    pointer, value, text = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    api = ctypes.pythonapi
    open_capsule = ctypes.PYFUNCTYPE(pointer, value, text)(("PyCapsule_GetPointer", api))
    new_capsule = ctypes.PYFUNCTYPE(value, pointer, text, pointer)(("PyCapsule_New", api))
    functions = open_capsule(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    table = ctypes.cast(functions, ctypes.POINTER(pointer))
    default = open_capsule(ctypes.PYFUNCTYPE(value)(table[_GET_HANDLER])(), _CAPSULE_NAME)
    handler = _Handler.from_buffer_copy(_Handler.from_address(default))
    handler.name, handler.context = b"ctorch", ALIGNMENT
    handler.malloc = ctypes.cast(_libc.memalign, pointer)
    api.Py_IncRef(value((handler, _CAPSULE_NAME)))  # arrays may outlive this module
    capsule = new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None)
    ctypes.PYFUNCTYPE(value, value)(table[_SET_HANDLER])(capsule)
    return handler


# NumPy keeps its allocator in a context variable, so the program's own arrays are not affected.
_aligning = Context()
if _IS_LINUX:
    _libc = ctypes.CDLL(None)
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    _handler = _aligning.run(_install_aligning_handler)

aligning_context = _aligning.copy


def wrap_allocator(wrap: Callable[[int, int, int], tuple[int, int, int]]) -> None:
    """Put native functions in front of the allocator of tensors. This is for Linux alone.

    `wrap` maps the addresses of a context, `malloc(context, size)` and `free(context, block, size)`
    to those that take their place. Blocks must stay ones that the C library can free or resize.
    """
    changed = _Handler.from_buffer_copy(_handler)
    changed.context, changed.malloc, changed.free = wrap(
        changed.context, changed.malloc, changed.free
    )
    # All three change at once, since the GIL is held here and whenever NumPy calls them.
    ctypes.pointer(_handler)[0] = changed


def empty(shape: Any, dtype: Any, strides: tuple[int, ...] | None = None) -> HostArray:
    """Allocate a dense, uninitialised array, in C order unless `strides` (in bytes) are given."""
    try:
        if strides is None:  # a third faster
            array: HostArray = aligning_context().run(np.empty, shape, dtype)
        else:
            array = aligning_context().run(np.ndarray, shape, dtype, None, 0, strides)
    except MemoryError as error:
        raise out_of_memory(error) from None
    except ValueError as error:
        if "too big" not in str(error):
            raise
        raise out_of_memory(error) from None
    if array.nbytes >= _HUGE and _IS_LINUX:
        lead = -array.ctypes.data % mmap.PAGESIZE
        _libc.madvise(array.ctypes.data + lead, array.nbytes - lead, mmap.MADV_HUGEPAGE)
    return array


def owner_of(array: HostArray) -> HostArray:
    """The array whose block of memory `array` lies in, at the end of its chain of bases."""
    while (base := array.base) is not None:
        if not isinstance(base, np.ndarray):  # a lender, such as that of `as_strided`
            base = getattr(base, "base", None)
        if not isinstance(base, np.ndarray):
            break
        array = base
    return array


def out_of_memory(error: Exception) -> OutOfMemoryError:
    """The error to raise in place of NumPy's, in the words that batch-size searches look for."""
    return OutOfMemoryError(
        f"CPU out of memory (DefaultCPUAllocator: can't allocate memory). {error}".rstrip(". ")
        + ". Free some tensors, or use a smaller batch"
    )
