"""Host arrays that begin on a cache line, as JAX needs in order to share them without a copy."""

from __future__ import annotations

import ctypes
import mmap
import sys
from contextvars import Context
from typing import Any

import numpy as np

from ctorch.dispatch.contract import HostArray, OutOfMemoryError

ALIGNMENT = 64
HUGE = 4 << 20  # bytes from which NumPy, too, asks for huge pages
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


def _open_capsule(capsule: object, name: bytes | None) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address: int = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return address


def _numpy_function(place: int, *parameters: Any) -> Any:
    """A function of NumPy's C interface that returns an object."""
    table = _open_capsule(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    address = ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[place]
    return ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(address)


def set_allocator(context: int, malloc: int, calloc: int, realloc: int, free: int) -> None:
    """Allocate later tensors by the native functions at these addresses. This is for Linux alone.

    They take `context` before the C library's arguments, and `free` also takes the block's size.
    An array is always resized and freed by the allocator that made it.
    """
    pointer, value, api = ctypes.c_void_p, ctypes.py_object, ctypes.pythonapi
    handler = _Handler(b"ctorch", 1, context, malloc, calloc, realloc, free)
    api.Py_IncRef(value((handler, _CAPSULE_NAME)))  # arrays may outlive this module
    new_capsule = ctypes.PYFUNCTYPE(value, pointer, ctypes.c_char_p, pointer)(
        ("PyCapsule_New", api)
    )
    capsule = new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None)
    _aligning.run(_numpy_function(_SET_HANDLER, value), capsule)


def _use_memalign() -> None:
    """Allocate by `memalign(ALIGNMENT, size)`, and do all else as NumPy does."""
    capsule = Context().run(_numpy_function(_GET_HANDLER))
    usual = _Handler.from_address(_open_capsule(capsule, _CAPSULE_NAME))
    memalign: Any = ctypes.cast(_libc.memalign, ctypes.c_void_p).value
    set_allocator(ALIGNMENT, memalign, usual.calloc, usual.realloc, usual.free)


# NumPy keeps its allocator and its error settings in context variables, so the program's own arrays
# are not affected. Kernels run in a copy of this context, in which floats also overflow quietly.
_aligning = Context()
_aligning.run(np.seterr, all="ignore")
aligning_context = _aligning.copy
if _IS_LINUX:
    _libc = ctypes.CDLL(None)
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    _use_memalign()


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
    if array.nbytes >= HUGE and _IS_LINUX:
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
