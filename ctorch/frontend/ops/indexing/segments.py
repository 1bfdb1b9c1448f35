"""Reducing the elements that an index sends to the same place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from ctorch.dispatch import ALL_DTYPES, HALF_DTYPES, Shape, int32, int64
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.mutation import in_place
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import is_exporting
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.core.wrappers import innermost_handler
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.gathering import (
    call_scatter,
    is_for_few,
    named,
    scatter_add,
    scatter_rule,
    scattered_part,
)
from ctorch.frontend.ops.indexing.searching import searchsorted
from ctorch.frontend.ops.pointwise.arithmetic import mul
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum, where
from ctorch.frontend.ops.shape.joining import cat, pad_constant
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Combine: TypeAlias = Callable[["Tensor", "Tensor"], "Tensor"]

# A pass over this many elements takes less time than the small ops that would avoid it.
_MOST_COPIED = 1 << 18


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_add`, where `reduce` says how the values that meet at one place combine.

    It is "sum", "mean", "prod", "amax" or "amin". `dim`, `index` and `src` are as for
    `Tensor.scatter_`. Without `include_self`, an element of `input` counts only where nothing
    arrives.
    """
    if reduce not in ("sum", "mean", "prod", "amax", "amin"):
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
    if reduce in ("amax", "amin"):
        options = reduce == "amax", bool(include_self)
        return call_scatter(SCATTER_EXTREME, input, dim, index, src, *options)
    # This also checks the shapes and the index.
    counts = _arrivals(input, dim, index, src.shape)
    src = src[tuple(map(slice, index.shape))]
    takes_part = (counts == 0) | bool(include_self)
    if reduce != "prod":
        total = scatter_add(input.masked_fill(~takes_part, 0), dim, index, src)
        rounding = None if input.dtype.is_differentiable else "floor"
        if reduce == "sum":
            return total
        return total.div(counts + takes_part, rounding_mode=rounding).to(input.dtype)
    return _combined(mul, input, index, src, dim, include_self)


_scatter_reduce_through_a_copy = in_place(scatter_reduce)


