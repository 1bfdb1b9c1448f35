"""Machine code on disk. A missing, damaged or unwritable cache only costs a compile."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

CHECKSUM_BYTES = hashlib.sha256().digest_size
# Read on import, so that a later edit cannot lend its name to the code that is running.
SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()


def directory() -> Path:
    if chosen := os.environ.get("CTORCH_CACHE_DIR"):
        return Path(chosen, "cpu_numba")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)
    return Path(root, "ctorch", "cpu_numba")


def read(name: str) -> bytes | None:
    try:
        content = (directory() / name).read_bytes()
    except OSError:
        return None
    checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    """Write under a private name and then rename, so that no reader sees half a file."""
    draft = directory() / f"{name}.{os.urandom(8).hex()}"
    try:
        draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_checksum(name, code) + code)
        draft.replace(draft.with_name(name))
    except OSError:
        with suppress(OSError):
            draft.unlink()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
