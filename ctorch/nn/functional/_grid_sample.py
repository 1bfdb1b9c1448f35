"""Reading an image at arbitrary places, which run from -1 to 1 across it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from ctorch.dispatch import int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.creation import linspace, ones_like
from ctorch.frontend.ops.nn.resizing import cubic
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.ops.shape.reshaping import meshgrid
from ctorch.frontend.tensor import Tensor


@autocasting(accelerators=Precision.OWN)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that gives shape `size`, under the affine maps `theta`.

    With `align_corners`, -1 and 1 are the centres of the outer pixels, not their outer edges.
    """
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ValueError(
            "affine_grid: expected theta of [batch, 2, 3] for images or [batch, 3, 4] for volumes, "
            f"got {list(theta.shape)} for size {list(size)}"
        )
    ends = [float(length > 1) if align_corners else 1 - 1 / length for length in size[2:]]
    axes = [
        linspace(-end, end, length, dtype=theta.dtype, device=theta.device)
        for end, length in zip(ends, size[2:], strict=True)
    ]
    places = meshgrid(*axes, indexing="ij")
    points = stack([*places[::-1], ones_like(places[0])], -1).view(-1, rank + 1)
    return as_base((points @ theta.mT).view(size[0], *size[2:], rank))


def _in_pixels(places: Tensor, length: int, align_corners: bool) -> Tensor:
    return (places + 1) / 2 * (length - 1) if align_corners else (places + 1) / 2 * length - 0.5


def _padded(pixels: Tensor, length: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Return the places that stand for `pixels`, which may lie outside the image."""
    first, span = (0, length - 1) if align_corners else (-0.5, length)
    if padding_mode == "zeros":
        return pixels
    if padding_mode == "reflection" and span:
        pixels = (pixels - first).abs() % (2 * span)
        pixels = where(pixels < span, pixels, 2 * span - pixels) + first
    return where(pixels > 0, where(pixels < length - 1, pixels, length - 1), 0)


def _neighbours(
    places: Tensor, length: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the pixels to read along one axis, each with its weight."""
    pixels, edges = _in_pixels(places, length, align_corners), (length, padding_mode, align_corners)
    if mode == "bicubic":
        taps = [pixels.detach().floor() + offset for offset in range(-1, 3)]
        return [(_padded(tap, *edges), cubic((pixels - tap).abs())) for tap in taps]
    pixels = _padded(pixels, *edges)
    if mode == "nearest":  # its gradient for the grid is zero
        return [(pixels.detach().round(), 1 + pixels.round() * 0)]
    below = pixels.detach().floor()
    return [(below, below + 1 - pixels), (below + 1, pixels - below)]


@autocasting(Precision.FULL, Precision.WIDEST)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of images or volumes at `grid`, [batch, *sizes, (x, y) or (x, y, z)].

    `mode` is "bilinear", "nearest" or, for images, "bicubic". `padding_mode` is "zeros", "border"
    or "reflection".
    """
    modes = ("bilinear", "nearest", "bicubic") if input.ndim == 4 else ("bilinear", "nearest")
    if mode not in modes or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: mode must be one of {', '.join(modes)}, and padding_mode zeros, border "
            f"or reflection; got {mode!r} and {padding_mode!r}"
        )
    rank = input.ndim - 2
    if rank not in (2, 3) or (grid.ndim, grid.shape[0], grid.shape[-1]) != (
        rank + 2,
        len(input),
        rank,
    ):
        raise RuntimeError(
            "grid_sample: expected [batch, channels, h, w] with a grid of [batch, h, w, 2], or "
            f"the like for volumes, got {list(input.shape)} and {list(grid.shape)}"
        )
    if not (input.is_floating_point() and grid.is_floating_point()):
        raise NotImplementedError(
            f"grid_sample: not for {input.dtype.name} at a grid of {grid.dtype.name}; convert "
            "both with float()"
        )
    points = grid.to(accumulation_dtype(grid.dtype)).flatten(1, -2).unsqueeze(1)
    neighbours = []  # for each axis, the offsets of the pixels to read and their weights
    for axis, length in enumerate(input.shape[2:]):
        places, step = points[..., rank - 1 - axis], prod(input.shape[3 + axis :])
        choices = _neighbours(places, length, mode, padding_mode, bool(align_corners))
        neighbours.append([_held(*choice, length, step) for choice in choices])
    flat, terms = input.flatten(2), []
    for corner in product(*neighbours):
        offsets, weights = zip(*corner, strict=True)
        terms.append(flat.take_along_dim(sum(offsets[1:], offsets[0]), 2) * prod(weights))
    output = sum(terms[1:], terms[0]).to(input.dtype)
    return as_base(output.unflatten(2, grid.shape[1:-1]))


def _held(pixels: Tensor, weights: Tensor, length: int, step: int) -> tuple[Tensor, Tensor]:
    """Outside the image, the nearest pixel is read and does not count."""
    inside = (pixels >= 0) & (pixels < length)
    return pixels.nan_to_num().clamp(0, length - 1).to(int64) * step, weights * inside
