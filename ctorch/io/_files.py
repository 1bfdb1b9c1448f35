"""`save` and `load`."""

from __future__ import annotations

import errno
import io
import os
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

from ctorch.dispatch.naming import is_standing_in
from ctorch.io._atomic import replacing
from ctorch.io._limits import UnreadableError
from ctorch.io._native import container, decoding, encoding, shards
from ctorch.io._pytorch import archive, legacy, pickling, tar
from ctorch.io._reading import MapLocation, Reading

FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]

_LEAST_BYTES = 9  # of a file in any format
_TELLING_BYTES = 32  # enough to tell the formats apart
# How some files begin that are often taken for weights.
_MISTAKES = {
    b"version https://git-lfs": "is only a pointer to the real file; run `git lfs pull`",
    b"\x1f\x8b\x08": "is compressed with gzip; pass gzip.open(path)",
}


def save(
    obj: Any,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int | None = None,
    _use_new_zipfile_serialization: bool = True,
    *,
    format: Literal["ctorch", "pytorch"] | None = None,
) -> None:
    """Write a tensor, a state dict, a whole model or nested lists and dicts to a path or file.

    `f` is the path, whose folder must exist, or a file that is open in binary. A path holds either
    its earlier content or all of the new, even after a kill or a full disk. ctorch's format is
    safetensors, with a pickle inside for objects that are not plain data. `format="pytorch"` writes
    what `torch.load` reads, and is the default while ctorch stands in for PyTorch.
    `pickle_protocol` is by default 4 in ctorch's format, and in PyTorch's 2, the only one that its
    safe loader knows. Any `pickle_module` but the standard one is refused.
    """
    _check_arguments("save", f, "write", pickle_module)
    if not _use_new_zipfile_serialization:
        raise ValueError("save: PyTorch's format from before 1.6 is only read; omit the argument")
    is_path = isinstance(f, str | os.PathLike)
    if format is None:
        format = "pytorch" if is_standing_in() else "ctorch"
    if format == "ctorch":
        encoded = encoding.encode(obj, 4 if pickle_protocol is None else pickle_protocol)
        _write(f, lambda file: container.write(file, *encoded, rewind=is_path and file.seekable()))
    elif format == "pytorch":
        pickled = pickling.encode(obj, 2 if pickle_protocol is None else pickle_protocol)
        _write(f, lambda file: archive.write(file, *pickled))
    else:
        raise ValueError(f"save: format must be 'ctorch' or 'pytorch', got {format!r}")


def _write(f: FileLike, fill: Callable[[IO[bytes]], None]) -> None:
    if not isinstance(f, str | os.PathLike):
        fill(f)
        return
    path = Path(f)
    if path.is_dir() or os.fspath(f).endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, "save: this is a folder; add a file name", str(f))
    if not path.parent.is_dir():
        raise RuntimeError(f"save: parent directory {path.parent} does not exist; create it first")
    try:
        with replacing(path) as file:
            fill(file)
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
    encoding: str = "utf-8",
) -> Any:
    """Read what `save` wrote, a PyTorch file, safetensors or an index of shards, by its content.

    `f` is a path, or a binary file that can seek. Tensors return to their devices unless
    `map_location` says otherwise: it is a device, a dict from old devices to new, or a function of
    (host tensor, old device). No code from the file runs unless `weights_only=False`, which a whole
    model needs and which also lifts the limits on what a file may expand to. `mmap` is a speed
    hint. `encoding` is that of strings from Python 2. Any `pickle_module` but the standard one is
    refused.
    """
    _check_arguments("load", f, "seek", pickle_module or pickle)
    start = partial(
        Reading,
        map_location=map_location,
        weights_only=weights_only is None or bool(weights_only),
        encoding=encoding,
    )
    return _load(f, start)


def _load(f: FileLike, start: Callable[[int], Reading], *, is_shard: bool = False) -> Any:
    try:
        if not isinstance(f, str | os.PathLike):
            return _read(f, start, exact=False, is_shard=is_shard)
        with open(f, "rb") as file:
            return _read(file, start, exact=True, is_shard=is_shard)
    except UnreadableError as error:
        name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", "the file")
        raise RuntimeError(f"load: {name} {error}") from error.__cause__


def _read(file: IO[bytes], start: Callable[[int], Reading], *, exact: bool, is_shard: bool) -> Any:
    origin = file.tell()
    head = file.read(_TELLING_BYTES)
    file.seek(0, os.SEEK_END)
    size = file.tell() - origin
    file.seek(origin)
    if size <= 0:
        raise UnreadableError("is empty" if not origin else "has been read to its end; seek(0)")
    if size < _LEAST_BYTES:
        raise UnreadableError(f"is truncated: it has only {size} bytes")
    reading = start(size)

    def load_shard(path: Path) -> Any:
        with reading.callers_code():
            return _load(path, start, is_shard=True)

    with reading.reporting_damage():
        if shards.is_index(head) and not is_shard:
            return shards.read_shards(file, size, load_shard)
        if container.is_container(head):
            return decoding.decode(container.read(file, size, exact=exact), reading)
        if head.startswith(archive.MAGIC):
            return archive.read(file, reading)
        if legacy.MAGIC in head:
            return legacy.read(file, reading)
        if head.startswith(tar.MAGIC):
            return tar.read(file, reading)
    unknown = (
        "is truncated or damaged, or not a ctorch, safetensors or PyTorch file: it starts with "
        f"{head[:_LEAST_BYTES]!r}"
    )
    raise UnreadableError(next((_MISTAKES[m] for m in _MISTAKES if head.startswith(m)), unknown))


def _check_arguments(caller: str, f: Any, method: str, pickle_module: Any) -> None:
    if not (isinstance(f, str | os.PathLike) or hasattr(f, method)):
        raise AttributeError(  # the class of this error is PyTorch's
            f"{caller}: expected a path, or a binary file with {method}(), got {type(f).__name__}"
        )
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{caller}: the file is open as text; open it in binary, as 'rb' or 'wb'")
    if pickle_module is not pickle:
        raise ValueError(f"{caller}: only the standard pickle module works; omit pickle_module")
