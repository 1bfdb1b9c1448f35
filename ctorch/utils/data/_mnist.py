"""Reading the IDX files of MNIST, Fashion-MNIST and similar datasets."""

from __future__ import annotations

import gzip
import io
import math
import os
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_numpy
from ctorch.utils.data.dataset import TensorDataset

_CHUNK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
# Two zero bytes, the code for unsigned bytes, and the number of dimensions.
_MAGIC = {"images": b"\0\0\x08\x03", "labels": b"\0\0\x08\x01"}


def load_mnist(images: str | os.PathLike[str], labels: str | os.PathLike[str]) -> TensorDataset:
    """Two IDX files, gzipped or not, as float32 images [N, 1, H, W] in [0, 1] and int64 labels."""
    pixels, classes = _read(Path(images), "images"), _read(Path(labels), "labels")
    if len(pixels) != len(classes):
        raise ValueError(
            f"load_mnist: the files are mismatched: {images} has {len(pixels)} images and {labels} "
            f"has {len(classes)} labels. Take both from the same split"
        )
    return TensorDataset(pixels.unsqueeze(1).float().div_(255), classes.long())


def _read(path: Path, role: str) -> Tensor:
    def refusal(cause: str) -> ValueError:
        return ValueError(f"load_mnist: the {role} file {path} {cause}")

    try:
        with path.open("rb") as file:
            is_gzip = file.peek(2).startswith(_GZIP_MAGIC)
            return _parse(gzip.GzipFile(fileobj=file) if is_gzip else file, role, refusal)
    except EOFError:
        raise refusal("is truncated: its gzip stream ends early. Download it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise refusal(f"is damaged ({error}). Download it again") from None


def _parse(file: io.BufferedIOBase, role: str, refusal: Callable[[str], ValueError]) -> Tensor:
    header = struct.Struct(f">4x{_MAGIC[role][-1]}I")
    content = bytearray(file.read(header.size))
    magic = bytes(content[:4])
    for other, other_magic in _MAGIC.items():
        if other != role and magic == other_magic:
            raise refusal(f"holds {other}. Are the arguments swapped? Images come first")
    if not (_MAGIC[role].startswith(magic) or _GZIP_MAGIC.startswith(magic)):
        raise refusal(f"is not an IDX file of {role}: it starts with {bytes(content)!r}")
    shape = header.unpack(content) if len(content) == header.size else ()
    expected = header.size + math.prod(shape)
    # Memory grows with what is read, and stops at what is promised: either may be far too large.
    while chunk := file.read(min(_CHUNK_BYTES, expected + 1 - len(content))):
        content += chunk
    if len(content) > expected:
        raise refusal(f"is too long: its header calls for {expected} bytes. Download it again")
    if len(content) < expected:
        promise = f"its header calls for {expected}" if shape else "no whole header"
        raise refusal(
            f"is truncated: it has {len(content)} bytes, and {promise}. Download it again"
        )
    return from_numpy(np.frombuffer(content, np.uint8, offset=header.size).reshape(shape))
