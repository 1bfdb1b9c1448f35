"""The older spellings of `ctorch.amp`, with the device fixed to "cuda"."""

from __future__ import annotations

from typing import Any

from ctorch import amp
from ctorch.dispatch import dtype, float16

__all__ = ["GradScaler", "autocast"]


class GradScaler(amp.GradScaler):
    """`ctorch.amp.GradScaler("cuda", ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


class autocast(amp.autocast):
    """`ctorch.amp.autocast("cuda", ...)`."""

    def __init__(
        self, enabled: bool = True, dtype: dtype = float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)
