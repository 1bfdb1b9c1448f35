"""The zip files of PyTorch 1.6 and later: a pickle, and one member for each storage."""

from __future__ import annotations

import io
import struct
import zipfile
from collections.abc import Mapping
from typing import IO, Any, cast

import numpy as np

from ctorch.dispatch import HostArray
from ctorch.io._limits import UnreadableError
from ctorch.io._pytorch.rebuilding import PyTorchUnpickler
from ctorch.io._reading import Reading
from ctorch.io._streaming import Values, pieces, read_array, size_of, write_all

MAGIC = b"PK\x03\x04"

_ALIGNMENT = 64  # of each member, so that PyTorch can map the file
_PADDING = struct.Struct("<2sH")  # the start of an extra field in a member's header


def read(file: IO[bytes], reading: Reading) -> Any:
    origin = file.tell()
    with zipfile.ZipFile(file) as archive:
        listed = archive.infolist()
        # The list of members is found from the end, so it may be that of a later archive.
        if min(info.header_offset for info in listed) != origin:
            raise UnreadableError(
                "is damaged, or holds several zip archives in a row; save each value to a file "
                "of its own, or all of them in one list"
            )
        reading.limits.tensors.spend(sum(info.file_size for info in listed))
        members = _Members(archive, reading.size)
        reading.limits.values.spend(members.infos["data.pkl"].file_size)
        pickled = io.BytesIO(members.read("data.pkl").tobytes())
        value = PyTorchUnpickler(pickled, reading, lambda key: members.read(f"data/{key}")).load()
    file.seek(origin + reading.size)
    return value


class _Members:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive = archive
        self._size = size
        # Every member lies in one folder, which is named after the file as it was first saved.
        self.infos = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in self.infos:
            raise UnreadableError("is a zip archive, but not a whole one from PyTorch's save()")
        if "constants.pkl" in self.infos:
            raise UnreadableError("is a TorchScript program; in PyTorch, save its state_dict()")
        if "byteorder" in self.infos and self.read("byteorder").tobytes() != b"little":
            raise UnreadableError("is big-endian; save it again on a little-endian machine")

    def read(self, member: str) -> HostArray:
        info = self.infos.get(member)
        if info is None:
            raise UnreadableError(f"is damaged: it lacks its member {member:.200}")
        # Other methods cannot be unpacked a piece at a time.
        most = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}.get(info.compress_type)
        if most is None:
            raise UnreadableError("is damaged, or compressed by a method other than deflate")
        if info.file_size > self._size * most:
            raise UnreadableError(f"is damaged: it claims {info.file_size} bytes for {member}")
        info.CRC = info.CRC or None  # type: ignore[assignment]  # PyTorch may be told to write none
        with self._archive.open(info) as stream:
            return read_array(stream, info.file_size)


def write(file: IO[bytes], pickled: bytes, storages: Mapping[str, Values]) -> None:
    """Write the archive of a pickle and the storages that it refers to, by their keys."""
    notes = {"data.pkl": pickled, "byteorder": b"little", "version": b"3\n"}
    members: dict[str, Values] = {name: np.frombuffer(notes[name], np.uint8) for name in notes}
    members |= {f"data/{key}": values for key, values in storages.items()}
    output = _Output(file)
    with zipfile.ZipFile(cast(IO[bytes], output), "w") as archive:
        for name, values in members.items():
            info = zipfile.ZipInfo(f"archive/{name}")
            is_large = size_of(values) > zipfile.ZIP64_LIMIT
            info.CRC = 0
            gap = -(output.tell() + len(info.FileHeader(is_large)) + _PADDING.size) % _ALIGNMENT
            info.extra = _PADDING.pack(b"FB", gap) + bytes(gap)
            with archive.open(info, "w", force_zip64=is_large) as stream:
                stream.writelines(pieces(values))


class _Output:
    """Counts from the start of the archive and never seeks, so that any file can take one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0

    def write(self, content: bytes) -> int:
        write_all(self._file, content)
        self._count += len(content)
        return len(content)

    def tell(self) -> int:
        return self._count

    def flush(self) -> None:
        """Leave flushing to the owner of the file."""
