"""Replacing a file so that, whatever happens, its path holds the old content or all of the new."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_DESCRIPTORS = "/proc/self/fd"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to fill. If the block ends well, it reaches the disk and then takes `path`'s place."""
    path = Path(os.path.realpath(path))  # a link stays a link
    if path.exists() and not os.access(path, os.W_OK):  # a rename would ignore the protection
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    temporary = path.with_name(f".ctorch-{os.urandom(8).hex()}.tmp")
    nameless = _nameless_file(path.parent)
    try:
        with nameless or temporary.open("xb") as file:
            _inherit_access(file, path)  # first, so that a private file is never open to others
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                with _directory(_DESCRIPTORS) as descriptors:
                    os.link(str(file.fileno()), temporary, src_dir_fd=descriptors)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    # This makes the rename durable. Windows and some network file systems have no such call.
    with contextlib.suppress(OSError), _directory(path.parent) as directory:
        os.fsync(directory)


def _inherit_access(file: BinaryIO, path: Path) -> None:
    """Give `file` the owner, group and mode of `path`, as far as the system lets this user."""
    if not (hasattr(os, "fchown") and path.exists()):
        return
    earlier = path.stat()
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(file.fileno(), owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(file.fileno(), stat.S_IMODE(earlier.st_mode))


def _nameless_file(directory: Path) -> BinaryIO | None:
    """A file that vanishes if the process is killed, where the system has such files."""
    if not (hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS)):
        return None
    try:
        return open(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


@contextlib.contextmanager
def _directory(path: Path | str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
