"""The files of PyTorch before 1.6.

Five pickles come first: a magic number, a version, notes on the machine, the value, and the keys of
the storages. Then each storage follows in that order, after its number of elements.
"""

from __future__ import annotations

from typing import IO, Any

from ctorch.dispatch import HostArray, dtype
from ctorch.io._dtypes import stored_dtype
from ctorch.io._limits import UnreadableError, counts
from ctorch.io._pickling.gate import Gate
from ctorch.io._pickling.unpickler import Unpickler
from ctorch.io._pytorch.rebuilding import PyTorchUnpickler, dtype_for
from ctorch.io._reading import Reading
from ctorch.io._streaming import read_array

MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # after the opcodes that start a pickle

_COUNT_BYTES = 8


def read(file: IO[bytes], reading: Reading) -> Any:
    end = file.tell() + reading.size
    survey = Survey(file, reading)
    _, _, machine = (survey.load() for _ in range(3))
    if not machine["little_endian"]:
        raise UnreadableError("is big-endian; save it again on a little-endian machine")
    start = file.tell()
    survey.load()
    places: dict[str, tuple[int, int]] = {}
    for key in survey.load():
        if _key(key) in places:
            raise UnreadableError("is damaged: it lists a storage twice")
        count = int.from_bytes(file.read(_COUNT_BYTES), "little")
        element, expected = survey.storages[key]
        places[key] = file.tell(), expected * element.itemsize
        if sum(places[key]) > end:
            raise UnreadableError("is truncated: it ends in the middle of a tensor")
        if count != expected:
            raise UnreadableError(f"is damaged: a storage of {expected} elements has {count}")
        file.seek(sum(places[key]))

    def content_of(key: str) -> HostArray:
        resumption, (place, nbytes) = file.tell(), places[key]
        file.seek(place)
        content = read_array(file, nbytes)
        file.seek(resumption)
        return content

    stop = file.tell()
    file.seek(start)
    value = PyTorchUnpickler(file, reading, content_of).load()
    file.seek(stop)
    return value


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise UnreadableError("is damaged: a storage has no name")
    return key


class _Anything:
    """Stands for each class, function and object while a pickle is only surveyed."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class Survey(Unpickler):
    """Runs no code, and notes the dtypes, without which the storages' places are unknown."""

    def __init__(self, file: IO[bytes], reading: Reading) -> None:
        super().__init__(file, Gate({}, reading.weights_only, vouched=[_Anything]), reading)
        self.storages: dict[str, tuple[dtype, int]] = {}

    def load(self) -> Any:
        self.memo.clear()  # type: ignore[attr-defined]  # each pickle counts from zero
        return super().load()

    def find_class(self, module: str, name: str) -> Any:
        if not (module.startswith("torch") and name.endswith("Storage")):
            return _Anything
        return dtype_for(module, name) or stored_dtype(name)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":
            return _Anything
        _, element, key, _, count = pid[:5]
        self.storages.setdefault(_key(key), (element, counts([count])[0]))
        return _Anything()
