"""The tar files of PyTorch's first months, in which its best-known ResNets are still published.

The member `storages` lists each storage and then those that are parts of others. `tensors` lists
the views of them, and `pickle` holds the value, which refers to those by number.
"""

from __future__ import annotations

import struct
import tarfile
from typing import IO, Any

from ctorch.dispatch import HostArray, Spec, dtype
from ctorch.frontend.tensor import Tensor
from ctorch.io._limits import MOST_DIMENSIONS, UnreadableError, counts
from ctorch.io._pytorch.legacy import Survey
from ctorch.io._pytorch.rebuilding import PyTorchUnpickler
from ctorch.io._reading import Reading
from ctorch.io._sharing import Block
from ctorch.io._streaming import read_array

MAGIC = b"././@PaxHeader"


def read(file: IO[bytes], reading: Reading) -> Any:
    end = file.tell() + reading.size
    starts, survey = _member_starts(file, end), Survey(file, reading)
    storages: dict[int, tuple[Block, dtype, int]] = {}
    file.seek(starts["storages"])
    for _ in range(survey.load()):
        key, location, element = survey.load()
        nbytes = int.from_bytes(file.read(8), "little") * element.itemsize
        if file.tell() + nbytes > end or not isinstance(location, str):
            raise UnreadableError("is truncated or damaged: it ends in the middle of a tensor")
        content = read_array(file, nbytes).view(element.numpy)
        storages[_number(key)] = Block(content, location, reading), element, 0
    for key, root, offset, _ in survey.load():
        storages[_number(key)] = *storages[_number(root)][:2], _number(offset)

    tensors: dict[int, Tensor] = {}
    file.seek(starts["tensors"])
    for _ in range(survey.load()):
        key, root, _ = survey.load()
        block, element, start = storages[_number(root)]
        rank = min(int.from_bytes(file.read(8)[:4], "little"), MOST_DIMENSIONS + 1)
        *both, offset = struct.unpack(f"<{2 * rank + 1}q", file.read(16 * rank + 8))
        # In those days, only an empty tensor had no dimensions.
        spec = Spec(counts(both[:rank] or [0]), element, counts(both[rank:] or [1]))
        tensors[_number(key)] = block.view(spec, start + _number(offset))

    file.seek(starts["pickle"])
    return _Unpickler(file, reading, tensors).load()


def _member_starts(file: IO[bytes], end: int) -> dict[str, int]:
    """Where each member's content starts. `tarfile.open` would parse extended headers unbounded."""
    starts = {}
    while any(header := file.read(tarfile.BLOCKSIZE)):
        info = tarfile.TarInfo.frombuf(header, "ascii", "replace")
        starts[info.name] = file.tell()
        stop = file.tell() + _number(info.size) + -info.size % tarfile.BLOCKSIZE
        if stop > end:
            raise UnreadableError(f"is truncated: it ends in the middle of its member {info.name}")
        file.seek(stop)
    if not {"storages", "tensors", "pickle"} <= starts.keys():
        raise UnreadableError("is a tar archive, but not a whole one from PyTorch's save()")
    return starts


def _number(value: object) -> int:
    return counts([value])[0]


class _Unpickler(PyTorchUnpickler):
    def __init__(self, file: IO[bytes], reading: Reading, tensors: dict[int, Tensor]) -> None:
        keyed: dict[str, HostArray] = {}  # this pickle refers to no storage
        super().__init__(file, reading, keyed.__getitem__)
        self._tensors = tensors

    def persistent_load(self, pid: Any) -> Any:
        if type(pid) is tuple:  # a class, with its source
            return pid[0]
        return self._tensors[int(pid[:20])]
