"""Integrals and slopes of a function that is known at some points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import bool_
from ctorch.frontend.core import handles
from ctorch.frontend.core.size import Dims, as_ints, wrap_dim
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.views import replaced, slice_along

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _part(input: Tensor, dim: int, start: int | None, stop: int | None = None) -> Tensor:
    return slice_along(input, dim % input.ndim, slice(start, stop))


def _areas(
    caller: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int
) -> tuple[Tensor, int]:
    """The area of each trapezoid, and the dimension that they lie along, counted from the end."""
    if y.dtype is bool_ or not y.ndim or (x is not None and dx is not None):
        raise RuntimeError(f"{caller}: needs numbers along a dimension, and x or dx but not both")
    dim = wrap_dim(caller, dim, y.ndim) - y.ndim
    heights = _part(y, dim, 0, -1) + _part(y, dim, 1)
    if x is None:
        return heights / 2 * (1 if dx is None else dx), dim
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"{caller}: x has {len(x)} points, and y has {y.shape[dim]}")
        x = x.view(-1, *[1] * (-dim - 1))
    x = x[(None,) * (y.ndim - x.ndim)]
    return heights * (_part(x, dim, 1) - _part(x, dim, 0, -1)) / 2, dim


def trapezoid(
    y: Tensor, x: Tensor | None = None, dim: int = -1, *, dx: float | None = None
) -> Tensor:
    """The integral of `y` along `dim` by the trapezoid rule, at the points `x` or `dx` apart.

    `x` is a vector with a coordinate for each entry of `dim`, or broadcasts against `y`. With
    neither `x` nor `dx`, the points are 1 apart.
    """
    areas, dim = _areas("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dim: int = -1, *, dx: float | None = None
) -> Tensor:
    """The integral of `y` from the first point up to each later one, so `dim` shrinks by one.

    The arguments are those of `trapezoid`.
    """
    areas, dim = _areas("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


def _slopes(input: Tensor, dim: int, spacing: Any, edge_order: int) -> Tensor:
    """The slopes of the parabola through each three neighbours, from their divided differences."""
    length = input.shape[dim]
    if isinstance(spacing, handles.Tensor) and spacing.ndim:
        if spacing.shape != (length,):
            raise RuntimeError(f"gradient: dimension {dim} needs a vector of {length} coordinates")
        steps = spacing.diff().view(replaced((1,) * input.ndim, dim, -1))
        chords = input.diff(dim=dim) / steps
        before, after = _part(steps, dim, 0, -1), _part(steps, dim, 1)
        share = before / (before + after)
        first_share, last_share = _part(share, dim, 0, 1), 1 - _part(share, dim, -1)
    else:
        chords = input.diff(dim=dim) / spacing
        share = first_share = last_share = 0.5  # type: ignore[assignment]
    left, right = _part(chords, dim, 0, -1), _part(chords, dim, 1)
    first, last = _part(chords, dim, 0, 1), _part(chords, dim, -1)
    if edge_order == 2:
        first = first - (_part(right, dim, 0, 1) - first) * first_share
        last = last + (last - _part(left, dim, -1)) * last_share
    return cat([first, left * (1 - share) + right * share, last], dim)


def gradient(
    input: Tensor,
    *,
    spacing: float | Sequence[float] | Sequence[Tensor] | None = None,
    dim: Dims = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """An estimate of the slopes along each of `dim`, by default along all.

    `spacing` is the distance between the points, or for each dimension that or their coordinates.
    The estimate is of second order, and of `edge_order` at both ends.
    """
    given = range(input.ndim) if dim is None else as_ints("gradient", (dim,))
    dims = [wrap_dim("gradient", each, input.ndim) for each in given]
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(dims)
    if len(spacings) != len(dims):
        raise RuntimeError(f"gradient: got {len(spacings)} spacings for {len(dims)} dimensions")
    if edge_order not in (1, 2) or any(input.size(each) <= edge_order for each in dims):
        raise RuntimeError(
            f"gradient: edge_order must be 1 or 2, and less than the number of points; got "
            f"{edge_order} and shape {list(input.shape)}"
        )
    return tuple(_slopes(input, *pair, edge_order) for pair in zip(dims, spacings, strict=True))
