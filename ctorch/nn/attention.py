"""Hints about which kernel should compute attention. ctorch chooses its own, by the operands."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """PyTorch's kernels for `scaled_dot_product_attention`."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | list[SDPBackend], set_priority: bool = False
) -> Iterator[dict[str, object]]:
    """Prefer `backends` in a block or function; with `set_priority`, in the order given.

    This is a speed hint, and changes nothing.
    """
    if not isinstance(backends, SDPBackend | list):
        raise AssertionError(f"sdpa_kernel: expected an SDPBackend or a list, got {backends!r}")
    yield {}
