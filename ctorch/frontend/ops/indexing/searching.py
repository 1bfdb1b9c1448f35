"""Finding values in sorted order, and counting them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctorch.dispatch import bool_, float32, float64, int32, int64
from ctorch.dispatch.dtypes import INTEGRAL
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.promotion import common_dtype
from ctorch.frontend.core import handles
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import Operand
from ctorch.frontend.ops.reduction.sorting import argsort
from ctorch.frontend.ops.shape.joining import cat

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _as_tensor(value: Operand, partner: Tensor) -> Tensor:
    if isinstance(value, handles.Tensor):
        return value.detach()
    return partner.new_full((), value, dtype=common_dtype(partner, value))


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """The index at which each value of `input` would go into `sorted_sequence` to keep its order.

    The sequence ascends along its last dimension. It is a vector, or has the leading dimensions of
    `input`. A value goes before equal ones, or after them with `right` or `side="right"`. For an
    unsorted sequence, `sorter` holds the indices that sort it. The result has the shape of `input`,
    and is int64, or with `out_int32` int32.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(
            f"searchsorted: side must be 'left' or 'right' and agree with right={right}"
        )
    sequence, values = sorted_sequence.detach(), _as_tensor(input, sorted_sequence)
    if sequence.ndim != 1 and (
        not values.ndim or sequence.shape[:-1] != values.shape[:-1] or not sequence.ndim
    ):
        raise RuntimeError(
            f"searchsorted: a sequence of shape {list(sequence.shape)} must be a vector, or match "
            f"the values' shape {list(values.shape)} in all but the last dimension"
        )
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    wanted = values.flatten() if sequence.ndim == 1 else values.contiguous()
    length = sequence.shape[-1]
    # Bisection: the count of entries that come first is decided bit by bit, from the top.
    count = wanted.new_zeros(wanted.shape, dtype=int64)
    for bit in reversed(range(length.bit_length())):
        tried = (count + (1 << bit)).clamp(max=length)
        entry = sequence.gather(-1, tried - 1)
        count = where(entry > wanted if right or side == "right" else entry >= wanted, count, tried)
    return as_base(count.to(int32 if out_int32 else int64).view(values.shape))


def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket of each value, between the ascending vector `boundaries`.

    Bucket `i` holds `boundaries[i - 1] < value <= boundaries[i]`. With `right`, a value on a
    boundary goes into the next bucket. The result is int64, or with `out_int32` int32.
    """
    if boundaries.ndim != 1:
        raise RuntimeError(
            f"bucketize: the boundaries must be a vector, got {list(boundaries.shape)}"
        )
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each of `elements` is among `test_elements`, or with `invert` is not.

    One of the two may be a number. `assume_unique` is a speed hint.
    """
    partner = elements if isinstance(elements, handles.Tensor) else test_elements
    if not isinstance(partner, handles.Tensor):
        raise TypeError("isin: at least one argument must be a tensor")
    values, known = _as_tensor(elements, partner), _as_tensor(test_elements, partner).flatten()
    if not known.numel():
        return values.new_full(values.shape, invert, dtype=bool_)
    known = known.sort().values
    nearest = known.take(searchsorted(known, values, right=True) - 1)
    return nearest != values if invert else nearest == values


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its `weights`.

    `input` holds non-negative integers, and `weights` has its shape. The result runs up to the
    largest of them, and has at least `minlength` elements.
    """
    if input.ndim != 1 or input.dtype.kind != INTEGRAL or minlength < 0:
        raise RuntimeError(
            f"bincount: needs a vector of integers and minlength >= 0, got {input.dtype.name} "
            f"{list(input.shape)} and {minlength}"
        )
    require((input >= 0).all(), "bincount: the integers cannot be negative")
    if weights is None:
        weights = input.new_ones(input.shape, dtype=int64)
    elif weights.shape != input.shape:
        raise RuntimeError(
            f"bincount: the weights have shape {list(weights.shape)}, not {list(input.shape)}"
        )
    elif weights.dtype is not float32:
        weights = weights.to(float64)
    length = max(int(input.amax()) + 1 if len(input) else 0, minlength)
    return weights.new_zeros(length).index_add_(0, input.to(int64), weights)


def _distinct(
    caller: str, input: Tensor, dim: int | None, in_order: bool, wanted: tuple[bool, bool]
) -> Any:
    """The first entry of each run of equal ones, after sorting if `in_order`."""
    along = 0 if dim is None else wrap_dim(caller, dim, input.ndim)
    source = input.flatten() if dim is None else input
    rows = source.detach().movedim(along, 0).unsqueeze(-1).flatten(1)
    order = positions = arange(len(rows), device=input.device)
    for column in rows.unbind(1)[::-1] if in_order else ():  # stable, so the last pass ranks first
        order = order[argsort(column[order])]
    rows = rows[order]
    opens_run = cat([positions[:1] == 0, (rows[1:] != rows[:-1]).any(1)])
    starts = positions[opens_run]
    values = source.index_select(along, order[starts])
    if not any(wanted):
        return values
    inverse = positions.scatter(0, order, opens_run.cumsum(0) - 1)
    counts = starts.diff(append=starts.new_full((1,), len(rows)))
    extras = as_base(inverse.view(input.shape)) if dim is None else inverse, counts
    return values, *[extra for extra, is_wanted in zip(extras, wanted, strict=True) if is_wanted]


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or entries of `dim`, always sorted.

    `return_inverse` adds to the result where each of the input's lies among them, and
    `return_counts` how often each occurs. A gradient goes to the first of equal entries.
    """
    return _distinct("unique", input, dim, True, (return_inverse, return_counts))


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, but without sorting: only equal neighbours merge.

    `return_inverse`, `return_counts` and `dim` are as for `unique`.
    """
    return _distinct("unique_consecutive", input, dim, False, (return_inverse, return_counts))
