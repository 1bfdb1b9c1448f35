"""Keeps freed arrays' pages in the process, so that the next step does not fault them in again."""

import ctypes
import os
import platform
from functools import cache

from . import spares

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_HEAP_BLOCK = 32 << 20  # the most that glibc accepts
SPARE_BYTES_KEPT = 512 << 20


@cache
def _may_tune() -> bool:
    """Return whether the allocator is glibc's, and the user has not tuned it."""
    chosen = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys()
    is_tuned = chosen or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    return not is_tuned and platform.libc_ver()[0] == "glibc"


def reuse_freed_blocks() -> None:
    """Put `spares` in front of glibc. This compiles, so it waits for the first kernel."""
    if _may_tune():
        spares.install()


def retain_freed_pages() -> None:
    """Have glibc keep freed blocks in its heap."""
    if _may_tune():
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        library.mallopt(M_TRIM_THRESHOLD, SPARE_BYTES_KEPT)


def release_freed_pages() -> None:
    """Return the freed pages that the allocator has kept to the operating system."""
    spares.release()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
