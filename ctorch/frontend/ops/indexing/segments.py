"""Reducing the elements that an index sends to the same place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ctorch.dispatch import HALF_DTYPES, int64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.ops.indexing.gathering import scatter_add
from ctorch.frontend.ops.pointwise.arithmetic import mul
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum, where
from ctorch.frontend.ops.shape.joining import cat
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_COMBINE = {"prod": mul, "amax": maximum, "amin": minimum}


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_add` with any of "sum", "mean", "prod", "amax" and "amin".

    Without `include_self`, an element of `input` counts only where nothing arrives.
    """
    if reduce not in ("sum", "mean", *_COMBINE):
        raise RuntimeError(
            f"scatter_reduce: reduce must be sum, mean, prod, amax or amin, got {reduce!r}"
        )
    dim = wrap_dim("scatter_reduce", dim, input.ndim)
    if input.dtype is not src.dtype:
        raise RuntimeError(
            f"scatter_reduce: the input is {input.dtype.name} and the source {src.dtype.name}; "
            "convert one with to()"
        )
    if input.dtype in HALF_DTYPES or not (input.ndim and index.ndim and src.ndim):
        whole, places, parts = (each if each.ndim else each.view(1) for each in (input, index, src))
        if input.dtype in HALF_DTYPES:
            whole, parts = whole.float(), parts.float()
        result = scatter_reduce(whole, dim, places, parts, reduce, include_self=include_self)
        return as_base(result.to(input.dtype).view(input.shape))
    if not index.numel():
        return input.clone()
    # This also checks the shapes and the index.
    counts = _totals(input, dim, index, src.new_ones((), dtype=int64).expand(src.shape))
    src = src[tuple(map(slice, index.shape))]
    takes_part = (counts == 0) | bool(include_self)
    if reduce in ("sum", "mean"):
        total = scatter_add(input.masked_fill(~takes_part, 0), dim, index, src)
        rounding = None if input.is_floating_point() else "floor"
        return total if reduce == "sum" else total.div(counts + takes_part, rounding_mode=rounding)

    def combined(own: Tensor, sent: Tensor) -> Tensor:
        arrived = _by_place(_COMBINE[reduce], own, dim, index, sent)
        merged = _COMBINE[reduce](own, arrived) if include_self else arrived
        return where(counts == 0, own, merged)

    if reduce == "prod":
        return combined(input, src)
    best = combined(input.detach(), src.detach())
    if not (is_differentiated(input) or is_differentiated(src)):
        return best
    # Tied winners share the gradient evenly. It travels on terms whose value is zero.
    own_wins, sent_wins = takes_part & (input == best), src == best.gather(dim, index)
    carrier = scatter_add(_zero_at(own_wins, input), dim, index, _zero_at(sent_wins, src))
    winners = scatter_add(own_wins.to(int64), dim, index, sent_wins.to(int64))
    # An infinity has no such term, but it is the exact sum of its winners.
    total = scatter_add(where(own_wins, input, 0), dim, index, where(sent_wins, src, 0))
    return where(best.isinf(), total / winners.clamp(min=1), best + carrier / winners.clamp(min=1))


def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`index_add` with any of "mean", "prod", "amax" and "amin". See `scatter_reduce`."""
    dim = wrap_dim("index_reduce", dim, input.ndim)
    expected = replaced(input.shape, dim, index.numel())[: input.ndim]
    if reduce not in ("mean", *_COMBINE) or index.ndim > 1 or source.shape != expected:
        raise RuntimeError(
            f"index_reduce: needs mean, prod, amax or amin, a vector of indices and a source of "
            f"shape {list(expected)}; got {reduce!r}, {list(index.shape)} and {list(source.shape)}"
        )
    places = index.view(replaced((1,) * input.ndim, dim, index.numel())[: input.ndim])
    return scatter_reduce(
        input, dim, places.expand(expected), source, reduce, include_self=include_self
    )


def _totals(like: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_add(src.new_zeros(like.shape), dim, index, src)


def _zero_at(mask: Tensor, values: Tensor) -> Tensor:
    finite = where(mask & values.isfinite(), values, 0)
    return finite - finite.detach()


def _by_place(
    combine: Callable[[Tensor, Tensor], Tensor], like: Tensor, dim: int, index: Tensor, src: Tensor
) -> Tensor:
    """All that goes to each place, combined; zero where nothing does."""
    places, order = index.sort(dim)
    running, length, reach = src.gather(dim, order), index.shape[dim], 1
    while reach < length:  # a scan within each run of equal places, twice as far each time
        rest = length - reach
        earlier, later = running.narrow(dim, 0, rest), running.narrow(dim, reach, rest)
        same = places.narrow(dim, 0, rest) == places.narrow(dim, reach, rest)
        running = cat(
            [running.narrow(dim, 0, reach), where(same, combine(earlier, later), later)], dim
        )
        reach *= 2
    following = cat([places.narrow(dim, 1, length - 1), places.narrow(dim, -1, 1) + 1], dim)
    return _totals(like, dim, places, running.masked_fill(places == following, 0))
