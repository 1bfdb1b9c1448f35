"""Keeps freed arrays' pages in the process, so that the next step does not fault them in again."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_HEAP_BLOCK = 32 << 20  # the most that glibc accepts
SPARE_BYTES_KEPT = 512 << 20


def retain_freed_pages() -> None:
    """Tune glibc's allocator, unless the user has. Other C libraries are left alone."""
    chosen = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys()
    if chosen or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        library.mallopt(M_TRIM_THRESHOLD, SPARE_BYTES_KEPT)


def release_freed_pages() -> None:
    """Return the freed pages that the allocator has kept to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
