"""How a collective's tensors travel: between the devices themselves, or by MPI on the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ctorch.dispatch import Backend, Handle, HostArray, dtype
from ctorch.dispatch.collectives import Communicator
from ctorch.distributed._process_group import ProcessGroup
from ctorch.distributed._work import Work
from ctorch.frontend.calling.mutation import check_write
from ctorch.frontend.core import stand_ins
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import before_reading
from ctorch.frontend.core.storage import note_write
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import values_of

_MOST_ELEMENTS = 1 << 30  # in one call, since Open MPI counts them in a C int


class Route:
    """The way for one collective on tensors like `tensor`, which may apply a `reduction`."""

    def __init__(
        self,
        caller: str,
        group: ProcessGroup,
        tensor: Tensor,
        reduction: tuple[dtype, str] | None = None,
    ) -> None:
        group.job.check_caller(caller)
        direct = connect(caller, group, tensor)
        if direct is not None and reduction is not None and not direct.can_reduce(*reduction):
            direct = None
        self._caller, self._group, self._backend = caller, group, tensor._key.backend
        self.device = HOST if direct is None else tensor.device
        self.communicator = direct or _HostCommunicator(group)

    def staged(self, tensor: Tensor, element: dtype | None = None) -> Tensor:
        """`tensor` itself if the communicator can work on it, and otherwise a copy."""
        return tensor.to(self.device, element).contiguous()

    def memory(self, staged: Tensor) -> Handle:
        """What the communicator takes for a tensor from `staged`."""
        if self.device is HOST:
            return values_of(staged)
        before_reading(staged)
        note_write(staged._handle)  # a transfer that fails, or is never awaited, may still write
        if self.communicator.stream is not None:
            self.communicator.stream.keep(staged._handle)
        return staged._handle

    def run(
        self,
        details: str,
        transfer: Callable[[], None],
        finish: Callable[[], None],
        async_op: bool,
        after: Work | None = None,
    ) -> Work | None:
        """Have the group run `transfer`, which calls the communicator, and then `finish`."""
        if self.device is not HOST:
            details += f" on {self.device.type}"
            transfer, finish = self._in_stream_order(transfer, finish)
        if async_op:
            return self._group.start(self._caller, details, transfer, finish, after)
        self._group.run(self._caller, details, transfer)
        finish()
        return None

    def _in_stream_order(
        self, transfer: Callable[[], None], finish: Callable[[], None]
    ) -> tuple[Callable[[], None], Callable[[], None]]:
        stream, streams = self.communicator.stream, self._backend.streams
        if stream is None or streams is None:
            return transfer, finish
        events = [streams.current(self.device).mark()]

        def ordered_transfer() -> None:
            stream.wait_for(events.pop())
            transfer()
            events.append(stream.mark())

        def ordered_finish() -> None:
            streams.current(self.device).wait_for(events.pop())
            finish()

        return ordered_transfer, ordered_finish


def connect(caller: str, group: ProcessGroup, tensor: Tensor) -> Communicator | None:
    """The group's communicator for the device of `tensor`. The first call for one is collective."""
    backend, device = tensor._key.backend, tensor.device
    if device not in group.communicators:
        if device is HOST or type(backend).connect is Backend.connect:
            return None
        group.communicators[device] = group.run(
            caller,
            f"first use of {device.type}",
            lambda: backend.connect(device, group.rank(), group.size(), group.comm.allgather),
        )
    return group.communicators[device]


class _HostCommunicator(Communicator):
    """MPI, on NumPy arrays."""

    def __init__(self, group: ProcessGroup) -> None:
        self._comm, self._mpi = group.comm, group.job.mpi

    def can_reduce(self, dtype: dtype, op: str) -> bool:
        return True

    def all_reduce(self, values: HostArray, op: str) -> None:
        for piece in _pieces(values):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece, self._op(op))

    def reduce_scatter(self, output: HostArray, rows: HostArray, op: str) -> None:
        if rows.size <= _MOST_ELEMENTS:
            self._comm.Reduce_scatter_block(rows.reshape(-1), output.reshape(-1), self._op(op))
            return
        for root, row in enumerate(rows):
            for piece, result in zip(_pieces(row), _pieces(output), strict=True):
                self._comm.Reduce(piece, result, self._op(op), root)

    def broadcast(self, values: HostArray, root: int) -> None:
        for piece in byte_pieces(values):
            self._comm.Bcast(piece, root)

    def all_gather(self, rows: HostArray, values: HostArray) -> None:
        if rows.nbytes <= _MOST_ELEMENTS:
            self._comm.Allgather(_bytes_of(values), _bytes_of(rows))
        else:
            rows = rows.reshape(len(rows), -1)  # a row that is a scalar would be a copy
            self.exchange(dict.fromkeys(range(len(rows)), values), dict(enumerate(rows)))

    def exchange(self, sent: Mapping[int, HostArray], received: Mapping[int, HostArray]) -> None:
        requests = [
            start(piece, peer, 0)
            for start, arrays in ((self._comm.Irecv, received), (self._comm.Isend, sent))
            for peer, array in arrays.items()
            for piece in byte_pieces(array)
        ]
        self._mpi.Request.Waitall(requests)

    def _op(self, op: str) -> Any:
        return getattr(self._mpi, "PROD" if op == "PRODUCT" else op)


def byte_pieces(array: HostArray) -> list[HostArray]:
    """The memory of a contiguous array, in parts that MPI can count."""
    return _pieces(_bytes_of(array))


def _pieces(array: HostArray) -> list[HostArray]:
    flat = array.reshape(-1)
    return [flat[at : at + _MOST_ELEMENTS] for at in range(0, flat.size, _MOST_ELEMENTS)]


def _bytes_of(array: HostArray) -> HostArray:
    return array.reshape(-1).view(np.uint8)


def detached(caller: str, tensor: Tensor) -> Tensor:
    """An argument that is to be read."""
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{caller}: expected a tensor, got {type(tensor).__name__}; convert it with "
            "ctorch.tensor(), or use all_gather_object"
        )
    return tensor.detach()


def writable(caller: str, tensor: Tensor) -> Tensor:
    """An argument that is to be filled."""
    target = detached(caller, tensor)
    check_write(caller, target, False)
    return target


def write_back(target: Tensor, staged: Tensor) -> None:
    """Give `target` the values that arrived in `staged`, which may be its own memory."""
    if staged._version_counter is target._version_counter:
        stand_ins.after_write(target)
    else:
        target.copy_(staged)


def outline(tensor: Tensor) -> str:
    """The dtype and shape, in words."""
    return f"{tensor.dtype.name} {list(tensor.shape)}"
