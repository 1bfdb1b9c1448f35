"""Tables that combine several tensors' elements."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from ctorch.dispatch.dtypes import promote_types
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.ops.creation import arange, empty
from ctorch.frontend.ops.shape.joining import cat, stack, tensor_list
from ctorch.frontend.ops.shape.reshaping import atleast_2d, meshgrid

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal. A vector counts as one row."""
    if not tensors:
        return empty(1, 0)
    blocks = atleast_2d(tensor_list("block_diag", tensors))
    if any(each.ndim > 2 or each.device is not blocks[0].device for each in blocks):
        raise RuntimeError("block_diag: the tensors need at most 2 dimensions, and one device")
    element = reduce(promote_types, (each.dtype for each in blocks))
    shape = [sum(each.shape[dim] for each in blocks) for dim in (0, 1)]
    whole, top, left = blocks[0].new_zeros(shape, dtype=element), 0, 0
    for block in blocks:
        bottom, right = top + block.shape[0], left + block.shape[1]
        whole[top:bottom, left:right] = block
        top, left = bottom, right
    return whole


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector. One vector is returned as it is."""
    if any(each.ndim != 1 for each in tensor_list("cartesian_prod", tensors)):
        raise RuntimeError(
            f"cartesian_prod: expected vectors, got {[list(each.shape) for each in tensors]}"
        )
    if len(tensors) == 1:
        return tensors[0]
    return as_base(stack(meshgrid(*tensors, indexing="ij"), -1).flatten(0, -2))


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements, in their order.

    With `with_replacement`, an element may be chosen more than once.
    """
    if input.ndim != 1 or r < 0:
        raise RuntimeError(
            f"combinations: needs a vector and r >= 0, got shape {list(input.shape)} and {r}"
        )
    if not r:
        return input.new_empty(0)
    places, gap = arange(len(input), device=input.device), int(not with_replacement)
    chosen = places.unsqueeze(1)
    for later in reversed(range(r - 1)):  # each leaves room for the later ones, so none is wasted
        candidates = places[: max(len(input) - later * gap, 0)]
        rows, following = (chosen[:, -1:] + gap <= candidates).nonzero(as_tuple=True)
        chosen = cat([chosen[rows], following.unsqueeze(1)], 1)
    return input[chosen]


def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to `N` - 1 of each element, along a new last dimension. Matrices are square."""
    x = x if x.ndim else x.unsqueeze(0)
    count = x.shape[-1] if N is None else N
    if count < 0:
        raise RuntimeError(f"vander: N cannot be negative, got {N}")
    factors = x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))
    return cat([x.new_ones(*x.shape, min(count, 1)), factors], -1).cumprod(-1)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers for each element of a vector, down to the power 0 unless `increasing`."""
    if x.ndim != 1:
        raise RuntimeError(f"vander: expected a vector, got shape {list(x.shape)}")
    powers = linalg_vander(x, N=N)
    return powers if increasing else powers.flip(1)
