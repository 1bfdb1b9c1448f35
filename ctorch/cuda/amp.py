"""The older spellings of `ctorch.amp`, with the device fixed to "cuda"."""

from __future__ import annotations

from ctorch import amp
from ctorch.dispatch import dtype, float16

__all__ = ["GradScaler", "autocast"]


class GradScaler(amp.GradScaler):
    """A `ctorch.amp.GradScaler` whose device is "cuda"."""

    def __init__(
        self,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__(
            "cuda", init_scale, growth_factor, backoff_factor, growth_interval, enabled
        )


class autocast(amp.autocast):
    """A `ctorch.amp.autocast` region whose device type is "cuda"."""

    def __init__(
        self, enabled: bool = True, dtype: dtype = float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)
