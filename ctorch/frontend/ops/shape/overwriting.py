"""Copies of a tensor in which one of its views has been overwritten."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.core.stand_ins import in_base
from ctorch.frontend.core.storage import allocation_of
from ctorch.frontend.core.wrappers import lifted_for
from ctorch.frontend.ops.shape.views import slice_along

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _overwrite(caller: str, part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise RuntimeError(
            f"{caller}: src has shape {list(src.shape)}, and the part that it replaces "
            f"{list(part.shape)}"
        )
    part.copy_(src)


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input`, with `src` in place of `input.select(dim, index)`."""
    result = lifted_for(input.clone(), src)
    _overwrite("select_scatter", result.select(dim, index), src)
    return result


def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """`input`, with `src` in place of the slice `start:end:step` of `dim`."""
    result, dim = lifted_for(input.clone(), src), wrap_dim("slice_scatter", dim, input.ndim)
    _overwrite("slice_scatter", slice_along(result, dim, slice(start, end, step)), src)
    return result


def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`input`, with `src` in place of `input.diagonal(offset, dim1, dim2)`."""
    # Any device can write to a diagonal of the last two dimensions.
    matrices = input.movedim((dim1, dim2), (-2, -1)).clone(memory_format=contiguous_format)
    matrices = lifted_for(matrices, src)
    _overwrite("diagonal_scatter", matrices.diagonal(offset, -2, -1), src)
    return as_base(matrices.movedim((-2, -1), (dim1, dim2)).contiguous())


def as_strided_scatter(
    input: Tensor,
    src: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
) -> Tensor:
    """`input`, with `src` in place of `input.as_strided(size, stride, storage_offset)`."""
    nbytes = allocation_of("as_strided_scatter", in_base("as_strided_scatter", input)).nbytes
    block = input.new_zeros(nbytes // input.itemsize)
    result = block.as_strided(input.shape, input.stride(), input.storage_offset()).copy_(input)
    start = input.storage_offset() if storage_offset is None else storage_offset
    _overwrite("as_strided_scatter", block.as_strided(size, stride, start), src)
    return result.clone()
