"""The safetensors container, with a checksum over every byte. See "The file format" in the manual.

The `safetensors` library is not used: it cannot stream a tensor in pieces, checksum what it writes
or work on file objects, and its NumPy interface lacks bfloat16.
"""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from ctorch.dispatch import HostArray, Shape
from ctorch.io._dtypes import NAMES_BY_CODE, SPELLINGS, stored_dtype
from ctorch.io._limits import MOST_JSON_BYTES, UnreadableError, counts, parse_json
from ctorch.io._streaming import Values, pieces, read_array, size_of, write_all

METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
# The checksum comes first, so that its eight digits have a fixed place in the file.
_OPENING = b'{"__metadata__":{"ctorch.checksum":"crc32:'
_DIGITS = slice(_LENGTH.size + len(_OPENING), _LENGTH.size + len(_OPENING) + 8)
_PLACEHOLDER = b"00000000"

_VERSIONS = ("1", "2")


class Contents(NamedTuple):
    arrays: dict[str, HostArray]
    structure: str | None  # None in a file from another program


class _Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: np.dtype[Any]
    shape: Shape


def write(
    file: IO[bytes], entries: Mapping[str, Values], structure: str, version: int, *, rewind: bool
) -> None:
    """With `rewind` the checksum is filled in afterwards; otherwise the values are read twice."""
    # Wide elements first, which aligns every entry without gaps. The format allows none.
    ordered = dict(sorted(entries.items(), key=lambda item: -item[1].dtype.itemsize))
    head = _head(ordered, structure, version)
    checksum = zlib.crc32(head)
    if rewind:
        write_all(file, head)
    for piece in _all_pieces(ordered):
        checksum = zlib.crc32(piece, checksum)
        if rewind:
            write_all(file, piece)
    head[_DIGITS] = b"%08x" % checksum
    if rewind:
        file.seek(0)
    write_all(file, head)
    for piece in () if rewind else _all_pieces(ordered):
        write_all(file, piece)


def _head(entries: Mapping[str, Values], structure: str, version: int) -> bytearray:
    header: dict[str, Any] = {
        METADATA: {
            "ctorch.checksum": f"crc32:{_PLACEHOLDER.decode()}",
            "ctorch.version": str(version),
            "ctorch.structure": structure,
            "format": "pt",  # Hugging Face's loaders ask for this
        }
    }
    start = 0
    for name, values in entries.items():
        stop = start + size_of(values)
        code = SPELLINGS[values.dtype.name].code
        header[name] = {"dtype": code, "shape": values.shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MOST_JSON_BYTES:
        raise ValueError(
            f"save: the values other than tensors take {len(text)} bytes, and the format allows "
            f"{MOST_JSON_BYTES}; put long lists of numbers in tensors"
        )
    return bytearray(_LENGTH.pack(len(text)) + text)


def _all_pieces(entries: Mapping[str, Values]) -> Iterator[bytes]:
    return (piece for values in entries.values() for piece in pieces(values))


def is_container(start: bytes) -> bool:
    """Whether a file that begins with `start` looks like safetensors."""
    return start.startswith(b"{", _LENGTH.size)


def read(file: IO[bytes], available: int, *, exact: bool) -> Contents:
    """The next container in `file`, which has `available` bytes left; if `exact`, just those."""
    prefix = file.read(_LENGTH.size)
    (length,) = _LENGTH.unpack(prefix)
    if length > MOST_JSON_BYTES:
        raise UnreadableError(f"is damaged: it claims a header of {length} bytes")
    if _LENGTH.size + length > available:
        raise UnreadableError(f"is truncated: it has {available} bytes, and its header {length}")
    head = bytearray(prefix + file.read(length))
    metadata, entries = _parse(head[_LENGTH.size :])
    is_native = any(key.startswith("ctorch.") for key in metadata)
    if is_native and metadata.get("ctorch.version") not in _VERSIONS:
        raise UnreadableError(
            f"has format version {metadata.get('ctorch.version')}, and this release reads "
            f"{' and '.join(_VERSIONS)}: it is damaged, or needs a newer ctorch"
        )
    in_file_order = sorted(entries, key=lambda entry: (entry.start, entry.stop))
    needed = len(head) + _extent(in_file_order)
    if needed > available or (exact and needed < available):
        fault = "is truncated" if needed > available else "is damaged"
        raise UnreadableError(f"{fault}: it has {available} bytes, and its header lists {needed}")

    stated, head[_DIGITS] = head[_DIGITS], _PLACEHOLDER
    checksum = zlib.crc32(head)
    arrays = {}
    for entry in in_file_order:
        content = read_array(file, entry.stop - entry.start)
        checksum = zlib.crc32(content.data, checksum) if is_native else 0
        arrays[entry.name] = content.view(entry.dtype).reshape(entry.shape)
    if is_native and stated != b"%08x" % checksum:
        raise UnreadableError(
            "is damaged: its checksum does not match its content. A program that edits such a "
            "file must drop the 'ctorch.' keys from its metadata"
        )
    structure = metadata["ctorch.structure"] if is_native else None
    return Contents({entry.name: arrays[entry.name] for entry in entries}, structure)


def _parse(text: bytearray) -> tuple[dict[str, str], list[_Entry]]:
    header = parse_json(text)
    metadata = dict((header.pop(METADATA, None) or {}).items())
    return metadata, [_entry(name, fields) for name, fields in header.items()]


def _entry(name: str, fields: dict[str, Any]) -> _Entry:
    code, shape = fields["dtype"], counts(fields["shape"])
    start, stop = counts(fields["data_offsets"])
    if code not in NAMES_BY_CODE:
        raise UnreadableError(f"is damaged, or holds {name!r} in a dtype that ctorch lacks: {code}")
    element = NAMES_BY_CODE[code]
    if element in np.sctypeDict:  # a saved NumPy array may have a dtype that no tensor has
        dtype = np.dtype(element)
    else:
        dtype = stored_dtype(element, repr(name)).numpy
    if stop - start != math.prod(shape) * dtype.itemsize:
        raise UnreadableError(
            f"is damaged: {name!r} has shape {list(shape)} in bytes {start} to {stop}"
        )
    return _Entry(start, stop, name, dtype, shape)


def _extent(in_file_order: list[_Entry]) -> int:
    reached = 0
    for entry in in_file_order:
        if entry.start != reached:
            raise UnreadableError(f"is damaged: {entry.name!r} does not follow the entry before it")
        reached = entry.stop
    return reached
