"""The memory behind tensors: its identity, its size, who else can reach it, and its changes.

The backend knows which block a handle lies in, so a tensor needs no field for it. The version
counter stays apart, because `data` shares memory but not versions.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary, ref

import numpy as np

from ctorch.dispatch import Allocation, Backend, Handle, Spec
from ctorch.dispatch.host_memory import owner_of
from ctorch.dispatch.registry import key_for
from ctorch.frontend.core import handles
from ctorch.frontend.core.deferral import compiling
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.wrappers import refuse_wrappers

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# For each block that NumPy or DLPack has been handed, by its owner's id: its borrowers, by theirs.
lent: dict[int, dict[int, ref[object]]] = {}
# The blocks whose address a program has got, by their owners' ids. It may write at any time.
_pointed_at: WeakValueDictionary[int, object] = WeakValueDictionary()
# By the id of the block's owner. A plain dict, because every write tests whether it is empty.
stamps: dict[int, Stamp] = {}
# By the type of their handles. Writes to any other device need not look for a block.
_stamping_backends: dict[type, Backend] = {}


def allocation_of(caller: str, tensor: Tensor) -> Allocation:
    """The block that `tensor` lies in. `caller` is named if the device cannot tell."""
    refuse_wrappers(caller, [tensor])
    backend = tensor._key.backend
    if not backend.has_strided_views:
        raise NotImplementedError(
            f"{caller}: tensors on {tensor.device} do not show their storage; use cpu() first"
        )
    return backend.allocation(tensor._handle)


def alias(caller: str, tensor: Tensor, spec: Spec, offset: int) -> Tensor:
    """A tensor like `spec`, `offset` elements into the storage of `tensor`, with no history."""
    check_bounds(caller, spec, offset, allocation_of(caller, tensor).nbytes)
    if capture := capturing.get():  # a plan knows a tensor's elements, and nothing around them
        capture.check_read(tensor)
    handle = tensor._key.backend.alias(tensor._handle, spec, offset * spec.dtype.itemsize)
    return handles.wrap(handle, key_for(tensor.device, spec.dtype))


def check_bounds(caller: str, spec: Spec, offset: int, nbytes: int) -> None:
    """Raise unless an array like `spec`, from element `offset`, lies within `nbytes`."""
    shape, element, strides = spec
    if len(shape) != len(strides) or min((offset, *shape, *strides)) < 0:
        raise RuntimeError(
            f"{caller}: needs a stride for each size, and nothing negative; got sizes "
            f"{list(shape)}, strides {list(strides)} and storage offset {offset}"
        )
    end = offset * element.itemsize + spec.span_bytes
    if end > nbytes and spec.span_bytes:
        raise RuntimeError(
            f"{caller}: sizes {list(shape)}, strides {list(strides)} and storage offset {offset} "
            f"need {end} bytes of {element.name}, which is out of bounds for a storage of {nbytes}"
        )


def storage_offset(self: Tensor) -> int:
    """How many elements of its storage come before this tensor's first."""
    return allocation_of("storage_offset", self).offset // self.dtype.itemsize


def expose_address(self: Tensor) -> int:
    """The address of the first element, for a program that may write there at any time."""
    backend = self._key.backend
    address = backend.address(self._handle)
    if address is None:
        raise NotImplementedError(
            f"data_ptr: the memory of {self.device} has no addresses; use cpu() first"
        )
    if compiled := compiling.get():
        compiled.note_pointer(self)
    if backend.has_strided_views and backend.holds_values:
        owner = backend.allocation(self._handle).owner
        _pointed_at[id(owner)] = owner
        stamps.pop(id(owner), None)
    return address


def note_address(array: Handle) -> None:
    """Note that a program can learn the address of `array`, and use that after the array dies."""
    owner = owner_of(array)
    _pointed_at[id(owner)] = owner


def is_pointed_at(tensor: Tensor) -> bool:
    """Whether a program may know an address in this tensor's storage."""
    backend = tensor._key.backend
    return backend.has_strided_views and id(backend.allocation(tensor._handle).owner) in _pointed_at


