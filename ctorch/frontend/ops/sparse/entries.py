"""Arithmetic on a list of entries, which every sparse layout converts to and from."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Shape
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.searching import searchsorted, unique
from ctorch.frontend.ops.shape.joining import cat, stack

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class Entries(NamedTuple):
    """The stored elements of a tensor of `shape`. Entries at one place add up.

    Each column of `indices` is a place along the leading dimensions, and has a row of `values`.
    Coalesced entries are sorted by place, and no place comes twice.
    """

    indices: Tensor
    values: Tensor
    shape: Shape
    is_coalesced: bool = False

    @classmethod
    def of_dense(cls, dense: Tensor, sparse_dim: int) -> Entries:
        """The places along the first `sparse_dim` dimensions at which `dense` is not all zero."""
        present = (dense != 0).reshape(
            *dense.shape[:sparse_dim], math.prod(dense.shape[sparse_dim:])
        )
        places = cls(present.any(-1).nonzero().T, dense, tuple(dense.shape), True)
        return places._replace(values=places.pick(dense))

    def positions(self) -> Tensor:
        """Each entry's place as one number, in C order."""
        if math.prod(self.shape[: len(self.indices)]) >= 1 << 63:
            raise RuntimeError(f"a sparse tensor of shape {list(self.shape)} has too many places")
        flat = self.indices.new_zeros(self.indices.shape[1])
        for index, size in zip(self.indices, self.shape, strict=False):
            flat = flat * size + index
        return flat

    def pick(self, dense: Tensor) -> Tensor:
        """What `dense`, broadcast to this shape, has at each entry's place."""
        whole = dense.expand(self.shape)
        if not len(self.indices):
            return whole.expand(self.indices.shape[1], *self.shape)
        return whole[tuple(self.indices)]

    def dense(self) -> Tensor:
        """The whole tensor, zeros included."""
        places = math.prod(self.shape[: len(self.indices)])
        zeros = self.values.new_zeros((places, *self.values.shape[1:]))
        return zeros.index_add(0, self.positions(), self.values).view(self.shape)

    def coalesced(self) -> Entries:
        """The same tensor, with one entry for each place, in order."""
        if self.is_coalesced:
            return self
        places, slots = unique(self.positions(), return_inverse=True)
        values = self.values.new_zeros((len(places), *self.values.shape[1:]))
        indices = self.indices.new_zeros((len(self.indices), len(places)))
        indices[:, slots] = self.indices
        return Entries(indices, values.index_add(0, slots, self.values), self.shape, True)

    def transposed(self, dims: Shape) -> Entries:
        """The tensor permuted by `dims`, which keep sparse and dense dimensions apart."""
        count = len(self.indices)
        values = self.values.permute(0, *(dim - count + 1 for dim in dims[count:]))
        shape = tuple(self.shape[dim] for dim in dims)
        return Entries(self.indices[list(dims[:count])], values, shape)

    def reshaped(self, shape: Shape) -> Entries | None:
        """The same elements in `shape`; None unless that keeps the dense dimensions."""
        count = len(shape) - (self.values.ndim - 1)
        if count < 1 or tuple(shape[count:]) != self.values.shape[1:]:
            return None
        rest, indices = self.positions(), list["Tensor"]()
        for size in reversed(shape[:count]):
            indices.insert(0, rest % max(size, 1))
            rest = rest // max(size, 1)
        return Entries(stack(indices), self.values, tuple(shape), self.is_coalesced)

    def taken(self, dim: int, index: Tensor) -> Entries:
        """The slices along `dim` that the vector `index` names, in its order."""
        shape = (*self.shape[:dim], len(index), *self.shape[dim + 1 :])
        if dim >= len(self.indices):
            values = self.values.index_select(dim - len(self.indices) + 1, index)
            return self._replace(values=values, shape=shape)
        keys, order = self.indices[dim].sort()
        places, found = _matches(index, keys)
        indices = self.indices[:, order[found]]
        indices[dim] = places
        return Entries(indices, self.values[order[found]], shape)

    def padded(self, dim: int, before: int, size: int) -> Entries:
        """The tensor moved on by `before` along the sparse `dim`, which grows to `size`."""
        indices = self.indices.clone()
        indices[dim] += before
        shape = (*self.shape[:dim], size, *self.shape[dim + 1 :])
        return self._replace(indices=indices, shape=shape)

    def plus(self, other: Entries) -> Entries:
        """The sum of two tensors of one shape."""
        indices = cat([self.indices, other.indices], 1)
        return Entries(indices, cat([self.values, other.values]), self.shape).coalesced()

    def times(self, other: Entries) -> Entries:
        """The product, element by element, of two tensors of one shape."""
        first, second = self.coalesced(), other.coalesced()
        left, right = _matches(first.positions(), second.positions())
        values = first.values[left] * second.values[right]
        return Entries(first.indices[:, left], values, self.shape, True)

    def summed(self, dims: Shape) -> Entries:
        """The sum over `dims`, which the result lacks."""
        count = len(self.indices)
        inner = tuple(dim - count + 1 for dim in dims if dim >= count)
        kept = [dim for dim in range(len(self.shape)) if dim not in dims]
        indices = self.indices[[dim for dim in kept if dim < count]]
        values = self.values.sum(inner) if inner else self.values
        return Entries(indices, values, tuple(self.shape[dim] for dim in kept)).coalesced()

    def matmul_dense(self, dense: Tensor, reduce: str = "sum") -> Tensor:
        """These matrices times as many dense ones. `reduce` combines the products of a row."""
        (*batch, height, depth), width = self.shape, dense.shape[-1]
        rows, columns = self.indices[-2:]
        if batch:  # as one matrix, which has the others along its diagonal
            matrix = self._replace(indices=self.indices[:-2]).positions()
            rows, columns = matrix * height + rows, matrix * depth + columns
        products = self.values.unsqueeze(1) * dense.flatten(0, -2).index_select(0, columns)
        result = products.new_zeros((math.prod(batch) * height, width))
        if reduce == "sum":
            result.index_add_(0, rows, products)
        else:
            result = result.index_reduce(0, rows, products, reduce, include_self=False)
        return as_base(result.view(*batch, height, width)) if batch else result

    def matmul_sparse(self, other: Entries) -> Entries:
        """This matrix times another sparse one."""
        second = other.coalesced()
        left, right = _matches(self.indices[1], second.indices[0])
        indices = stack([self.indices[0, left], second.indices[1, right]])
        values = self.values[left] * second.values[right]
        return Entries(indices, values, (self.shape[0], other.shape[1])).coalesced()


def _matches(keys: Tensor, sorted_keys: Tensor) -> tuple[Tensor, Tensor]:
    """The positions in both vectors of every pair of equal elements."""
    starts = searchsorted(sorted_keys, keys)
    counts = searchsorted(sorted_keys, keys, right=True) - starts
    left = arange(len(keys), device=keys.device).repeat_interleave(counts)
    offsets = starts + counts - counts.cumsum(0)
    return left, arange(len(left), device=keys.device) + offsets[left]