def scatter_reduce_(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, written into the tensor itself."""
    is_plain = not (is_exporting() or innermost_handler((self, index, src)))
    is_worthwhile = self.numel() > _MOST_COPIED and index.numel() and is_for_few(index, self)
    if not (is_plain and is_worthwhile and index.ndim == self.ndim):
        return _scatter_reduce_through_a_copy(
            self, dim, index, src, reduce, include_self=include_self
        )
    # Only the named elements are read. One that is named often is reduced at its first copy.
    dim = wrap_dim("scatter_reduce_", dim, self.ndim)
    with named("scatter_reduce_"):
        (places, order), length = index.sort(dim), index.shape[dim]
        own, sent = self.gather(dim, places), scattered_part(src, index).gather(dim, order)
    positions = arange(length, device=self.device).view(replaced((1,) * self.ndim, dim, length))
    is_first = (places != places.roll(1, dim)) | (positions == 0)
    firsts = where(is_first, positions, 0).cummax(dim)[0]
    reduced = scatter_reduce(own, dim, firsts, sent, reduce, include_self=include_self)
    # Every copy writes the result, and only the first takes its gradient.
    values = where(is_first, reduced, reduced.detach().gather(dim, firsts))
    return self.scatter_(dim, places, values)


def _combined(
    combine: Combine, input: Tensor, index: Tensor, src: Tensor, dim: int, include_self: bool
) -> Tensor:
    is_alone = _arrivals(input, dim, index, src.shape) == 0
    arrived = _by_place(combine, input, dim, index, src)
    return where(is_alone, input, combine(input, arrived) if include_self else arrived).contiguous()


def _extreme_gradient(
    grad: Tensor,
    input: Tensor,
    index: Tensor,
    src: Tensor,
    result: Tensor,
    dim: int,
    include_self: bool,
) -> tuple[Tensor, None, Tensor]:
    """Tied winners share the gradient evenly."""
    own_wins, sent_wins = input == result, src == result.detach().gather(dim, index)
    if not include_self:
        own_wins = own_wins & (_arrivals(input, dim, index, src.shape) == 0)
    winners = scatter_add(own_wins.to(grad.dtype), dim, index, sent_wins.to(grad.dtype))
    share = grad / winners.clamp(min=1)
    return where(own_wins, share, 0.0), None, where(sent_wins, share.gather(dim, index), 0.0)


# `scatter_add` with the largest or the smallest in place of the sum.
SCATTER_EXTREME = Operation(
    "scatter_extreme(input, index, src; dim, largest, include_self)",
    scatter_rule,
    dtypes=ALL_DTYPES,
    gradient=_extreme_gradient,
    decomposition=lambda input, index, src, dim, largest, include_self: _combined(
        maximum if largest else minimum, input, index, src, dim, include_self
    ),
)


def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`index_add`, where `reduce` says how the entries that meet at one place combine.

    It is "mean", "prod", "amax" or "amin". `dim`, `index` and `source` are as for
    `Tensor.index_add_`, and `include_self` as for `scatter_reduce`.
    """
    places = _places_of_entries(input, dim, index, source, reduce)
    return scatter_reduce(input, dim, places, source, reduce, include_self=include_self)


def index_reduce_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_reduce`, written into the tensor itself."""
    places = _places_of_entries(self, dim, index, source, reduce)
    return scatter_reduce_(self, dim, places, source, reduce, include_self=include_self)


def _places_of_entries(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str
) -> Tensor:
    """Check the arguments of `index_reduce`, and give its index as `scatter_reduce` takes it."""
    dim = wrap_dim("index_reduce", dim, input.ndim)
    expected = replaced(input.shape, dim, index.numel())[: input.ndim]
    if reduce not in ("mean", "prod", "amax", "amin") or index.ndim > 1 or source.shape != expected:
        raise RuntimeError(
            f"index_reduce: needs mean, prod, amax or amin, a vector of indices and a source of "
            f"shape {list(expected)}; got {reduce!r}, {list(index.shape)} and {list(source.shape)}"
        )
    places = index.view(replaced((1,) * input.ndim, dim, index.numel())[: input.ndim])
    return places.expand(expected)


_OF_NOTHING = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" of each run of consecutive entries along `axis`.

    Args:
        lengths: The length of each run, as [*data.shape[:axis], runs].
        indices: Is refused, as in PyTorch.
        offsets: In place of `lengths`, where each run starts, and then where the last one ends.
        unsafe: Skips the check that `lengths` add up to the size of `axis`, which reads them.
        initial: A value that each run starts from, and that an empty one gives. A mean adds it to
            the sum but does not count it.
    """
    bounds = offsets if offsets is not None else lengths
    if reduce not in _OF_NOTHING or bounds is None or indices is not None:
        raise RuntimeError(
            f"segment_reduce: needs sum, mean, prod, max or min, got {reduce!r}, and lengths or "
            "offsets. For indices, use index_reduce"
        )
    if not data.is_floating_point() or bounds.dtype not in (int32, int64):
        raise NotImplementedError(
            f"segment_reduce: needs floats, and runs in int32 or int64; got {data.dtype.name} "
            f"and {bounds.dtype.name}"
        )
    axis = wrap_dim("segment_reduce", axis, data.ndim)
    if not (bounds.ndim and data.ndim) or bounds.shape[:-1] != data.shape[:axis]:
        raise RuntimeError(
            f"segment_reduce: for axis {axis} of {list(data.shape)}, the runs need the dimensions "
            f"before it and one more, got {list(bounds.shape)}"
        )
    size = data.shape[axis]
    if offsets is None:
        is_checked = not unsafe and bounds._key.backend.holds_values
        if is_checked and ((bounds < 0).any() | (bounds.sum(-1) != size).any()):
            raise RuntimeError(
                f"segment_reduce: lengths must not be negative, and must add up to {size}"
            )
        bounds = pad_constant(bounds.cumsum(-1), [(1, 0)], 0)
    wide = data.to(accumulation_dtype(data.dtype))
    return _by_run(wide, reduce, bounds.long(), initial).to(data.dtype)


def _by_run(data: Tensor, reduce: str, offsets: Tensor, initial: float | None) -> Tensor:
    axis, runs = offsets.ndim - 1, offsets.shape[-1] - 1
    trailing = (..., *[None] * (data.ndim - offsets.ndim))
    positions = arange(data.shape[axis], device=data.device).expand(data.shape[: axis + 1])
    # The first place and the last take the entries that are in no run.
    places = searchsorted(offsets, positions, right=True)[trailing].expand(data.shape)
    start = _OF_NOTHING[reduce] if initial is None else initial
    result = data.new_full(replaced(data.shape, axis, runs + 2), start)
    if reduce in ("max", "min"):  # data that ties with `start` keeps its whole gradient
        result = scatter_reduce(result, axis, places, data, f"a{reduce}", include_self=False)
        result = where(result < start if reduce == "max" else result > start, start, result)
    else:
        result = scatter_reduce(result, axis, places, data, "prod" if reduce == "prod" else "sum")
    result = result.narrow(axis, 1, runs)
    if reduce != "mean":
        return as_base(result.contiguous())
    counts = offsets.diff()[trailing]
    return result / (counts if initial is None else counts.clamp(min=1))


def _totals(like: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_add(src.new_zeros(like.shape), dim, index, src)


def _arrivals(like: Tensor, dim: int, index: Tensor, shape: Shape) -> Tensor:
    """How many elements of a source of `shape` go to each place."""
    return _totals(like, dim, index, like.new_ones((), dtype=int64).expand(shape))


def _by_place(combine: Combine, like: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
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
