"""Resizing sequences, images and volumes, by picking or blending neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ctorch.dispatch import HostArray, Shape, Spec, float32, int8, int16, int64, uint8
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.limits import iinfo
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# For each mode that picks one neighbour, the place within an output pixel that decides which.
PICKING_OFFSETS = {"nearest": 0.0, "nearest-exact": 0.5}


def _at(input: Tensor, dim: int, positions: HostArray) -> Tensor:
    inside = positions.clip(0, input.shape[dim] - 1).astype(np.int64)
    return input.index_select(dim, input.new_tensor(inside, dtype=int64))


def _picked(input: Tensor, dim: int, count: int, step: float, offset: float) -> Tensor:
    length = input.shape[dim]
    if count % length == 0 and step == length / count:  # a repeat's gradient is a plain sum
        repeated = input.unsqueeze(dim + 1).expand(replaced(input.shape, dim, -1, count // length))
        copy = repeated.clone(memory_format=contiguous_format)
        return as_base(copy.view(replaced(input.shape, dim, count)))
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
        shares = input.new_tensor(_cubic(distances) if is_cubic else 1 - distances)
        terms.append(_at(input, dim, neighbours) * shares.view(-1, *[1] * (input.ndim - dim - 1)))
    return sum(terms[1:], terms[0])


def _resize(
    input: Tensor, sizes: Shape, factors: Sequence[float | None], mode: str, align_corners: bool
) -> Tensor:
    is_rounded = mode not in PICKING_OFFSETS and not input.is_floating_point()
    if is_rounded and input.dtype not in (uint8, int8, int16):
        raise NotImplementedError(
            f"interpolate: mode {mode!r} cannot blend {input.dtype.name}; convert it with float()"
        )
    blended = float32 if is_rounded else accumulation_dtype(input.dtype)
    output = input if mode in PICKING_OFFSETS else input.to(blended)
    for dim, (count, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        step = input.shape[dim] / count if factor is None else 1 / factor
        if mode in PICKING_OFFSETS:
            output = _picked(output, dim, count, step, PICKING_OFFSETS[mode])
        else:
            output = _blended(output, dim, count, step, align_corners, mode == "bicubic")
    if is_rounded:  # a cubic overshoots
        limits = iinfo(input.dtype)
        output = (output + 0.5).floor().clamp(limits.min, limits.max)
    return output.to(input.dtype)


# `sizes` are those after the batch and the channels. Where a factor is None, the ratio of the new
# size to the old takes its place.
RESIZE = Operation(
    "resize(input; sizes, factors, mode, align_corners)",
    lambda input, sizes, *_: Spec.dense((*input.shape[:2], *sizes), input.dtype),
    decomposition=_resize,
)
