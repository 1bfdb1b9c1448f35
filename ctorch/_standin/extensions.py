"""Refusing extension modules that were built against PyTorch's C++ library."""

from __future__ import annotations

import re
import struct
from typing import IO

_LIBTORCH = re.compile(rb"\0(lib(?:c10|torch)(?:_\w+)?\.so)\0")
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<4xI16xQQI20x")  # its type, offset, size and linked section
_DYNAMIC = 6


def refuse_libtorch(name: str, path: str) -> None:
    """Raise if the extension at `path` needs libtorch. Loading it would fail obscurely or crash."""
    with open(path, "rb") as file:
        needed = _LIBTORCH.search(_dynamic_strings(file))
    if needed:
        raise ImportError(
            f"{name} is an extension built against libtorch (it needs {needed[1].decode()}), which "
            "cannot work while ctorch stands in for PyTorch. Use the library's pure-Python path "
            "if it has one, or run this program with PyTorch",
            name=name,
            path=path,
        )


def _dynamic_strings(file: IO[bytes]) -> bytes:
    """The table in which an ELF file names the libraries that it needs. Empty for other files."""
    header = file.read(64)
    if not header.startswith(_ELF_64_LITTLE_ENDIAN):
        return b""
    try:
        start, count = struct.unpack("<40xQ12xH2x", header)
        file.seek(start)
        sections = list(_SECTION.iter_unpack(file.read(count * _SECTION.size)))
        _, offset, size, _ = next(sections[link] for kind, *_, link in sections if kind == _DYNAMIC)
    except (struct.error, StopIteration, IndexError):
        return b""  # the loader will say what is wrong with it
    file.seek(offset)
    return file.read(size)
