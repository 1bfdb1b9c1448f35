"""Resizing sequences, images and volumes, by picking or blending neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from ctorch.dispatch import (
    FLOAT_DTYPES,
    HostArray,
    Shape,
    Spec,
    dtype,
    float32,
    int8,
    int16,
    int64,
    uint8,
)
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.filters import Filter
from ctorch.frontend.calling.limits import iinfo
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.nn.filtering import filtered

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Values = TypeVar("Values", HostArray, "Tensor")
# For each output, a row of the pixels that it blends and a row of their shares.
Taps: TypeAlias = tuple[HostArray, HostArray]

# For each mode that picks one neighbour, the place within an output pixel that decides which.
PICKING_OFFSETS = {"nearest": 0.0, "nearest-exact": 0.5}


def _nearest(length: int, count: int, step: float, offset: float) -> Taps:
    if count % length == 0 and step == length / count:
        sources = np.arange(count) // (count // length)
    else:  # In float32, so that a position on a pixel's edge rounds to the same side as in PyTorch.
        sources = np.floor((np.arange(count, dtype=np.float32) + offset) * step).astype(np.int64)
    return sources.clip(0, length - 1)[:, None], np.ones((count, 1))


def cubic(distance: Values, slope: float = -0.75) -> Values:
    """Keys' convolution kernel at distances up to 2. `slope` is its derivative at 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (distance - 1) * (distance - 2) ** 2
    return near * (distance <= 1) + far * (distance > 1)


def _blend(length: int, count: int, step: float, align_corners: bool, is_cubic: bool) -> Taps:
    places = (
        np.linspace(0, length - 1, count)
        if align_corners
        else (np.arange(count) + 0.5) * step - 0.5
    )
    neighbours = np.floor(places)[:, None] + (np.arange(-1, 3) if is_cubic else np.arange(2))
    distances = abs(places[:, None] - neighbours)
    return neighbours.clip(0, length - 1), cubic(distances) if is_cubic else 1 - distances


def _widened(input: Tensor, mode: str) -> Tensor:
    if input.is_floating_point():
        return input.to(accumulation_dtype(input.dtype))
    if input.dtype not in (uint8, int8, int16):
        raise NotImplementedError(
            f"interpolate: mode {mode!r} cannot blend {input.dtype.name}; convert it with float()"
        )
    return input.to(float32)


def _narrowed(blend: Tensor, element: dtype) -> Tensor:
    if not element.is_floating_point:
        limits = iinfo(element)  # a cubic overshoots
        blend = (blend + 0.5).floor().clamp(limits.min, limits.max)
    return blend.to(element)


def _nearest_taps(
    length: int, count: int, step: float, is_cubic: bool, align_corners: bool
) -> Taps:
    """The two or four pixels around each output. An edge takes the shares of those beyond it."""
    outputs = np.arange(count)[:, None]
    places = outputs * step if align_corners else (outputs + 0.5) * step - 0.5
    places = places if is_cubic else places.clip(min=0)
    below = np.floor(places).clip(max=length - 1)
    offsets = np.arange(-1, 3) if is_cubic else np.arange(2)
    distances = abs(offsets - (places - below).clip(max=1))
    neighbours = (below + offsets).clip(0, length - 1)
    first = neighbours[:, :1]
    shares = np.zeros(distances.shape)
    columns = (neighbours - first).astype(np.int64)
    np.add.at(shares, (outputs, columns), cubic(distances) if is_cubic else 1 - distances)
    return first + np.arange(len(offsets)), shares


def _stretched_taps(length: int, count: int, step: float, is_cubic: bool) -> Taps:
    """A filter that is stretched to cover every pixel between two outputs."""
    stretch = max(step, 1)
    radius = stretch * (2 if is_cubic else 1)
    centres = (np.arange(count)[:, None] + 0.5) * step
    neighbours = np.floor(centres - radius + 0.5) + np.arange(np.ceil(2 * radius))
    distances = abs(neighbours + 0.5 - centres) / stretch
    shares = cubic(distances, -0.5) if is_cubic else 1 - distances
    shares *= (distances * stretch < radius) & (neighbours >= 0) & (neighbours < length)
    totals = shares.sum(1, keepdims=True)
    return neighbours, shares / np.where(totals, totals, 1)


def _pass(
    length: int,
    count: int,
    step: float,
    is_cubic: bool,
    align_corners: bool,
    antialias: bool,
    in_fixed_point: bool,
) -> Taps:
    """One pass. `in_fixed_point` rounds the weights to 16 bits, as PyTorch does for bytes.

    One level's difference in a few pixels can move a classifier's scores in the third digit.
    """
    job = length, count, step, is_cubic
    neighbours, shares = _stretched_taps(*job) if antialias else _nearest_taps(*job, align_corners)
    sources = np.where(shares != 0, neighbours, -1)
    if in_fixed_point:
        unit = 2.0 ** min(np.ceil(np.log2(32767.5 / (shares.max() or 1))) - 1, 22)
        shares = np.trunc(shares * unit + np.copysign(0.5, shares)) / unit
    return sources, shares


@autocasting(Precision.OWN, Precision.FULL)
def resize_in_passes(
    input: Tensor,
    sizes: Shape,
    factors: Sequence[float | None],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    """Resize images as Pillow does: across and then down, rounding integers after each pass."""
    filters = {}
    for dim in (3, 2):
        length, count, factor = input.shape[dim], sizes[dim - 2], factors[dim - 2]
        step = length / count if factor is None else 1 / factor
        if align_corners:
            step = (length - 1) / (count - 1) if count > 1 else 0
        if count != length:
            settings = step, mode == "bicubic", align_corners, antialias, input.dtype is uint8
            filters[dim] = Filter(_pass, length, count, settings)
    if not filters:
        return input.clone()
    if input.is_floating_point():
        return filtered(_widened(input, mode), filters).to(input.dtype)
    for dim, each in filters.items():
        input = _narrowed(filtered(_widened(input, mode), {dim: each}), input.dtype)
    return input


def _resize(
    input: Tensor, sizes: Shape, factors: Sequence[float | None], mode: str, align_corners: bool
) -> Tensor:
    filters = {}
    for dim, (count, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        length = input.shape[dim]
        step = length / count if factor is None else 1 / factor
        if mode in PICKING_OFFSETS:
            if count != length or step != 1:
                filters[dim] = Filter(_nearest, length, count, (step, PICKING_OFFSETS[mode]))
        elif count != length or mode == "bicubic":
            filters[dim] = Filter(_blend, length, count, (step, align_corners, mode == "bicubic"))
    if mode not in PICKING_OFFSETS:
        return _narrowed(filtered(_widened(input, mode), filters), input.dtype)
    if input.dtype in FLOAT_DTYPES or not filters:
        return filtered(input, filters)
    for dim, each in filters.items():
        input = input.index_select(dim, input.new_tensor(each.taps().sources, dtype=int64))
    return input


# `sizes` are those after the batch and the channels. Where a factor is None, the ratio of the new
# size to the old takes its place.
RESIZE = Operation(
    "resize(input; sizes, factors, mode, align_corners)",
    lambda input, sizes, *_: Spec.dense((*input.shape[:2], *sizes), input.dtype),
    decomposition=_resize,
)
