"""The base class of a device that compiles C."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ctorch.dispatch.contract import Allocation, Backend, HostArray, Kernel, MemoryUse, Plugin
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import dtype, dtype_from_numpy
from ctorch.dispatch.source.dialect import Dialect
from ctorch.dispatch.source.kernels import copies, generated_kernels, pointwise
from ctorch.dispatch.source.kernels.fusion import SourceFuser
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import Runtime
from ctorch.dispatch.spec import Shape, Spec


class SourceBackend(Backend):
    """A device whose kernels ctorch writes, in the given dialect of C.

    `name` is the device type. `compiler` must spell out all that compiled code depends on besides
    its source, such as the compiler's version, its options and the processor, because it is part
    of the disk cache's keys.

    A subclass gives `allocate`, `upload`, `download`, `compile`, `load` and `launch`, and, if it
    needs them, `free` and `wait`. They are called by one thread at a time.
    """

    has_strided_views = True

    def __init__(self, name: str, dialect: Dialect, compiler: str) -> None:
        self.dtypes = dialect.dtypes
        self._name = name
        self._runtime = Runtime(self, name, dialect, compiler)

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Return a new buffer of `nbytes` unset bytes, or raise `MemoryError`."""

    @abstractmethod
    def upload(self, data: HostArray) -> Any:
        """Return a new, writable buffer with a copy of the bytes `data`, or raise `MemoryError`."""

    @abstractmethod
    def download(self, buffer: Any, offset: int, data: HostArray) -> None:
        """Fill `data` with the buffer's bytes from `offset` on, after all earlier launches."""

    def free(self, buffer: Any) -> None:
        """Release a buffer once earlier launches are done. By default it is only dropped."""

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """Compile a program of one or more kernels. ctorch keeps the result on disk."""

    @abstractmethod
    def load(self, code: bytes) -> Callable[[str], Any]:
        """Load what `compile` returned, and return a function that finds a kernel by its name."""

    @abstractmethod
    def launch(self, kernel: Any, count: int, buffers: Sequence[Any]) -> None:
        """Run at least `count` items of a kernel, after all earlier launches. It need not wait."""

    def wait(self) -> None:
        """Return once all launches are done. A device whose `launch` waits needs nothing here."""

    def plugin(self, *, api_version: int, kernels: Sequence[Kernel] = ()) -> Plugin:
        """The plugin of this device. `kernels` are tried before the generated ones."""
        generated = generated_kernels(self._runtime)
        own = {(kernel.op, element): kernel for kernel in kernels for element in kernel.dtypes}
        for place, kernel in enumerate(generated):
            replaced = [each for each in kernel.dtypes if (kernel.op, each) in own]
            for element in replaced:
                own[kernel.op, element] = _backed_by(own[kernel.op, element], kernel)
            rest = [each for each in kernel.dtypes if each not in replaced]
            generated[place] = replace(kernel, dtypes=rest)
        return Plugin(
            name=self._name,
            api_version=api_version,
            device_type=self._name,
            backend=self,
            kernels=[*generated, *(replace(each, dtypes=[key[1]]) for key, each in own.items())],
            derive_kernel=partial(pointwise.derive_kernel, self._runtime),
            fuser=SourceFuser(self._runtime),
        )

    def empty(self, shape: Shape, dtype: dtype) -> SourceArray:
        """A contiguous array from the pool, for the result of a kernel of the vendor's own."""
        return self._runtime.empty(Layout.dense(shape, dtype))

    def from_host(self, array: HostArray, device: device) -> SourceArray:
        layout = Layout.dense(array.shape, dtype_from_numpy(array.dtype))
        if not array.size:
            return self._runtime.empty(layout)
        data = np.ascontiguousarray(array, layout.dtype.numpy).reshape(-1).view(np.uint8)
        return SourceArray(self._runtime.pool.upload(data), layout)

    def to_host(self, handle: SourceArray) -> HostArray:
        if not self.is_contiguous(handle):
            handle = copies.contiguous(self._runtime, handle)
        return self._runtime.download(handle)

    def strides(self, handle: SourceArray) -> Shape:
        return handle.layout.strides

    def allocation(self, handle: SourceArray) -> Allocation:
        block = handle.block
        return Allocation(block, block.used_bytes, handle.offset * handle.dtype.itemsize)

    def alias(self, handle: SourceArray, spec: Spec, offset: int) -> SourceArray:
        return SourceArray(handle.block, Layout(*spec, offset // spec.dtype.itemsize))

    def synchronize(self, device: device) -> None:
        self._runtime.queue.wait()

    def empty_cache(self) -> None:
        self._runtime.pool.release()

    def memory_use(self, device: device) -> MemoryUse:
        pool = self._runtime.pool
        with pool.queue.lock:
            pool.collect()
        total = self.properties(device).get("total_memory", pool.reserved)
        peaks = pool.allocated, pool.peak_allocated, pool.reserved, pool.peak_reserved
        return MemoryUse(*peaks, total - pool.reserved, total)

    def reset_memory_peaks(self, device: device) -> None:
        pool, use = self._runtime.pool, self.memory_use(device)
        pool.peak_allocated, pool.peak_reserved = use.allocated, use.reserved


def _backed_by(kernel: Kernel, generated: Kernel) -> Kernel:
    """`kernel`, with the calls that it declines going to the generated one."""

    def function(*arguments: Any, **out: Any) -> Any:
        result = kernel.function(*arguments, **out)
        if result is NotImplemented and (generated.accepts_out or not out):
            return generated.function(*arguments, **out)
        return result

    return replace(kernel, function=function)
