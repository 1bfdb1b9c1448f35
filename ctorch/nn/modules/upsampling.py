"""Layers that resize sequences and images."""

from __future__ import annotations

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._printing import changed_settings
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.utils import Ints

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(Module):
    """Resizes to `size`, or by `scale_factor`. The arguments are `functional.interpolate`'s."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: float | tuple[float, ...] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if isinstance(scale_factor, tuple | list):
            scale_factor = tuple(map(float, scale_factor))
        elif scale_factor is not None:
            scale_factor = float(scale_factor)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = (self.mode, self.align_corners, self.recompute_scale_factor)
        return F.interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        return f"{changed_settings(self, size=None, scale_factor=None)}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` of images to `size` or by `scale_factor`, by repeating pixels."""

    def __init__(
        self, size: Ints | None = None, scale_factor: float | tuple[float, ...] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` of images to `size` or by `scale_factor`, bilinearly with the corners aligned."""

    def __init__(
        self, size: Ints | None = None, scale_factor: float | tuple[float, ...] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