def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether both tensors have the same storage, offset, sizes and strides."""
    if self.device is not tensor.device:
        return False
    mine, theirs = allocation_of("is_set_to", self), allocation_of("is_set_to", tensor)
    return (
        mine.owner is theirs.owner
        and mine.offset == theirs.offset
        and (self.shape, self.stride()) == (tensor.shape, tensor.stride())
    )


def byte_range(tensor: Tensor) -> range | None:
    """The addresses from the first element to the end of the last; None if there are none."""
    backend = tensor._key.backend
    start = backend.address(tensor._handle) if backend.holds_values else None
    return None if start is None else range(start, start + handles.spec_of(tensor).span_bytes)


def may_overlap(first: Tensor, second: Tensor) -> bool:
    """Whether a write to one tensor could show in the other.

    Imported memory can overlap without being one storage, so addresses decide where there are any.
    """
    if first.device is not second.device:
        return False
    one, other = byte_range(first), byte_range(second)
    if one is None or other is None:
        return first._version_counter is second._version_counter or first._handle is second._handle
    return max(one.start, other.start) < min(one.stop, other.stop)


def mark_shared(tensor: Tensor, borrower: object | None = None) -> None:
    """Note that another library has this tensor's memory, until `borrower` or the memory dies."""
    backend = tensor._key.backend
    if backend.has_strided_views and backend.holds_values:
        owner = backend.allocation(tensor._handle).owner
        borrower = owner if borrower is None else borrower
        end_loan = partial(_end_loan, lent, id(owner), id(borrower))
        lent.setdefault(id(owner), {})[id(borrower)] = ref(borrower, end_loan)
        stamps.pop(id(owner), None)


def _end_loan(loans: dict[int, dict[int, Any]], owner: int, borrower: int, _: object) -> None:
    borrowers = loans.get(owner, {})
    borrowers.pop(borrower, None)
    if not borrowers:
        loans.pop(owner, None)


def is_shared(tensor: Tensor) -> bool:
    """Whether NumPy or a DLPack peer may read or write this tensor's storage, unseen by ctorch."""
    backend = tensor._key.backend
    if not backend.has_strided_views:
        return bool(backend.dlpack_device_types)
    block = backend.allocation(tensor._handle)
    return block.is_foreign or id(block.owner) in lent


class Stamp:
    """Stands for the present contents of a block of memory, and is dropped with them."""

    __slots__ = ("_identity", "_forgetter", "__weakref__")

    def __init__(self, owner: object) -> None:
        self._identity = id(owner)
        self._forgetter = ref(owner, partial(stamps.pop, id(owner)))

    @property
    def is_current(self) -> bool:
        """Whether its block is still there, and has been neither written to nor lent."""
        return stamps.get(self._identity) is self


def stamp_of(handle: Handle, backend: Backend | None = None) -> Stamp | None:
    """An object that stays the same until the block of `handle` is written to, through any alias.

    There is none if the block can change unseen, because another library or process shares it or
    its address is known. Take the stamp before reading what is to be kept. A handle that is not a
    host array needs its `backend`, which must have strided views.
    """
    owner: object
    if backend is None:
        owner = owner_of(handle)
        is_foreign = not owner.flags.owndata
    else:
        _stamping_backends[type(handle)] = backend
        owner, _, _, is_foreign = backend.allocation(handle)
    identity = id(owner)
    # In this order, so that a loan which another thread begins meanwhile drops the stamp.
    stamp = stamps.get(identity) or stamps.setdefault(identity, Stamp(owner))
    return None if is_foreign or identity in lent or identity in _pointed_at else stamp


def note_write(written: Handle | list[Handle]) -> None:
    """Drop the stamps of memory that has changed. Whatever writes to a tensor must call this.

    It does so afterwards, since another thread may take a stamp meanwhile, and even after an error.
    On a device with streams, that is once the write is queued.
    """
    if isinstance(written, np.ndarray):
        stamps.pop(id(owner_of(written)), None)
    elif type(written) is list:
        for each in written:
            note_write(each)
    elif backend := _stamping_backends.get(type(written)):
        stamps.pop(id(backend.allocation(written).owner), None)
