"""Cutting a tensor into views."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from ctorch.frontend.core import handles
from ctorch.frontend.core.size import as_ints, taking_axis, wrap_dim
from ctorch.frontend.ops.shape.strided import restride, unit_steps
from ctorch.frontend.ops.shape.views import one_of_several, replaced, slice_along

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _dim_and_length(caller: str, input: Tensor, dim: int) -> tuple[int, int]:
    if not input.ndim:
        raise RuntimeError(f"{caller}: a rank-0 tensor has no dimension to cut; unsqueeze() it")
    dim = wrap_dim(caller, dim, input.ndim)
    return dim, input._handle.shape[dim]


def _between(input: Tensor, dim: int, cuts: Sequence[int]) -> tuple[Tensor, ...]:
    return tuple([slice_along(input, dim, slice(start, stop)) for start, stop in pairwise(cuts)])


def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of the listed lengths along `dim`, or all of one length but a shorter last.

    `split_size_or_sections` is that one length, or a list of lengths that add up to the size.
    """
    dim, length = _dim_and_length("split", tensor, dim)
    sizes = as_ints("split", (split_size_or_sections,))
    if not isinstance(split_size_or_sections, list | tuple):
        (size,) = sizes
        if size < 0 or (length and not size):
            raise RuntimeError(f"split: the pieces' size must be positive, got {size}")
        cuts = [0, *range(size, length, size or 1), length]
    elif sum(sizes) != length or min(sizes, default=0) < 0:
        raise RuntimeError(
            f"split: the sizes {list(sizes)} must be non-negative and add up to {length}, the "
            f"length of dimension {dim}"
        )
    else:
        cuts = [0, *accumulate(sizes)]
    return tuple(map(one_of_several, _between(tensor, dim, cuts)))


def split_method(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of the listed lengths along `dim`, or all of one length but a shorter last.

    `split_size` is that one length, or a list of lengths that add up to the size.
    """
    return split(self, split_size, dim)


@taking_axis
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, all of one length but a shorter last."""
    dim, length = _dim_and_length("chunk", input, dim)
    if chunks < 1:
        raise RuntimeError(f"chunk: the number of chunks must be positive, got {chunks}")
    return split(input, -(-length // chunks) or [0] * chunks, dim)


@taking_axis
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
) -> tuple[Tensor, ...]:
    """Views between the listed indices of `dim`, or so many views of nearly equal length.

    `indices_or_sections` is that list or that number, and either may be a tensor. `[2, 5]` gives
    the parts `:2`, `2:5` and `5:`. The keywords `indices` and `sections` are other names for it.
    """
    dim, length = _dim_and_length("tensor_split", input, dim)
    choices = [each for each in (indices_or_sections, indices, sections) if each is not None]
    if len(choices) != 1:
        raise TypeError("tensor_split: expected either indices or a number of sections")
    (given,) = choices
    plain: Any = given.tolist() if isinstance(given, handles.Tensor) else given
    if isinstance(plain, list | tuple):
        return _between(input, dim, [0, *as_ints("tensor_split", (plain,)), length])
    count = operator.index(plain)
    if count < 1:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, got {count}")
    size, longer = divmod(length, count)
    return _between(input, dim, [i * size + min(i, longer) for i in range(count + 1)])


def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim` of the lengths `split_sizes`, which add up to its size."""
    return split(input, list(split_sizes), dim)


def _even_split(
    caller: str, input: Tensor, cuts: int | Sequence[int], dim: int
) -> tuple[Tensor, ...]:
    if input.ndim <= dim or (isinstance(cuts, int) and cuts > 0 and input.shape[dim] % cuts):
        raise RuntimeError(f"{caller}: cannot cut dim {dim} of {list(input.shape)} into {cuts}")
    return tensor_split(input, cuts, dim)


def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` of dimension 1, or of a vector.

    If `indices_or_sections` is a number of sections, it must divide the length.
    """
    return _even_split("hsplit", input, indices_or_sections, int(input.ndim != 1))


def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` of dimension 0 of a matrix. `indices_or_sections` is as for `hsplit`."""
    if input.ndim < 2:
        raise RuntimeError(f"vsplit: needs at least 2 dimensions, got shape {list(input.shape)}")
    return _even_split("vsplit", input, indices_or_sections, 0)


def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` of dimension 2. `indices_or_sections` is as for `hsplit`."""
    return _even_split("dsplit", input, indices_or_sections, 2)


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` entries, `step` apart along `dimension`.

    That dimension then counts the windows, and a new last one runs along each.
    """
    if not self.ndim:
        return unfold(self.unsqueeze(0), wrap_dim("unfold", dimension, 0), size, step)[0]
    dim, length = _dim_and_length("unfold", self, dimension)
    size, step = as_ints("unfold", (size, step))
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"unfold: needs size <= {length} and step > 0, got {size} and {step}")
    steps = unit_steps(self.ndim)
    steps.append(steps[dim])
    steps[dim] = replaced(steps[dim], dim, step)
    shape = replaced(self._handle.shape, dim, (length - size) // step + 1)
    return restride(self, (*shape, size), tuple(steps))
