"""Calling the routines of NumPy's own LAPACK that NumPy leaves out, or runs only in float64.

They are found under the names that they have in NumPy's wheels. Other builds of NumPy have none,
and the kernels that would use them decline.
"""

from __future__ import annotations

import ctypes
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from ctorch.dispatch import HostArray, host_memory

BY_ROWS, BY_COLUMNS = 101, 102
_TRANSPOSED = 112
_SIDE_WORTH_A_CALL = 64

_library = ctypes.CDLL(_umath_linalg.__file__)  # a search here also covers what it links to
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}

is_available = hasattr(_library, "scipy_LAPACKE_sgetrf64_")


@cache
def _routine(name: str, dtype: str) -> Any:
    interface = "cblas" if name in ("omatcopy", "trsm") else "LAPACKE"
    name = "ungqr" if name == "orgqr" and dtype in "FD" else name
    routine = getattr(_library, f"scipy_{interface}_{_PREFIXES[dtype]}{name}64_")
    routine.restype = ctypes.c_int64
    return routine


def call(name: str, like: HostArray, *arguments: Any) -> int:
    """Run the routine for the dtype of `like`, and return its `info`. Arrays must be dense."""
    return int(_routine(name, like.dtype.char)(*map(_as_argument, arguments)))


def _as_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_int64(value) if type(value) is int else value


def stacked(matrices: HostArray) -> HostArray:
    """A dense copy for a routine to overwrite, with one dimension for the batch."""
    copy = host_memory.empty(matrices.shape, matrices.dtype)
    copy[...] = matrices
    return copy.reshape(prod(matrices.shape[:-2]), *matrices.shape[-2:])


def transposed(matrices: HostArray) -> HostArray:
    """`stacked(matrices.mT)`. BLAS transposes a large matrix four times as fast as NumPy."""
    rows, columns = matrices.shape[-2:]
    if (
        min(rows, columns) < _SIDE_WORTH_A_CALL
        or not matrices.flags.c_contiguous
        or matrices.dtype.kind == "c"
    ):
        return stacked(matrices.mT)
    sources = matrices.reshape(-1, rows, columns)
    result = host_memory.empty((len(sources), columns, rows), matrices.dtype)
    options = BY_ROWS, _TRANSPOSED, rows, columns, one(matrices)
    for source, target in zip(sources, result, strict=True):
        call("omatcopy", source, *options, source, columns, target, rows)
    return result


def one(like: HostArray) -> Any:
    """The factor 1 for a BLAS routine of the dtype of `like`. A complex one goes by address."""
    if like.dtype.kind == "c":
        return np.ones(1, like.dtype)
    return (ctypes.c_float if like.itemsize == 4 else ctypes.c_double)(1)
