"""Convolutions that come down to the two-dimensional ops, and windows as columns."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import SizeArgument, as_pair
from ctorch.frontend.ops.nn.convolution import conv2d, transposed_conv2d
from ctorch.frontend.ops.nn.windows import Windows
from ctorch.frontend.ops.shape.joining import pad_constant
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._ranks import as_image, check_rank, from_image, one_row


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: SizeArgument = 1,
    padding: SizeArgument | str = 0,
    dilation: SizeArgument = 1,
    groups: int = 1,
) -> Tensor:
    """Slide the filters `weight`, [out, in / groups, width], over `input`, [batch, in, length].

    The other arguments are those of `conv2d`, for one axis.
    """
    name = "conv1d"
    output = conv2d(
        as_image(name, input),
        _as_filters(name, weight),
        bias,
        one_row(name, stride),
        padding if isinstance(padding, str) else one_row(name, padding, 0),
        one_row(name, dilation),
        groups,
    )
    return from_image(output)


def _as_filters(caller: str, weight: Tensor) -> Tensor:
    if weight.ndim != 3:
        raise RuntimeError(f"{caller}: expected a 3-D weight, got shape {list(weight.shape)}")
    return weight.unsqueeze(2)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: SizeArgument = 1,
    padding: SizeArgument = 0,
    output_padding: SizeArgument = 0,
    groups: int = 1,
    dilation: SizeArgument = 1,
) -> Tensor:
    """The gradient of `conv1d` for its input. `weight` is [in, out / groups, width].

    The other arguments are those of `conv_transpose2d`, for one axis.
    """
    name = "conv_transpose1d"
    image, filters = as_image(name, input), _as_filters(name, weight)
    steps, gaps = one_row(name, stride), one_row(name, dilation)
    margins = one_row(name, padding, 0), one_row(name, output_padding, 0)
    return from_image(conv_transpose2d(image, filters, bias, steps, *margins, groups, gaps))


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: SizeArgument = 1,
    padding: SizeArgument = 0,
    output_padding: SizeArgument = 0,
    groups: int = 1,
    dilation: SizeArgument = 1,
) -> Tensor:
    """The gradient of `conv2d` for its input. `weight` is [in, out / groups, height, width].

    `input` is [batch, in, height, width], with or without the batch, and `bias` is [out]. `stride`,
    `padding`, `dilation` and `groups` describe that `conv2d`, so a stride enlarges the image and
    padding crops it. A side of n becomes `(n - 1) * stride + (kernel - 1) * dilation + 1 - 2 *
    padding + output_padding`. `output_padding` must be less than the stride or the dilation.
    """
    name = "conv_transpose2d"
    check_rank(name, input, 2)
    batch = input.unsqueeze(0) if input.ndim == 3 else input
    steps, gaps = as_pair(name, "stride", stride), as_pair(name, "dilation", dilation)
    margins, extra = (
        as_pair(name, "padding", padding),
        as_pair(name, "output_padding", output_padding),
    )
    if weight.ndim != 4 or weight.shape[0] != batch.shape[1]:
        raise RuntimeError(
            f"{name}: an input of shape {list(input.shape)} needs a weight of "
            f"[{batch.shape[1]}, out / groups, height, width], got {list(weight.shape)}"
        )
    if groups < 1 or len(weight) % groups or min(steps) < 1 or min(margins) < 0:
        raise RuntimeError(
            f"{name}: groups {groups} must divide the {len(weight)} input channels, stride {steps} "
            f"must be positive, and padding {margins} must not be negative"
        )
    if not all(0 <= extra[i] < max(steps[i], gaps[i]) for i in (0, 1)):
        raise RuntimeError(
            f"{name}: output_padding {extra} must be at least 0, and less than the stride {steps} "
            f"or the dilation {gaps}"
        )
    channels = weight.shape[1] * groups
    if bias is not None and bias.shape != (channels,):
        raise RuntimeError(f"{name}: the bias has shape {list(bias.shape)}, not [{channels}]")

    image = tuple(
        (batch.shape[2 + i] - 1) * steps[i]
        + (weight.shape[2 + i] - 1) * gaps[i]
        + (1 + extra[i] - 2 * margins[i])
        for i in (0, 1)
    )
    if min(image) < 1:
        raise RuntimeError(f"{name}: padding {margins} leaves an output of {image}; use less")
    # Padding of a whole stride or more makes room for further windows, which hold zeros.
    batch = pad_constant(batch, [(0, extra[i] // steps[i]) for i in (0, 1)], 0)
    shape = (len(batch), channels, *image)
    output = transposed_conv2d(
        batch, weight, shape, Windows(weight.shape[2:], steps, margins, gaps), groups
    )
    if bias is not None:
        output = output + bias.to(output.dtype).view(channels, 1, 1)
    return as_base(output.squeeze(0)) if input.ndim == 3 else in_layout_of(output, input, weight)


def _windows(caller: str, *settings: SizeArgument) -> Windows:
    names = ("kernel_size", "stride", "padding", "dilation")
    size, stride, padding, dilation = (
        as_pair(caller, name, value) for name, value in zip(names, settings, strict=True)
    )
    return Windows(size, stride, padding, dilation)


def unfold(
    input: Tensor,
    kernel_size: SizeArgument,
    dilation: SizeArgument = 1,
    padding: SizeArgument = 0,
    stride: SizeArgument = 1,
) -> Tensor:
    """Each window of an image as a column: [batch, channels * window elements, windows].

    `input` is [batch, channels, height, width], with or without the batch. The windows have the
    size `kernel_size` and begin `stride` apart, and their elements lie `dilation` apart. `padding`
    zeros are first added on each side.
    """
    check_rank("unfold", input, 2)
    if input.ndim == 3:
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride).squeeze(0)
    windows = _windows("unfold", kernel_size, stride, padding, dilation).gather(input, 0)
    return as_base(windows.flatten(3).flatten(1, 2))


def fold(
    input: Tensor,
    output_size: Sequence[int] | int,
    kernel_size: SizeArgument,
    dilation: SizeArgument = 1,
    padding: SizeArgument = 0,
    stride: SizeArgument = 1,
) -> Tensor:
    """The transpose of `unfold`: the columns added up in an image of `output_size`.

    `input` is [batch, channels * window elements, windows], and `output_size` is (height, width).
    The other arguments are those of the `unfold` that gives such columns.
    """
    check_rank("fold", input, 1)
    if input.ndim == 2:
        return fold(input[None], output_size, kernel_size, dilation, padding, stride).squeeze(0)
    windows = _windows("fold", kernel_size, stride, padding, dilation)
    image = as_pair("fold", "output_size", output_size)
    (batch, rows, columns), elements, grid = input.shape, prod(windows.size), windows.grid(image)
    if rows % elements or columns != prod(grid):
        raise RuntimeError(
            f"fold: expected [batch, channels * {elements}, {prod(grid)}] for these windows, "
            f"got {list(input.shape)}"
        )
    planes = (batch, rows // elements)
    return windows.scatter_add(input.reshape(*planes, elements, *grid), (*planes, *image))
