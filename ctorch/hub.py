"""Downloading weights, into the same cache as PyTorch's. Code is never fetched."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import zipfile
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlparse
from urllib.request import Request, urlopen

from ctorch.io import _files
from ctorch.io._atomic import replacing
from ctorch.io._reading import MapLocation

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

# The start of a file's SHA-256, as its name gives it in "resnet18-f37072fd.pth".
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_CHUNK_BYTES = 1 << 20

_chosen_dir: str | None = None


def _get_torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(caches, "torch")))


def get_dir() -> str:
    """The cache's folder: the one set, or `hub` in $TORCH_HOME, by default ~/.cache/torch."""
    return _chosen_dir or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Make `d` the cache's folder."""
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


class _Progress:
    """Shows on a terminal how much of `total` is done. Libraries call it as they would tqdm."""

    def __init__(self, total: float | None = None, disable: bool = False, **style: Any) -> None:
        self.total, self.n = total, 0.0
        self._is_shown = not disable and sys.stderr.isatty()

    def update(self, n: float) -> None:
        self.n += n
        if self._is_shown:
            sys.stderr.write(f"\r{self.n / self.total:.0%}" if self.total else f"\r{self.n:,.0f}")

    def close(self) -> None:
        if self._is_shown:
            sys.stderr.write("\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download `url` to the path `dst`, which gets either all of it or nothing.

    The content's SHA-256, in lower-case hex, must start with `hash_prefix`, if that is given.
    `progress` shows how far it is, if stderr is a terminal.
    """
    digest = hashlib.sha256()
    with (
        urlopen(Request(url, headers={"User-Agent": "ctorch.hub"})) as response,
        replacing(Path(dst).expanduser()) as file,
        _Progress(int(response.headers.get("Content-Length", 0)), disable=not progress) as bar,
    ):
        while chunk := response.read(_CHUNK_BYTES):
            file.write(chunk)
            digest.update(chunk)
            bar.update(len(chunk))
        if bar.total and bar.n != bar.total:
            raise OSError(
                f"download: {url} ended after {bar.n:.0f} of {bar.total} bytes; try again"
            )
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"download: invalid hash value for {url}: expected {hash_prefix}..., got "
                f"{digest.hexdigest()}"
            )


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """`load` the file at `url`, which is downloaded to `model_dir` unless it is there already.

    The folder is by default `checkpoints` in `get_dir()`, and `file_name` the last part of the URL.
    With `check_hash`, a download must match the digits in either name, if one has some as
    "resnet18-f37072fd.pth" does. `progress` reports the download on stderr, and `map_location` is
    as for `load`. Unlike in PyTorch, no code from the file runs unless `weights_only=False`.
    """
    published = os.path.basename(urlparse(url).path)
    name = file_name or published
    if name in ("", ".", ".."):
        raise ValueError(f"load_state_dict_from_url: {url} names no file; pass file_name")
    path = Path(Path(get_dir(), "checkpoints") if model_dir is None else model_dir, name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if progress:
            print(f'Downloading: "{url}" to {path}', file=sys.stderr)
        digits = HASH_REGEX.search(f"{name}/{published}") if check_hash else None
        download_url_to_file(url, path, digits[1] if digits else None, progress)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if len(members := archive.infolist()) == 1:  # some weights are published zipped
                with archive.open(members[0]) as file:
                    return _files.load(file, map_location, weights_only=weights_only)
    return _files.load(path, map_location, weights_only=weights_only)
