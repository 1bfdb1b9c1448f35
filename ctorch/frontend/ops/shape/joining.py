"""Building a larger tensor from pieces."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import TYPE_CHECKING

from ctorch.dispatch import Shape, Spec
from ctorch.dispatch.dtypes import promote_types
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.memory_formats import CHANNELS_LAST_ORDER, is_like_channels_last
from ctorch.frontend.core.size import dim_or_axis, wrap_dim
from ctorch.frontend.ops.shape.reshaping import atleast_1d, atleast_2d, atleast_3d
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _cat_rule(tensors: list[Spec], dim: int) -> Spec:
    first = tensors[0]
    for position, each in enumerate(tensors):
        if each.ndim != first.ndim or replaced(each.shape, dim) != replaced(first.shape, dim):
            raise RuntimeError(
                f"sizes must match except in dimension {dim}, but tensor 0 has shape "
                f"{list(first.shape)} and tensor {position} has {list(each.shape)}"
            )
    total = sum(each.shape[dim] for each in tensors)
    return Spec.dense(replaced(first.shape, dim, total), first.dtype)


def _pieces(whole: Tensor, tensors_shape: Sequence[Shape], dim: int) -> list[Tensor]:
    sizes = [shape[dim] for shape in tensors_shape]
    ends = accumulate(sizes)
    return [whole.narrow(dim, end - size, size) for end, size in zip(ends, sizes, strict=True)]


def _cat_by_copying(tensors: list[Tensor], dim: int) -> Tensor:
    shapes = [each.shape for each in tensors]
    whole = tensors[0].new_empty(replaced(shapes[0], dim, sum(shape[dim] for shape in shapes)))
    for piece, source in zip(_pieces(whole, shapes, dim), tensors, strict=True):
        piece.copy_(source)
    return whole


CAT = Operation("cat(tensors[]; dim)", _cat_rule, gradient=_pieces, decomposition=_cat_by_copying)


def tensor_list(caller: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`tensors` as a list, which must not be empty."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{caller}: expected a list or tuple of tensors, got {type(tensors)}")
    for position, each in enumerate(tensors):
        if not isinstance(each, handles.Tensor):
            raise TypeError(
                f"{caller}: element {position} is a {type(each).__name__}, not a tensor"
            )
    if not tensors:
        kind = ValueError if caller == "cat" else RuntimeError
        raise kind(f"{caller}: expected at least one tensor")
    return list(tensors)


def cat(tensors: Sequence[Tensor], dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """The tensors joined along an existing dimension.

    Their sizes must agree in every dimension but `dim`, by default 0, which may be given as `axis`.
    """
    parts = tensor_list("cat", tensors)
    shapes = [each._handle.shape for each in parts]
    if () in shapes:
        raise RuntimeError("cat: rank-0 tensors have no dimension to join; use stack()")
    if len(dtypes := {each._key.dtype for each in parts}) > 1:
        common = reduce(promote_types, dtypes)
        parts = [each.to(common) for each in parts]
    if (0,) in shapes:  # An empty vector joins anything, so that a loop can start from one.
        parts = [each for each in parts if each.shape != (0,)] or parts
    dim = wrap_dim("cat", dim_or_axis("cat", dim, axis) or 0, parts[0].ndim)
    if not all(map(is_like_channels_last, parts)):
        return call(CAT, parts, dim)
    images = [each.permute(CHANNELS_LAST_ORDER) for each in parts]
    return as_base(call(CAT, images, CHANNELS_LAST_ORDER.index(dim)).permute(0, 3, 1, 2))


def stack(tensors: Sequence[Tensor], dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """The tensors, all of one shape, joined along a new dimension.

    `dim` is the place of that dimension in the result, by default 0. It may be given as `axis`.
    """
    parts = tensor_list("stack", tensors)
    shape = parts[0].shape
    for position, each in enumerate(parts):
        if each.shape != shape:
            raise RuntimeError(
                f"stack: the tensors must have one shape, but tensor 0 has {list(shape)} and "
                f"tensor {position} has {list(each.shape)}"
            )
    dim = wrap_dim("stack", dim_or_axis("stack", dim, axis) or 0, len(shape) + 1)
    return cat([each.unsqueeze(dim) for each in parts], dim).contiguous()


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors side by side: vectors end to end, and others along dimension 1."""
    parts = atleast_1d(tensor_list("hstack", tensors))
    return cat(parts, min(parts[0].ndim - 1, 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 0, where a vector counts as one row."""
    return cat(atleast_2d(tensor_list("vstack", tensors)))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 2, after `atleast_3d`."""
    return cat(atleast_3d(tensor_list("dstack", tensors)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 1, where a vector counts as one column."""
    parts = tensor_list("column_stack", tensors)
    return cat([each if each.ndim > 1 else each.view(each.numel(), 1) for each in parts], 1)


def pad_constant(input: Tensor, margins: Sequence[tuple[int, int]], value: Number) -> Tensor:
    """`input` with `value` around its last dimensions; a (before, after) pair for each."""
    if not any(map(any, margins)):
        return input
    first = input.ndim - len(margins)
    grown = [size + sum(pair) for size, pair in zip(input.shape[first:], margins, strict=True)]
    padded = interior = input.new_full((*input.shape[:first], *grown), value)
    for dim, (before, _) in enumerate(margins, first):
        interior = interior.narrow(dim, before, input.shape[dim])
    interior.copy_(input)
    return padded
