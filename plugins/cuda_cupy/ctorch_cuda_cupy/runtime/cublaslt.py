"""cuBLASLt through ctypes, for a product that adds a bias as it writes its result.

The constants and structures are those of cublasLt.h.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from functools import cache
from typing import Any

from cuda import pathfinder
from cupy.cuda import get_current_stream, runtime

from ctorch.dispatch import float32, float64
from ctorch_cuda_cupy.runtime import cublas
from ctorch_cuda_cupy.runtime.arrays import ALIGNMENT
from ctorch_cuda_cupy.runtime.cublas import TYPES, WORKSPACE_BYTES, Matrix, check

_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8  # attributes of a product
_MAX_WORKSPACE_BYTES, _REDUCTION_SCHEMES, _MIN_ALIGNMENTS = 1, 3, (5, 6, 7, 8)  # of a preference
_ADD_BIAS = 4
_REDUCE_IN_COMPUTE_TYPE = 2  # the other schemes round partial sums to the result's dtype
# Some releases propose algorithms for larger matrices that then fail.
_LONGEST_SIDE, _MOST_ELEMENTS = 1 << 20, (1 << 31) - 1


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


@cache
def library() -> Any:
    """cuBLAS cannot be loaded without it."""
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublasLt").abs_path)


@cache
def _handle(device: int) -> c_void_p:
    handle = c_void_p()
    check(library().cublasLtCreate(byref(handle)))
    return handle


class _Descriptor:
    """A `MatmulDesc`, a `MatrixLayout` or a `MatmulPreference`. ctypes passes it as its pointer."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        create, self._set, self._destroy = (
            getattr(library(), f"cublasLt{kind}{verb}")
            for verb in ("Create", "SetAttribute", "Destroy")
        )
        check(create(byref(self._as_parameter_), *arguments))

    def set(self, attribute: int, value: Any) -> None:
        check(self._set(self, attribute, byref(value), c_size_t(sizeof(value))))

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._as_parameter_ and not is_finalizing():
            self._destroy(self._as_parameter_)


def _layout(matrix: Matrix, rows: int, columns: int) -> _Descriptor:
    """cuBLASLt is column-major, so it sees a row-major matrix as its transpose."""
    sizes = (rows, columns) if matrix.transposed else (columns, rows)
    kind, leading = TYPES[matrix.dtype], c_int64(matrix.leading)
    return _Descriptor("MatrixLayout", kind, *map(c_uint64, sizes), leading)


class BiasedGemm:
    """`out = left @ right + bias`, on addresses that are multiples of `ALIGNMENT`.

    It uses the workspace that cuBLAS has for the stream, and which a captured graph takes over.
    """

    def __init__(self, sizes: tuple[int, int, int], left: Matrix, right: Matrix, out: Matrix):
        rows, inner, columns = sizes
        self._device = runtime.getDevice()
        self._session = cublas.session_of(self._device)
        self._handle = _handle(self._device)
        # It computes right' @ left' = out', where a bias has an element for each row.
        self._product = _Descriptor("MatmulDesc", cublas.compute_type(left.dtype), TYPES[float32])
        self._product.set(_TRANSA, c_int(right.transposed))
        self._product.set(_TRANSB, c_int(left.transposed))
        self._product.set(_EPILOGUE, c_uint32(_ADD_BIAS))
        result = _layout(out, rows, columns)
        self._layouts = _layout(right, inner, columns), _layout(left, rows, inner), result, result
        self._choice = _Heuristic()

        self._left, self._right, self._out = c_void_p(), c_void_p(), c_void_p()
        self._stream = c_void_p()
        a, b, c, d = (each._as_parameter_ for each in self._layouts)
        self._arguments = (
            *(self._handle, self._product._as_parameter_),
            *(byref(c_float(1)), self._right, a, self._left, b),
            *(byref(c_float(0)), self._out, c, self._out, d, byref(self._choice)),
            *(self._session.workspace, c_size_t(WORKSPACE_BYTES), self._stream),
        )
        self._multiply = library().cublasLtMatmul

    def choose(self) -> bool:
        """Ask for an algorithm, and tell whether there is one."""
        preference, found = _Descriptor("MatmulPreference"), c_int()
        preference.set(_MAX_WORKSPACE_BYTES, c_uint64(WORKSPACE_BYTES))
        preference.set(_REDUCTION_SCHEMES, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
        for attribute in _MIN_ALIGNMENTS:
            preference.set(attribute, c_uint32(ALIGNMENT))
        self._product.set(_BIAS_POINTER, c_void_p(ALIGNMENT))  # only its alignment is looked at
        status = library().cublasLtMatmulAlgoGetHeuristic(
            *(self._handle, self._product, *self._layouts, preference),
            *(1, byref(self._choice), byref(found)),
        )
        return not status and found.value > 0 and not self._choice.state

    def __call__(self, left: int, right: int, bias: int, out: int) -> bool:
        """Whether it ran. The library may yet refuse its own algorithm, with any status."""
        session, stream = self._session, get_current_stream(self._device).ptr
        with session.lock:  # which also keeps the addresses to one thread
            if stream != session.stream:
                session.join(stream)
            self._left.value, self._right.value, self._out.value = left, right, out
            self._stream.value = stream
            self._product.set(_BIAS_POINTER, c_void_p(bias))
            return not self._multiply(*self._arguments)


def biased_gemm(
    sizes: tuple[int, int, int], left: Matrix, right: Matrix, out: Matrix
) -> BiasedGemm | None:
    """The call for (rows, inner, columns), if the case is a usual one and cuBLASLt takes it."""
    rows, inner, columns = sizes
    if left.dtype is float64 or not rows or min(inner, columns) < 2 or max(sizes) > _LONGEST_SIDE:
        return None
    for matrix, *shape in ((left, rows, inner), (right, inner, columns), (out, rows, columns)):
        is_aligned = matrix.leading * matrix.dtype.itemsize % ALIGNMENT == 0
        if not is_aligned or matrix.leading * shape[matrix.transposed] > _MOST_ELEMENTS:
            return None
    gemm = BiasedGemm(sizes, left, right, out)
    return gemm if gemm.choose() else None
