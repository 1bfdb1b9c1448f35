"""`save` and `load`."""

from __future__ import annotations

import errno
import io
import os
import pickle
from pathlib import Path
from typing import IO, Any, TypeAlias

from ctorch.dispatch import ALL_DTYPES
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.tensor.host import from_numpy
from ctorch.io import _container
from ctorch.io._atomic import replacing
from ctorch.io._container import UnreadableError
from ctorch.io._decoding import Decoder
from ctorch.io._encoding import encode
from ctorch.io._placement import MapLocation, place
from ctorch.io._pytorch import LEGACY_MAGIC, ZIP_MAGIC, read_pytorch

FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]

_TELLING_BYTES = 9  # enough to tell the formats apart
_POINTER_START = b"version h"  # of what a clone holds without Git LFS


def save(obj: Any, f: FileLike, pickle_module: Any = pickle, pickle_protocol: int = 4) -> None:
    """Write a tensor, a state dict, a whole model or nested lists and dicts to a path or file.

    A path holds either its earlier content or all of the new, even after a kill or a full disk.
    The format is safetensors; only objects that are not plain data are pickled inside it.
    """
    _check_arguments("save", f, "write", pickle_module)
    entries, structure = encode(obj, pickle_protocol)
    if not isinstance(f, str | os.PathLike):
        _container.write(f, entries, structure, rewind=False)
        return
    path = Path(f)
    if path.is_dir() or os.fspath(f).endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, "save: this is a folder; add a file name", str(f))
    if not path.parent.is_dir():
        raise RuntimeError(f"save: parent directory {path.parent} does not exist; create it first")
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("wb") as file:
            _container.write(file, entries, structure, rewind=False)
        return
    try:
        with replacing(path) as file:
            _container.write(file, entries, structure, rewind=True)
    except OSError as error:
        message = f"save: {error.strerror}. Any earlier file is unchanged"
        raise OSError(error.errno, message, str(path)) from error


def load(
    f: FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Read what `save` wrote, a safetensors file or a PyTorch file, whatever its suffix.

    Tensors return to their devices unless `map_location` says otherwise: it is a device, a dict
    from old devices to new, or a function of (host tensor, old device). No code from the file runs
    unless `weights_only=False`, which a whole model needs. `mmap` is a speed hint.
    """
    _check_arguments("load", f, "seek", pickle_module or pickle)
    restricted = weights_only is None or bool(weights_only)
    try:
        if not isinstance(f, str | os.PathLike):
            return _read(f, map_location, restricted, exact=False)
        with open(f, "rb") as file:
            return _read(file, map_location, restricted, exact=True)
    except UnreadableError as error:
        name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", "the file")
        raise RuntimeError(f"load: {name} {error}") from None


def _read(file: IO[bytes], map_location: MapLocation, weights_only: bool, exact: bool) -> Any:
    origin = file.tell()
    start = file.read(_TELLING_BYTES)
    file.seek(0, os.SEEK_END)
    available = file.tell() - origin
    file.seek(origin)
    if not available:
        raise UnreadableError("is empty" if not origin else "has been read to its end; seek(0)")
    if available < _TELLING_BYTES:
        raise UnreadableError(f"is truncated: it has only {available} bytes")
    if not _container.is_container(start):
        if start.startswith(ZIP_MAGIC):
            return read_pytorch(file, available, map_location, weights_only)
        if start[2:] == LEGACY_MAGIC:
            raise UnreadableError(
                "has the format of PyTorch before 1.6; load and save it in PyTorch"
            )
        if start == _POINTER_START:
            raise UnreadableError("is only a pointer to the real file; run `git lfs pull`")
        raise UnreadableError(
            f"is damaged, or not a ctorch, safetensors or PyTorch file: it starts with {start!r}"
        )
    arrays, structure = _container.read(file, available, exact=exact)
    if structure is not None:
        return Decoder(arrays, structure, map_location, weights_only).value()
    for name, array in arrays.items():
        if all(array.dtype.name != each.name for each in ALL_DTYPES):
            raise UnreadableError(f"holds {name!r} in a dtype that ctorch lacks: {array.dtype}")
    return {key: place(from_numpy(arrays.pop(key)), str(HOST), map_location) for key in [*arrays]}


def _check_arguments(caller: str, f: Any, method: str, pickle_module: Any) -> None:
    if not (isinstance(f, str | os.PathLike) or hasattr(f, method)):
        raise AttributeError(  # the class of this error is PyTorch's
            f"{caller}: expected a path, or a binary file with {method}(), got {type(f).__name__}"
        )
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{caller}: the file is open as text; open it in binary, as 'rb' or 'wb'")
    if pickle_module is not pickle:
        raise ValueError(f"{caller}: only the standard pickle module works; omit pickle_module")
