"""Moving the bytes of tensors to and from files, a piece at a time."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from typing import IO, TypeAlias

from ctorch.dispatch import HostArray, dtype_from_numpy, uint8
from ctorch.dispatch.registry import key_for
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.handles import wrap
from ctorch.frontend.core.modes import uncaptured
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import values_of
from ctorch.io._limits import UnreadableError

PIECE_BYTES = 1 << 20

Values: TypeAlias = Tensor | HostArray


def size_of(values: Values) -> int:
    """The bytes that the elements take in a file."""
    return math.prod(values.shape) * values.dtype.itemsize


def pieces(values: Values) -> Iterator[bytes]:
    """The bytes in C order, a little at a time, so that no layout or device needs a whole copy.

    Each is a snapshot: a checksum holds even if another thread writes to the tensor meanwhile.
    """
    size = size_of(values)
    if size <= PIECE_BYTES:
        yield (values_of(values) if isinstance(values, Tensor) else values).tobytes()
        return
    rows = PIECE_BYTES // (size // len(values))
    for start in range(0, len(values), rows or 1):
        yield from pieces(values[start : start + rows] if rows else values[start])


def write_all(file: IO[bytes], content: bytes | bytearray) -> None:
    count = file.write(content)
    # An unbuffered file may take only a part, as when its disk fills up.
    while isinstance(file, io.RawIOBase) and count < len(content):
        content = content[count:]
        count = file.write(content)


def read_array(file: IO[bytes], nbytes: int) -> HostArray:
    """The next `nbytes` of `file`, in memory that is aligned like any host tensor's."""
    with uncaptured():
        content = values_of(empty(nbytes, dtype=uint8, device=HOST))
    rest = content.data
    while rest:
        count = _read_into(file, rest[:PIECE_BYTES])
        if not count:
            raise UnreadableError("is truncated: it ends in the middle of a tensor")
        rest = rest[count:]
    return content


def adopted(content: HostArray) -> Tensor:
    """A tensor that takes over a whole array from `read_array`, which nothing else may keep.

    With `from_numpy` the memory would count as shared, which compiled plans have to allow for.
    """
    return wrap(content, key_for(HOST, dtype_from_numpy(content.dtype)))


def _read_into(file: IO[bytes], room: memoryview) -> int:
    if isinstance(file, io.BufferedIOBase):  # which saves a copy
        return file.readinto(room)
    piece = file.read(len(room))
    room[: len(piece)] = piece
    return len(piece)
