"""Convolution and pooling of volumes, [batch, channels, depth, height, width], plane by plane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ctorch.dispatch import float32, int64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.size import SizeArgument
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.nn.convolution import conv2d
from ctorch.frontend.ops.nn.pooling import avg_pool2d, max_pool2d
from ctorch.frontend.ops.shape.joining import pad_constant, stack
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._convolution import conv_transpose2d
from ctorch.nn.functional._pooling import (
    OutputSize,
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    norms_of_windows,
)
from ctorch.nn.functional._ranks import check_rank, per_dimension


def _batch(caller: str, input: Tensor, weight: Tensor | None = None) -> Tensor:
    check_rank(caller, input, 3)
    if weight is not None and weight.ndim != 5:
        raise RuntimeError(f"{caller}: expected a 5-D weight, got shape {list(weight.shape)}")
    return input if input.ndim == 5 else input.unsqueeze(0)


def _like(input: Tensor, batch: Tensor) -> Tensor:
    return as_base((batch if input.ndim == 5 else batch.squeeze(0)).contiguous())


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: SizeArgument = 1,
    padding: SizeArgument | str = 0,
    dilation: SizeArgument = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` with a depth before the height. `weight` is [out, in / groups, depth, h, w].

    The other arguments are those of `conv2d`, for three axes.
    """
    batch = _batch("conv3d", input, weight)
    margin = 0 if isinstance(padding, str) else padding
    steps, gaps, margins = per_dimension(
        "conv3d", 3, stride=stride, dilation=dilation, padding=margin
    )
    reach = (weight.shape[2] - 1) * gaps[0]
    total = reach if padding == "same" else 2 * margins[0]
    starts = batch.shape[2] + total - reach
    if min(steps[0], gaps[0], starts) < 1 or total < 0 or (padding == "same" and steps[0] != 1):
        raise RuntimeError(
            f"conv3d: a filter {weight.shape[2]} deep, with stride {steps}, dilation {gaps} and "
            f"padding {padding!r}, does not fit an input of shape {list(input.shape)}"
        )
    if batch.shape[1] != weight.shape[1] * groups:
        raise RuntimeError(
            f"conv3d: a weight of shape {list(weight.shape)} with groups={groups} needs "
            f"{weight.shape[1] * groups} channels, got shape {list(input.shape)}"
        )
    # The planes under a filter become further channels of one image.
    planes = pad_constant(batch, [(total // 2, total - total // 2), (0, 0), (0, 0)], 0)
    planes = planes.transpose(1, 2)
    taps = [planes[:, at : at + starts : steps[0]] for at in range(0, reach + 1, gaps[0])]
    images = stack(taps, 3).flatten(2, 3).flatten(0, 1)
    around = padding if isinstance(padding, str) else margins[1:]
    output = conv2d(images, weight.flatten(1, 2), bias, steps[1:], around, gaps[1:], groups)
    return _like(input, output.unflatten(0, taps[0].shape[:2]).transpose(1, 2))


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: SizeArgument = 1,
    padding: SizeArgument = 0,
    output_padding: SizeArgument = 0,
    groups: int = 1,
    dilation: SizeArgument = 1,
) -> Tensor:
    """The gradient of `conv3d` for its input. `weight` is [in, out / groups, depth, h, w].

    The other arguments are those of `conv_transpose2d`, for three axes.
    """
    name = "conv_transpose3d"
    batch = _batch(name, input, weight)
    settings = per_dimension(
        name, 3, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation
    )
    step, margin, extra, gap = (each[0] for each in settings)
    steps, margins, extras, gaps = (each[1:] for each in settings)
    count, depth, taps, channels = (
        len(batch),
        batch.shape[2],
        weight.shape[2],
        weight.shape[1] * groups,
    )
    length = (depth - 1) * step + (taps - 1) * gap + 1 + extra
    if min(step, gap, length - 2 * margin) < 1 or margin < 0 or not 0 <= extra < max(step, gap):
        raise RuntimeError(
            f"{name}: stride {stride}, padding {padding}, output_padding {output_padding} and "
            f"dilation {dilation} do not fit an input of shape {list(input.shape)}"
        )
    if bias is not None and bias.shape != (channels,):
        raise RuntimeError(f"{name}: the bias has shape {list(bias.shape)}, not [{channels}]")
    # Each plane gives one for every depth of the filter, and those that coincide are added up.
    images = batch.transpose(1, 2).flatten(0, 1)
    spread = conv_transpose2d(
        images, weight.flatten(1, 2), None, steps, margins, extras, groups, gaps
    )
    plane = spread.shape[2:]
    spread = spread.reshape(count, depth, channels, taps, *plane).transpose(1, 2).flatten(2, 3)
    places = arange(depth, device=input.device)[:, None] * step
    places = places + arange(taps, device=input.device) * gap
    output = spread.new_zeros(count, channels, length, *plane).index_add(
        2, places.flatten(), spread
    )
    output = output[:, :, margin : length - margin]
    return _like(
        input, output if bias is None else output + bias.to(output.dtype).view(-1, 1, 1, 1)
    )


def _pooled(
    caller: str,
    input: Tensor,
    in_planes: Callable[[Tensor], Any],
    in_depth: Callable[[Tensor], Any],
) -> Any:
    """Pool each plane, then an image whose rows are those planes. Indices come along if given."""
    batch = _batch(caller, input)
    first = in_planes(batch.flatten(1, 2))
    has_indices = isinstance(first, tuple)
    planes = first[0] if has_indices else first
    rows, plane = (*batch.shape[:3], planes.shape[2] * planes.shape[3]), planes.shape[2:]
    second = in_depth(planes.reshape(rows))
    if not has_indices:
        return _like(input, second.unflatten(3, plane))
    depths = second[1] // rows[3]
    indices = depths * (batch.shape[3] * batch.shape[4]) + first[1].reshape(rows).gather(2, depths)
    return tuple(_like(input, each.unflatten(3, plane)) for each in (second[0], indices))


def _windows(
    caller: str, size: SizeArgument, stride: SizeArgument | None, **others: SizeArgument
) -> tuple[list[Any], list[Any]]:
    """The settings within a plane, and those for the depth with ones that leave the rest alone."""
    settings = per_dimension(caller, 3, kernel_size=size, stride=stride or size, **others)
    neutral = (1, 1, 0, 1)
    return [s[1:] for s in settings], [(s[0], n) for s, n in zip(settings, neutral, strict=False)]


@autocasting(Precision.FULL, Precision.OWN)
def max_pool3d(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    dilation: SizeArgument = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for volumes. The arguments are the same, for three axes."""
    plane, depth = _windows("max_pool3d", kernel_size, stride, padding=padding, dilation=dilation)
    plane += [ceil_mode, return_indices]
    depth += [ceil_mode, return_indices]
    return _pooled(
        "max_pool3d", input, lambda x: max_pool2d(x, *plane), lambda x: max_pool2d(x, *depth)
    )


@autocasting(Precision.FULL, Precision.OWN)
def avg_pool3d(
    input: Tensor,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    padding: SizeArgument = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` for volumes. The arguments are the same, for three axes."""
    plane, depth = _windows("avg_pool3d", kernel_size, stride, padding=padding)
    if input.dtype is int64 and divisor_override != 1:  # it must be rounded only once
        totals = avg_pool3d(input, kernel_size, stride, padding, ceil_mode, False, 1)
        window = kernel_size, stride, padding, ceil_mode, count_include_pad
        ones = input.new_ones((1, *input.shape[-3:]), dtype=float32)
        counts = avg_pool3d(ones, *window, 1) / avg_pool3d(ones, *window)
        return totals.div(divisor_override or counts.round().long(), rounding_mode="trunc")
    plane += [ceil_mode, count_include_pad, divisor_override]
    depth += [ceil_mode, count_include_pad, divisor_override and 1]
    return _pooled(
        "avg_pool3d", input, lambda x: avg_pool2d(x, *plane), lambda x: avg_pool2d(x, *depth)
    )


def _adaptive(
    caller: str, pool: Callable[..., Any], input: Tensor, output_size: OutputSize, *options: bool
) -> Any:
    sizes = output_size if isinstance(output_size, Sequence) else (output_size,) * 3
    if len(sizes) != 3:
        raise RuntimeError(f"{caller}: output_size must be one or three sizes, got {output_size}")
    return _pooled(
        caller,
        input,
        lambda x: pool(x, sizes[1:], *options),
        lambda x: pool(x, (sizes[0], None), *options),
    )


@autocasting(Precision.FULL, Precision.OWN)
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` for volumes. The arguments are the same, for three axes."""
    return _adaptive("adaptive_avg_pool3d", adaptive_avg_pool2d, input, output_size)


@autocasting(Precision.FULL, Precision.OWN)
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`adaptive_max_pool2d` for volumes. The arguments are the same, for three axes."""
    return _adaptive("adaptive_max_pool3d", adaptive_max_pool2d, input, output_size, return_indices)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: SizeArgument,
    stride: SizeArgument | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The norm of order `norm_type` of each window of a volume.

    The arguments are those of `lp_pool2d`, for three axes.
    """
    return norms_of_windows(avg_pool3d, 3, input, norm_type, kernel_size, stride, ceil_mode)
