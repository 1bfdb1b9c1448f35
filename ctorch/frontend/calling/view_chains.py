"""Keeping a chain of views short, so that `rest = rest[1:]` in a loop does not hold every step."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ctorch.dispatch import OPS, Shape, Spec, int64, span
from ctorch.dispatch.spec import may_overlap_itself
from ctorch.frontend.autograd.history import MADE_UNDER_NO_GRAD, View
from ctorch.frontend.calling.schema import ViewOperation
from ctorch.frontend.core import handles, storage
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# A chain is looked at each time it has grown by this many steps.
LONGEST_CHAIN = 32


class _Place(NamedTuple):
    """Where a view lies in the memory of a source that has `source_strides`, in elements."""

    source_strides: Shape
    offset: int
    shape: Shape
    strides: Shape

    def positions(self, source_shape: Shape, like: Tensor) -> Tensor:
        """The position of each of the view's elements in the flattened source."""
        memory = np.zeros(span(source_shape, self.source_strides), np.int64)
        numbers = np.arange(prod(source_shape)).reshape(source_shape)
        as_strided(memory, source_shape, np.multiply(self.source_strides, 8))[...] = numbers
        found = as_strided(memory[self.offset :], self.shape, np.multiply(self.strides, 8))
        return handles.Tensor._from_data(found.flatten(), int64, like.device)


def _can_alias(input: Tensor, place: _Place) -> bool:
    return (
        type(input._key) is not WrapperKey
        and input._key.backend.has_strided_views
        and not capturing.get()
        and input.stride() == place.source_strides
        and not may_overlap_itself(input.shape, place.source_strides)
        and not may_overlap_itself(place.shape, place.strides)
    )


def _aliased_or_gathered(input: Tensor, place: _Place) -> Tensor:
    if _can_alias(input, place):
        spec = Spec(place.shape, input.dtype, place.strides)
        return storage.alias("view", input, spec, storage.storage_offset(input) + place.offset)
    return input.reshape(-1).index_select(0, place.positions(input.shape, input)).view(place.shape)


def _located(gradient: Tensor, place: _Place) -> Tensor | None:
    from ctorch.frontend.calling.fastpaths import view  # which imports this module

    return view(_MERGED, gradient, place) if _can_alias(gradient, place) else None


def _scattered(grad: Tensor, source_shape: Shape, place: _Place) -> Tensor:
    total = grad.new_zeros(prod(source_shape))
    positions = place.positions(source_shape, grad)
    return total.index_add(0, positions, grad.reshape(-1)).view(source_shape)


# Several steps as one. Only gradients ever go through it, and they may have any strides.
_MERGED = ViewOperation(
    "merged_views(input; place)",
    lambda input, place: Spec.dense(place.shape, input.dtype),
    backward=_scattered,
    locate=_located,
    decomposition=_aliased_or_gathered,
)
del OPS[_MERGED.name]


def shorten(view: View) -> None:
    """Merge the steps that lead to `view`, unless a gradient may be asked for at one of them."""
    view.depth = 0
    base = view.root()
    if view.refusal is MADE_UNDER_NO_GRAD:  # no gradient will ever follow the chain
        view.parent = None
        return
    if base._history is not None or type(base._key) is WrapperKey or capturing.get():
        return
    backend = base._key.backend
    source, offset = view, 0
    while source.parent is not None and _stays_in_source(source, backend.has_strided_views):
        if source.op is _MERGED:
            offset += source.attributes[0].offset
        elif source.op.name in ("slice", "select"):
            dim, start = source.attributes[:2]
            offset += start * backend.strides(source.parent.handle)[dim]
        source = source.parent
    if source is not view:
        strides = backend.strides(view.handle)
        place = _Place(backend.strides(source.handle), offset, view.handle.shape, strides)
        view.refusal = view.why_not_writable()
        view.parent, view.op, view.attributes = source, _MERGED, (place,)


def _stays_in_source(step: View, has_strided_views: bool) -> bool:
    """Whether the step's elements are some of its source's, and not copies of them."""
    if step.op.retype is not None:
        return False
    return has_strided_views if step.op.name == "restride" else step.op.name != "whole_storage"
