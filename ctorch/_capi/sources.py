"""The C text that ships with the package."""

from __future__ import annotations

import hashlib
from pathlib import Path

_HERE = Path(__file__).parent
HEADER = _HERE / "include/ctorch.h"
DLPACK_HEADER = _HERE / "include/ctorch_dlpack.h"
RUNTIME = _HERE / "runtime.c"


def digest() -> str:
    """Changes whenever a library that was built earlier may no longer fit this package."""
    files = (HEADER, DLPACK_HEADER, RUNTIME, _HERE / "build.py")
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()
