"""Replacing a file so that, whatever happens, its path holds the old content or all of the new."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ctorch.io._windows_access import copy_access_list

_DESCRIPTORS = "/proc/self/fd"
_ACCESS_LIST = "system.posix_acl_access"
_OF_THE_CONTENT = ("security.capability", "security.evm", "security.ima")
_PAUSES_WHILE_OPEN = (0.01, 0.03, 0.1, 0.3, 1, 2) if os.name == "nt" else ()  # seconds


def replacing(path: Path) -> AbstractContextManager[BinaryIO]:
    """A file to fill. If the block ends well, its content is at `path` and on the disk."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if not path.exists():
        return _renaming(target)
    if not path.is_file():  # a pipe or a device
        return path.open("wb")
    # An empty file has nothing to lose, and whoever made it may hold it open. One that is only
    # a descriptor, such as /dev/fd/3, has no name to take.
    if not (target.exists() and path.stat().st_size):
        return _overwriting(path)
    if not os.access(target, os.W_OK):  # a rename would ignore the protection
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return _renaming(target)


@contextlib.contextmanager
def _overwriting(path: Path) -> Iterator[BinaryIO]:
    file = path.open("wb")
    try:
        with file:
            yield file
            _sync(file)
    except BaseException:
        with contextlib.suppress(OSError):
            os.truncate(file.name, 0)
        raise


@contextlib.contextmanager
def _renaming(path: Path) -> Iterator[BinaryIO]:
    temporary, aside = (path.with_name(f".ctorch-{os.urandom(8).hex()}.tmp") for _ in range(2))
    exists = path.exists()
    mode = 0o600 if exists else 0o666  # so that a private file is never open to others
    nameless = _nameless_file(path.parent, mode)
    try:
        with nameless or open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
            keeps_inode = exists and (not _inherit_metadata(file, path) or _is_held_open(path))
            yield file
            _sync(file)
            if nameless:
                with _directory(_DESCRIPTORS) as descriptors:
                    os.link(str(file.fileno()), temporary, src_dir_fd=descriptors)
        # Other hard links are often backups, which must keep their content.
        if keeps_inode and path.stat().st_nlink == 1:
            with contextlib.suppress(OSError):  # some file systems have no links
                os.link(path, aside)
        _rename(temporary, path)
        # The new file stands in while the old one is rewritten. The save is already complete.
        if aside.exists():
            with contextlib.suppress(OSError), path.open("rb") as new:
                with _overwriting(aside) as old:
                    shutil.copyfileobj(new, old)
                _rename(aside, path)
    finally:
        temporary.unlink(missing_ok=True)
        aside.unlink(missing_ok=True)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _rename(source: Path, path: Path) -> None:
    # Windows replaces no open file, and virus scanners and viewers open new ones for a moment.
    for pause in _PAUSES_WHILE_OPEN:
        with contextlib.suppress(PermissionError):
            source.replace(path)
            break
        time.sleep(pause)
    else:
        source.replace(path)
    # This makes the rename durable. Windows and some network file systems have no such call.
    with contextlib.suppress(OSError), _directory(path.parent) as directory:
        os.fsync(directory)


def _inherit_metadata(file: BinaryIO, path: Path) -> bool:
    """Give `file` the owner, mode and attributes of `path`. Returns whether all of it worked."""
    if sys.platform == "win32":
        return copy_access_list(path, Path(file.name))
    descriptor, earlier, wanted = file.fileno(), path.stat(), _attributes(path)
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    for name in wanted.keys() | _attributes(descriptor).keys():
        with contextlib.suppress(OSError):
            if name in wanted:
                os.setxattr(descriptor, name, wanted[name])
            else:  # such as the folder's default access list
                os.removexattr(descriptor, name)
    now, given = os.fstat(descriptor), _attributes(descriptor)
    mode = stat.S_IMODE(earlier.st_mode)
    if (now.st_gid, given.get(_ACCESS_LIST)) != (earlier.st_gid, wanted.get(_ACCESS_LIST)):
        mode &= ~stat.S_IRWXG  # these rights would go to other people
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, mode)
    return (now.st_uid, now.st_gid, given) == (earlier.st_uid, earlier.st_gid, wanted)


def _attributes(file: Path | int) -> dict[str, bytes]:
    """The extended attributes, among them the access list, where the system has any."""
    try:
        names = os.listxattr(file) if hasattr(os, "listxattr") else []
        return {name: os.getxattr(file, name) for name in names if name not in _OF_THE_CONTENT}
    except OSError:
        return {}


def _is_held_open(path: Path) -> bool:
    """Whether this process has `path` open to read and write, as it has a temporary file.

    One that only reads it is better served by the earlier content, whole.
    """
    both = stat.S_IRUSR | stat.S_IWUSR  # a descriptor's link shows its mode
    for link in Path(_DESCRIPTORS).glob("*"):
        with contextlib.suppress(OSError):
            if link.lstat().st_mode & both == both and link.samefile(path):
                return True
    return False


def _nameless_file(directory: Path, mode: int) -> BinaryIO | None:
    """A file that vanishes if the process is killed, where the system has such files."""
    if not (hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS)):
        return None
    try:
        return open(os.open(directory, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    except OSError:
        return None


@contextlib.contextmanager
def _directory(path: Path | str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
