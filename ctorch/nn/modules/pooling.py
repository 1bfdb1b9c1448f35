"""Layers that summarise windows of a sequence, an image or a volume."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.functional._pooling import OutputSize
from ctorch.nn.modules._printing import settings
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.utils import Ints, repeated

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _MaxPoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Ints = 2,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return type(self)._function(input, *window, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPoolNd):
    """The largest element of each window of a sequence. The arguments are those of `MaxPool2d`."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPoolNd):
    """The largest element of each window of an image. By default it halves both sides.

    Args:
        kernel_size: The size of a window, as one integer or as (height, width).
        stride: How far apart the windows begin; by default `kernel_size`.
        padding: How much is added on each side. It never wins.
        dilation: The distance between neighbouring elements of a window.
        return_indices: Also returns where each maximum lay, for `MaxUnpool2d`.
        ceil_mode: Keeps a last window that reaches past the edge.
    """

    _function = F.max_pool2d


class MaxPool3d(_MaxPoolNd):
    """The largest element of each window of a volume. The arguments are those of `MaxPool2d`."""

    _function = F.max_pool3d


class _MaxUnpoolNd(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = (
            repeated(each, self._rank) for each in (kernel_size, stride or kernel_size, padding)
        )

    def forward(
        self, input: Tensor, indices: Tensor, output_size: list[int] | None = None
    ) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding)
        return type(self)._function(input, indices, *window, output_size)

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the results of a `MaxPool1d` back at their indices, in a sequence of zeros.

    It is made and called as `MaxUnpool2d` is.
    """

    _rank, _function = 1, F.max_unpool1d


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the results of a `MaxPool2d` back at their indices, in an image of zeros.

    `kernel_size`, `stride` and `padding` are those of the pooling. Call it with the values and the
    indices that `return_indices` gave. Several sizes pool to the same one, so a third argument,
    `output_size`, may give the original's shape.
    """

    _rank, _function = 2, F.max_unpool2d


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the results of a `MaxPool3d` back at their indices, in a volume of zeros.

    It is made and called as `MaxUnpool2d` is.
    """

    _rank, _function = 3, F.max_unpool3d


class _FractionalMaxPoolNd(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | tuple[float, ...] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(
                f"{type(self).__name__}: give either an output_size or an output_ratio"
            )
        self.kernel_size, self.output_size, self.output_ratio = (
            None if each is None else repeated(each, self._rank)
            for each in (kernel_size, output_size, output_ratio)
        )
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return type(self)._function(input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Shrinks an image by any ratio, to the largest elements of randomly spaced windows.

    Give either `output_size` or `output_ratio`. The arguments are those of
    `functional.fractional_max_pool2d`.
    """

    _rank, _function = 2, F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Shrinks a volume by any ratio, to the largest elements of randomly spaced windows.

    The arguments are those of `FractionalMaxPool2d`, for three axes.
    """

    _rank, _function = 3, F.fractional_max_pool3d


class _LPPoolNd(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return type(self)._function(input, self.norm_type, *window)

    def extra_repr(self) -> str:
        return settings(self, "norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPoolNd):
    """The norm of each window of a sequence. The arguments are `functional.lp_pool2d`'s."""

    _function = F.lp_pool1d


class LPPool2d(_LPPoolNd):
    """The norm of each window of an image. The arguments are `functional.lp_pool2d`'s."""

    _function = F.lp_pool2d


class LPPool3d(_LPPoolNd):
    """The norm of each window of a volume. The arguments are `functional.lp_pool2d`'s."""

    _function = F.lp_pool3d


class _AvgPoolNd(Module):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None,
        padding: Ints,
        ceil_mode: bool,
        count_include_pad: bool,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def _arguments(self) -> tuple[Ints, Ints, Ints, bool, bool]:
        return self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad

    def extra_repr(self) -> str:
        return settings(self, "kernel_size", "stride", "padding")


class AvgPool1d(_AvgPoolNd):
    """The mean of each window of a sequence. The arguments are those of `AvgPool2d`."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        size, steps, margin = (
            repeated(each, 1) for each in (kernel_size, stride or kernel_size, padding)
        )
        super().__init__(size, steps, margin, ceil_mode, count_include_pad)

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, *self._arguments())


class _AvgPoolWithDivisor(_AvgPoolNd):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, *self._arguments(), self.divisor_override)


class AvgPool2d(_AvgPoolWithDivisor):
    """The mean of each window of an image.

    The windows are as in `MaxPool2d`. The padding is zeros, which count toward the mean unless
    `count_include_pad` is false. `divisor_override` replaces the count altogether.
    """

    _function = F.avg_pool2d


class AvgPool3d(_AvgPoolWithDivisor):
    """The mean of each window of a volume. The arguments are those of `AvgPool2d`."""

    _function = F.avg_pool3d


class _AdaptivePoolNd(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size)

    def extra_repr(self) -> str:
        return settings(self, "output_size")


class AdaptiveAvgPool1d(_AdaptivePoolNd):
    """Averages a sequence of any length down to `output_size`."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePoolNd):
    """Averages an image of any size down to `output_size`.

    That is (height, width), or one integer for both. None in the pair keeps that side.
    """

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptivePoolNd):
    """Averages a volume of any size down to `output_size`.

    That is (depth, height, width), or one integer for all. None among the three keeps that side.
    """

    _function = F.adaptive_avg_pool3d


class _AdaptiveMaxPoolNd(_AdaptivePoolNd):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The largest element of each of `output_size` stretches of a sequence.

    With `return_indices`, it also returns each maximum's position in the sequence.
    """

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The largest element of each cell of a grid of `output_size` over an image.

    `output_size` is as in `AdaptiveAvgPool2d`. With `return_indices`, it also returns each
    maximum's position in its flattened image.
    """

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The largest element of each cell of a grid of `output_size` over a volume.

    `output_size` is as in `AdaptiveAvgPool3d`. With `return_indices`, it also returns each
    maximum's position in its flattened volume.
    """

    _function = F.adaptive_max_pool3d
