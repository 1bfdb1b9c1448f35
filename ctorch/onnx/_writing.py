"""Writing a model and its weights to files that are whole or absent."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import onnx

from ctorch.dispatch import HostArray, Shape, dtype_from_numpy
from ctorch.io._atomic import replacing
from ctorch.onnx._graph import INT4_PAIR, ExportError, element_type

Destination: TypeAlias = str | os.PathLike[str] | IO[bytes]
Weights: TypeAlias = Mapping[str, HostArray]

LARGEST_MESSAGE = 2**31 - 1  # protobuf's limit
_ALIGNMENT = 4096  # so that a runtime can map weights from the data file
_TOKEN_BYTES = 4
_FIRST_BYTE = b"\x08"  # of any ONNX file: the tag of its IR version


def describe(array: HostArray) -> tuple[int, Shape]:
    """The element type and the shape that a constant has in ONNX."""
    if array.dtype == INT4_PAIR:
        return onnx.TensorProto.INT4, (*array.shape[:-1], 2 * array.shape[-1])
    return element_type(dtype_from_numpy(array.dtype)), array.shape


def inlined(outline: Any, weights: Weights) -> Any:
    """A copy of the model `outline`, with `weights` inside."""
    model = onnx.ModelProto()
    model.CopyFrom(outline)
    for name, array in weights.items():
        _add_initializer(model, name, array).raw_data = array.tobytes()
    return model


def _add_initializer(model: Any, name: str, array: HostArray) -> Any:
    code, shape = describe(array)
    return model.graph.initializer.add(name=name, data_type=code, dims=shape)


def write(outline: Any, weights: Weights, f: Destination, external_data: bool | None) -> None:
    """Write a model. Its weights go beside it if asked, or if they must."""
    size = outline.ByteSize() + sum(x.nbytes + len(name) + 256 for name, x in weights.items())
    is_external = size > LARGEST_MESSAGE if external_data is None else external_data
    if not is_external and size > LARGEST_MESSAGE:
        raise ExportError(
            f"export: the model has {size} bytes, and one ONNX file holds under 2 GiB; "
            "leave out external_data=False"
        )
    if not isinstance(f, str | os.PathLike):
        if is_external:
            raise ExportError(
                "export: external data, which a model over 2 GiB needs, goes in a second file; "
                "pass a path instead of a file object"
            )
        f.write(inlined(outline, weights).SerializeToString())
        return
    path = Path(os.path.realpath(f))
    # A new name each time, so that the old model keeps its own weights until it is replaced.
    data = path.with_name(f"{path.name}.{os.urandom(_TOKEN_BYTES).hex()}.data")
    # Only these may go: a data file that no model names may be another export's, in progress.
    ours = {data}
    try:
        with replacing(path) as file:
            if is_external and weights:
                model = _referring(outline, weights, data, _most_private(path))
            else:
                model = inlined(outline, weights)
            file.write(model.SerializeToString())
            ours |= _data_named_in(path, path)
    except OSError as error:
        message = f"export: {error.strerror}. Any earlier file is unchanged"
        raise OSError(error.errno, message, os.fspath(f)) from error
    finally:
        with contextlib.suppress(OSError):  # if in doubt, the weights stay
            _delete_unused(ours, path)


def _referring(outline: Any, weights: Weights, data: Path, like: Path | None) -> Any:
    """Write `weights` to `data`, which gets the access of `like`. Gives a model that names it."""
    model = inlined(outline, {})
    if like:
        data.touch(0o600)  # first, so that private weights are never open to others
    with replacing(data) as file:
        for name, array in weights.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = _add_initializer(model, name, array)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
    if like:
        with contextlib.suppress(OSError):  # another export may have deleted it
            _copy_access(like, data)
    return model


def _copy_access(source: Path, target: Path) -> None:
    owners = source.stat()
    for owner, group in ((-1, owners.st_gid), (owners.st_uid, -1)) if os.name == "posix" else ():
        with contextlib.suppress(PermissionError):
            os.chown(target, owner, group)
    shutil.copystat(source, target)  # the mode and the access list, but also the times
    target.touch()


def _most_private(path: Path) -> Path | None:
    """Of the model at `path` and its data files, the one that is open to the fewest users."""
    openness = {}
    for each in (*_data_named_in(path, path), path):
        with contextlib.suppress(FileNotFoundError):
            openness[each] = (each.stat().st_mode & 0o077).bit_count()
    return min(openness, key=openness.__getitem__, default=None)


def _data_named_in(file: Path, path: Path) -> set[Path]:
    """The data files of exports to `path` that `file` refers to, if it is an ONNX model."""
    if not file.is_file():
        return set()
    pattern = re.escape(os.fsencode(path.name)) + rb"\.[0-9a-f]{%d}\.data" % (2 * _TOKEN_BYTES)
    with file.open("rb") as opened:
        if opened.read(1) != _FIRST_BYTE:
            return set()
        with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return {path.with_name(os.fsdecode(name)) for name in re.findall(pattern, content)}


def _delete_unused(candidates: set[Path], path: Path) -> None:
    """Delete those data files that no model in the folder needs, such as a copy of the old one."""
    unused = {each for each in candidates if each.exists()}
    unused -= _data_named_in(path, path) if unused else set()
    for file in path.parent.iterdir() if unused else ():
        if file.suffix != ".data":
            unused -= _data_named_in(file, path)
    for each in unused:
        each.unlink(missing_ok=True)
