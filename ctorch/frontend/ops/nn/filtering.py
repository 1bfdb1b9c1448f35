"""Applying a filter along each of some dimensions, as resizing and adaptive pooling do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ctorch.dispatch import FLOAT_DTYPES, Spec, bool_, int64
from ctorch.dispatch.filters import Filter
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.memory_formats import (
    CHANNELS_LAST_ORDER,
    contiguous_format,
    is_like_channels_last,
)
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _rule(input: Spec, dim: int, filter: Filter) -> Spec:
    length, count = filter.sizes
    if input.shape[dim] != length:
        raise RuntimeError(f"{filter} does not suit dimension {dim} of shape {list(input.shape)}")
    return Spec.dense(replaced(input.shape, dim, count), input.dtype)


def _by_selecting(input: Tensor, dim: int, filter: Filter) -> Tensor:
    starts, sources, weights = filter.taps()
    slots = starts[:-1] + np.arange(np.diff(starts).max())[:, None]  # [tap, output]
    present, slots = slots < starts[1:], slots.clip(max=len(sources) - 1)
    taps = input.index_select(dim, input.new_tensor(sources[slots].ravel(), dtype=int64))
    if len(slots) == 1 and present.all() and (weights == 1).all():
        return taps
    shape = (*slots.shape, *[1] * (input.ndim - dim - 1))
    terms = taps.unflatten(dim, slots.shape) * input.new_tensor(weights[slots]).view(shape)
    if not present.all():  # A weight of zero would not hide an infinity.
        terms = where(input.new_tensor(present, dtype=bool_).view(shape), terms, 0.0)
    return terms.sum(dim)


RESAMPLE = Operation(
    "resample(input; dim, filter)",
    _rule,
    dtypes=FLOAT_DTYPES,
    gradient=(lambda grad, dim, filter: call(RESAMPLE, grad, dim, filter.transposed()),),
    decomposition=_by_selecting,
    computes_in_float32=True,
)


def filtered(input: Tensor, filters: Mapping[int, Filter]) -> Tensor:
    """A new tensor, with each filter applied along its dimension. Channels-last images stay so."""
    if is_like_channels_last(input):
        moved = {CHANNELS_LAST_ORDER.index(dim): each for dim, each in filters.items()}
        return as_base(_in_turn(input.permute(CHANNELS_LAST_ORDER), moved).permute(0, 3, 1, 2))
    return _in_turn(input, filters)


def _in_turn(input: Tensor, filters: Mapping[int, Filter]) -> Tensor:
    # Inner dimensions cost more for each element, so they are done where the tensor is smallest.
    shrinking = sorted(dim for dim, each in filters.items() if each.count < each.length)
    for dim in (*shrinking, *sorted(filters.keys() - shrinking, reverse=True)):
        input = call(RESAMPLE, input, dim, filters[dim])
    return input if filters else input.clone(memory_format=contiguous_format)
