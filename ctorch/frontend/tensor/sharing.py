"""Tensors in memory that several processes map, and how `multiprocessing` passes them."""

from __future__ import annotations

import mmap
import os
import sys
import threading
from collections.abc import Iterable
from itertools import accumulate
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary, finalize

import numpy as np

from ctorch.dispatch import Allocation, Spec, uint8
from ctorch.dispatch.registry import key_for
from ctorch.frontend.core import deferral, handles, heap, stand_ins, storage
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import uncaptured
from ctorch.frontend.core.wrappers import WrapperKey
from ctorch.frontend.tensor.copying import user_attributes
from ctorch.frontend.tensor.host import from_numpy, values_of
from ctorch.frontend.tensor.storages import follow_move

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_ALIGNMENT = 64
_moving = threading.RLock()  # a queue pickles in a thread of its own
# The files that this process has mapped, by device and inode.
_files: WeakValueDictionary[tuple[int, int], _File] = WeakValueDictionary()
# The file and the start of each shared block, by the id of its owner, for as long as that lives.
_homes: dict[int, tuple[_File, int]] = {}


class _File:
    """A file without a name, which the system frees once no process has it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        finalize(self, os.close, descriptor).atexit = False  # a queue may still be sending it
        self._mapping = mmap.mmap(descriptor, 0)
        self._owners: WeakValueDictionary[int, Any] = WeakValueDictionary()
        _files[_identity(descriptor)] = self

    def block(self, start: int, nbytes: int) -> Tensor:
        """Return the bytes of the storage that begins at `start`."""
        if (owner := self._owners.get(start)) is None:
            fresh = from_numpy(np.frombuffer(self._mapping, np.uint8, nbytes, start))
            self._owners[start] = owner = _block_of(fresh).owner
            _homes[id(owner)] = self, start
            finalize(owner, _homes.pop, id(owner)).atexit = False
        return handles.wrap(owner, key_for(HOST, uint8))

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing import reduction

        if sys.platform == "win32":
            import _winapi
            import msvcrt

            handle = msvcrt.get_osfhandle(self._descriptor)
            access = _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
            return _received_file, (reduction.DupHandle(handle, access),)
        return _received_file, (reduction.DupFd(self._descriptor),)


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def _new_file(nbytes: int) -> _File:
    if sys.platform == "linux":  # unlike /dev/shm, this is not small in a container
        descriptor = os.memfd_create("ctorch")
    else:
        import tempfile  # It would add 5% to the time of importing ctorch.

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, nbytes)
    return _File(descriptor)


def _received_file(duplicate: Any) -> _File:
    descriptor = duplicate.detach()
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, os.O_NOINHERIT)
    if known := _files.get(_identity(descriptor)):
        os.close(descriptor)
    return known or _File(descriptor)


def _block_of(tensor: Tensor) -> Allocation:
    return storage.allocation_of("share_memory_", tensor)


def _is_on_host(tensor: Tensor) -> bool:
    key = getattr(tensor, "_key", None)  # another thread may be making it
    return key is not None and type(key) is not WrapperKey and key.device is HOST


def is_shared(self: Tensor) -> bool:
    """Whether this tensor's storage is memory that other processes can map."""
    return _is_on_host(self) and id(_block_of(self).owner) in _homes


def share_memory_(self: Tensor) -> Tensor:
    """Move this tensor's storage, with its views, to memory that other processes can map."""
    share([self])
    return self


def share(tensors: Iterable[Tensor]) -> None:
    """Move the storages of `tensors` into one file, so that they take few descriptors."""
    given = [each for each in tensors if each._key.backend.holds_values]
    if not all(map(_is_on_host, given)):
        raise NotImplementedError(
            "share_memory_: only dense tensors on the CPU can be shared; use cpu() first, or "
            "send copies through a queue"
        )
    pass_by_reference()
    deferral.flush("a tensor moves to shared memory")
    with _moving, uncaptured():
        if moving := [each for each in given if not is_shared(each)]:
            _move(moving, moving if all(map(_is_alone, moving)) else moving + _live_tensors())
        for each in moving:
            stand_ins.expose(each)


def _is_alone(tensor: Tensor) -> bool:
    """Whether no other tensor can lie in this one's block. Its field and the call are two uses."""
    return _block_of(tensor).owner is tensor._handle and sys.getrefcount(tensor._handle) == 2


def _live_tensors() -> list[Tensor]:
    """A block does not list its tensors, and `data` and views must move with it."""
    return list(filter(_is_on_host, heap.instances(handles.Tensor)))


def _move(tensors: list[Tensor], candidates: list[Tensor]) -> None:
    """Copy the blocks of `tensors` to a new file, and point the `candidates` on them there."""
    blocks = {id(_block_of(each).owner): (each, _block_of(each)) for each in tensors}
    sizes = [(block.nbytes // _ALIGNMENT + 1) * _ALIGNMENT for _, block in blocks.values()]
    file, copies = _new_file(sum(sizes)), {}
    for (tensor, block), start in zip(blocks.values(), accumulate([0, *sizes]), strict=False):
        copies[id(block.owner)] = copy = file.block(start, block.nbytes)
        whole = storage.alias("share_memory_", tensor, Spec.dense(copy.shape, uint8), 0)
        copy._handle[...] = values_of(whole)
        follow_move(block.owner, copy._handle)
    for tensor in candidates:
        block = _block_of(tensor)
        if id(block.owner) in copies:
            handles.rebind(
                tensor, _at(copies[id(block.owner)], handles.spec_of(tensor), block.offset)
            )


def _at(block: Tensor, spec: Spec, offset: int) -> Tensor:
    handle = block._key.backend.alias(block._handle, spec, offset)
    return handles.wrap(handle, key_for(HOST, spec.dtype))


def pass_by_reference() -> None:
    """Make `multiprocessing` share the host tensors that it passes on, rather than copy them."""
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.reducer_override = _reduced  # type: ignore[method-assign]


def _reduced(pickler: object, value: Any) -> Any:
    if not issubclass(type(value), handles.Tensor):
        return NotImplemented
    if not _is_on_host(value):
        if value.requires_grad and not value.is_meta:
            raise NotImplementedError(
                "multiprocessing: only dense tensors on the CPU can be shared, so this one on "
                f"{value.device} would be trained apart in each process. Move the model with "
                "cpu(), or send its state_dict() if copies are meant"
            )
        return NotImplemented
    if type(value).__reduce__ is not handles.Tensor.__reduce__:
        return NotImplemented
    share([value])
    block = _block_of(value)
    place = (*_homes[id(block.owner)], block.nbytes), handles.spec_of(value), block.offset
    return _received, (type(value), value.requires_grad, *place), user_attributes(value) or None


def _received(
    cls: type[Tensor], requires_grad: bool, home: tuple[_File, int, int], spec: Spec, offset: int
) -> Tensor:
    pass_by_reference()
    file, start, nbytes = home
    return cls._make_subclass(cls, _at(file.block(start, nbytes), spec, offset), requires_grad)
