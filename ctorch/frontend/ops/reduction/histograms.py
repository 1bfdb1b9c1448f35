"""Counting the values that fall into each of some bins. No gradient flows through a count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch import int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.promotion import as_number, to_float
from ctorch.frontend.core import handles
from ctorch.frontend.core.size import as_ints
from ctorch.frontend.ops.creation import linspace
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.indexing.searching import searchsorted
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class Histogram(NamedTuple):
    """The count in each bin, and the edges around the bins: a vector, or one for each dimension."""

    hist: Tensor
    bin_edges: Any


def _totals(bins: Tensor, is_inside: Tensor, count: int, weights: Tensor | None) -> Tensor:
    """The sum of the weights in each bin. Integers count, since floats would stop at 2 ** 24."""
    weights = bins.new_ones(()).expand(bins.shape) if weights is None else weights
    places = where(is_inside, bins, count)
    return as_base(weights.new_zeros(count + 1).index_add_(0, places, weights)[:count])


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of `bins` equal parts of [min, max], in the input's dtype.

    If the two are equal, the range is that of the elements.
    """
    (bins,), min, max = as_ints("histc", [[bins]]), as_number("histc", min), as_number("histc", max)
    if bins < 1 or not 0 <= max - min < math.inf:
        raise RuntimeError(f"histc: needs bins > 0 and finite min <= max, got {bins}, {min}, {max}")
    values = input.detach().flatten().to(accumulation_dtype(to_float(input.dtype)))
    low, high = values.new_full((), min), values.new_full((), max)
    if min == max and values.numel():
        low, high = values.aminmax()
        require(
            low.isfinite() & high.isfinite(), "histc: the range is not finite; give min and max"
        )
        margin = (low == high).to(low.dtype)
        low, high = low - margin, high + margin
    is_inside = (values >= low) & (values <= high)
    places = where(is_inside, (values - low) * bins / (high - low), 0).to(int64)
    return _totals(places.clamp(0, bins - 1), is_inside, bins, None).to(input.dtype)


def _edges(caller: str, values: Tensor, bins: int | Tensor, ends: Sequence[float] | None) -> Tensor:
    if isinstance(bins, handles.Tensor) and bins.ndim:
        if bins.ndim != 1 or len(bins) < 2 or ends is not None:
            raise RuntimeError(f"{caller}: edges must be a vector of two or more, without a range")
        return bins.detach().clone()
    if ends is None:
        ends = [float(each) for each in values.aminmax()] if len(values) else (0, 1)
    low, high = ends
    if bins < 1 or not 0 <= high - low < math.inf:
        raise RuntimeError(
            f"{caller}: needs bins > 0 and a finite, rising range, got {bins} and [{low}, {high}]"
        )
    margin = 0.5 if low == high else 0
    return linspace(
        low - margin, high + margin, int(bins) + 1, dtype=values.dtype, device=values.device
    )


def _histogram(
    caller: str,
    points: Tensor,
    bins: Sequence[int | Tensor],
    ends: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> Histogram:
    """The histogram of the points that lie along the last dimension."""
    count, ndim = math.prod(points.shape[:-1]), points.shape[-1]
    if not points.is_floating_point():
        raise NotImplementedError(f"{caller}: needs floats, got {points.dtype.name}; use float()")
    if len(bins) != ndim or (ends is not None and len(ends) != 2 * ndim):
        raise RuntimeError(f"{caller}: needs bins, and two ends of a range, for {ndim} dimensions")
    if weight is not None:
        if weight.numel() != count or weight.dtype is not points.dtype:
            raise RuntimeError(f"{caller}: needs one weight of {points.dtype.name} for each point")
        weight = weight.reshape(count).to(accumulation_dtype(weight.dtype))
    places = points.new_zeros(count, dtype=int64)
    is_inside, volumes, all_edges = places == 0, points.new_ones(()), []
    for dim, values in enumerate(points.detach().reshape(count, ndim).unbind(1)):
        edges = _edges(caller, values, bins[dim], ends and ends[2 * dim : 2 * dim + 2])
        is_inside = is_inside & (values >= edges[0]) & (values <= edges[-1])
        places = places * (len(edges) - 1) + searchsorted(edges[1:-1], values, right=True)
        volumes = volumes.unsqueeze(-1) * edges.diff()
        all_edges.append(edges)
    totals = _totals(places, is_inside, volumes.numel(), weight).view(volumes.shape)
    totals = totals / totals.sum().to(volumes.dtype) / volumes if density else as_base(totals)
    return Histogram(totals.to(points.dtype), tuple(all_edges))


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The number, or the total `weight`, of the elements in each bin. The last includes its end.

    `bins` is the edges, or the number of equal bins in `range`, by default that of the elements.
    With `density`, the result integrates to 1.
    """
    hist, edges = _histogram("histogram", input.unsqueeze(-1), [bins], range, weight, density)
    return Histogram(hist, edges[0])


def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """`histogram` of points whose coordinates lie along the last dimension.

    `bins` may differ for each coordinate, and `range` lists both ends of each in turn. `weight` has
    a number for each point, and `density` is as for `histogram`. The result is the counts, and the
    edges for each coordinate.
    """
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd: needs a row for each point, got {list(input.shape)}")
    each = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    return _histogram("histogramdd", input, each, range, weight, density)
