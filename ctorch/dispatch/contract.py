"""What a plugin gives ctorch: a `Plugin` record of a `Backend` and `Kernel`s."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pluggy

from ctorch.dispatch.collectives import Communicator
from ctorch.dispatch.devices import device
from ctorch.dispatch.dlpack import Capsule
from ctorch.dispatch.dtypes import ALL_DTYPES, dtype
from ctorch.dispatch.op import Op
from ctorch.dispatch.spec import Shape, Spec, is_dense
from ctorch.dispatch.streams import Streams

if TYPE_CHECKING:
    from ctorch.dispatch.fusion import Fuser
    from ctorch.dispatch.inference import ModelCompiler

API_VERSION = 1
"""The newest `api_version` that a plugin may declare. Every earlier one is accepted too."""
ENTRY_POINT_GROUP = "ctorch.backends"

hookimpl = pluggy.HookimplMarker("ctorch")
"""The decorator for a plugin module's `ctorch_plugin()`, which returns its `Plugin`."""

# A backend's own array object. ctorch reads its `shape` tuple and asks the backend for the rest.
Handle: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""A NumPy array, in which values travel between the host and a device."""


class MemoryUse(NamedTuple):
    """A device's bytes: this process's in use and in its pool, then those of the whole device."""

    allocated: int
    peak_allocated: int
    reserved: int
    peak_reserved: int
    free: int
    total: int


class Allocation(NamedTuple):
    """The block of memory that a handle lies in."""

    owner: object  # the same, weakly referable object for all the handles in the block
    nbytes: int
    offset: int  # the bytes before the handle's first element
    is_foreign: bool = False  # whether another library lent the block, and may still use it


class Backend(ABC):
    """The memory of one device type. Kernels do the computing.

    A device that runs behind the host may defer an error in the values, such as an index out of
    range. `to_host`, `synchronize` or an event's `synchronize` then raises it, once.
    """

    dtypes: Sequence[dtype] = ALL_DTYPES
    # False for a device that tracks only shapes.
    holds_values: bool = True
    # False for a device that computes on the host's own processor. `ctorch.accelerator` skips it.
    is_accelerator: bool = True
    # DLPack's codes for the memory that this backend can use in place; its own comes first.
    dlpack_device_types: Sequence[int] = ()
    streams: Streams | None = None
    # True for a backend that has `allocation` and `alias`.
    has_strided_views: bool = False
    # True for a backend whose `must_skip` kernel holds optimizers back while an error is deferred.
    defers_errors: bool = False
    # True for a backend with kernels for the ops named `mixed_...`, which spare eager code the
    # float32 copies of half-precision operands.
    mixes_precisions: bool = False

    @abstractmethod
    def from_host(self, array: HostArray, device: device) -> Handle:
        """A C-contiguous copy of `array` on `device`."""

    @abstractmethod
    def to_host(self, handle: Handle) -> HostArray:
        """The values as a NumPy array, once pending work is done. It may share their memory."""

    @abstractmethod
    def strides(self, handle: Handle) -> Shape:
        """The distance between neighbours along each dimension, in elements."""

    def address(self, handle: Handle) -> int | None:
        """The address of the first element, on the device itself; None if it has no addresses."""
        return None

    def allocation(self, handle: Handle) -> Allocation:
        """The block of memory that `handle` lies in. Needed with `has_strided_views`."""
        raise NotImplementedError("this device has no strided views")

    def alias(self, handle: Handle, spec: Spec, offset: int) -> Handle:
        """A handle like `spec`, `offset` bytes into the allocation of `handle`.

        The caller has checked the bounds and the alignment. Needed with `has_strided_views`.
        """
        raise NotImplementedError("this device has no strided views")

    def start_from_host(self, array: HostArray, device: device) -> Handle:
        """`from_host`, which may go on reading a pinned `array` until its queued work ends."""
        return self.from_host(array, device)

    def start_to_host(self, handle: Handle) -> HostArray:
        """A host copy of dense `handle`, whose values may be there only once queued work ends."""
        return np.array(self.to_host(handle))

    def empty_pinned(self, shape: Shape, dtype: dtype) -> HostArray | None:
        """Unset host memory that this device copies to and from in the background, if any is."""
        return None

    def is_pinned(self, array: HostArray) -> bool:
        """Whether `array` lies in memory like that of `empty_pinned`."""
        return False

    def borrow_host(self, array: HostArray) -> Handle:
        """A handle on the very memory of `array`. Only the host device needs this."""
        raise BufferError("this device cannot share host memory")

    def to_dlpack(
        self, handle: Handle, stream: int | None, max_version: tuple[int, int] | None
    ) -> Any:
        """A capsule on the handle's memory, ordered before the work on the consumer's `stream`.

        It is a legacy one if `max_version` is None. Needed with `dlpack_device_types`.
        """
        raise BufferError("this device cannot export its memory")

    def from_dlpack(self, capsule: Capsule) -> Handle:
        """A handle on the capsule's memory, read-only if that is. Consumes the capsule."""
        raise BufferError("this device cannot import memory")

    def dlpack_stream(self, device: device) -> int | None:
        """The stream that a producer must order its work before, as DLPack numbers it."""
        return None

    def is_contiguous(self, handle: Handle) -> bool:
        """Whether the strides are those of C order. Override it if the handle knows sooner."""
        return is_dense(handle.shape, self.strides(handle))

    def is_writable(self, handle: Handle) -> bool:
        """Whether `handle` may be written to. Memory that was lent read-only may not."""
        return True

    def prefers(self, op: str, device: device, arguments: Sequence[Any]) -> bool:
        """Whether to make this call of the op named `op`, where ctorch has another way.

        ctorch asks about `training_attention`, which pays only as one kernel. `arguments` has a
        `Spec` for each tensor, and the kernel must then take the call.
        """
        return False

    def device_count(self) -> int:
        """How many devices there are. Raise to say why the driver cannot be reached."""
        return 1

    def current_index(self) -> int | None:
        """The index that a bare device name stands for; None if devices are not numbered."""
        return 0

    def set_current(self, device: device) -> None:
        """Make `current_index` that of `device`. Needed where there are several."""
        if device.index != self.current_index():
            raise NotImplementedError(f"the plugin for {device.type!r} cannot switch devices")

    def properties(self, device: device) -> dict[str, Any]:
        """Facts about `device`, such as its `name` and `total_memory`."""
        return {"name": str(device)}

    def memory_use(self, device: device) -> MemoryUse:
        """How full `device` is. Needed with `reset_memory_peaks`."""
        raise NotImplementedError(f"the plugin for {device.type!r} keeps no memory statistics")

    def reset_memory_peaks(self, device: device) -> None:
        """Start the peaks of `memory_use` again from the present use."""
        raise NotImplementedError(f"the plugin for {device.type!r} keeps no memory statistics")

    def connect(
        self, device: device, rank: int, size: int, share: Callable[[Any], list[Any]]
    ) -> Communicator | None:
        """Join `device` to those of a process group's other ranks, which call this at that time.

        `share(value)` returns every rank's picklable value. All ranks return a communicator, or
        all None, and then their tensors travel through the host.
        """
        return None

    def empty_cache(self) -> None:  # noqa: B027 (only pools need one)
        """Give memory that is kept for reuse back to the driver."""

    def synchronize(self, device: device) -> None:  # noqa: B027 (synchronous devices need none)
        """Wait for the work queued on `device`."""


