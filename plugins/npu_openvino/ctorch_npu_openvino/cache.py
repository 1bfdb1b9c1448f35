"""Checksums for OpenVINO's cache of compiled models, which would run a damaged entry."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_SAMPLE_ELEMENTS = 64


@contextmanager
def verified_cache(
    cache_dir: str | Path | None, model: Any, settings: object
) -> Iterator[dict[str, str]]:
    """The properties under which OpenVINO sees only whole entries, and has its new ones kept.

    It gets a temporary folder with copies of the entries that may be for `model` and `settings`.
    In `cache_dir`, an entry is named OUTLINE.KEY.CHECKSUM.blob, where the key is OpenVINO's.
    """
    if not cache_dir:
        yield {}
        return
    folder, outline = Path(cache_dir), _outline(model, settings)
    with tempfile.TemporaryDirectory(prefix="ctorch-", ignore_cleanup_errors=True) as staging:
        for entry in folder.glob(f"{outline}.*.*.blob"):
            _stage(entry, Path(staging))
        staged = {copy: copy.stat().st_mtime_ns for copy in Path(staging).iterdir()}
        yield {"CACHE_DIR": staging}
        for made in Path(staging).glob("*.blob"):
            if staged.get(made) != made.stat().st_mtime_ns:
                _keep(made, folder, outline)


def _stage(entry: Path, staging: Path) -> None:
    """Copy an entry under OpenVINO's name for it if it is whole, and delete it otherwise."""
    key, checksum = entry.name.split(".")[1:3]
    with suppress(OSError):  # an entry that cannot be read only costs a compile
        copy = shutil.copyfile(entry, staging / entry.stem)
        if _checksum(copy) == checksum:
            copy.replace(staging / f"{key}.blob")
        else:
            entry.unlink()


def _keep(made: Path, folder: Path, outline: str) -> None:
    with suppress(OSError):  # an entry that cannot be written only costs a compile
        for stale in folder.glob(f"{outline}.{made.stem}.*.blob"):
            stale.unlink()
        folder.mkdir(parents=True, exist_ok=True)
        made.chmod(0o600)  # Windows would not delete a read-only file
        shutil.move(made, folder / f"{outline}.{made.stem}.{_checksum(made)}.blob")


def _outline(model: Any, settings: object) -> str:
    """A name that differs for most models. OpenVINO's own key tells the rest apart."""
    digest = hashlib.sha256(str(settings).encode())
    for node in model.get_ordered_ops():
        digest.update(f"{node.get_type_name()}{[x.partial_shape for x in node.outputs()]}".encode())
        if node.get_type_name() == "Constant":
            digest.update(node.data.reshape(-1)[:_SAMPLE_ELEMENTS].tobytes())
    return digest.hexdigest()[:16]


def _checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:32]
