"""The disk cache in which plugins keep the kernels that they compile."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Entries and their drafts end in a hash. Pruning deletes no other file.
_ENTRY_NAME = re.compile(r".*[0-9a-f]{32}")


class KernelCache:
    """The compiled code of one plugin, kept in a folder that processes may share.

    `plugin` names the folder, and `description` (such as "CPU kernels") names the code in the one
    notice that a compiling process prints. The least recently used entries are deleted to keep the
    folder within `max_bytes`. An entry that is missing, damaged or open to writes by another user
    only costs a compile, and so does a folder that cannot be written.
    """

    def __init__(self, plugin: str, description: str, max_bytes: int = 256 << 20) -> None:
        self._plugin, self._description, self._max_bytes = plugin, description, max_bytes
        self._has_announced = False
        self._bytes_until_pruning = 0

    @property
    def directory(self) -> Path:
        """The plugin's folder, in `CTORCH_CACHE_DIR` or else in the user's cache folder."""
        if chosen := os.environ.get("CTORCH_CACHE_DIR"):
            return Path(chosen, self._plugin)
        import platformdirs  # here, to keep `import ctorch` quick

        return platformdirs.user_cache_path("ctorch", appauthor=False).expanduser() / self._plugin

    def fetch(self, key: str, compile: Callable[[], bytes]) -> bytes:
        """Return the code stored under `key`, or else call `compile` and store its result.

        The key must spell out all that the code depends on: source, compiler version and target.
        """
        code = self.find(key)
        return self.replace(key, compile) if code is None else code

    def find(self, key: str) -> bytes | None:
        """Return the code stored under `key`, if there is any."""
        try:
            return _read(self._entry(key))
        except (OSError, RuntimeError):
            return None

    def replace(self, key: str, compile: Callable[[], bytes]) -> bytes:
        """Call `compile`, store its result under `key` whatever was there, and return it."""
        try:
            entry = self._entry(key)
            _create_private(entry.parent)
        except (OSError, RuntimeError) as error:  # The second means that the user has no home.
            advice = "set CTORCH_CACHE_DIR to a folder that only you can write to"
            self._announce(f"but not keeping them ({error}); {advice}")
        else:
            self._announce(f"to be kept in {entry.parent}")
            return self._store(entry, compile())
        return compile()

    def _entry(self, key: str) -> Path:
        return self.directory / hashlib.sha256(key.encode()).hexdigest()

    def _store(self, entry: Path, code: bytes) -> bytes:
        with suppress(OSError):
            self._bytes_until_pruning -= _write(entry, code)
            # Pruning lists the whole folder, so it makes room for many entries at once.
            if self._bytes_until_pruning < 0:
                self._bytes_until_pruning = self._max_bytes // 16
                _prune(entry.parent, self._max_bytes - self._bytes_until_pruning)
        return code

    def _announce(self, outcome: str) -> None:
        if self._has_announced:
            return
        self._has_announced = True
        with suppress(AttributeError, OSError, ValueError):  # stderr may be None, broken or closed
            sys.stderr.write(f"ctorch: compiling {self._description} on first use, {outcome}\n")
            sys.stderr.flush()


def _is_private(status: os.stat_result) -> bool:
    """Whether no one but this user and root can write to a file or folder."""
    if sys.platform == "win32":  # It has access lists in place of owners and mode bits.
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not is_shared


def _create_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder.stat()):
        raise PermissionError(f"another user can write to {folder}")


def _checksum(entry: Path, code: bytes) -> bytes:
    """The checksum covers the name, so that one kernel's file cannot stand in for another's."""
    return hashlib.sha256(entry.name.encode() + code).digest()


def _read(entry: Path) -> bytes | None:
    try:
        if not _is_private(entry.parent.stat()):
            return None
        with entry.open("rb") as file:
            # The open file is checked, since its path could be redirected after a check.
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):  # The time of last use orders pruning. The folder may be read-only.
        os.utime(entry)
    return code if checksum == _checksum(entry, code) else None


def _write(entry: Path, code: bytes) -> int:
    """Store the code and return the file's size. Renaming a draft hides a half-written file."""
    draft = entry.with_suffix(f".{os.urandom(16).hex()}")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            size = file.write(_checksum(entry, code) + code)
        draft.replace(entry)
    finally:
        draft.unlink(missing_ok=True)
    return size


def _prune(folder: Path, kept_bytes: int) -> None:
    """Delete all but the most recently used entries that fit in `kept_bytes`."""
    entries = []
    for path in folder.iterdir():
        if _ENTRY_NAME.fullmatch(path.name):
            with suppress(OSError):  # Another process may be pruning too.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        kept_bytes -= size
        if kept_bytes < 0:
            with suppress(OSError):
                path.unlink()
