"""Host memory, held as NumPy arrays."""

from __future__ import annotations

from ctorch.dispatch import Backend, HostArray, Shape, device


class NumpyBackend(Backend):
    def from_host(self, array: HostArray, device: device) -> HostArray:
        return array.copy(order="C")

    # Each side gets an array object of its own, so that setting `shape` on one spares the other.
    def to_host(self, handle: HostArray) -> HostArray:
        return handle.view()

    def borrow_host(self, array: HostArray) -> HostArray:
        return array.view()

    def strides(self, handle: HostArray) -> Shape:
        itemsize = handle.itemsize
        return tuple([stride // itemsize for stride in handle.strides])

    def address(self, handle: HostArray) -> int:
        return handle.__array_interface__["data"][0]

    def is_contiguous(self, handle: HostArray) -> bool:
        return handle.flags.c_contiguous

    def is_writable(self, handle: HostArray) -> bool:
        return handle.flags.writeable

    def current_index(self) -> None:
        return None
