"""Changing the resolution of sequences and images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.ops.shape.views import replaced
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data
from ctorch.nn.functional._pooling import adaptive_avg_pool1d, adaptive_avg_pool2d

# The numbers of spatial dimensions that each mode takes.
_PICKING = {"nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2)}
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

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    With `align_corners`, the centres of the corner pixels stay in place, rather than the edges.
    """
    lengths = input.shape[2:]
    if len(lengths) not in (_PICKING | _BLENDING).get(mode, ()) or antialias:
        raise NotImplementedError(
            f"interpolate: no mode {mode!r}{' with antialias' * antialias} for shape "
            f"{list(input.shape)}. By spatial dimensions, the modes are {_PICKING | _BLENDING}"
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
        return (adaptive_avg_pool1d, adaptive_avg_pool2d)[len(sizes) - 1](input, sizes)

    output = input if mode in _PICKING else input.to(accumulation_dtype(input.dtype))
    for dim, (length, count, factor) in enumerate(zip(lengths, sizes, factors, strict=True), 2):
        step = length / count if factor is None or recompute_scale_factor else 1 / factor
        if mode in _PICKING:
            output = _picked(output, dim, count, step, 0.5 * (mode == "nearest-exact"))
        else:
            output = _blended(output, dim, count, step, bool(align_corners), mode == "bicubic")
    return output.to(input.dtype)


def _per_dim(value: Any, input: Tensor) -> Sequence[Any]:
    values = value if isinstance(value, Sequence) else [value] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(
            f"interpolate: shape {list(input.shape)} has {input.ndim - 2} dimensions to resize, "
            f"but got {list(values)}; leave out the batch and the channels"
        )
    return values


def _at(input: Tensor, dim: int, positions: HostArray) -> Tensor:
    inside = positions.clip(0, input.shape[dim] - 1).astype(np.int64)
    return input.index_select(dim, from_data(inside, int64, input.device))


def _picked(input: Tensor, dim: int, count: int, step: float, offset: float) -> Tensor:
    length = input.shape[dim]
    if count % length == 0 and step == length / count:  # a repeat's gradient is a plain sum
        repeated = input.unsqueeze(dim + 1).expand(replaced(input.shape, dim, -1, count // length))
        return _merged(repeated, replaced(input.shape, dim, count))
    # In float32, so that a position on a pixel's edge rounds to the same side as in PyTorch.
    return _at(input, dim, np.floor((np.arange(count, dtype=np.float32) + offset) * step))


def _cubic(distance: HostArray) -> HostArray:
    """Keys' convolution kernel, with a = -0.75."""
    near = (1.25 * distance - 2.25) * distance**2 + 1
    return np.where(distance <= 1, near, -0.75 * (distance - 1) * (distance - 2) ** 2)


def _blended(
    input: Tensor, dim: int, count: int, step: float, align_corners: bool, is_cubic: bool
) -> Tensor:
    length = input.shape[dim]
    if align_corners or (count == length and not is_cubic):
        places = np.linspace(0, length - 1, count)
    else:
        places = (np.arange(count) + 0.5) * step - 0.5
    terms = []
    for offset in range(-1, 3) if is_cubic else range(2):
        neighbours = np.floor(places) + offset
        distances = abs(places - neighbours)
        shares = from_data(
            _cubic(distances) if is_cubic else 1 - distances, input.dtype, input.device
        )
        terms.append(_at(input, dim, neighbours) * shares.view(-1, *[1] * (input.ndim - dim - 1)))
    return sum(terms[1:], terms[0])


def _merged(input: Tensor, shape: Sequence[int]) -> Tensor:
    """`reshape`, always as a copy."""
    return as_base(input.clone(memory_format=contiguous_format).view(shape))


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """From [..., channels * r * r, height, width] to [..., channels, height * r, width * r]."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % r**2:
        raise RuntimeError(
            f"pixel_shuffle: expected [..., channels, height, width] with channels divisible by "
            f"{r} squared, got {list(input.shape)}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(input.shape[:-2].numel() // r**2, r, r, height, width)
    return _merged(blocks.permute(0, 3, 1, 4, 2), (*batch, channels // r**2, height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(
            f"pixel_unshuffle: expected [..., channels, height, width] with both sides divisible "
            f"by {r}, got {list(input.shape)}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(input.shape[:-2].numel(), height // r, r, width // r, r)
    return _merged(
        blocks.permute(0, 2, 4, 1, 3), (*batch, channels * r**2, height // r, width // r)
    )