@dataclass(frozen=True)
class Kernel:
    """`function` computes the op named `op` when its first operand has one of `dtypes`.

    It takes handles and attributes by position and returns fresh handles, or `NotImplemented` to
    pass the call on. With `accepts_out`, it also takes the keyword `out`: a handle of the result's
    shape and dtype to fill and return, which may overlap an operand.
    """

    op: str
    function: Callable[..., Any]
    dtypes: Sequence[dtype] = ALL_DTYPES
    _: KW_ONLY
    accepts_out: bool = False


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What the `ctorch_plugin` hook returns.

    `api_version` is the contract the plugin was written against, as a literal number. One plugin
    per device type brings the `backend`; others may lay kernels over it, the highest `priority`
    first. `set_num_threads` is called on registration and whenever the user changes the count.
    `compile_plan` turns a `ctorch.plan.Plan` on this device into a `ctorch.plan.Program`, or
    returns `NotImplemented` to pass it on. A device that only runs compiled models brings a
    `model_compiler` in place of a backend. `derive_kernel` makes a kernel for any pointwise op from
    its decomposition. It is asked only where no plugin lists a kernel, also of ops declared later.
    With a `fuser` and no `compile_plan`, ctorch compiles the plans itself, into fused kernels.
    """

    name: str
    api_version: int
    device_type: str
    backend: Backend | None = None
    kernels: Sequence[Kernel] = ()
    priority: int = 0
    set_num_threads: Callable[[int], None] | None = None
    compile_plan: Callable[[Any], Any] | None = None
    model_compiler: ModelCompiler | None = None
    derive_kernel: Callable[[Op], Kernel] | None = None
    fuser: Fuser | None = None


class PluginError(RuntimeError):
    """A plugin breaks the contract."""


class DeviceUnavailableError(RuntimeError):
    """No working plugin serves a device."""


class LinAlgError(RuntimeError):
    """A matrix is singular, or its factorization failed."""


class MissingDtypeError(TypeError):
    """A device cannot hold a dtype."""


class OutOfMemoryError(RuntimeError):
    """A device's memory is full. Its plugin raises this, and stays usable."""
