"""The safetensors container, with a checksum over every byte. docs/files.md has the layout.

The `safetensors` library is not used: it cannot stream a tensor in pieces, checksum what it writes
or work on file objects, and its NumPy interface lacks bfloat16.
"""

from __future__ import annotations

import io
import json
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from ctorch.dispatch import HostArray, Shape, bfloat16
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import values_of

VERSION = "1"
PIECE_BYTES = 1 << 20
MOST_HEADER_BYTES = 100_000_000  # the limit of the safetensors library

CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_NAMES = {code: name for name, code in CODES.items()}

METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
# The checksum comes first, so that its eight digits have a fixed place in the file.
_OPENING = b'{"__metadata__":{"ctorch.checksum":"crc32:'
_DIGITS = slice(_LENGTH.size + len(_OPENING), _LENGTH.size + len(_OPENING) + 8)
_PLACEHOLDER = b"00000000"

Values: TypeAlias = Tensor | HostArray


class UnreadableError(Exception):
    """Why a file is refused, worded to follow its name."""


class Contents(NamedTuple):
    arrays: dict[str, HostArray]
    structure: str | None  # None in a file from another program


class _Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: np.dtype[Any]
    shape: Shape


def write(file: IO[bytes], entries: Mapping[str, Values], structure: str, *, rewind: bool) -> None:
    """With `rewind` the checksum is filled in afterwards; otherwise the values are read twice."""
    # Wide elements first, which aligns every entry without gaps. The format allows none.
    ordered = dict(sorted(entries.items(), key=lambda item: -item[1].dtype.itemsize))
    head = _head(ordered, structure)
    checksum = zlib.crc32(head)
    if rewind:
        _write_all(file, head)
    for piece in _all_pieces(ordered):
        checksum = zlib.crc32(piece, checksum)
        if rewind:
            _write_all(file, piece)
    head[_DIGITS] = b"%08x" % checksum
    if rewind:
        file.seek(0)
    _write_all(file, head)
    for piece in () if rewind else _all_pieces(ordered):
        _write_all(file, piece)


def _write_all(file: IO[bytes], content: bytes | bytearray) -> None:
    count = file.write(content)
    # An unbuffered file may take only a part, as when its disk fills up.
    while isinstance(file, io.RawIOBase) and count < len(content):
        content = content[count:]
        count = file.write(content)


def _head(entries: Mapping[str, Values], structure: str) -> bytearray:
    header: dict[str, Any] = {
        METADATA: {
            "ctorch.checksum": f"crc32:{_PLACEHOLDER.decode()}",
            "ctorch.version": VERSION,
            "ctorch.structure": structure,
            "format": "pt",  # Hugging Face's loaders ask for this
        }
    }
    start = 0
    for name, values in entries.items():
        stop = start + _size(values)
        code = CODES[values.dtype.name]
        header[name] = {"dtype": code, "shape": values.shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MOST_HEADER_BYTES:
        raise ValueError(
            f"save: the values other than tensors take {len(text)} bytes, and the format allows "
            f"{MOST_HEADER_BYTES}; put long lists of numbers in tensors"
        )
    return bytearray(_LENGTH.pack(len(text)) + text)


def _size(values: Values) -> int:
    return math.prod(values.shape) * values.dtype.itemsize


def _all_pieces(entries: Mapping[str, Values]) -> Iterator[bytes]:
    return (piece for values in entries.values() for piece in _pieces(values))


def _pieces(values: Values) -> Iterator[bytes]:
    """The bytes in C order, a little at a time, so that no layout or device needs a whole copy.

    Each is a snapshot: the checksum holds even if another thread writes to the tensor meanwhile.
    """
    size = _size(values)
    if size <= PIECE_BYTES:
        yield (values_of(values) if isinstance(values, Tensor) else values).tobytes()
        return
    rows = PIECE_BYTES // (size // len(values))
    for start in range(0, len(values), rows or 1):
        yield from _pieces(values[start : start + rows] if rows else values[start])


def is_container(start: bytes) -> bool:
    """Whether a file that begins with these nine bytes looks like safetensors."""
    return start[_LENGTH.size :] == b"{"


def read(file: IO[bytes], available: int, *, exact: bool) -> Contents:
    """The next container in `file`, which has `available` bytes left; if `exact`, just those."""
    prefix = file.read(_LENGTH.size)
    (length,) = _LENGTH.unpack(prefix)
    if length > MOST_HEADER_BYTES:
        raise UnreadableError(f"is damaged: it claims a header of {length} bytes")
    if _LENGTH.size + length > available:
        raise UnreadableError(f"is truncated: it has {available} bytes, and its header {length}")
    head = bytearray(prefix + file.read(length))
    metadata, entries = _parse(head[_LENGTH.size :])
    is_native = any(key.startswith("ctorch.") for key in metadata)
    if is_native and metadata.get("ctorch.version") != VERSION:
        raise UnreadableError(
            f"has format version {metadata.get('ctorch.version')}, and this release reads "
            f"{VERSION}: it is damaged, or needs a newer ctorch"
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
        content = np.empty(entry.stop - entry.start, np.uint8)
        for piece in fill(file, content):
            checksum = zlib.crc32(piece, checksum) if is_native else 0
        arrays[entry.name] = content.view(entry.dtype).reshape(entry.shape)
    if is_native and stated != b"%08x" % checksum:
        raise UnreadableError(
            "is damaged: its checksum does not match its content. A program that edits such a "
            "file must drop the 'ctorch.' keys from its metadata"
        )
    structure = metadata["ctorch.structure"] if is_native else None
    return Contents({entry.name: arrays[entry.name] for entry in entries}, structure)


def fill(file: IO[bytes], content: HostArray) -> Iterator[bytes]:
    """Read into the byte array `content`, yielding each piece on its way."""
    rest = content.data
    while rest:
        piece = file.read(min(len(rest), PIECE_BYTES))
        if not piece:
            raise UnreadableError("is truncated: it ends in the middle of a tensor")
        rest[: len(piece)] = piece
        rest = rest[len(piece) :]
        yield piece


def _parse(text: bytearray) -> tuple[dict[str, str], list[_Entry]]:
    try:
        header = json.loads(text.decode())
        metadata = dict((header.pop(METADATA, None) or {}).items())
        return metadata, [_entry(name, fields) for name, fields in header.items()]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UnreadableError(f"is damaged: its header is not valid ({cause})") from None


def _entry(name: str, fields: dict[str, Any]) -> _Entry:
    code, shape, (start, stop) = fields["dtype"], tuple(fields["shape"]), fields["data_offsets"]
    if code not in _NAMES:
        raise UnreadableError(f"is damaged, or holds {name!r} in a dtype that ctorch lacks: {code}")
    dtype = bfloat16.numpy if code == "BF16" else np.dtype(_NAMES[code])
    counts_are_valid = all(type(each) is int and each >= 0 for each in (*shape, start, stop))
    if not counts_are_valid or stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{name!r} has shape {list(shape)} in bytes {start} to {stop}")
    np.broadcast_to(np.empty((), dtype), shape)  # raises for a shape that no array can have
    return _Entry(start, stop, name, dtype, shape)


def _extent(in_file_order: list[_Entry]) -> int:
    reached = 0
    for entry in in_file_order:
        if entry.start != reached:
            raise UnreadableError(f"is damaged: {entry.name!r} does not follow the entry before it")
        reached = entry.stop
    return reached
