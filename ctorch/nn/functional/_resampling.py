"""Changing the resolution of sequences and images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ctorch.dispatch import uint8
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.ops.nn.resizing import RESIZE, resize_in_passes
from ctorch.frontend.ops.shape.rearranging import reshaped_copy
from ctorch.frontend.tensor import Tensor
from ctorch.nn.functional._pooling import adaptive_avg_pool1d, adaptive_avg_pool2d
from ctorch.nn.functional._volumes import adaptive_avg_pool3d

# The numbers of spatial dimensions that each mode takes.
_PICKING = {"nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3)}
_BLENDING = {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}


def interpolate(
    input: Tensor,
    size: SizeArgument | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after [batch, channels] to `size`, or by `scale_factor`.

    Give one of the two, as one number or as one for each dimension. Scaled sizes are rounded down.

    Args:
        mode: "nearest", "nearest-exact" or "area" for any input; "linear" for sequences, "bilinear"
            or "bicubic" for images, and "trilinear" for volumes.
        align_corners: Keeps the centres of the corner pixels in place, rather than the edges. The
            first three modes refuse it.
        recompute_scale_factor: Places the samples by the ratio of the rounded sizes, rather than by
            `scale_factor` itself.
        antialias: Makes shrinking average all of the pixels, as Pillow does. It needs "bilinear" or
            "bicubic".
    """
    lengths = input.shape[2:]
    if antialias and not (mode in ("bilinear", "bicubic") and input.ndim == 4):
        raise ValueError("interpolate: antialias needs a batch of images, and bilinear or bicubic")
    if len(lengths) not in (_PICKING | _BLENDING).get(mode, ()):
        raise NotImplementedError(
            f"interpolate: no mode {mode!r} for shape {list(input.shape)}. By spatial dimensions, "
            f"the modes are {_PICKING | _BLENDING}"
        )
    if align_corners is not None and mode in _PICKING:
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("interpolate: give either a size or a scale_factor, not both")
    factors = _per_dim(scale_factor, input)
    if size is None:
        size = [math.floor(n * factor) for n, factor in zip(lengths, factors, strict=True)]
    sizes = as_ints("interpolate", _per_dim(size, input))
    if min(*sizes, *lengths) < 1:
        raise RuntimeError(f"interpolate: cannot resize {list(lengths)} to {list(sizes)}")
    if mode == "area":
        pools = adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
        return pools[len(sizes) - 1](input, sizes)

    if recompute_scale_factor:
        factors = _per_dim(None, input)
    scales = tuple([factor and float(factor) for factor in factors])
    arguments = input, sizes, scales, mode, bool(align_corners)
    if antialias or (input.dtype is uint8 and mode in ("bilinear", "bicubic")):
        return in_layout_of(resize_in_passes(*arguments, antialias), input)
    return in_layout_of(call(RESIZE, *arguments), input)


def _per_dim(value: Any, input: Tensor) -> Sequence[Any]:
    values = value if isinstance(value, Sequence) else [value] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(
            f"interpolate: shape {list(input.shape)} has {input.ndim - 2} dimensions to resize, "
            f"but got {list(values)}; leave out the batch and the channels"
        )
    return values


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """From [..., channels * r * r, height, width] to [..., channels, height * r, width * r].

    Here r is `upscale_factor`.
    """
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % r**2:
        raise RuntimeError(
            f"pixel_shuffle: expected [..., channels, height, width] with channels divisible by "
            f"{r} squared, got {list(input.shape)}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(input.shape[:-2].numel() // r**2, r, r, height, width)
    shape = (*batch, channels // r**2, height * r, width * r)
    return in_layout_of(reshaped_copy(blocks.permute(0, 3, 1, 4, 2), shape), input)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`. `downscale_factor` must divide the height and the width."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(
            f"pixel_unshuffle: expected [..., channels, height, width] with both sides divisible "
            f"by {r}, got {list(input.shape)}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(input.shape[:-2].numel(), height // r, r, width // r, r)
    shape = (*batch, channels * r**2, height // r, width // r)
    return in_layout_of(reshaped_copy(blocks.permute(0, 2, 4, 1, 3), shape), input)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deal out the channels of [batch, channels, ...] from each of `groups` runs in turn."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: expected [batch, channels, ...] with channels divisible into "
            f"{groups} groups, got {list(input.shape)}"
        )
    runs = input.unflatten(1, (groups, input.shape[1] // groups))
    return in_layout_of(reshaped_copy(runs.transpose(1, 2), input.shape), input)


def upsample(
    input: Tensor,
    size: SizeArgument | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`, with the same arguments."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor,
    size: SizeArgument | None = None,
    scale_factor: float | Sequence[float] | None = None,
) -> Tensor:
    """`interpolate` to `size` or by `scale_factor`, in its mode "nearest"."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor,
    size: SizeArgument | None = None,
    scale_factor: float | Sequence[float] | None = None,
) -> Tensor:
    """`interpolate` to `size` or by `scale_factor`, in its mode "bilinear" with `align_corners`."""
    return interpolate(input, size, scale_factor, "bilinear", True)
