"""Messages between a loader and a worker. A tensor arrives in the memory that it will keep."""

from __future__ import annotations

import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, dtype
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_numpy

_SIZE = struct.Struct("<Q")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.device is not HOST or value.requires_grad:
            return NotImplemented
        if value.layout is not strided:  # its parts come by here in turn
            return NotImplemented
        content = value.contiguous().numpy().reshape(-1).view(np.uint8)
        return _tensor_on, (content, value.dtype, tuple(value.shape))


def _tensor_on(content: HostArray, element: dtype, shape: tuple[int, ...]) -> Tensor:
    content = content if content.flags.writeable else content.copy()
    return from_numpy(content.view(element.numpy).reshape(shape))


def pack(message: Any) -> bytes:
    """A snapshot of `message`: the number of parts, their sizes, a pickle, then its buffers."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(stream, 5, buffer_callback=buffers.append).dump(message)
    parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
    return b"".join([*map(_SIZE.pack, [len(parts), *map(len, parts)]), *parts])


def receive(connection: socket.socket, on_silence: Callable[[], None] = lambda: None) -> Any:
    """The next message, or EOFError. `on_silence` is called whenever the socket times out."""

    def read(size: int) -> Any:
        content = np.empty(size, np.uint8)
        rest = content.data
        while rest:
            try:
                count = connection.recv_into(rest)
            except TimeoutError:
                on_silence()
                continue
            if not count:
                raise EOFError
            rest = rest[count:]
        return content

    (count,) = _SIZE.unpack(read(_SIZE.size))
    first, *buffers = [read(size) for (size,) in _SIZE.iter_unpack(read(count * _SIZE.size))]
    return pickle.loads(first, buffers=buffers)


def send(connection: socket.socket, message: Any, on_silence: Callable[[], None]) -> None:
    rest = memoryview(pack(message))
    while rest:
        try:
            rest = rest[connection.send(rest) :]
        except TimeoutError:
            on_silence()
