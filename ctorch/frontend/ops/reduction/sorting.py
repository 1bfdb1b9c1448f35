"""Putting elements in order, and picking them by rank. NaN ranks above every number."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from ctorch.dispatch import ALL_DTYPES, Spec, int64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.memory_formats import in_layout_of
from ctorch.frontend.core.size import as_ints, dim_or_axis, taking_axis, wrap_dim
from ctorch.frontend.ops.pointwise.comparison import maximum, minimum, where
from ctorch.frontend.ops.reduction.reductions import amax, amin, argmax, argmin, reduction_arguments
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and where they lie along the dimension that they were chosen from."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """The smallest and the largest elements, as `aminmax` returns them."""

    min: Tensor
    max: Tensor


# Ascending and stable, with NaN last.
ARGSORT = Operation(
    "argsort(input; dim)",
    lambda input, dim: Spec.dense(input.shape, int64),
    dtypes=ALL_DTYPES,
    gradient=(),
)


@taking_axis
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Tensor:
    """The indices that sort `input` along `dim`, smallest first unless `descending`.

    Equal elements always keep their order, so `stable` changes nothing.
    """
    dim = wrap_dim("argsort", dim, input.ndim)
    if not input.ndim:
        return input.new_zeros((), dtype=int64)
    if not descending:
        return in_layout_of(call(ARGSORT, input, dim), input)
    # Reversing the result alone would reverse equal elements too.
    from_the_end = call(ARGSORT, input.detach().flip(dim), dim)
    return in_layout_of((input.shape[dim] - 1 - from_the_end).flip(dim), input)


@taking_axis
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> ValuesAndIndices:
    """The elements sorted along `dim`. Equal elements always keep their order.

    The result is the pair (values, indices), smallest first unless `descending`. `stable` changes
    nothing.
    """
    indices = argsort(input, wrap_dim("sort", dim, input.ndim), descending)
    return ValuesAndIndices(in_layout_of(input.gather(dim, indices), input), indices)


def msort(input: Tensor) -> Tensor:
    """The elements sorted along the first dimension."""
    return sort(input, 0).values


# The first `k` of the stable `argsort`, which a kernel can find without sorting the rest.
TOP_INDICES = Operation(
    "top_indices(input; k, dim, largest)",
    lambda input, k, dim, largest: Spec.dense(replaced(input.shape, dim, k), int64),
    dtypes=ALL_DTYPES,
    gradient=(),
    decomposition=lambda x, k, dim, largest: argsort(x, dim, largest).narrow(dim, 0, k).clone(),
)


def _length(input: Tensor, dim: int) -> int:
    return input.shape[dim] if input.ndim else 1


@taking_axis
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """The `k` largest elements along `dim`, or without `largest` the smallest.

    The result is the pair (values, indices). The most extreme come first, whatever `sorted` says.
    """
    dim, (k,) = wrap_dim("topk", dim, input.ndim), as_ints("topk", [[k]])
    if not 0 <= k <= _length(input, dim):
        raise RuntimeError(f"topk: k is {k}, but dimension {dim} has {_length(input, dim)} entries")
    if not input.ndim:
        return sort(input)
    indices = call(TOP_INDICES, input, k, dim, bool(largest))
    return ValuesAndIndices(input.gather(dim, indices), indices)


def _picked(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> ValuesAndIndices:
    """The elements at `indices`, a temporary that has one entry along `dim`."""
    pair = input.gather(dim, indices), indices
    return ValuesAndIndices(*[as_base(each if keepdim else each.squeeze(dim)) for each in pair])


def _of_rank(caller: str, input: Tensor, rank: int, dim: int) -> Tensor:
    if not _length(input, dim):
        raise IndexError(f"{caller}: cannot choose among no elements: shape {list(input.shape)}")
    order = argsort(input, dim)
    return order.narrow(dim, rank, 1).contiguous() if input.ndim else order


@taking_axis
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`-th smallest element along `dim`, counting from 1.

    The result is the pair (values, indices), and `keepdim` is as for `max`.
    """
    dim = wrap_dim("kthvalue", dim, input.ndim)
    if _length(input, dim) and not 1 <= k <= _length(input, dim):
        raise RuntimeError(f"kthvalue: k must be from 1 to {_length(input, dim)}, got {k}")
    return _picked(input, dim, _of_rank("kthvalue", input, k - 1, dim), keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesAndIndices: ...
@taking_axis  # type: ignore[misc]
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; NaN if there is one.

    With `dim`, the result is the pair (values, indices) along it, and `keepdim` is as for `max`.
    """
    if dim is None:
        if keepdim:
            return median(input).reshape((1,) * input.ndim)
        if not input.numel():
            return input._full_like((), math.nan) if input.is_floating_point() else amax(input)
        middle = median(input.detach().flatten(), 0).values
        # Equal elements share the gradient, which `amax` sees to.
        return amax(where(input > middle, -math.inf, input)) if is_differentiated(input) else middle
    dim = wrap_dim("median", dim, input.ndim)
    indices = _of_rank("median", input, (_length(input, dim) - 1) // 2, dim)
    missing = input.isnan()
    indices = where(missing.any(dim, True), argmax(missing, dim, True), indices)
    return _picked(input, dim, indices, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesAndIndices: ...
@taking_axis  # type: ignore[misc]
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` with the same arguments, leaving out NaN unless there is nothing else."""
    if dim is None and keepdim:
        return nanmedian(input).reshape((1,) * input.ndim)
    if not (input.numel() and input.ndim and input.is_floating_point()):
        return median(input) if dim is None else median(input, dim, keepdim)
    if dim is None:
        middle = nanmedian(input.detach().flatten(), 0).values
        return amax(where((input <= middle) | middle.isnan(), input, -math.inf))
    dim = wrap_dim("nanmedian", dim, input.ndim)
    ranks = ((~input.isnan()).sum(dim, True) - 1).clamp(min=0) // 2
    return _picked(input, dim, argsort(input, dim).gather(dim, ranks), keepdim)


@taking_axis
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The commonest element along `dim`, or the smallest such, with the index of its last copy.

    The result is the pair (values, indices), and `keepdim` is as for `max`.
    """
    dim = wrap_dim("mode", dim, input.ndim)
    if _length(input, dim) < 2:
        return _picked(input, dim, _of_rank("mode", input, 0, dim), keepdim)
    ordered, order = sort(input.detach(), dim)
    places = order.new_ones(order.shape).cumsum(dim)
    run_starts = where(ordered != ordered.roll(1, dim), places, 1).cummax(dim).values
    return _picked(input, dim, order.gather(dim, argmax(places - run_starts, dim, True)), keepdim)


def _extreme(
    caller: str,
    forms: tuple[Callable[..., Tensor], ...],
    input: Tensor,
    dim: int | Tensor | None,
    keepdim: bool,
    aliases: dict[str, Any],
) -> Any:
    of_all, of_pairs, position = forms
    which = aliases.pop("other", dim_or_axis(caller, dim, aliases.pop("axis", None)))
    if isinstance(which, handles.Tensor):
        return of_pairs(input, which, **aliases)
    keepdim = reduction_arguments(caller, input, which, keepdim, aliases)[1]
    if which is None:
        return of_all(input, keepdim=keepdim)
    dim = wrap_dim(caller, which, input.ndim)
    return _picked(input, dim, position(input, dim, True), keepdim)


@overload
def max(input: Tensor, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesAndIndices: ...
def max(input: Tensor, dim: Any = None, keepdim: bool = False, **aliases: Any) -> Any:  # type: ignore[misc]
    """The largest element; along `dim`, with the index of the first; or `maximum` with `other`.

    With `dim`, the result is the pair (values, indices), in which `keepdim` keeps that dimension
    with size 1. For several dimensions at once, use `amax`.
    """
    return _extreme("max", (amax, maximum, argmax), input, dim, keepdim, aliases)


@overload
def min(input: Tensor, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesAndIndices: ...
def min(input: Tensor, dim: Any = None, keepdim: bool = False, **aliases: Any) -> Any:  # type: ignore[misc]
    """The smallest element; along `dim`, with the index of the first; or `minimum` with `other`.

    With `dim`, the result is the pair (values, indices), and `keepdim` is as for `max`.
    """
    return _extreme("min", (amin, minimum, argmin), input, dim, keepdim, aliases)


@taking_axis
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """The pair (min, max) over `dim`, by default of everything. `keepdim` is as for `sum`."""
    return Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))
