"""cuBLAS through ctypes. CuPy's wrapper has no batched bfloat16, and refuses to be captured."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

from cuda import pathfinder
from cupy.cuda import get_current_stream, runtime

from ctorch.dispatch import (
    OutOfMemoryError,
    bfloat16,
    dtype,
    float16,
    float32,
    float64,
    preferences,
)
from ctorch_cuda_cupy.runtime import memory

TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_NO_REDUCED_PRECISION_REDUCTION = 16
_ALLOCATION_FAILED = 3
WORKSPACE_BYTES = 32 << 20  # NVIDIA's advice for Hopper


class Matrix(NamedTuple):
    """A batch of row-major matrices, or if `transposed` of column-major ones."""

    dtype: dtype
    transposed: bool
    leading: int  # elements from one row, or if transposed one column, to the next
    batch_stride: int


@cache
def library() -> Any:
    try:
        path = pathfinder.load_nvidia_dynamic_lib("cublas").abs_path
    except RuntimeError as error:
        raise RuntimeError(
            "cuBLAS was not found; the CUDA plugin's extras [cuda12] and [cuda13] install it"
        ) from error
    return ctypes.CDLL(path)


def check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise OutOfMemoryError("CUDA out of memory: cuBLAS could not allocate its own")
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}")


class Session:
    """One device's handle. Each stream has its own workspace, since streams run at once."""

    def __init__(self, device: int) -> None:
        self.lock = threading.Lock()
        self.handle = c_void_p()
        self.stream: int | None = None
        self.workspace = c_void_p()  # that of `stream`
        self.workspaces: dict[int, Any] = {}
        self._device = device
        check(library().cublasCreate_v2(byref(self.handle)))
        check(library().cublasSetMathMode(self.handle, _NO_REDUCED_PRECISION_REDUCTION))

    def join(self, stream: int) -> None:
        if stream not in self.workspaces:
            self.workspaces[stream] = memory.allocate(WORKSPACE_BYTES, self._device)
        self.workspace.value, size = self.workspaces[stream].ptr, c_size_t(WORKSPACE_BYTES)
        check(library().cublasSetStream_v2(self.handle, c_void_p(stream)))
        # Setting a stream drops the workspace.
        check(library().cublasSetWorkspace_v2(self.handle, self.workspace, size))
        self.stream = stream


_sessions: dict[int, Session] = {}


def session_of(device: int) -> Session:
    return _sessions.get(device) or _sessions.setdefault(device, Session(device))


def take_workspace() -> Any:
    """The current stream's workspace, for a graph that was captured with it to keep as its own."""
    if (session := _sessions.get(runtime.getDevice())) is None:
        return None
    with session.lock:
        session.stream = None
        return session.workspaces.pop(get_current_stream().ptr, None)


def compute_type(element: dtype) -> int:
    if element is float32 and preferences.current.float32_matmul_precision != "highest":
        return _COMPUTE_TF32
    return _COMPUTE_64F if element is float64 else _COMPUTE_32F


def gemm(
    sizes: tuple[int, int, int, int], left: Matrix, right: Matrix, out: Matrix, accumulate: bool
) -> Callable[[int, int, int], None]:
    """The call, on three addresses, for (batch, rows, inner, columns). `out` is not transposed."""
    batch, rows, inner, columns = sizes
    if max(*sizes, left.leading, right.leading, out.leading) >> 31:
        raise RuntimeError(f"cuBLAS takes sizes under 2**31, not {sizes}; split the product")
    scalar = c_double if left.dtype is float64 else c_float
    alpha, beta = byref(scalar(1)), byref(scalar(accumulate))
    compute = compute_type(left.dtype)

    def described(address: c_void_p, matrix: Matrix) -> tuple[Any, ...]:
        stride = (c_longlong(matrix.batch_stride),) if batch > 1 else ()
        return (address, TYPES[matrix.dtype], matrix.leading, *stride)

    device = runtime.getDevice()
    session = session_of(device)
    left_address, right_address, out_address = c_void_p(), c_void_p(), c_void_p()
    # cuBLAS is column-major, so it sees each matrix transposed: it computes right' @ left' = out'.
    # ctypes passes a Python int as a C int, and faster than it does a `c_int`.
    arguments = (
        *(session.handle, int(right.transposed), int(left.transposed), columns, rows, inner),
        *(alpha, *described(right_address, right), *described(left_address, left)),
        *(beta, *described(out_address, out), *[batch] * (batch > 1), compute, _DEFAULT_ALGORITHM),
    )
    function = library().cublasGemmStridedBatchedEx if batch > 1 else library().cublasGemmEx

    def call(left: int, right: int, out: int) -> None:
        stream = get_current_stream(device).ptr
        with session.lock:  # which also keeps the three addresses to one thread
            if stream != session.stream:
                session.join(stream)
            left_address.value, right_address.value, out_address.value = left, right, out
            status = function(*arguments)
        if status:
            check(status)

    return call
