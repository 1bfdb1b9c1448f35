"""The zip files that PyTorch's `save` writes: a pickle, and one member per block of memory."""

from __future__ import annotations

import zipfile
import zlib
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from ctorch.dispatch import ALL_DTYPES, HostArray, Shape, device, dtype, span, uint8
from ctorch.dispatch.dtypes import dtype_named
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.handles import VersionCounter
from ctorch.frontend.core.size import Size
from ctorch.frontend.ops.creation import empty
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_numpy
from ctorch.io._container import UnreadableError, fill
from ctorch.io._encoding import rebuild_tensor
from ctorch.io._placement import MapLocation, place
from ctorch.io._unpickling import Gate, Unpickler
from ctorch.nn.parameter import Parameter

ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9")  # after the two bytes that name a pickle's protocol

_MOST_COMPRESSION = 1032  # what deflate can reach
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
}


class _Block(NamedTuple):
    """A reference to a member, as the pickle holds it."""

    dtype: dtype
    member: str
    device: str


def read_pytorch(file: IO[bytes], size: int, map_location: MapLocation, weights_only: bool) -> Any:
    with _reporting_damage():
        archive = zipfile.ZipFile(file)
    with archive:
        return _Reader(archive, size, map_location).value(weights_only)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    # A damaged field may look like an unknown version or like encryption: a RuntimeError.
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise UnreadableError(f"is a truncated or damaged zip archive ({error})") from None


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int, map_location: MapLocation) -> None:
        self._archive = archive
        self._size = size
        self._map_location = map_location
        # Every member lies in one folder, which is named after the file as it was first saved.
        self._members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        self._blocks: dict[str, tuple[HostArray, VersionCounter]] = {}
        self._placed: dict[Hashable, Tensor] = {}

    def value(self, weights_only: bool) -> Any:
        if "data.pkl" not in self._members:
            raise UnreadableError("is a zip archive, but not a whole one from PyTorch's save()")
        if "constants.pkl" in self._members:
            raise UnreadableError("is a TorchScript program; in PyTorch, save its state_dict()")
        if "byteorder" in self._members and self._read("byteorder").tobytes() != b"little":
            raise UnreadableError("is big-endian; save it again on a little-endian machine")
        known = {
            "torch.Tensor": Tensor,
            "torch.Size": Size,
            "torch.device": device,
            "torch.nn.parameter.Parameter": Parameter,
            "torch.storage.UntypedStorage": uint8,
            **{f"torch.{each.name}": each for each in ALL_DTYPES},
            **{f"torch.{kind}Storage": dtype_named(name) for kind, name in _STORAGES.items()},
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_meta_tensor_no_storage": _tensor_without_values,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
        }
        content = self._read("data.pkl").tobytes()
        return Unpickler(content, Gate(known, weights_only), lambda pid: _Block(*pid[1:4])).load()

    def _read(self, member: str) -> HostArray:
        info = self._members.get(member)
        if info is None:
            raise UnreadableError(f"is damaged: it lacks its member {member}")
        most = 1 if info.compress_type == zipfile.ZIP_STORED else _MOST_COMPRESSION
        if info.file_size > self._size * most or info.header_offset < 0:
            raise UnreadableError(f"is damaged: it claims {info.file_size} bytes for {member}")
        info.CRC = info.CRC or None  # type: ignore[assignment]  # PyTorch may be told to write none
        content = np.empty(info.file_size, np.uint8)
        with _reporting_damage(), self._archive.open(info) as stream:
            deque(fill(stream, content), maxlen=0)
        return content

    def _tensor(
        self,
        block: _Block,
        offset: int,
        shape: Shape,
        strides: Shape,
        requires_grad: bool = False,
        hooks: Any = None,
        flags: Any = None,
    ) -> Tensor:
        view = block, offset, tuple(shape), tuple(strides)
        if view not in self._placed:
            self._placed[view] = place(self._view(*view), block.device, self._map_location)
        values = self._placed[view]
        return rebuild_tensor(
            Tensor, -values if flags and flags.get("neg") else values, requires_grad
        )

    def _view(self, block: _Block, offset: int, shape: Shape, strides: Shape) -> Tensor:
        if block.member not in self._blocks:
            self._blocks[block.member] = self._read(f"data/{block.member}"), [0]
        content, writes = self._blocks[block.member]
        width = block.dtype.itemsize
        end = offset + span(shape, strides)
        if 0 in shape:
            return empty(shape, dtype=block.dtype, device=HOST)
        if min((offset, *shape, *strides)) < 0 or end * width > len(content):
            raise UnreadableError(f"is damaged: a tensor reaches outside its block {block.member}")
        steps = [stride * width for stride in strides]
        tensor = from_numpy(np.ndarray(shape, block.dtype.numpy, content, offset * width, steps))
        tensor._version_counter = writes  # views of one block count their writes together
        return tensor


def _tensor_without_values(
    element: dtype, shape: Shape, strides: Shape, requires_grad: bool
) -> Tensor:
    return empty(shape, dtype=element, device="meta", requires_grad=requires_grad)


def _parameter(values: Tensor, requires_grad: bool, hooks: Any, attributes: Any = ()) -> Tensor:
    parameter = Parameter(values, requires_grad)
    vars(parameter).update(attributes)
    return parameter


def _tensor_with_attributes(
    rebuild: Any, kind: type[Tensor], arguments: Any, attributes: Any
) -> Tensor:
    values = rebuild(*arguments)
    tensor = rebuild_tensor(kind, values, values.requires_grad)
    vars(tensor).update(attributes or {})
    return tensor
