"""DLPack by bare capsule. Most code can pass the tensor itself to a `from_dlpack`."""

from __future__ import annotations

from typing import Any

from ctorch.frontend.core.dlpack import from_dlpack
from ctorch.frontend.tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(data: Tensor) -> Any:
    """A legacy capsule on the tensor's memory. It can be consumed once, and carries no history."""
    return data.detach().__dlpack__()
