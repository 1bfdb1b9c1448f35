"""Copies with the elements reversed, rotated or repeated."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from ctorch.dispatch import Shape, Spec, int32, int64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.memory_formats import (
    CHANNELS_LAST_ORDER,
    contiguous_format,
    in_layout_of,
    is_like_channels_last,
)
from ctorch.frontend.core.size import Dims, SizeArgument, as_ints, taking_axis, wrap_dim, wrap_dims
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.shape.joining import CAT
from ctorch.frontend.ops.shape.views import replaced

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _flip_by_selecting(input: Tensor, dims: Shape) -> Tensor:
    for dim in dims:
        input = input.index_select(dim, arange(input.shape[dim] - 1, -1, -1, device=input.device))
    return input


FLIP = Operation(
    "flip(input; dims)",
    lambda input, dims: Spec.dense(input.shape, input.dtype),
    gradient=(lambda grad, dims: call(FLIP, grad, dims),),
    decomposition=_flip_by_selecting,
)


def flip(input: Tensor, *which: SizeArgument, dims: SizeArgument | None = None) -> Tensor:
    """A copy with the given dimensions reversed: `flip(x, 0, 1)` or `flip(x, dims=[0, 1])`."""
    given = as_ints("flip", which if dims is None else (*which, dims))
    wrapped = wrap_dims("flip", given, input.ndim) if given else ()
    copy = call(FLIP, input, wrapped) if wrapped else input.clone(memory_format=contiguous_format)
    return in_layout_of(copy, input)


def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns reversed."""
    if input.ndim < 2:
        raise RuntimeError(f"fliplr: needs at least 2 dimensions, got shape {list(input.shape)}")
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    """A copy with the rows reversed."""
    if not input.ndim:
        raise RuntimeError("flipud: needs at least 1 dimension, got a rank-0 tensor")
    return flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: SizeArgument = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of `dims` towards the second."""
    plane = as_ints("rot90", (dims,))
    if len(plane) != 2 or len(wrap_dims("rot90", plane, input.ndim)) != 2:
        raise RuntimeError(f"rot90: dims must be two dimensions of the input, got {dims}")
    flipped = flip(input, [(), plane[1:], plane, plane[:1]][k % 4])
    return as_base(flipped.transpose(*plane)) if k % 2 else flipped


def _roll_by_joining(input: Tensor, shifts: Shape, dims: Shape) -> Tensor:
    for step, dim in zip(shifts, dims, strict=True):
        length = input.shape[dim]
        kept = -step % length if length else 0
        input = call(CAT, [input.narrow(dim, kept, length - kept), input.narrow(dim, 0, kept)], dim)
    return input


ROLL = Operation(
    "roll(input; shifts, dims)",
    lambda input, shifts, dims: Spec.dense(input.shape, input.dtype),
    gradient=(lambda grad, shifts, dims: call(ROLL, grad, tuple([-n for n in shifts]), dims),),
    decomposition=_roll_by_joining,
)


def roll(input: Tensor, shifts: SizeArgument, dims: Dims = None) -> Tensor:
    """A copy shifted cyclically along `dims`, or along the flattened tensor.

    `shifts` has a number of places for each of `dims`. A positive one moves toward the end.
    """
    steps, axes = as_ints("roll", (shifts,)), as_ints("roll", (() if dims is None else dims,))
    if not steps or len(steps) != max(len(axes), 1):
        raise RuntimeError(f"roll: give one shift per dimension, got {shifts} for {dims}")
    if not axes:
        return as_base(roll(input.reshape(input.numel()), steps, 0).view(input.shape))
    if not input.ndim:
        raise IndexError("roll: a rank-0 tensor has no dimension to shift; leave out dims")
    wrapped = tuple([wrap_dim("roll", dim, input.ndim) for dim in axes])
    if is_like_channels_last(input):
        moved = tuple(map(CHANNELS_LAST_ORDER.index, wrapped))
        images = call(ROLL, input.permute(CHANNELS_LAST_ORDER), steps, moved)
        return as_base(images.permute(0, 3, 1, 2))
    return call(ROLL, input, steps, wrapped)


def reshaped_copy(input: Tensor, shape: Shape) -> Tensor:
    """`reshape`, always as a copy."""
    return as_base(input.clone(memory_format=contiguous_format).view(shape))


def repeat(self: Tensor, *sizes: SizeArgument, repeats: SizeArgument | None = None) -> Tensor:
    """A copy with the whole tensor repeated so many times along each dimension.

    The counts come one by one, or as a sequence, which may be named `repeats`. Each dimension needs
    one, and further ones add dimensions in front.
    """
    counts = as_ints("repeat", sizes if repeats is None else (*sizes, repeats))
    if len(counts) < self.ndim or min(counts, default=0) < 0:
        raise RuntimeError(
            f"repeat: shape {list(self.shape)} needs a non-negative count for each dimension, "
            f"got {list(counts)}"
        )
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape, strict=True))
    spaced = self.view([each for _, size in pairs for each in (1, size)])
    expanded = spaced.expand([each for pair in pairs for each in pair])
    return reshaped_copy(expanded, tuple(map(prod, pairs)))


def tile(input: Tensor, *counts: SizeArgument, dims: SizeArgument | None = None) -> Tensor:
    """A copy with the whole tensor repeated `counts` times along its last dimensions.

    It is `Tensor.repeat`, where missing counts at the front are 1. `dims` gives them by name.
    """
    given = as_ints("tile", counts if dims is None else (*counts, dims))
    return repeat(input, (1,) * (input.ndim - len(given)) + given)


@taking_axis
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each entry of `dim` repeated in place, all equally often or each its own number of times.

    Without `dim` the input is flattened. Without `repeats`, the input counts the repeats of 0, 1,
    2 and so on. With `output_size`, the total need not be read from the device.
    """
    if repeats is None:
        return _origins(input, output_size).to(input.dtype)
    if dim is None:
        input, dim = input.reshape(input.numel()), 0
    length = input.size(dim)
    dim = wrap_dim("repeat_interleave", dim, input.ndim)
    if isinstance(repeats, handles.Tensor):
        if repeats.shape not in ((), (1,), (length,)):
            raise RuntimeError(
                f"repeat_interleave: repeats must hold 1 count or {length}, got shape "
                f"{list(repeats.shape)}"
            )
        return input.index_select(dim, _origins(repeats.expand(length), output_size))
    if repeats < 0 or output_size not in (None, length * repeats):
        raise RuntimeError(
            f"repeat_interleave: {repeats} repeats of {length} entries are negative, or do not "
            f"give output_size {output_size}"
        )
    expanded = input.unsqueeze(dim + 1).expand(replaced(input.shape, dim, length, repeats))
    return reshaped_copy(expanded, replaced(input.shape, dim, length * repeats))


def _origins(counts: Tensor, total: int | None) -> Tensor:
    """Each position of `counts`, as often as it says."""
    if counts.ndim != 1 or counts.dtype not in (int32, int64):
        raise RuntimeError("repeat_interleave: the counts must be an int64 or int32 vector")
    require((counts >= 0).all(), "repeat_interleave: a count cannot be negative")
    total = int(counts.sum()) if total is None else total
    require(counts.sum() == total, f"repeat_interleave: the counts do not add up to {total}")
    # The position goes up by one wherever a run ends.
    ends = counts.cumsum(0)
    return ends.new_zeros(total + 1).index_add_(0, ends, ends.new_ones(len(ends)))[:-1].cumsum(0)
