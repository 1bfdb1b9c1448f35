"""Convolutions over sequences, images and volumes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import ClassVar

from ctorch.dispatch import dtype as DType
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor
from ctorch.nn import functional as F
from ctorch.nn.modules._members import Shortcut
from ctorch.nn.modules._printing import changed_settings, listed, settings
from ctorch.nn.modules._weights import draw_for_fan_in, unset
from ctorch.nn.modules.module import Module
from ctorch.nn.modules.utils import Ints, repeated

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The settings and weights of every convolution."""

    weight = Shortcut()
    bias = Shortcut()
    transposed: ClassVar[bool] = False
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation, self.output_padding = (
            repeated(each, self._rank) for each in (kernel_size, stride, dilation, 0)
        )
        self.padding = padding if isinstance(padding, str) else repeated(padding, self._rank)
        self.padding_mode = padding_mode
        self.weight = unset(self._weight_shape(), device, dtype)
        self.register_parameter("bias", unset((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        if fault := self._fault():
            raise ValueError(f"{type(self).__name__}: {fault}")
        whole, split = (self.in_channels, self.out_channels)[:: 1 if self.transposed else -1]
        return whole, split // self.groups, *self.kernel_size

    def _fault(self) -> str | None:
        if self.groups < 1 or self.in_channels % self.groups or self.out_channels % self.groups:
            return (
                f"in_channels {self.in_channels} and out_channels {self.out_channels} must be "
                f"divisible by groups, which is {self.groups}"
            )
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if self.padding_mode not in modes:
            return f"padding_mode must be one of {', '.join(modes)}, got {self.padding_mode!r}"
        if isinstance(self.padding, str) and self.padding not in ("valid", "same"):
            return f"padding must be numbers, 'valid' or 'same', got {self.padding!r}"
        if self.padding == "same" and set(self.stride) != {1}:
            return "padding='same' needs a stride of 1; give the padding as numbers"
        return None

    def reset_parameters(self) -> None:
        """Draw the initial weights again."""
        draw_for_fan_in(prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        return listed(
            self.in_channels,
            self.out_channels,
            settings(self, "kernel_size", "stride"),
            changed_settings(self, padding=zeros, dilation=ones, output_padding=zeros, groups=1),
            "bias=False" if self.bias is None else "",
            changed_settings(self, padding_mode="zeros"),
        )


class _Conv(_ConvNd):
    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The convolution with other weights. Subclasses in the wild call it by this name."""
        padding: Ints | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        convolve = type(self)._function
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it."""
        if isinstance(self.padding, str):
            axes = zip(self.kernel_size, self.dilation, strict=True)
            totals = [(size - 1) * gap * (self.padding == "same") for size, gap in axes]
        else:
            totals = [2 * each for each in self.padding]
        return [side for total in totals[::-1] for side in (total // 2, total - total // 2)]


class Conv1d(_Conv):
    """Learned filters slid over [batch, channels, length].

    The arguments are those of `Conv2d`, for one axis.
    """

    _rank, _function = 1, F.conv1d


class Conv2d(_Conv):
    """Learned filters slid over [batch, channels, height, width].

    A size is one integer for both axes, or a pair (height, width).

    Args:
        in_channels: The number of channels in the input.
        out_channels: The number of filters, and so of channels in the result.
        kernel_size: The size of a filter.
        stride: How far a filter moves from one output to the next.
        padding: How much is added on each side. "valid" adds nothing, and "same" keeps the size.
        dilation: The distance between neighbouring taps of a filter.
        groups: Splits the channels into so many parts, and each filter reads only its own part. It
            must divide both counts of channels.
        bias: Whether to learn a number that is added to each channel of the result.
        padding_mode: What is added: "zeros", "reflect", "replicate" or "circular".
    """

    _rank, _function = 2, F.conv2d


class Conv3d(_Conv):
    """Learned filters slid over [batch, channels, depth, height, width].

    The arguments are those of `Conv2d`, for three axes.
    """

    _rank, _function = 3, F.conv3d


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = repeated(output_padding, self._rank)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._to_reach(output_size, input)
        return type(self)._function(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )

    def _to_reach(self, output_size: list[int], input: Tensor) -> tuple[int, ...]:
        """The output padding that gives `output_size`."""
        lengths = input.shape[-self._rank :]
        axes = zip(lengths, self.kernel_size, self.stride, self.padding, self.dilation, strict=True)
        least = [
            (length - 1) * stride - 2 * int(padding) + (size - 1) * gap + 1
            for length, size, stride, padding, gap in axes
        ]
        wanted = output_size[-self._rank :]
        extra = tuple(size - smallest for size, smallest in zip(wanted, least, strict=False))
        if len(output_size) not in (self._rank, input.ndim) or not all(
            0 <= each < stride for each, stride in zip(extra, self.stride, strict=True)
        ):
            raise ValueError(
                f"{type(self).__name__}: cannot give output_size {list(output_size)}; the sizes "
                f"start at {least} and can exceed that by less than the stride {self.stride}"
            )
        return extra


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`: with a stride, it lengthens a sequence.

    The arguments are those of `ConvTranspose2d`, for one axis.
    """

    _rank, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`: with a stride, it enlarges an image.

    It maps `in_channels` to `out_channels`. The other arguments describe the `Conv2d` whose change
    of size it undoes, so `padding` crops the result, and `padding_mode` must be "zeros". Several
    sizes are possible with a stride, and `output_padding` chooses a larger one;
    `functional.conv_transpose2d` has the formula. A call may name the size instead, as in
    `layer(input, output_size=(height, width))`.
    """

    _rank, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`: with a stride, it enlarges a volume.

    The arguments are those of `ConvTranspose2d`, for three axes.
    """

    _rank, _function = 3, F.conv_transpose3d
