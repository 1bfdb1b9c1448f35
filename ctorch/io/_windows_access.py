"""The access lists of files on Windows, which Python's `os` does not reach."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

_ACCESS_LIST = 4  # DACL_SECURITY_INFORMATION


def copy_access_list(source: Path, target: Path) -> bool:
    """Give `target` the access list of `source`. Returns whether that worked."""
    if sys.platform != "win32":
        return False
    library, size = ctypes.WinDLL("advapi32"), ctypes.c_ulong()
    library.GetFileSecurityW(str(source), _ACCESS_LIST, None, 0, ctypes.byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    return bool(
        library.GetFileSecurityW(str(source), _ACCESS_LIST, descriptor, size, ctypes.byref(size))
        and library.SetFileSecurityW(str(target), _ACCESS_LIST, descriptor)
    )
