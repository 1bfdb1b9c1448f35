"""`UntypedStorage`, and the methods that point a tensor at other memory."""

from __future__ import annotations

import ctypes
import mmap
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary, finalize

import numpy as np

from ctorch.dispatch import Spec, uint8
from ctorch.dispatch import device as Device
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.spec import dense_strides
from ctorch.frontend.autograd.graph import AccumulateGrad
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.tracking import set_data
from ctorch.frontend.core import handles, stand_ins, storage
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.memory_formats import contiguous_format, order_for
from ctorch.frontend.core.memory_formats import memory_format as MemoryFormat
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor.host import from_data, from_numpy, values_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# By the id of the block's owner, which each storage keeps alive.
_storages: WeakValueDictionary[int, UntypedStorage] = WeakValueDictionary()
# The size that `resize_` last gave a block, for as long as its owner lives.
_sizes: dict[int, int] = {}


class UntypedStorage:
    """The bytes behind a tensor and all its views. There is one object for each block of memory.

    `UntypedStorage(count)` has so many unset bytes, and `UntypedStorage(values)` holds those given.
    """

    __module__ = "ctorch"

    _bytes: Tensor

    def __new__(
        cls, data: int | Sequence[int] = 0, /, *, device: DeviceLike | None = None
    ) -> UntypedStorage:
        where = HOST if device is None else Device(device)
        if isinstance(data, int):
            return untyped_storage(empty(data, dtype=uint8, device=where))
        return untyped_storage(from_data(list(data), uint8, where))

    @staticmethod
    def from_file(
        filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """The first `nbytes` of a file, mapped into memory.

        With `shared`, writes reach the file, which is created or extended as needed.
        """
        with open(filename, "ab" if shared else "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if nbytes < 0 or (nbytes > size and not shared):
                raise RuntimeError(f"from_file: cannot map {nbytes} of {filename}'s {size} bytes")
        if not nbytes:
            return UntypedStorage()
        mapped = np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes)
        return untyped_storage(from_numpy(mapped))

    @property
    def device(self) -> Device:
        """Where the bytes are."""
        return self._bytes.device

    @property
    def is_cuda(self) -> bool:
        """Whether the device's type is "cuda"."""
        return self._bytes.is_cuda

    def nbytes(self) -> int:
        """The number of bytes."""
        return self._bytes.numel()

    size = __len__ = nbytes

    def element_size(self) -> int:
        """The size of an element, which is one byte."""
        return 1

    def data_ptr(self) -> int:
        """The address of the first byte, on the storage's own device; 0 if there is none."""
        return self._bytes.data_ptr() if self.nbytes() else 0

    def untyped(self) -> UntypedStorage:
        """This storage itself."""
        return self

    def tolist(self) -> list[int]:
        """The bytes as numbers."""
        return self._bytes.tolist()

    def clone(self) -> UntypedStorage:
        """A copy on the same device."""
        return untyped_storage(self._bytes.clone())

    def to(self, *, device: DeviceLike, non_blocking: bool = False) -> UntypedStorage:
        """This storage if it is on `device`, and otherwise a copy there."""
        return untyped_storage(self._bytes.to(device, non_blocking=non_blocking))

    def cpu(self) -> UntypedStorage:
        """This storage in host memory."""
        return self.to(device=HOST)

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> UntypedStorage:
        """Overwrite the bytes with those of `source`, which has as many."""
        if len(source) != len(self):
            raise RuntimeError(f"copy_: the storages have {len(self)} and {len(source)} bytes")
        self._bytes.copy_(source._bytes, non_blocking)
        return self

    def fill_(self, value: int) -> UntypedStorage:
        """Set every byte to `value`."""
        self._bytes.fill_(value)
        return self

    def share_memory_(self) -> UntypedStorage:
        """Move the bytes, with every tensor on them, to memory that other processes can map."""
        self._bytes.share_memory_()
        return self

    def is_shared(self) -> bool:
        """Whether other processes can map the bytes."""
        return self._bytes.is_shared()

    def resizable(self) -> bool:
        """Whether `resize_` may be used: this is host memory that no other library can reach."""
        return self.device is HOST and not storage.is_shared(self._bytes)

    def resize_(self, size: int) -> UntypedStorage:
        """Shrink to `size` bytes and free the rest, or grow back. Regained bytes are unset.

        Tensors stay where they are, so only a storage made empty can outgrow its first size.
        """
        size = operator.index(size)
        if size == len(self):
            return self
        if not self.resizable():
            raise RuntimeError(
                "resize_: this storage is not resizable, because it is on a device or shared "
                "with another library; use set_() to give its tensors other memory"
            )
        block = storage.allocation_of("resize_", self._bytes)
        if size < 0 or size > block.nbytes > 0:
            raise RuntimeError(
                f"resize_: this storage can hold from 0 to {block.nbytes} bytes, not {size}; use "
                "Tensor.resize_() or set_() to move a tensor to a larger one"
            )
        if size > block.nbytes:
            _storages.pop(id(block.owner), None)
            self._bytes = empty(size, dtype=uint8, device=HOST)
            _storages[id(storage.allocation_of("resize_", self._bytes).owner)] = self
            return self
        _release_pages(self._bytes.data_ptr() + size, len(self) - size)
        self._bytes = storage.alias("resize_", self._bytes, Spec.dense((size,), uint8), 0)
        if id(block.owner) not in _sizes:
            finalize(block.owner, _sizes.pop, id(block.owner))
        _sizes[id(block.owner)] = size
        return self

    def __getitem__(self, index: int | slice) -> Any:
        """One byte, or for a slice a storage of its own on those very bytes."""
        if not isinstance(index, slice):
            return self._bytes[operator.index(index)].item()
        if index.step not in (None, 1) or self.device is not HOST:
            raise RuntimeError("storage: only host memory can be sliced, and only with step 1")
        return untyped_storage(from_numpy(self._bytes[index].numpy()))

    def __setitem__(self, index: int | slice, value: int) -> None:
        self._bytes[index] = value

    def __iter__(self) -> Iterator[int]:
        return iter(self.tolist())

    def __deepcopy__(self, memo: dict[int, Any]) -> UntypedStorage:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (values_of(self._bytes).tobytes(), self.device)

    def __repr__(self) -> str:
        return f"<ctorch.UntypedStorage of {len(self)} bytes on {self.device}>"


def _release_pages(address: int, nbytes: int) -> None:
    """Give the system back the whole pages in a range. Their addresses stay valid."""
    skipped = -address % mmap.PAGESIZE
    length = (nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0:
        pages = ctypes.c_void_p(address + skipped), ctypes.c_size_t(length)
        if sys.platform == "win32":
            ctypes.windll.kernel32.VirtualAlloc(*pages, 0x80000, 4)  # MEM_RESET, PAGE_READWRITE
        else:
            ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTNEED)


def _restored(content: bytes, where: Device) -> UntypedStorage:
    """Pickles name this function, so its place and its arguments must stay as they are."""
    return untyped_storage(from_data(np.frombuffer(content, np.uint8), uint8, where))


def data_ptr(self: Tensor) -> int:
    """The address of the first element, on this tensor's own device."""
    tensor = stand_ins.in_base("data_ptr", self)
    address = storage.expose_address(tensor)
    stand_ins.expose(tensor)
    return address


def storage_offset(self: Tensor) -> int:
    """How many elements of its storage come before this tensor's first."""
    base = stand_ins.mirror(self)
    return storage.storage_offset(self if base is None else base)


def untyped_storage(self: Tensor) -> UntypedStorage:
    """The block of memory that this tensor lies in."""
    self = stand_ins.in_base("untyped_storage", self)
    block = storage.allocation_of("untyped_storage", self)
    found = _storages.get(id(block.owner))
    if found is None:
        found = object.__new__(UntypedStorage)
        whole = Spec.dense((_sizes.get(id(block.owner), block.nbytes),), uint8)
        found._bytes = storage.alias("untyped_storage", self, whole, 0)
        found = _storages.setdefault(id(block.owner), found)
    return found


def follow_move(old_owner: object, new_owner: object) -> None:
    """Keep a block's `UntypedStorage` for the block that its tensors have moved to."""
    if (found := _storages.pop(id(old_owner), None)) is not None:
        _storages[id(new_owner)] = found


def set_(
    self: Tensor,
    source: Tensor | UntypedStorage | None = None,
    storage_offset: int = 0,
    size: SizeArgument | None = None,
    stride: SizeArgument | None = None,
) -> Tensor:
    """Make this tensor show the memory of `source`, a tensor or a storage; without one, nothing.

    Given the shape `size`, it starts `storage_offset` elements into `source`. `stride` counts in
    elements too, and is by default contiguous.
    """
    if size is None and (storage_offset or stride is not None):
        raise TypeError("set_: a storage offset or strides need a size as well")
    if isinstance(self._history, AccumulateGrad) and is_grad_enabled():
        raise RuntimeError(
            "set_: a leaf that requires grad is being used in an in-place operation. Use no_grad"
        )
    source = self.new_empty(0) if source is None else source
    if not isinstance(source, handles.Tensor | UntypedStorage):
        raise TypeError(f"set_: expected a tensor or a storage, got {type(source).__name__}")
    if source.device is not self.device:
        raise RuntimeError(f"set_: the tensor is on {self.device}, the source on {source.device}")
    if isinstance(source, UntypedStorage):
        whole = Spec.dense((len(source) // self.dtype.itemsize,), self.dtype)
        source = storage.alias("set_", source._bytes, whole, 0)
    elif source.dtype is not self.dtype:
        raise RuntimeError(
            f"set_: the tensor is {self.dtype.name} and the source {source.dtype.name}; "
            "pass the source's untyped_storage() to reinterpret it"
        )
    if size is not None:
        shape = as_ints("set_", (size,))
        strides = dense_strides(shape) if stride is None else as_ints("set_", (stride,))
        start = source.storage_offset() + operator.index(storage_offset)
        source = source.as_strided(shape, strides, start)
    _point_at(self, source)
    if is_grad_enabled():
        self._history = node_of(source.view(source.shape))
    return self


def resize_(
    self: Tensor, *sizes: SizeArgument, memory_format: MemoryFormat = contiguous_format
) -> Tensor:
    """Give this tensor a new shape, over the elements that lie in its storage from its first on.

    The shape is `sizes`, laid out in `memory_format`. If the elements are too few, it moves to a
    larger storage, where the further elements are unset. That is refused while it has views.
    """
    shape = as_ints("resize_", sizes)
    if shape == self.shape and memory_format is contiguous_format:
        return self
    if self.requires_grad:
        raise RuntimeError("resize_: cannot resize a tensor that requires grad; detach() it first")
    if min(shape, default=0) < 0:
        raise RuntimeError(f"resize_: a size cannot be negative, got {list(shape)}")
    order = order_for("resize_", empty(shape, device="meta"), memory_format)
    spec = Spec.dense(shape, self.dtype, order)
    block, width = storage.allocation_of("resize_", self), self.dtype.itemsize
    is_shared = sys.getrefcount(self._version_counter) > 2  # its own reference, and the argument
    source, room = self.detach(), max(block.nbytes - block.offset, 0) // width
    if spec.span_bytes > room * width:
        if is_shared and room:
            raise RuntimeError(
                f"resize_: shape {list(shape)} needs a larger storage, to which the tensors that "
                "share this one could not follow; delete them, or resize a clone()"
            )
        source = self.new_empty(spec.span_bytes // width)
        source[:room] = self.as_strided((room,), (1,))
    _point_at(self, source.as_strided(shape, spec.strides))
    return self


def resize_as_(
    self: Tensor, the_template: Tensor, *, memory_format: MemoryFormat = contiguous_format
) -> Tensor:
    """`resize_` to the shape of the tensor `the_template`, laid out in `memory_format`."""
    return resize_(self, the_template.shape, memory_format=memory_format)


def _point_at(tensor: Tensor, source: Tensor) -> None:
    set_data(tensor, source)
    tensor._version_counter = source._version_counter
