"""Recording launches as a CUDA graph, with memory that stays its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cupy
from cupy.cuda import Device, get_current_stream, runtime

from ctorch_cuda_cupy.cudnn import graphs
from ctorch_cuda_cupy.runtime import captures, cublas, memory
from ctorch_cuda_cupy.runtime.arrays import Array
from ctorch_cuda_cupy.runtime.workspace import Workspace

# Making room for one block waits for the device, which less memory than this is not worth.
_FEWEST_RESERVED_BYTES = 1 << 26


class Graph:
    """What `work` launches, recorded and not run. Each `launch` fills `results` anew.

    A graph knows only addresses, so all that `work` allocates stays with it: in a block that
    `workspace` divides, or else in a private pool.
    """

    def __init__(self, work: Callable[[], list[Array]], workspace: Workspace | None = None) -> None:
        self._device = runtime.getDevice()
        home, stream = get_current_stream(), captures.own_stream(self._device)
        allocator = cupy.cuda.get_allocator()

        def borrow(nbytes: int) -> Any:
            """From what eager calls on the caller's stream have freed, and will get back."""
            home.use()
            try:
                return memory.allocate_with(allocator, nbytes)
            finally:
                stream.use()

        self._block = None
        self._pool = cupy.cuda.MemoryPool(borrow)
        # At a limit, it would give back blocks that the graph uses. The lender keeps the limit.
        self._pool.set_limit(size=0)

        def allocate(nbytes: int) -> Any:
            part = workspace and self._block and workspace.take(self._block, nbytes)
            return part or self._pool.malloc(nbytes)

        with memory.capture_lock, cupy.cuda.using_allocator(allocate):
            stream.use()
            try:
                if workspace and workspace.nbytes:
                    if workspace.nbytes >= _FEWEST_RESERVED_BYTES:
                        memory.free_unused_blocks()  # those of the first run, which are too small
                    with suppress(MemoryError):  # the pieces may fit where the whole does not
                        self._block = borrow(workspace.nbytes)
                with graphs.collecting() as self._cudnn_plans:  # which a planner may forget
                    self._record(work, stream)
            finally:
                self._cublas_workspace = cublas.take_workspace()
                home.use()

    def _record(self, work: Callable[[], list[Array]], stream: Any) -> None:
        stream.begin_capture()
        try:
            self.results = work()
        except BaseException:
            with suppress(RuntimeError):  # the error may have spoilt the capture
                stream.end_capture()
            raise
        self._graph = stream.end_capture()

    def launch(self) -> None:
        captures.note_launch(get_current_stream())
        self._graph.launch()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        """A pool that is merely dropped keeps its free blocks for ever."""
        if not is_finalizing() and hasattr(self, "_pool"):
            self.results, self._cublas_workspace = [], None
            with Device(self._device):
                self._pool.free_all_blocks()
