"""Reading an image at arbitrary places, which run from -1 to 1 across it."""

from __future__ import annotations

from collections.abc import Sequence

from ctorch.dispatch.dtypes import accumulation_dtype, promote_types
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.creation import linspace, ones_like
from ctorch.frontend.ops.nn.grid_sampling import GRID_SAMPLE
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.ops.shape.reshaping import meshgrid
from ctorch.frontend.tensor import Tensor


@autocasting(accelerators=Precision.OWN)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that gives shape `size`, under the affine maps `theta`.

    `size` is [batch, channels, height, width] and `theta` [batch, 2, 3], which maps each (x, y, 1)
    of the result to the place that it reads. For volumes, `size` has a depth and `theta` is
    [batch, 3, 4]. `align_corners` is as in `grid_sample`, and should be the same there.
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


@autocasting(Precision.FULL, Precision.WIDEST)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of images or volumes at `grid`, [batch, *sizes, (x, y) or (x, y, z)].

    The result is [batch, channels, *sizes]. A coordinate runs from -1 to 1 across `input`, with x
    along the width. With `align_corners`, -1 and 1 are the centres of the outer pixels; by default
    they are their outer edges.

    `mode` is "bilinear", "nearest" or, for images, "bicubic". `padding_mode` says what lies
    outside: "zeros", "border" or "reflection".
    """
    modes = ("bilinear", "nearest", "bicubic") if input.ndim == 4 else ("bilinear", "nearest")
    if mode not in modes or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: mode must be one of {', '.join(modes)}, and padding_mode zeros, border "
            f"or reflection; got {mode!r} and {padding_mode!r}"
        )
    if not (input.is_floating_point() and grid.is_floating_point()):
        raise NotImplementedError(
            f"grid_sample: not for {input.dtype.name} at a grid of {grid.dtype.name}; convert "
            "both with float()"
        )
    wide = accumulation_dtype(promote_types(input.dtype, grid.dtype))
    settings = mode, padding_mode, bool(align_corners)
    output: Tensor = call(GRID_SAMPLE, input.to(wide), grid.to(wide), *settings)
    return output.to(input.dtype)
